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
from greenfly_attacks.passes import SEARCH_MARGIN
from greenfly_attacks.problem import Problem, Search
from greenfly_attacks.steps import reporting

_TRIES = 10


def finish(
    problem: Problem,
    images: Tensor,
    worked: Tensor,
    norm: Norm,
    steps: int,
    confidence: float = 0,
    tolerance: float = 0.03,
) -> Search:
    """Where the float `images` have not `worked`, they are only rounded. `tolerance` is a share of the length."""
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
        reach = -first_excess / nonzero(low_excess - first_excess)
        beyond = low * ((1 + tolerance) * reach).clamp(1 + tolerance + 0.02 * attempt, 2)
        radius = torch.where(best.found, between, beyond)
        close = (high - low <= tolerance * high) | (high_excess <= tolerance * -first_excess / 3)
        active = active & ~(best.found & (close | (norm == "l0")))  # A shorter multiple changes as many values.
        yield steps, steps

    # No multiple of the direction works, so a few gradients have to turn it.
    if (stuck := worked & ~best.found).any():
        repair = lattice(problem, Lattice(norm=norm, steps=5, max_steps=60, confidence=confidence), stuck, direction)
        return torch.where(stuck, (yield from reporting(repair, lambda *_: (steps, steps))), best.images)
    return best.images
