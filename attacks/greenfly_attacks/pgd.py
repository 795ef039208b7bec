"""Projected gradient ascent on the cross-entropy.

BIM: Kurakin, Goodfellow and Bengio, "Adversarial Examples in the Physical World".
PGD: Madry et al., "Towards Deep Learning Models Resistant to Adversarial Attacks".
"""

import torch

from greenfly.parameters import LEVELS, Bim, Pgd
from greenfly_attacks.balls import ball_of
from greenfly_attacks.best import Best
from greenfly_attacks.problem import Problem, Search

_SAFE_MARGIN = 5


def pgd(problem: Problem, parameters: Bim | Pgd) -> Search:
    ball, best = ball_of(problem, parameters), Best(problem)
    restarts = parameters.restarts if isinstance(parameters, Pgd) else 1
    step_size = (problem.l2_unit if parameters.norm == "l2" else LEVELS) * (parameters.step_size or 0)

    for restart in range(restarts):
        active = problem.open & ~best.found
        if restart and not active.any():
            break
        images = ball.random_point(restart) if isinstance(parameters, Pgd) else problem.originals
        strongest = Best(problem)
        for step in range(parameters.steps):
            if parameters.stop_early:  # Only an 8-bit image is a reason to stop.
                attempt = images if images is problem.originals else ball.to_lattice(images)
                now = problem.forward(attempt, active)
                best.offer(attempt, -now.margin, now.fooled(), active)
                active = active & ~best.found
                if problem.all_done(active):
                    return best.images
            else:
                now = problem.forward(images, active, rough=ball.may_be_rough(step / parameters.steps))
                strongest.offer(images, -now.margin, now.fooled(), active)
            gradient = now.gradient(problem.goal.cross_entropy_weights(now.logits), active)
            images = ball.project(torch.add(images, ball.steepest(gradient), alpha=step_size))
            yield restart * parameters.steps + step + 1, parameters.most_gradients

        # The last step may have crossed back over the boundary; then the strongest earlier one is tried. With
        # no restart left, and nothing to fall back on or little to fear, the caller's verification is check enough.
        in_doubt = active if restart < restarts - 1 else strongest.found & (now.margin < _SAFE_MARGIN)
        for ending, offered, checked in (
            (images, active, in_doubt),
            (strongest.images, in_doubt & strongest.found, in_doubt),
        ):
            if (pending := offered & ~best.found).any():
                attempt, fooled = ball.to_lattice(ending), torch.zeros_like(pending)
                if (pending & checked).any():
                    fooled = problem.forward(attempt, pending & checked, differentiable=False).fooled()
                best.offer(attempt, torch.zeros_like(best.cost), fooled, pending)
    return best.images
