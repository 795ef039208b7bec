"""Lengths, directions and rounding, for N×D rows of levels."""

import math
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from greenfly.parameters import LEVELS, Norm

_BISECTIONS, _ROUGH_BISECTIONS = 14, 10


def length(rows: Tensor, norm: Norm = "l2") -> Tensor:
    if norm == "linf":  # Several times faster than `vector_norm`.
        return rows.abs().amax(1, keepdim=True)
    if norm == "l2":  # Likewise, and more exact over many values.
        return rows.square().sum(1, keepdim=True).sqrt_()
    return (rows.sign() if norm == "l0" else rows).abs().sum(1, keepdim=True)


def nonzero(values: Tensor) -> Tensor:
    """Safe to divide by."""
    return values.clamp(min=torch.finfo(values.dtype).tiny ** 0.9)


def unit(rows: Tensor) -> Tensor:
    """Length 1 in L2, or zero. Scaling by the largest value first keeps tiny gradients from underflowing."""
    rows = rows / nonzero(length(rows, "linf"))
    return rows.div_(length(rows).clamp_(min=1))


def steepness(gradient: Tensor, norm: Norm) -> Tensor:
    """The most that a perturbation of size 1 can gain on a linear model."""
    if norm == "l2":
        return nonzero(dot(gradient, unit(gradient)))
    return nonzero(length(gradient, "l1" if norm == "linf" else "linf") * (LEVELS if norm == "l0" else 1))


def dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(1, keepdim=True)


def cosine_schedule(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * min(share, 1))) / 2


def headroom(originals: Tensor, direction: Tensor) -> Tensor:
    """How many levels each value can move the way that `direction` points."""
    return direction.sign().clamp_(min=0).mul_(LEVELS).sub_(originals).abs_()


def without_ties(sizes: Tensor) -> Tensor:
    """Equal values would all pass a threshold at once, and leap over a radius."""
    return sizes * _ramp(sizes.shape[1], sizes.dtype, sizes.device)


@lru_cache(4)
def _ramp(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.linspace(1, 0.99, count, dtype=dtype, device=device)


def bisect(fits: Callable[[Tensor], Tensor], low: Tensor, high: Tensor, times: int) -> Tensor:
    """The largest value that `fits`, for each image, halving the range on a logarithmic scale."""
    for _ in range(times):
        middle = (low * high).sqrt_()
        fitting = fits(middle)
        low, high = torch.where(fitting, middle, low), torch.where(fitting, high, middle)
    return low


def round_within(originals: Tensor, direction: Tensor, radius: Tensor, rough: bool = False) -> Tensor:
    """The largest multiple of `direction` that, once rounded and clipped, is no longer than `radius` in L2."""
    room = headroom(originals, direction)
    size = without_ties(direction.abs().mul_(room.clamp(max=1)))
    size /= nonzero(size.amax(1, keepdim=True))

    low = torch.full_like(radius, 0.49)  # Nothing moves yet.
    high = 16 * (radius + math.sqrt(size.shape[1])) / length(size).clamp_(min=1)
    moved, allowed = torch.empty_like(size), radius.square()

    def fits(scale: Tensor) -> Tensor:
        torch.mul(size, scale, out=moved).round_().clamp_(max=room)
        return moved.square_().sum(1, keepdim=True) <= allowed

    scale = bisect(fits, low, high, _ROUGH_BISECTIONS if rough else _BISECTIONS)
    return size.mul_(scale).round_().clamp_(max=room).copysign_(direction)
