"""Cinà et al., "σ-zero: Gradient-based Optimization of L0-norm Adversarial Examples"."""

import torch

from greenfly.parameters import LEVELS, SigmaZero
from greenfly_attacks.best import Best
from greenfly_attacks.finish import finish
from greenfly_attacks.geometry import cosine_schedule, length, nonzero
from greenfly_attacks.problem import Problem, Search

_THRESHOLD_RATE = 0.01
_LAST_STEP_SHARE = 0.1


def sigma_zero(problem: Problem, parameters: SigmaZero) -> Search:
    """The perturbation is in [0, 1] pixel units, which σ and the threshold are given in."""
    best, images, sigma = Best(problem), problem.originals, parameters.sigma
    perturbation, threshold = torch.zeros_like(images), torch.full_like(problem.margin, parameters.threshold)
    lowest, highest = -images / LEVELS, 1 - images / LEVELS
    step_size = parameters.step_size or 0
    adam = torch.optim.Adam([perturbation], step_size, fused=True)

    for step in range(parameters.steps):
        now = problem.forward(images, problem.open)
        fooled = now.fooled()
        best.offer(images, length(perturbation, "l0"), fooled, problem.open)
        # Past the boundary the hinge is flat, so the backward pass is not needed.
        push = now.gradient(problem.goal.margin_weights(now.logits), ~fooled)
        pull = perturbation / perturbation.square().add_(sigma).square_()  # The slope of δ² ÷ (δ² + σ), over 2σ.
        slope = pull.mul_(2 * sigma / images.shape[1]).sub_(push, alpha=LEVELS)
        perturbation.grad = slope.div_(nonzero(length(slope, "linf")))
        adam.step()

        rate = cosine_schedule(step_size, step_size * _LAST_STEP_SHARE, step / parameters.steps)
        adam.param_groups[0]["lr"] = rate
        threshold = (threshold + torch.where(fooled, 1, -1) * _THRESHOLD_RATE * rate).clamp(0, 1)
        perturbation.clamp_(lowest, highest).mul_(perturbation.abs().ge_(threshold))
        images = problem.clip(LEVELS * perturbation)
        yield step + 1, parameters.steps
    del now
    return (yield from finish(problem, best.images, best.found, "l0", parameters.steps))
