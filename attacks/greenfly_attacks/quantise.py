"""Turns a minimal attack's result in floats into an 8-bit image that still fools the model.

Rounding wipes out most of a minimal perturbation, as most of its values are under half a level. So this
searches along its direction for the shortest rounded one that fools the model.
"""

import torch
from torch import Tensor

from greenfly.schemas.parameters import Lattice, Norm
from greenfly_attacks.methods.lattice import lattice
from greenfly_attacks.search.best import BestSoFar
from greenfly_attacks.search.state import Search, Unrounded
from greenfly_attacks.steps import Steps, reporting
from greenfly_attacks.threats.geometry import round_within, row_norm, safe_divisor

_TRIES = 10


def quantise(search: Search, unrounded: Unrounded, norm: Norm, steps: int) -> Steps[Tensor]:
    """Returns whole levels, and reports the attack's `steps` as done. Failures are only rounded."""
    images, worked, tolerance = unrounded
    best, direction, active = BestSoFar(search), images - search.originals, worked
    best.images = images.round()
    first_excess = search.margin - search.required_margin
    low, low_excess = torch.zeros_like(first_excess), first_excess
    high, high_excess = torch.full_like(low, torch.inf), torch.zeros_like(low)
    radius = row_norm(direction).clamp(min=1)
    # Plain rounding is the first try, unless it leaves too little to be worth a pass.
    rounded = best.images - search.originals
    plain = row_norm(rounded) > radius / 2
    radius = torch.where(plain, row_norm(rounded), 1.5 * radius)

    for attempt in range(_TRIES):
        if search.masks.all_done(active):
            break
        perturbation = round_within(search.originals, direction, radius)
        if attempt == 0:
            perturbation = torch.where(plain, rounded, perturbation)
        now = search.forward(search.originals + perturbation, active, differentiable=False)
        fooled, excess = now.fooled(), -now.to_go
        # L2 settles ties in L∞, where there are many.
        cost = radius if norm == "l2" else row_norm(perturbation, norm) + radius / (radius + 1000)
        best.offer(search.originals + perturbation, cost, fooled, active)

        low, low_excess = torch.where(fooled, low, radius), torch.where(fooled, low_excess, excess)
        high, high_excess = torch.where(fooled, radius, high), torch.where(fooled, excess, high_excess)
        between = low + (high - low) * (-low_excess / safe_divisor(high_excess - low_excess) + 0.05).clamp(0.1, 0.9)
        reach = -first_excess / safe_divisor(low_excess - first_excess)
        beyond = low * ((1 + tolerance) * reach).clamp(1 + tolerance + 0.02 * attempt, 2)
        radius = torch.where(best.found, between, beyond)
        close = (high - low <= tolerance * high) | (high_excess <= tolerance * -first_excess / 3)
        active = active & ~(best.found & (close | (norm == "l0")))  # A shorter multiple changes as many values.
        yield steps, steps

    # No multiple of the direction works, so a few gradients have to change it.
    if (stuck := worked & ~best.found).any():
        repair = lattice(search, Lattice(norm=norm, steps=5, max_steps=60), stuck, direction)
        return torch.where(stuck, (yield from reporting(repair, lambda *_: (steps, steps))), best.images)
    return best.images
