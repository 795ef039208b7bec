"""Rony et al., "Decoupling Direction and Norm for Efficient Gradient-Based L2 Adversarial Attacks and Defenses"."""

import torch
from torch import Tensor

from greenfly.schemas.parameters import LEVELS, Ddn
from greenfly_attacks.search.best import BestSoFar
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.geometry import cosine_schedule, row_norm, unit


def ddn(search: Search, parameters: Ddn) -> Steps[Tensor]:
    best, images = BestSoFar(search), search.originals
    radius = search.batch.per_image(LEVELS * parameters.initial_radius)
    farthest = row_norm(torch.maximum(images, LEVELS - images))

    for step in range(parameters.steps + 1):
        last = step == parameters.steps
        now = search.forward(images, search.needs_attack, differentiable=not last)
        perturbation, fooled = images - search.originals, now.fooled()
        best.offer(images, row_norm(perturbation), fooled, search.needs_attack)
        if last:
            break
        gradient = now.gradient(search.goal.cross_entropy_weights(now.logits))
        perturbation.add_(unit(gradient), alpha=LEVELS * cosine_schedule(1, 0.01, step / parameters.steps))
        radius = torch.where(fooled, radius * (1 - parameters.gamma), radius * (1 + parameters.gamma))
        radius = radius.minimum(farthest)
        images = search.batch.clip(unit(perturbation).mul_(radius)).round_()
        yield step + 1, parameters.steps
    return best.images
