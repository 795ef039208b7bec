"""Rony et al., "Decoupling Direction and Norm for Efficient Gradient-Based L2 Adversarial Attacks and Defenses"."""

import torch

from greenfly.parameters import LEVELS, Ddn
from greenfly_attacks.best import Best
from greenfly_attacks.geometry import cosine_schedule, length, unit
from greenfly_attacks.problem import Problem, Search


def ddn(problem: Problem, parameters: Ddn) -> Search:
    best, images = Best(problem), problem.originals
    radius = torch.full_like(problem.margin, LEVELS * parameters.initial_radius)
    farthest = length(torch.maximum(images, LEVELS - images))

    for step in range(parameters.steps + 1):
        last = step == parameters.steps
        now = problem.forward(images, problem.open, differentiable=not last)
        perturbation, fooled = images - problem.originals, now.fooled()
        best.offer(images, length(perturbation), fooled, problem.open)
        if last:
            break
        gradient = now.gradient(problem.goal.cross_entropy_weights(now.logits))
        perturbation.add_(unit(gradient), alpha=LEVELS * cosine_schedule(1, 0.01, step / parameters.steps))
        radius = torch.where(fooled, radius * (1 - parameters.gamma), radius * (1 + parameters.gamma))
        radius = radius.minimum(farthest)
        images = problem.clip(unit(perturbation).mul_(radius)).round_()
        yield step + 1, parameters.steps
    return best.images
