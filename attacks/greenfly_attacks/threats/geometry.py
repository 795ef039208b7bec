"""Lengths, directions and rounding, for N×D rows of levels."""

import math
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from greenfly.schemas.parameters import LEVELS, Norm

_BISECTIONS, _COARSE_BISECTIONS = 14, 10


def row_norm(rows: Tensor, norm: Norm = "l2") -> Tensor:
    if norm == "linf":  # Several times faster than `vector_norm`.
        return rows.abs().amax(1, keepdim=True)
    if norm == "l2":  # Likewise, and more exact over many values.
        return rows.square().sum(1, keepdim=True).sqrt_()
    return (rows.sign() if norm == "l0" else rows).abs().sum(1, keepdim=True)


def safe_divisor(values: Tensor) -> Tensor:
    """Raises non-negative `values` just enough that dividing by them is safe."""
    return values.clamp(min=torch.finfo(values.dtype).tiny ** 0.9)


def unit(rows: Tensor) -> Tensor:
    """Scales each row to an L2 of 1, or leaves it zero. Dividing by its largest value first avoids underflow."""
    rows = rows / safe_divisor(row_norm(rows, "linf"))
    return rows.div_(row_norm(rows).clamp_(min=1))


def dual_norm(gradient: Tensor, norm: Norm) -> Tensor:
    """The most that a perturbation of size 1 can gain on a linear model."""
    if norm == "l2":
        return safe_divisor(dot(gradient, unit(gradient)))
    return safe_divisor(row_norm(gradient, "l1" if norm == "linf" else "linf") * (LEVELS if norm == "l0" else 1))


def dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(1, keepdim=True)


def cosine_schedule(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * min(share, 1))) / 2


def headroom(originals: Tensor, direction: Tensor) -> Tensor:
    """How many levels each value can move the way that `direction` points."""
    return direction.sign().clamp_(min=0).mul_(LEVELS).sub_(originals).abs_()


def break_ties(sizes: Tensor) -> Tensor:
    """Makes equal values differ slightly, so that they do not all pass a threshold at once and leap over a radius."""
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


def round_within(originals: Tensor, direction: Tensor, radius: Tensor, coarse: bool = False) -> Tensor:
    """The largest multiple of `direction` that, once rounded and clipped, is no longer than `radius` in L2."""
    room = headroom(originals, direction)
    size = break_ties(direction.abs().mul_(room.clamp(max=1)))
    size /= safe_divisor(size.amax(1, keepdim=True))

    low = torch.full_like(radius, 0.49)  # Nothing moves yet.
    high = 16 * (radius + math.sqrt(size.shape[1])) / row_norm(size).clamp_(min=1)
    moved, allowed = torch.empty_like(size), radius.square()

    def fits(scale: Tensor) -> Tensor:
        torch.mul(size, scale, out=moved).round_().clamp_(max=room)
        return moved.square_().sum(1, keepdim=True) <= allowed

    scale = bisect(fits, low, high, _COARSE_BISECTIONS if coarse else _BISECTIONS)
    return size.mul_(scale).round_().clamp_(max=room).copysign_(direction)
