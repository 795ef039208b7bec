"""Greenfly's own minimal attack, which only ever looks at 8-bit images.

A minimal 8-bit perturbation is sparse: a few thousand values, each moved by one level. So the search keeps a
running average of gradients, rounds the multiple of it that has the wanted length, and steers that length to
the decision boundary by secant steps. docs/attacks.md explains the choices.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from greenfly.parameters import LEVELS, Lattice
from greenfly_attacks.best import Best
from greenfly_attacks.geometry import cosine_schedule, dot, length, nonzero, round_within, unit
from greenfly_attacks.problem import SEARCH_MARGIN, Pass, Problem, Search


@dataclass(frozen=True)
class _Gait:
    first_weight: float  # Of a new gradient in the average, falling on a cosine to...
    last_weight: float
    most_growth: float  # Of the radius in one step.
    trust: float  # The share of a turn's predicted gain that is counted on.
    sharpness: float  # Of the softmax over the rivals.
    stickiness: float = 0  # Favours the values that have moved already.
    aim: float = 0.01  # How far past the boundary to land, as a share of the way there.
    opening: float = 0.9  # The first radius, as a share of the linear estimate.
    leeway: float = 1  # How far beyond the best radius to roam, for each step that is left.


_UNTARGETED = _Gait(first_weight=0.7, last_weight=0.15, most_growth=1.3, trust=0.3, sharpness=3)
_TARGETED = _Gait(first_weight=0.5, last_weight=0.1, most_growth=1.2, trust=0.2, sharpness=1, stickiness=0.25)
_POLISHING = replace(_UNTARGETED, first_weight=0.3, last_weight=0.05, aim=0.002)

_SCOUTING_STEPS, _POLISHING_STEPS = 8, 12
_SCOUTING_OPENINGS = (0.9, 2.5, 1.5)
_DAMPING = 0.6
_MOST_SHRINKAGE = 0.7
_FARTHEST_FORECAST = 2


def lattice(problem: Problem, parameters: Lattice, active: Tensor | None = None, start: Tensor | None = None) -> Search:
    """`active` and `start` let the finish of another attack go on from that attack's direction."""
    walk = _Walk(problem, parameters.confidence, problem.open if active is None else active)
    for done, _ in enumerate(_itinerary(walk, parameters, start), 1):
        yield done, max(done, parameters.steps)
    return walk.best.images


def _itinerary(walk: "_Walk", parameters: Lattice, start: Tensor | None) -> Iterator[None]:
    """One descent settles within a dozen steps, so a larger budget goes on trying other rival classes."""
    problem, steps = walk.problem, parameters.steps
    gait = _TARGETED if problem.goal.targeted else _UNTARGETED
    scouts = min((steps - _POLISHING_STEPS) // _SCOUTING_STEPS, problem.logits.shape[1] - 1)
    if problem.goal.targeted or scouts < 2:
        gait = replace(gait, aim=min(gait.aim, 0.2 / steps), last_weight=min(gait.last_weight, 3 / steps))
        yield from walk.descend(gait, steps, parameters.max_steps - steps, start=start)
        return
    for scout in range(scouts):
        # A rival may only come into its own farther out, so scouts start wide and close in by degrees.
        yield from walk.descend(replace(gait, opening=_SCOUTING_OPENINGS[scout % 3], leeway=1.2), _SCOUTING_STEPS)
        walk.rule_out_rival()
    left = steps - scouts * _SCOUTING_STEPS
    yield from walk.descend(_POLISHING, left, parameters.max_steps - steps, resume=True)


class _Walk:
    def __init__(self, problem: Problem, confidence: float, active: Tensor) -> None:
        self.problem, self.best = problem, Best(problem)
        self._confidence, self._active = confidence, active
        self._whole_way = SEARCH_MARGIN + confidence - problem.margin
        self._best_direction = torch.zeros_like(problem.originals)
        self._ruled_out = torch.zeros_like(problem.logits, dtype=torch.bool)
        self._last_logits = problem.logits
        self._longest = LEVELS * problem.originals.shape[1] ** 0.5

    def descend(
        self, gait: _Gait, steps: int, extra_steps: int = 0, start: Tensor | None = None, resume: bool = False
    ) -> Iterator[None]:
        """Takes up to `extra_steps` more for the images that are not yet fooled."""
        problem, best, active = self.problem, self.best, self._active
        images, direction = (best.images, self._best_direction) if resume else (problem.originals, None)
        radius = length(images - problem.originals)
        if resume:
            self._ruled_out.zero_()
        for step in range(steps + extra_steps + 1):
            now = problem.forward(images, active)
            perturbation = images - problem.originals
            better = best.offer(images, length(perturbation), now.fooled(self._confidence), active)
            if direction is not None:
                self._best_direction = torch.where(better | ~best.found, direction, self._best_direction)
            self._last_logits = now.logits
            if step >= steps:
                active = active & ~best.found
                if step == steps + extra_steps or problem.all_done(active):
                    return

            to_go = SEARCH_MARGIN + self._confidence - now.margin
            gradient = now.gradient(self._weights(now, to_go, 1 if direction is None else gait.sharpness), active)
            if direction is None:
                heading = direction = unit(gradient if start is None else start)
                radius = gait.opening * self._whole_way / nonzero(dot(gradient, unit(gradient)))
                radius = radius.clamp(1, self._longest / 16)
            else:
                weight = cosine_schedule(gait.first_weight, gait.last_weight, step / steps)
                heading = direction = unit(direction.lerp(unit(gradient), weight))
                if gait.stickiness:
                    heading = direction + gait.stickiness * unit(perturbation)
                if step < steps:
                    turned = round_within(problem.originals, heading, length(perturbation), rough=True)
                    to_go = to_go - gait.trust * dot(gradient, turned.sub_(perturbation))
                radius = self._next_radius(radius, to_go, gait.aim * max(1, 2 + step - steps), gait.most_growth)
                radius = radius.minimum(0.997 * gait.leeway ** max(steps - 2 - step, 0) * best.cost).clamp(min=1)
            images = problem.originals + round_within(problem.originals, heading, radius)
            yield

    def rule_out_rival(self) -> None:
        rivals = self.problem.goal.rivals(self._last_logits).masked_fill(self._ruled_out, -torch.inf)
        self._ruled_out.scatter_(1, rivals.argmax(1, keepdim=True), True)

    def _weights(self, now: Pass, to_go: Tensor, sharpness: float) -> Tensor:
        """Favours the rivals that will lead at the boundary if the logits go on as they have, not today's runner-up."""
        logits = now.logits
        if not self.problem.goal.targeted:
            ahead = (to_go / nonzero(self._whole_way - to_go)).clamp(0, _FARTHEST_FORECAST)
            logits = (logits + ahead * (logits - self.problem.logits)).masked_fill(self._ruled_out, -torch.inf)
        return self.problem.goal.cross_entropy_weights(logits, sharpness)

    def _next_radius(self, radius: Tensor, to_go: Tensor, aim: float, most_growth: float) -> Tensor:
        """A damped secant step through the original image."""
        change = _DAMPING * (to_go + aim * self._whole_way) / nonzero(self._whole_way - to_go)
        wanted = radius * (1 + change).clamp(_MOST_SHRINKAGE, most_growth)
        one_more_value = (radius.square() + 1.01).sqrt()
        wanted = torch.where(to_go > 0, wanted.maximum(one_more_value), wanted)
        return wanted.clamp(max=self._longest)
