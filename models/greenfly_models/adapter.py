"""Makes a model take any batch of pixels in [0, 1] and return N×classes logits, whatever its own conventions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode

from greenfly.errors import InvalidInput

UNSTATED_CLASSES = 1000  # For a model that gives only labels, and whose classes nobody has listed.
_LABEL_LEAD = 200  # In logits, which makes its probability exactly 1.
_ACTIVATIONS = {"softmax", "_softmax", "sigmoid", "expit", "special_expit"}


@dataclass(frozen=True)
class OutputForm:
    width: int  # 1 stands for two classes.
    holds: Literal["logits", "activations", "probabilities", "labels"] = "logits"
    changes_input: bool = False
    foreign: bool = False  # Of another type, or on another device, than the input.


class Adapter(nn.Module):
    def __init__(self, network: Callable[[Tensor], Any], form: OutputForm) -> None:
        super().__init__()
        self.network, self.form = network, form

    def forward(self, images: Tensor) -> Tensor:
        images = images.clone() if self.form.changes_input else images
        if self.form.holds == "activations":  # Their input is exact where they have saturated.
            with _LastActivation() as last:
                self.network(images)
            scores = last.input
        else:
            scores = _scores_in(self.network(images))
        if self.form.holds == "labels":
            return self._one_hot(scores.reshape(-1).long()).to(images)
        scores = scores.to(images) if self.form.foreign else scores
        scores = scores.reshape(-1, self.form.width)
        if self.form.holds == "probabilities":
            scores = torch.cat([1 - scores, scores], 1) if self.form.width == 1 else scores
            return scores.clamp(min=1e-37).log()
        return nn.functional.pad(scores, [1, 0]) if self.form.width == 1 else scores

    def _one_hot(self, labels: Tensor) -> Tensor:
        if len(wrong := labels[(labels < 0) | (labels >= self.form.width)]):
            last = self.form.width - 1
            raise InvalidInput(f"The model returned the label {wrong[0]}, but its classes are 0 to {last}.", "model")
        return _LABEL_LEAD * nn.functional.one_hot(labels, self.form.width)


class Normalised(nn.Module):
    """Lets a network that wants normalised input take pixels in [0, 1]."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, network: Callable[[Tensor], Any], mean: Sequence[float], std: Sequence[float], like: Tensor | None = None
    ) -> None:
        super().__init__()
        self.network, like = network, torch.empty(0) if like is None else like
        self.register_buffer("mean", like.new_tensor(mean).view(1, -1, 1, 1))
        self.register_buffer("std", like.new_tensor(std).view(1, -1, 1, 1))

    def forward(self, images: Tensor) -> Any:
        return self.network((images - self.mean) / self.std)


class Contiguous(nn.Module):
    """Gives a model plain strides, as one that calls `view` on its activations fails in channels-last."""

    def __init__(self, model: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Any:
        return self.model(images.flatten(1).contiguous().view(images.shape))  # Grey images count as contiguous anyway.


class Batched(nn.Module):
    """Feeds any batch to a model that takes only from `least` to `most` images."""

    def __init__(self, model: Callable[[Tensor], Tensor], least: int, most: int) -> None:
        super().__init__()
        self.model, self.least, self.most = model, least, most

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([self._padded(part) for part in images.split(self.most)])

    def _padded(self, part: Tensor) -> Tensor:
        padding = part.new_zeros(max(self.least - len(part), 0), *part.shape[1:])
        logits: Tensor = self.model(torch.cat([part, padding]))
        return logits[: len(part)]


class _LastActivation(TorchFunctionMode):
    """Notes what goes into the last softmax or sigmoid."""

    input: Any = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "").partition(".")[0] in _ACTIVATIONS and args:
            self.input = args[0]
        return function(*args, **kwargs or {})


@torch.no_grad()
def find_form(network: Callable[[Tensor], Any], images: Tensor, classes: int = UNSTATED_CLASSES) -> OutputForm:
    """Runs `network` on a batch of `images` in [0, 1], and works out what it returns.

    The number of `classes` is needed only if that is their labels.
    """
    given = images.clone(memory_format=torch.contiguous_format)
    version = given._version
    try:
        with _LastActivation() as last:
            output = network(given)
    except Exception as error:
        shape = "×".join(map(str, images.shape))
        raise InvalidInput(f"The model fails on a batch of {shape} ({error}). Check size and channels.") from error
    scores = _scores_in(output)
    sides = [side for side in scores.shape[len(images) > 1 :] if side > 1]
    if len(sides) > 1 or not scores.numel() or (len(images) > 1 and scores.shape[:1] != images.shape[:1]):
        raise InvalidInput(f"The model should return a row of scores for each image, not shape {tuple(scores.shape)}.")
    scores, foreign = scores.reshape(len(images), -1), (scores.dtype, scores.device) != (images.dtype, images.device)
    form = OutputForm(scores.shape[1], changes_input=given._version != version, foreign=foreign)
    if form.width == 1 and _are_labels(network, images, scores):
        return replace(form, width=classes, holds="labels")
    if scores.is_floating_point() and isinstance(last.input, Tensor) and last.input.numel() == scores.numel():
        logits = last.input.reshape(scores.shape).to(scores)
        if any(torch.allclose(each, scores) for each in (logits.sigmoid(), logits.softmax(1), logits.softmax(1).log())):
            return replace(form, holds="activations")
    if form.width == 1:
        probable = all(((each >= 0) & (each <= 1)).all() for each in _far_and_wide(network, images, scores))
    else:
        probable = bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-3).all())
    return replace(form, holds="probabilities") if probable else form


def _are_labels(network: Callable[[Tensor], Any], images: Tensor, scores: Tensor) -> bool:
    """Labels may come as floats. A saturated sigmoid is whole too, but a gradient could then be taken."""
    if not scores.is_floating_point():
        return True
    if not all(torch.equal(each, each.round().abs()) for each in _far_and_wide(network, images, scores)):
        return False
    with torch.enable_grad(), suppress(Exception):
        return not _scores_in(network(images.contiguous().requires_grad_().clone())).requires_grad
    return True


def _far_and_wide(network: Callable[[Tensor], Any], images: Tensor, scores: Tensor) -> Iterator[Tensor]:
    """Yields outputs for inputs so extreme that a logit would leave [0, 1] on some of them."""
    yield scores
    for scale, shift in ((0, 0), (0, 1), (0, -100), (0, 100), (200, -100), (-200, 100)):
        with suppress(Exception):  # A model may refuse what is no image.
            yield _scores_in(network((images * scale + shift).contiguous())).nan_to_num(0.5)


def _scores_in(output: Any) -> Tensor:
    if isinstance(output, Tensor | fx.Proxy):
        return output  # type: ignore[return-value]
    if isinstance(output, Mapping) and ("logits" in output or len(output) == 1):
        return _scores_in(output.get("logits", next(iter(output.values()))))
    if hasattr(output, "logits"):
        return _scores_in(output.logits)
    if isinstance(output, list) and output and isinstance(output[0], int):
        return torch.tensor(output)
    if isinstance(output, tuple | list) and output:
        return _scores_in(output[0])
    if hasattr(output, "__array__"):
        if (array := output.__array__()).dtype.kind not in "biuf":
            raise InvalidInput("The model returns text or objects. Return its scores, or each class's index.")
        return torch.tensor(array)
    found = f"the keys {', '.join(map(str, output))}" if isinstance(output, Mapping) else type(output).__name__
    raise InvalidInput(
        f"The model should return its scores bare, first in a tuple or as `logits`, but returns {found}."
    )
