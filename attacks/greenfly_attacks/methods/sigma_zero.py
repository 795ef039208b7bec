"""Cinà et al., "σ-zero: Gradient-based Optimization of L0-norm Adversarial Examples"."""

import torch

from greenfly.schemas.parameters import LEVELS, SigmaZero
from greenfly_attacks.search.best import BestSoFar
from greenfly_attacks.search.state import Search, Unrounded
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.geometry import cosine_schedule, row_norm, safe_divisor

_THRESHOLD_RATE = 0.01
_LAST_STEP_SHARE = 0.1


def sigma_zero(search: Search, parameters: SigmaZero) -> Steps[Unrounded]:
    """The perturbation is in [0, 1] pixel units, which σ and the threshold are given in."""
    best, images, sigma = BestSoFar(search), search.originals, parameters.sigma
    perturbation, threshold = torch.zeros_like(images), search.batch.per_image(parameters.threshold)
    lowest, highest = -images / LEVELS, 1 - images / LEVELS
    step_size = parameters.step_size or 0
    adam = torch.optim.Adam([perturbation], step_size, fused=True)

    for step in range(parameters.steps):
        now = search.forward(images, search.needs_attack)
        fooled = now.fooled()
        best.offer(images, row_norm(perturbation, "l0"), fooled, search.needs_attack)
        # Past the boundary the hinge is flat, so the backward pass is not needed.
        push = now.gradient(search.goal.margin_weights(now.logits), ~fooled)
        pull = perturbation / perturbation.square().add_(sigma).square_()  # The slope of δ² ÷ (δ² + σ), over 2σ.
        slope = pull.mul_(2 * sigma / images.shape[1]).sub_(push, alpha=LEVELS)
        perturbation.grad = slope.div_(safe_divisor(row_norm(slope, "linf")))
        adam.step()

        rate = cosine_schedule(step_size, step_size * _LAST_STEP_SHARE, step / parameters.steps)
        adam.param_groups[0]["lr"] = rate
        threshold = (threshold + torch.where(fooled, 1, -1) * _THRESHOLD_RATE * rate).clamp(0, 1)
        perturbation.clamp_(lowest, highest).mul_(perturbation.abs().ge_(threshold))
        images = search.batch.clip(LEVELS * perturbation)
        yield step + 1, parameters.steps
    return Unrounded(best.images, best.found)
