"""Lengths, directions and rounding, for N×D rows of levels."""

import math

import torch
from torch import Tensor

from greenfly.parameters import LEVELS, Norm

_ORDERS = {"l0": 0, "l1": 1, "l2": 2, "linf": math.inf}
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


def dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(1, keepdim=True)


def cosine_schedule(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * min(share, 1))) / 2


def headroom(originals: Tensor, direction: Tensor) -> Tensor:
    """How many levels each value can move the way that `direction` points."""
    return direction.sign().clamp_(min=0).mul_(LEVELS).sub_(originals).abs_()


def round_within(originals: Tensor, direction: Tensor, radius: Tensor, rough: bool = False) -> Tensor:
    """The largest multiple of `direction` that, once rounded and clipped, is no longer than `radius` in L2."""
    room = headroom(originals, direction)
    size = direction.abs().mul_(room.clamp(max=1))
    size /= nonzero(size.amax(1, keepdim=True))
    # Equal values would all round up at once, and leap over the radius.
    size *= torch.linspace(1, 0.99, size.shape[1], dtype=size.dtype, device=size.device)

    low = torch.full_like(radius, 0.49)  # Nothing moves yet.
    high = 16 * (radius + math.sqrt(size.shape[1])) / length(size).clamp_(min=1)
    moved, allowed = torch.empty_like(size), radius.square()
    for _ in range(_ROUGH_BISECTIONS if rough else _BISECTIONS):
        scale = (low * high).sqrt_()
        torch.mul(size, scale, out=moved).round_().clamp_(max=room)
        fits = moved.square_().sum(1, keepdim=True) <= allowed
        low, high = torch.where(fits, scale, low), torch.where(fits, high, scale)
    return size.mul_(low).round_().clamp_(max=room).copysign_(direction)
