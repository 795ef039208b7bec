"""The search in L2.

A minimal 8-bit perturbation is sparse: a few thousand values, each moved by one level. So the search keeps a
running average of gradients, rounds the multiple of it that has the wanted length, and steers that length to
the decision boundary by secant steps.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from greenfly.schemas.parameters import LEVELS
from greenfly_attacks.methods.lattice.convergence import Convergence
from greenfly_attacks.methods.lattice.walk import Walk, taper
from greenfly_attacks.threats.geometry import dot, dual_norm, round_within, row_norm, unit


@dataclass(frozen=True)
class _Schedule:
    """Each pair runs from the start of a descent to its end."""

    weight: tuple[float, float]  # Of a new gradient in the average.
    sharpness: tuple[float, float]  # Of the softmax over the rivals; it has reached its end by half way.
    first_sharpness: float
    opening: float  # The first radius, as a share of the linear estimate.
    damping: float  # Of the secant step.
    trust: float  # The share of a turn's predicted gain that is counted on.
    stickiness: float  # Favours the values that have moved already.
    caution: float  # Holds back this share of the newest gradient for one step.
    overshoot: float  # How far past the boundary to aim at first, as a share of the way there.
    aim: float = 0.007  # The same, at the end.
    leeway: float = 0.2  # How far beyond the best radius to roam at first.
    roaming_share: float = 0.3  # Of the steps, over which the overshoot and the leeway fade.
    low_precision_share: float = 0.4  # Of the steps, which only have to find the direction.


_UNTARGETED = _Schedule(
    weight=(0.8, 0.13),
    sharpness=(3.2, 2.7),
    first_sharpness=1.7,
    opening=1.2,
    damping=0.6,
    trust=0.65,
    stickiness=0.08,
    caution=0.15,
    overshoot=0.3,
)
_TARGETED = _Schedule(
    weight=(0.5, 0.11),
    sharpness=(0.25, 2),
    first_sharpness=0.45,
    opening=1.1,
    damping=0.5,
    trust=0.8,
    stickiness=0.2,
    caution=0.24,
    overshoot=0.06,
)
_POLISHING = replace(_UNTARGETED, weight=(0.5, 0.03), overshoot=0, aim=0.002, leeway=0.05, low_precision_share=0)

_TRIAL_STEPS, _STEPS_FOR_EACH_RIVAL = 7, 12  # The rest are for polishing.
_TRIAL_OPENINGS = (1.2, 2.5, 1.7)
_WEIGHT_POWER = 0.6
_MOST_SHRINKAGE, _MOST_GROWTH = 0.6, 1.35
_LATE_CEILING = 0.965  # Past the planned steps, only a success that counts as progress is worth trying for.
_MOST_PROMISED = 3  # By one turn, as a multiple of the whole way. A steeper gradient holds only for a shorter step.


def walk_by_scaling(walk: Walk, start: Tensor | None) -> Iterator[None]:
    """Runs one descent or, since that settles within a dozen steps, several towards different rival classes."""
    search, steps, descent = walk.search, walk.parameters.steps, _Descent(walk)
    schedule, extra_steps = _TARGETED if search.goal.targeted else _UNTARGETED, walk.parameters.max_steps - steps
    rivals = min(steps // _STEPS_FOR_EACH_RIVAL, search.logits.shape[1] - 1)
    if search.goal.targeted or rivals < 2:
        first, last = schedule.weight
        schedule = replace(schedule, aim=min(schedule.aim, 0.2 / steps), weight=(first, min(last, 3 / steps)))
        schedule = schedule if start is None else replace(schedule, low_precision_share=0)
        yield from descent.run(schedule, steps, extra_steps, start)
        return
    for rival in range(rivals):
        # A rival may only be the nearest from farther out, so these descents start wide and close in by degrees.
        trial_schedule = replace(schedule, opening=_TRIAL_OPENINGS[rival % 3], leeway=1.5, roaming_share=0.8)
        walk.rule_out_rival((yield from descent.run(trial_schedule, _TRIAL_STEPS)))
    walk.ruled_out.zero_()
    yield from descent.run(_POLISHING, steps - rivals * _TRIAL_STEPS, extra_steps, resume=True)


class _Descent:
    def __init__(self, walk: Walk) -> None:
        self._walk, self._best_direction = walk, torch.zeros_like(walk.search.originals)
        self._longest = LEVELS * walk.search.originals.shape[1] ** 0.5

    def run(
        self, schedule: _Schedule, steps: int, extra_steps: int = 0, start: Tensor | None = None, resume: bool = False
    ) -> Generator[None, None, Tensor]:
        """Takes up to `extra_steps` more for the images that have not converged. Returns the last logits."""
        walk, search, best, active = self._walk, self._walk.search, self._walk.best, self._walk.active
        images, direction = (best.images, self._best_direction) if resume else (search.originals, None)
        radius, convergence = row_norm(images - search.originals), Convergence(walk, steps)
        for step in range(steps + extra_steps + 1):
            share, low_precision = step / max(steps - 1, 1), 0 < step <= schedule.low_precision_share * steps
            now = search.forward(images, active, differentiable=step < steps + extra_steps, low_precision=low_precision)
            perturbation = images - search.originals
            size = row_norm(perturbation)
            if not low_precision:
                kept = walk.offer(images, size, now) | ~best.found
                if direction is not None and not extra_steps:
                    self._best_direction = torch.where(kept, direction, self._best_direction)
            convergence.note(step, now)
            if step >= steps:
                active = active & ~convergence.reached(step, now, size)
                if step == steps + extra_steps or not active.any():
                    break

            first, last = schedule.sharpness
            sharpness = schedule.first_sharpness if direction is None else first * (last / first) ** min(2 * share, 1)
            gradient = walk.gradient(now, active, sharpness)
            newest, slope = unit(gradient), dual_norm(gradient, "l2")
            if direction is None:
                heading = direction = newest if start is None else unit(start)
                radius = (schedule.opening * walk.whole_way / slope).clamp(1, self._longest / 16)
            else:
                weight = _MOST_PROMISED * walk.whole_way / (slope * size.clamp(min=1))
                weight = weight.clamp_(0, taper(*schedule.weight, share, _WEIGHT_POWER))
                direction = unit(direction.lerp(newest, weight))
                heading = direction.addcmul(newest, weight, value=-schedule.caution)
                heading.addcdiv_(perturbation, size.clamp(min=1), value=schedule.stickiness * min(share, 1))
                turned = round_within(search.originals, heading, size, coarse=True)
                gain, to_go = dot(gradient, turned.sub_(perturbation)).minimum(walk.whole_way), now.to_go
                # Past the planned steps, a failure is answered by a longer radius, and not by hope in the next turn.
                to_go = to_go - schedule.trust * gain * ((to_go <= 0) | (step < steps))
                roaming = taper(1, 0, share / schedule.roaming_share)
                aim = schedule.aim * torch.where(best.found, 1, max(1, 2 + step - steps)) + schedule.overshoot * roaming
                radius = self._next_radius(radius, to_go, schedule.damping * walk.growth(to_go, aim))
                ceiling = 0.997 * (1 + schedule.leeway * roaming) if step < steps else _LATE_CEILING
                radius = radius.minimum(ceiling * best.cost).clamp(min=1)
            ahead = round_within(search.originals, heading, radius)
            convergence.expect(now.margin + dot(gradient, ahead - perturbation), slope)
            images = search.originals + ahead
            yield
        return now.logits

    def _next_radius(self, radius: Tensor, to_go: Tensor, growth: Tensor) -> Tensor:
        wanted = radius * (1 + growth).clamp(_MOST_SHRINKAGE, _MOST_GROWTH)
        one_more_value = (radius.square() + 1.01).sqrt()
        return torch.where(to_go > 0, wanted.maximum(one_more_value), wanted).clamp(max=self._longest)
