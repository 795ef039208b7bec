"""The input defences, differentiable for an attacker who knows of them."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from greenfly.imaging.pixels import decode_jpeg, encode_jpeg
from greenfly.schemas.defences import parse_defence, passes_per_gradient
from greenfly.schemas.parameters import LEVELS
from greenfly_attacks.transforms.expectation import Transform


def transform_of(defence: str | None) -> Transform:
    """Returns the transform for a `defence` field such as "blur:1", or the identity for None."""
    if defence is None:
        return Transform()
    kind, strength = parse_defence(defence)
    if kind == "noise":
        return Transform(random=partial(_noisy, strength), draws=passes_per_gradient(defence))
    if kind == "blur":
        return Transform(partial(_blurred, sigma=strength))
    exact = {"jpeg": _as_jpeg, "bits": _in_fewer_bits}[kind]
    # The exact value forwards, and a straight-through gradient backwards (BPDA).
    return Transform(lambda images: exact(images.detach(), int(strength)) + (images - images.detach()))


def _noisy(sigma: float, image: Tensor, generator: torch.Generator, draws: int) -> Tensor:
    channels, height, width = image.shape
    noise = torch.randn(draws, height, width, channels, generator=generator, dtype=image.dtype, device=image.device)
    return noise.permute(0, 3, 1, 2).mul_(sigma).add(image).clamp(0, 1)


def _blurred(images: Tensor, sigma: float) -> Tensor:
    reach, channels = min(math.ceil(3 * sigma), min(images.shape[2:]) - 1), images.shape[1]
    offsets = torch.arange(-reach, reach + 1, dtype=images.dtype, device=images.device)
    kernel = (-0.5 * (offsets / sigma).square()).softmax(0).expand(channels, 1, 1, -1)
    across = conv2d(pad(images, [reach] * 4, mode="reflect"), kernel, groups=channels)
    return conv2d(across, kernel.transpose(2, 3), groups=channels)


def _in_fewer_bits(images: Tensor, bits: int) -> Tensor:
    top: int = 2**bits - 1
    return (images * top).round_() / top


def _as_jpeg(images: Tensor, quality: int) -> Tensor:
    batch = (images * LEVELS).round_().byte().permute(0, 2, 3, 1).cpu().numpy()
    decoded = [decode_jpeg(encode_jpeg(pixels, quality)) for pixels in batch]
    return torch.from_numpy(np.stack(decoded)).permute(0, 3, 1, 2).to(images) / LEVELS
