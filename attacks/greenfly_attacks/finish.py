"""Takes a result found in floats onto the 8-bit lattice.

Rounding wipes out most of a minimal perturbation, as most of its values are under half a level. So the finish
searches along its direction for the shortest rounded one that fools the model.
"""

import torch
from torch import Tensor

from greenfly.parameters import Lattice, Norm
from greenfly_attacks.best import Best
from greenfly_attacks.geometry import length, nonzero, round_within
from greenfly_attacks.lattice import lattice
from greenfly_attacks.problem import SEARCH_MARGIN, Problem, Search
from greenfly_attacks.steps import reporting

_TRIES = 10
_TOLERANCE = 0.03


def finish(problem: Problem, images: Tensor, worked: Tensor, norm: Norm, steps: int, confidence: float = 0) -> Search:
    """Where the float `images` have not `worked`, they are only rounded."""
    best, direction, active = Best(problem), images - problem.originals, worked
    best.images = images.round()
    goal = SEARCH_MARGIN + confidence
    first_excess = problem.margin - goal
    low, low_excess = torch.zeros_like(first_excess), first_excess
    high, high_excess = torch.full_like(low, torch.inf), torch.zeros_like(low)
    radius = length(direction).clamp(min=1)
    # Plain rounding is the first try, unless it leaves too little to be worth a pass.
    rounded = best.images - problem.originals
    plain = length(rounded) > radius / 2
    radius = torch.where(plain, length(rounded), 1.5 * radius)

    for attempt in range(_TRIES):
        if problem.all_done(active):
            break
        perturbation = round_within(problem.originals, direction, radius)
        if attempt == 0:
            perturbation = torch.where(plain, rounded, perturbation)
        now = problem.forward(problem.originals + perturbation, active, differentiable=False)
        fooled, excess = now.fooled(confidence), now.margin - goal
        # L2 settles ties in L∞, where there are many.
        cost = radius if norm == "l2" else length(perturbation, norm) + radius / (radius + 1000)
        best.offer(problem.originals + perturbation, cost, fooled, active)

        low, low_excess = torch.where(fooled, low, radius), torch.where(fooled, low_excess, excess)
        high, high_excess = torch.where(fooled, radius, high), torch.where(fooled, excess, high_excess)
        between = low + (high - low) * (-low_excess / nonzero(high_excess - low_excess) + 0.05).clamp(0.1, 0.9)
        beyond = low * (1.03 * -first_excess / nonzero(low_excess - first_excess)).clamp(1.03 + 0.02 * attempt, 2)
        radius = torch.where(best.found, between, beyond)
        close = (high - low <= _TOLERANCE * high) | (high_excess <= _TOLERANCE * -first_excess / 3)
        active = active & ~(best.found & close)
        yield steps, steps

    # No multiple of the direction works, so a few gradients have to turn it.
    if (stuck := worked & ~best.found).any():
        repair = lattice(problem, Lattice(steps=5, max_steps=60, confidence=confidence), stuck, direction)
        return torch.where(stuck, (yield from reporting(repair, lambda *_: (steps, steps))), best.images)
    return best.images
