"""Pintor et al., "Fast Minimum-norm Adversarial Attacks through Adaptive Norm Constraints"."""

import torch

from greenfly.schemas.parameters import LEVELS, Fmn
from greenfly_attacks.search.best import BestSoFar
from greenfly_attacks.search.state import Search, Unrounded
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.geometry import cosine_schedule, dual_norm, row_norm, unit
from greenfly_attacks.threats.projections import project

_TOLERANCE = 0.004
_LAST_GAMMA = 0.001
_LAST_STEP_SHARE = 0.01


def fmn(search: Search, parameters: Fmn) -> Steps[Unrounded]:
    best, images, norm = BestSoFar(search), search.originals, parameters.norm
    radius, farthest = torch.zeros_like(search.margin), row_norm(torch.maximum(images, LEVELS - images), norm)
    step_size = LEVELS * (parameters.step_size or 0)

    for step in range(parameters.steps):
        now = search.forward(images, search.needs_attack)
        perturbation, fooled = images - search.originals, now.fooled()
        size = row_norm(perturbation, norm)
        best.offer(images, size, fooled, search.needs_attack)
        gradient = now.gradient(search.goal.margin_weights(now.logits))

        gamma = cosine_schedule(parameters.gamma, min(_LAST_GAMMA, parameters.gamma), step / parameters.steps)
        smaller, larger = (radius * (1 - gamma)).minimum(best.cost), radius * (1 + gamma)
        # The linear estimate alone would creep up to the boundary and never cross it.
        to_the_boundary = (size + now.to_go / dual_norm(gradient, norm)).maximum(larger)
        if norm == "l0":  # A count moves by whole values.
            smaller, larger = smaller.floor(), larger.floor().maximum(radius + 1)
            to_the_boundary = to_the_boundary.ceil()
        radius = torch.where(fooled, smaller, torch.where(best.found, larger, to_the_boundary)).minimum(farthest)

        stride = cosine_schedule(step_size, step_size * _LAST_STEP_SHARE, step / parameters.steps)
        perturbation.add_(unit(gradient), alpha=stride)
        images = search.batch.clip(project(perturbation, radius, norm, search.masks.lockstep))
        yield step + 1, parameters.steps
    return Unrounded(best.images, best.found, _TOLERANCE)
