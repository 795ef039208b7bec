"""The attacks for use from Python, on any `torch.nn.Module`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from greenfly.descriptions import Preprocessing
from greenfly.errors import InvalidInput
from greenfly.parameters import DEFAULT_ATTACK, LEVELS, Square
from greenfly.requests import LEAST_LIKELY, AttackFields, jpeg_quality, resolve_parameters, tidy_fields, validate
from greenfly_attacks.canvas import Canvas
from greenfly_attacks.problem import Problem
from greenfly_attacks.search import search
from greenfly_attacks.steps import run_to_end
from greenfly_attacks.verify import verify

Classes = int | Sequence[int] | Tensor


@dataclass(frozen=True)
class Examples:
    """Each tensor has a row for each image."""

    images: Tensor
    """Shaped and typed like the input, and on 8-bit levels, so saving them as PNGs changes nothing."""
    success: Tensor
    already_adversarial: Tensor
    before: Tensor
    """Probabilities."""
    after: Tensor
    norms: dict[str, Tensor]
    """l0, l1, l2 and linf, from the input rounded to 8 bits."""
    gradients: Tensor
    jpegs: list[bytes]
    """The JPEG files, with `survive`."""


def attack(
    model: nn.Module,
    images: Tensor,
    attack: str = DEFAULT_ATTACK,
    *,
    labels: Classes | None = None,
    targets: Classes | Literal["least_likely"] | None = None,
    seed: int = 0,
    defence: str | None = None,
    survive: str | None = None,
    preprocessing: Preprocessing | None = None,
    **parameters: Any,
) -> Examples:
    """Attacks N×C×H×W `images`, uint8 or in [0, 1]. `model` takes pixels in [0, 1] and returns logits.

    With `preprocessing`, the images keep their own size and reach the model through that resize and crop.
    """
    resolved = resolve_parameters(attack.strip().lower(), tidy_fields(parameters.items()), targets is not None, {})
    like = next((weight for weight in model.parameters() if weight.is_floating_point()), images / 1)
    if like.dtype not in (torch.float32, torch.float64):
        raise InvalidInput(f"The model is in {like.dtype}, whose results do not hold elsewhere. Pass model.float().")
    count, shared = len(images), validate(AttackFields, {"defence": defence, "seed": seed, "survive": survive})
    wanted_labels = [None] * count if labels is None else _each(labels, count, "labels")
    wanted_targets: list[Any] | None = None
    if targets is not None:
        wanted_targets = [LEAST_LIKELY] * count if isinstance(targets, str) else _each(targets, count, "targets")
    if isinstance(targets, str) and targets != LEAST_LIKELY:
        raise InvalidInput(f"targets should be class indices or {LEAST_LIKELY!r}, not {targets!r}.")

    with _exact_and_in_eval_mode(model, like.device):
        pixels, canvas = _levels(images.detach().clone()).permute(0, 2, 3, 1).contiguous(), None
        if preprocessing and preprocessing.channels != pixels.shape[3]:
            raise InvalidInput(f"preprocessing has {preprocessing.channels} channels, and images {pixels.shape[3]}.")
        if shared.survive and pixels.shape[3] not in (1, 3):
            raise InvalidInput(f"A JPEG has 1 or 3 channels, not {pixels.shape[3]}.")
        if preprocessing or shared.survive:
            canvas = Canvas(list(pixels.cpu().numpy()), preprocessing, jpeg_quality(shared.survive))
            pixels = torch.from_numpy(canvas.grid)
        problem = Problem(
            _Checked(model, needs_gradient=resolved.name != Square.name),
            pixels.to(like.device, like.dtype),
            wanted_labels,
            wanted_targets,
            [seed] * count,
            defence=shared.defence,
            canvas=canvas,
        )
        if (problem.before >= 0).all() and ((problem.before.sum(3) - 1).abs() < 1e-4).all():
            raise InvalidInput("The model returns softmax probabilities, whose gradients vanish. Return the logits.")
        returned = problem.to_return(run_to_end(search(problem, resolved)))
        verdicts = verify(problem, returned)

    found = torch.from_numpy(np.stack(returned)).permute(0, 3, 1, 2).contiguous().to(images.device)
    return Examples(
        images=found.to(torch.promote_types(images.dtype, torch.float32)) / LEVELS
        if images.is_floating_point()
        else found,
        success=torch.tensor([each.success for each in verdicts]),
        already_adversarial=torch.tensor([each.already_adversarial for each in verdicts]),
        before=torch.stack([each.before for each in verdicts]),
        after=torch.stack([each.after[0] for each in verdicts]),
        norms={
            norm: torch.tensor([getattr(each.norms, norm) for each in verdicts], dtype=torch.float64)
            for norm in ("l0", "l1", "l2", "linf")
        },
        gradients=torch.tensor([each.gradients for each in verdicts]),
        jpegs=[each.jpeg for each in verdicts if each.jpeg],
    )


class _Checked:
    def __init__(self, model: nn.Module, needs_gradient: bool) -> None:
        self._model, self._needs_gradient = model, needs_gradient
        self.rough = getattr(model, "rough", self)

    def __call__(self, batch: Tensor) -> Tensor:
        logits: Tensor = self._model(batch.contiguous())
        if self._needs_gradient and batch.requires_grad and not logits.requires_grad:
            raise InvalidInput("No gradient reaches the model's input. Take no_grad and detach out of its forward.")
        return logits


def _levels(images: Tensor) -> Tensor:
    if images.dim() != 4 or not images.numel():
        raise InvalidInput(f"images should be a batch, N×C×H×W, not of shape {tuple(images.shape)}.")
    if images.dtype == torch.uint8:
        return images
    if not (images.is_floating_point() and images.min() >= 0 and images.max() <= 1):
        raise InvalidInput("images should be uint8, or floats in [0, 1]. Put any normalisation inside the model.")
    return (images.to(torch.promote_types(images.dtype, torch.float32)) * LEVELS).round_().byte()


def _each(classes: Classes, count: int, name: str) -> list[int]:
    indices = torch.as_tensor(classes)
    if indices.is_floating_point() or indices.shape not in ((), (count,)):
        raise InvalidInput(f"{name} should be one class index, or one for each of the {count} images.")
    return indices.expand(count).tolist()


@contextmanager
def _exact_and_in_eval_mode(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Puts back whatever it changes."""
    modes, matmul = {layer: layer.training for layer in model.modules()}, torch.get_float32_matmul_precision()
    try:
        torch.set_float32_matmul_precision("highest")
        for layer in modes:
            layer.training = False
        with (
            torch.inference_mode(False),
            torch.autocast(device.type, enabled=False),
            torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
        ):
            yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        for layer, training in modes.items():
            layer.training = training
