"""A model that has passed the checks without which every attack on it could be silently wrong."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from greenfly.descriptions import Preprocessing
from greenfly.errors import InvalidInput
from greenfly.schemas.parameters import Access
from greenfly_models.precision import float32_precision

Network = Callable[[Tensor], Tensor]
"""From N×C×H×W pixels in [0, 1] to logits. It may have a quicker and less exact `low_precision` method too."""


@dataclass
class Classifier:
    network: Network
    classes: list[str]
    device: torch.device
    dtype: torch.dtype = torch.float32
    gives: Access = "gradients"
    name: str = ""
    preprocessing: Preprocessing | None = None
    batch_size: int = 1

    def __call__(self, images: Tensor, low_precision: bool = False) -> Tensor:
        return (getattr(self.network, "low_precision", self.network) if low_precision else self.network)(images)

    def require(self, needs: Access) -> None:
        """Raises unless the model gives what an attack `needs`."""
        if needs == "gradients" and self.gives != needs:
            raise InvalidInput("No gradient reaches the model's input. Take no_grad, detach and NumPy out of it.")


def example_images(shape: Sequence[int], device: torch.device, count: int = 1) -> Tensor:
    return torch.rand(count, *shape, generator=torch.Generator().manual_seed(0)).to(device)


def check(
    network: Network, shape: Sequence[int], device: torch.device, dtype: torch.dtype = torch.float32
) -> Classifier:
    """Tries `network` on images of this C×H×W `shape`, and raises unless it returns finite, repeatable logits."""
    images = example_images(shape, device, count=2).to(dtype)
    images[1] /= 4
    with float32_precision(exact=True), torch.no_grad():
        try:
            logits = network(images)
        except Exception as error:
            sides = "×".join(map(str, images.shape))
            raise InvalidInput(f"The model fails on a batch of {sides} ({error}). Check size and channels.") from error
        if not (isinstance(logits, Tensor) and logits.dim() == 2 and len(logits) == 2 and logits.shape[1] > 1):
            found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
            raise InvalidInput(f"The model should return logits, images × classes (2 or more), but returns {found}.")
        if not logits.isfinite().all():
            raise InvalidInput("The model's logits are not finite. Check its weights.")
        if (logits >= 0).all() and ((logits.sum(1) - 1).abs() < 1e-4).all():
            raise InvalidInput("The model returns softmax probabilities, whose gradients vanish. Return the logits.")
        alone, gives = _try_gradient(network, images[:1].clone())
    if not torch.allclose(alone, logits[:1], rtol=1e-3, atol=1e-3):
        raise InvalidInput(
            "The model's answer for an image changes between calls, as in train mode (dropout or batch statistics). "
            "Call model.eval() before exporting it, and keep randomness out of its forward."
        )
    return Classifier(network, [str(index) for index in range(logits.shape[1])], device, dtype, gives)


def _try_gradient(network: Network, image: Tensor) -> tuple[Tensor, Access]:
    try:
        with torch.enable_grad():
            logits = network(image.requires_grad_())
            torch.autograd.grad(logits.sum(), image)
    except RuntimeError:
        return network(image.detach()), "scores"
    return logits, "gradients"
