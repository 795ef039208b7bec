"""How far apart two H×W×C uint8 images are. They are read in strips, so a large photo needs little memory."""

import math

import numpy as np
import torch
from torch import Tensor

from greenfly.imaging.pixels import Pixels
from greenfly.schemas.parameters import LEVELS
from greenfly.schemas.replies import Norms

_SSIM_WINDOW = 7
_VALUES_IN_A_STRIP = 2**19


def _strips(original: Pixels, other: Pixels, overlap: int = 0) -> list[tuple[Pixels, Pixels]]:
    lines = max(_VALUES_IN_A_STRIP // original[0].size, 4 * overlap, 1)
    spans = (slice(top, top + lines + overlap) for top in range(0, len(original) - overlap, lines))
    return [(original[span], other[span]) for span in spans]


def norms_between(original: Pixels, other: Pixels) -> Norms:
    """Summed as integers, so they are exact."""
    changed = total = squares = most = 0
    for strips in _strips(original, other):
        sizes = np.maximum(*strips) - np.minimum(*strips)
        changed, most = changed + int(np.count_nonzero(sizes)), max(most, int(sizes.max()))
        total, squares = total + int(sizes.sum()), squares + int(np.square(sizes, dtype=np.uint16).sum())
    return Norms(l0=changed, l1=total / LEVELS, l2=math.sqrt(squares) / LEVELS, linf=most / LEVELS)


def psnr(norms: Norms, values: int) -> float | None:
    return 10 * math.log10(values / norms.l2**2) if norms.l2 else None


def ssim(original: Pixels, other: Pixels) -> float:
    """Wang et al.'s structural similarity, with a uniform window."""
    window = min(_SSIM_WINDOW, *original.shape[:2])
    total = 0.0
    for strips in _strips(original, other, window - 1):
        left, right = (torch.from_numpy(strip.astype(np.float32)) for strip in strips)
        similarity = _similarity(left, right, window)
        total += float(similarity.mean()) * len(similarity)
    return total / (len(original) - window + 1)


def _similarity(original: Tensor, other: Tensor, window: int) -> Tensor:
    # In terms of the sum and the difference, float32 keeps the small difference that matters here.
    planes = original.new_empty(2, 2, *original.shape)
    torch.add(original, other, out=planes[0, 0]).sub_(LEVELS)
    torch.sub(original, other, out=planes[0, 1])
    torch.square(planes[0], out=planes[1])
    means, variances = _window_sums(_window_sums(planes, 2, window), 3, window).div_(window**2)
    variances.addcmul_(means, means, value=-1).mul_(window**2 / max(window**2 - 1, 1))
    means[0] += LEVELS
    return _agreement(means.square_(), 0.01).mul_(_agreement(variances, 0.03))


def _window_sums(values: Tensor, axis: int, window: int) -> Tensor:
    count = values.shape[axis] - window + 1
    sums = values.narrow(axis, 0, count).clone()
    for offset in range(1, window):
        sums += values.narrow(axis, offset, count)
    return sums


def _agreement(of_sum_and_difference: Tensor, k: float) -> Tensor:
    shared, apart = of_sum_and_difference.unbind()
    shared += 2 * (k * LEVELS) ** 2
    return (shared - apart).div_(shared.add_(apart))
