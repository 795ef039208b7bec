"""Catches what would silently ruin every attack on a model."""

import torch
from torch import Tensor, nn

from greenfly.descriptions import Preprocessing
from greenfly.errors import InvalidInput


def example_images(spec: Preprocessing, device: torch.device, count: int = 1) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.rand(count, spec.channels, spec.size, spec.size, generator=generator).to(device)


def count_classes(model: nn.Module, spec: Preprocessing, device: torch.device) -> int:
    """Raises unless the model returns repeatable, differentiable logits."""
    images = example_images(spec, device, count=2).requires_grad_()
    try:
        with torch.enable_grad():
            logits = model(images)
    except Exception as error:
        raise InvalidInput(
            f"it fails on a float32 batch of {'×'.join(map(str, images.shape))} that needs gradients ({error}). "
            "Check size and channels"
        ) from error
    if not (isinstance(logits, Tensor) and logits.dim() == 2 and len(logits) == 2 and logits.shape[1] > 1):
        found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
        raise InvalidInput(f"it should return one tensor of logits, images × classes (2 or more), but returns {found}")
    if not logits.isfinite().all():
        raise InvalidInput("its logits are not finite. Check its weights")
    if not logits.requires_grad or torch.autograd.grad(logits.sum(), images, allow_unused=True)[0] is None:
        raise InvalidInput("no gradient reaches its input. Take torch.no_grad, detach and NumPy out of its forward")
    if (logits >= 0).all() and ((logits.sum(1) - 1).abs() < 1e-4).all():
        raise InvalidInput("it returns softmax probabilities, whose gradients vanish. Return the logits instead")
    with torch.no_grad():
        in_other_company = model(torch.stack([images[0], images[1] / 4]))
    if not torch.allclose(in_other_company[0], logits[0], rtol=1e-3, atol=1e-3):
        raise InvalidInput(
            "its answer for an image changes between calls, as in train mode (dropout or batch statistics). "
            "Call model.eval() before exporting it, and keep randomness out of its forward"
        )
    return logits.shape[1]
