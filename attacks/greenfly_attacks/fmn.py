"""Pintor et al., "Fast Minimum-norm Adversarial Attacks through Adaptive Norm Constraints"."""

import torch

from greenfly.parameters import LEVELS, Fmn
from greenfly_attacks.best import Best
from greenfly_attacks.finish import finish
from greenfly_attacks.geometry import cosine_schedule, length, steepness, unit
from greenfly_attacks.passes import SEARCH_MARGIN
from greenfly_attacks.problem import Problem, Search
from greenfly_attacks.projections import project

_TOLERANCE = 0.004
_LAST_GAMMA = 0.001
_LAST_STEP_SHARE = 0.01


def fmn(problem: Problem, parameters: Fmn) -> Search:
    best, images, norm = Best(problem), problem.originals, parameters.norm
    radius, farthest = torch.zeros_like(problem.margin), length(torch.maximum(images, LEVELS - images), norm)
    step_size = LEVELS * (parameters.step_size or 0)

    for step in range(parameters.steps):
        now = problem.forward(images, problem.open)
        perturbation, fooled = images - problem.originals, now.fooled()
        size = length(perturbation, norm)
        best.offer(images, size, fooled, problem.open)
        gradient = now.gradient(problem.goal.margin_weights(now.logits))

        gamma = cosine_schedule(parameters.gamma, min(_LAST_GAMMA, parameters.gamma), step / parameters.steps)
        smaller, larger = (radius * (1 - gamma)).minimum(best.cost), radius * (1 + gamma)
        # The linear estimate alone would creep up to the boundary and never cross it.
        to_the_boundary = (size + (SEARCH_MARGIN - now.margin) / steepness(gradient, norm)).maximum(larger)
        if norm == "l0":  # A count moves by whole values.
            smaller, larger = smaller.floor(), larger.floor().maximum(radius + 1)
            to_the_boundary = to_the_boundary.ceil()
        radius = torch.where(fooled, smaller, torch.where(best.found, larger, to_the_boundary)).minimum(farthest)

        stride = cosine_schedule(step_size, step_size * _LAST_STEP_SHARE, step / parameters.steps)
        images = problem.clip(project(problem, perturbation.add_(unit(gradient), alpha=stride), radius, norm))
        yield step + 1, parameters.steps
    del now
    return (yield from finish(problem, best.images, best.found, norm, parameters.steps, tolerance=_TOLERANCE))
