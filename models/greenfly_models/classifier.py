"""A model that has passed the checks without which every attack on it could be silently wrong."""

import hashlib
import pickle
import random
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from greenfly.access import Access
from greenfly.descriptions import Preprocessing
from greenfly.errors import InvalidInput
from greenfly_models.adapter import Batched
from greenfly_models.precision import float32_precision

_REPEATS_IF_RANDOM = 30

Network = Callable[[Tensor], Tensor]
"""From N×C×H×W pixels in [0, 1] to logits. It may have a quicker and less exact `low_precision` method too."""


def call(network: Network, images: Tensor, low_precision: bool = False) -> Tensor:
    return (getattr(network, "low_precision", network) if low_precision else network)(images)


@dataclass(frozen=True)
class Assumptions:
    """What Greenfly had to assume about a listed model. A labelled evaluation tries the alternatives."""

    unstated: frozenset[str] = frozenset()  # Keys of the model list, and `order` if its classes' is only claimed.
    mean: Sequence[float] = (0,)
    std: Sequence[float] = (1,)


@dataclass
class Classifier:
    network: Network
    classes: list[str]
    device: torch.device
    dtype: torch.dtype = torch.float32
    gives: Access = "gradients"
    name: str = ""
    aliases: Sequence[Sequence[str]] = ()
    preprocessing: Preprocessing | None = None
    batch_size: int = 1
    weights: str = ""  # Their hash.
    assumptions: Assumptions = Assumptions()
    speed_ups: Sequence[str] = ()
    rounding_error: Callable[[], float] = float  # In logits. It may take a few passes, and only some attacks ask.

    def __call__(self, images: Tensor, low_precision: bool = False) -> Tensor:
        return call(self.network, images, low_precision)


def hash_weights(owner: nn.Module, network: Network, example: Tensor) -> str:
    """Returns a SHA-256 of the values in `owner`. If it has none, the answers to `example` stand in."""
    with float32_precision(exact=True), torch.no_grad():
        values = [each for each in owner.state_dict().values() if isinstance(each, Tensor) and each.is_floating_point()]
        digest = hashlib.sha256()
        for tensor in values or [network(example).round(decimals=2) + 0]:
            digest.update(tensor.detach().cpu().float().contiguous().numpy().data)
    return digest.hexdigest()


def example_images(shape: Sequence[int], device: torch.device, count: int = 2) -> Tensor:
    """Returns noise of this C×H×W `shape`, laid out in memory as the attacks' images are."""
    channels, height, width = shape
    noise = torch.rand(count, height, width, channels, generator=torch.Generator().manual_seed(0))
    return (noise / (1 + 3 * torch.arange(count).view(-1, 1, 1, 1))).to(device).permute(0, 3, 1, 2)


def check(
    network: Network,
    shape: Sequence[int],
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    only_labels: bool = False,
) -> Classifier:
    """Tries `network` on images of this C×H×W `shape`, and raises unless it returns finite, repeatable logits."""
    images, draws = example_images(shape, device).to(dtype), _random_states(device)
    with float32_precision(exact=True), torch.no_grad():
        try:
            logits = network(images)
            alone, gives = _try_gradient(network, images[:1].clone())
        except Exception as error:
            raise InvalidInput(f"The model fails on a batch of one or two images ({error}).") from error
        if not logits.isfinite().all():
            raise InvalidInput("The model's logits are not finite. Check its weights.")
        # A model that draws random numbers may use them only now and then.
        repeats = (network(images) for _ in range(1 if _random_states(device) == draws else _REPEATS_IF_RANDOM))
        same = all(torch.allclose(again, logits, rtol=1e-5, atol=1e-4) for again in repeats)
        if gives != "gradients" and not torch.allclose(network(images[1:]), logits[1:], 1e-5, 1e-4):
            # A dynamically quantised network scales its activations by the whole batch's.
            network, logits = Batched(network, 1, 1), alone
    if not (same and alone.shape == logits[:1].shape and torch.allclose(alone, logits[:1], rtol=1e-3, atol=1e-3)):
        raise InvalidInput(
            "The model's answer for an image changes between calls, as in train mode (dropout or batch statistics). "
            "Call model.eval() before exporting it, and keep randomness out of its forward."
        )
    classes = [str(index) for index in range(logits.shape[1])]
    return Classifier(network, classes, device, dtype, "labels" if only_labels else gives)


def _random_states(device: torch.device) -> object:
    of_torch = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return pickle.dumps([[state.numpy() for state in of_torch], random.getstate(), np.random.get_state()])


def _try_gradient(network: Network, image: Tensor) -> tuple[Tensor, Access]:
    try:
        with torch.enable_grad(), warnings.catch_warnings():
            # A quantised layer only warns, and passes on zeros.
            warnings.filterwarnings("error", ".*autograd kernel was not registered")
            logits = network(image.requires_grad_())
            torch.autograd.grad(logits.sum(), image)
    except Exception:  # Each library has its own way to refuse a tensor that records gradients.
        return network(image.detach()), "scores"
    return logits, "gradients"
