"""The search in L0, L1 and L∞.

It steps along a running average of gradients, and tries the nearest 8-bit image within a radius, which secant steps
steer to the decision boundary. What that projection cuts off is partly remembered, so a value that the gradients keep
asking for gets its turn, and one that they keep pushing holds its place.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from greenfly.schemas.parameters import LEVELS, Norm
from greenfly_attacks.methods.lattice.walk import Walk, taper
from greenfly_attacks.search.state import Search
from greenfly_attacks.threats.geometry import break_ties, dual_norm, headroom, row_norm, safe_divisor
from greenfly_attacks.threats.projections import largest, shrink


@dataclass(frozen=True)
class _Schedule:
    """Each triple is a start, an end and the power of the taper between them."""

    stride: tuple[float, float, float]  # As a multiple of the typical change to a value.
    swing: tuple[float, float, float]  # The most that the radius changes in a step, once the model has been fooled.
    sharpness: tuple[float, float]  # Of the softmax over the rivals.
    opening: float  # The first radius, as a share of the linear estimate.
    weight: float  # Of a new gradient in the average.
    memory: float  # The share that is kept of what the projection cut off.
    damping: float  # Of the secant step.
    aim: float  # How far past the boundary to land, as a share of the way there.
    leeway: float  # How far beyond the best radius to roam at first.


_SCHEDULES = {
    "l0": _Schedule(
        stride=(29, 0.19, 0.75),
        swing=(0.27, 0.12, 0.55),
        sharpness=(1.3, 2.9),
        opening=2.8,
        weight=0.5,
        memory=0.65,
        damping=1.7,
        aim=0.009,
        leeway=0.07,
    ),
    "l1": _Schedule(
        stride=(11, 0.13, 1.15),
        swing=(0.46, 0.17, 0.85),
        sharpness=(1.1, 5.6),
        opening=2.1,
        weight=0.8,
        memory=0.44,
        damping=1.0,
        aim=0.016,
        leeway=0.34,
    ),
    "linf": _Schedule(
        stride=(1.5, 0.2, 1),
        swing=(0.25, 0.04, 1),
        sharpness=(1, 2),
        opening=1,
        weight=0.8,
        memory=0.7,
        damping=0.6,
        aim=0.02,
        leeway=0.1,
    ),
}
_FORESIGHT = 0.4
_ROAMING_SHARE = 0.7
_MOST_SHRINKAGE, _MOST_GROWTH = 0.5, 0.4


def walk_by_projection(walk: Walk, start: Tensor | None) -> Iterator[None]:
    search, best, active, norm = walk.search, walk.best, walk.active, walk.parameters.norm
    schedule, steps, images = _SCHEDULES[norm], walk.parameters.steps, search.originals
    farthest = row_norm(torch.maximum(images, LEVELS - images), norm)
    wanted = direction = torch.zeros_like(images)
    radius = torch.ones_like(farthest)

    for step in range(walk.parameters.max_steps + 1):
        now = search.forward(images, active, differentiable=step < walk.parameters.max_steps)
        perturbation, share = images - search.originals, step / steps
        walk.offer(images, row_norm(perturbation, norm), now)
        active = active & (best.cost > 1 if step < steps else ~best.found)  # Nothing is smaller than 1.
        if step == walk.parameters.max_steps or search.masks.all_done(active):
            return

        first, last = schedule.sharpness
        gradient = walk.gradient(now, active, first * (last / first) ** min(share, 1), _FORESIGHT)
        usable = gradient * headroom(images, gradient).clamp_(max=1)
        newest = _steepest(gradient, usable, norm)
        if step == 0:
            radius = (schedule.opening * walk.whole_way / dual_norm(usable, norm)).clamp(min=1).minimum(farthest / 4)
            direction, wanted = newest, newest * (radius if norm == "linf" else LEVELS)
            if start is not None:
                wanted, radius = start, row_norm(start, norm).clamp(min=1)
        else:
            typical = (row_norm(perturbation).square() / safe_divisor(row_norm(perturbation, "l1"))).clamp_(min=1)
            direction = direction.lerp(newest, schedule.weight)
            stride, swing = _tapered(schedule.stride, share), _tapered(schedule.swing, share)
            wanted = perturbation.lerp_(wanted, schedule.memory).addcmul_(direction, typical * stride)
            growth = schedule.damping * walk.growth(now.to_go, schedule.aim)
            growth = torch.where(best.found, growth.clamp(-swing, swing), growth.clamp(-_MOST_SHRINKAGE, _MOST_GROWTH))
            ceiling = best.cost * taper(1 + schedule.leeway, 1, share / _ROAMING_SHARE)
            ceiling = (0.995 * ceiling if norm == "l1" else ceiling - 0.6).minimum(farthest)
            earlier, radius = radius, (radius * (1 + growth)).minimum(ceiling).clamp(min=1)
            if norm == "linf":
                wanted *= radius.round() / earlier.round()
        images = search.originals + _nearest_on_lattice(search, wanted, radius.round(), norm)
        yield


def _tapered(schedule: tuple[float, float, float], share: float) -> float:
    start, end, power = schedule
    return taper(start, end, share, power)


def _steepest(gradient: Tensor, usable: Tensor, norm: Norm) -> Tensor:
    """Scaled so that its strongest usable values are near 1."""
    top = safe_divisor(row_norm(usable, "linf"))
    if norm == "linf":
        return (gradient / safe_divisor(row_norm(gradient, "l1") / gradient.shape[1] / 2)).clamp_(-1, 1)
    return (gradient / (top * row_norm(usable / top).clamp_(min=1) ** 0.25)).clamp_(-1e3, 1e3)


def _nearest_on_lattice(search: Search, wanted: Tensor, radius: Tensor, norm: Norm) -> Tensor:
    room, sizes = headroom(search.originals, wanted), wanted.abs()
    if norm == "l1":
        moved = shrink(break_ties(sizes), radius, lambda left: left.round_().clamp_(max=room))
    elif norm == "l0":  # Those are kept whose loss would leave the result farthest from what is wanted.
        moved = sizes.minimum(room).round_()
        moved *= largest(sizes.mul_(2).sub_(moved).mul_(moved), radius, search.masks.lockstep)
    else:
        moved = sizes.minimum(room).clamp_(max=radius).round_()
    return moved.copysign_(wanted)
