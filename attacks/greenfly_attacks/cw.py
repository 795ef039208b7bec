"""The L2 attack of Carlini and Wagner, "Towards Evaluating the Robustness of Neural Networks"."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from greenfly.parameters import LEVELS, Cw
from greenfly_attacks.best import Best
from greenfly_attacks.finish import finish
from greenfly_attacks.geometry import length, nonzero
from greenfly_attacks.passes import SEARCH_MARGIN
from greenfly_attacks.problem import Problem, Search

_MIDDLE = LEVELS / 2
# tanh spans a little more than the levels, so black and white lie on its slope and not at infinity.
_SPAN = 1.05 * _MIDDLE
_EDGE = math.atanh(_MIDDLE / _SPAN)
_MIN_STEPS_BETWEEN_STALL_CHECKS = 100


def cw(problem: Problem, parameters: Cw) -> Search:
    best = Best(problem)
    c = torch.full_like(problem.margin, parameters.initial_c)
    too_small, large_enough = torch.zeros_like(c), torch.full_like(c, torch.inf)
    problem.details["c"] = c

    for search in range(parameters.search_steps):
        active = problem.open & ~best.found if parameters.stop_early else problem.open
        if not active.any():
            break
        fooled = torch.zeros_like(active)
        for step in _descend(problem, parameters, c, active, best, fooled):
            yield search * parameters.steps + step + 1, parameters.most_gradients
        too_small, large_enough = torch.where(fooled, too_small, c), torch.where(fooled, c, large_enough)
        c = torch.where(large_enough < torch.inf, (too_small + large_enough) / 2, (10 * c).clamp(max=1e12))
    return (yield from finish(problem, best.images, best.found, "l2", parameters.most_gradients, parameters.confidence))


def _descend(problem: Problem, parameters: Cw, c: Tensor, active: Tensor, best: Best, fooled: Tensor) -> Iterator[int]:
    """Adam for one value of c. It sets `fooled` where any step met the goal."""
    images = problem.originals
    tanh = (images - _MIDDLE) / _SPAN
    position = tanh.atanh()
    adam = torch.optim.Adam([position], parameters.learning_rate, fused=True)
    earlier_loss = torch.full_like(c, torch.inf)

    for step in range(parameters.steps):
        now = problem.forward(images, active)
        perturbation = (images - problem.originals).div_(LEVELS)
        distance, met = length(perturbation), now.fooled(parameters.confidence)
        problem.details["c"] = torch.where(best.offer(images, distance, met, active), c, problem.details["c"])
        fooled |= met
        if parameters.stop_early:
            active = active & ~met
        if step % max(parameters.steps // 10, _MIN_STEPS_BETWEEN_STALL_CHECKS) == 0 and step:
            shortfall = (SEARCH_MARGIN + parameters.confidence - now.margin).clamp(min=0)
            loss = distance ** (2 if parameters.squared else 1) + c * shortfall
            active, earlier_loss = active & (loss <= 0.9999 * earlier_loss), loss
        if problem.all_done(active):
            return
        # Past the margin the hinge is flat, so the backward pass is not needed.
        push = now.gradient(problem.goal.margin_weights(now.logits), active & ~met).mul_(LEVELS * c)
        pull = perturbation.mul_(2 if parameters.squared else 1 / nonzero(distance))
        position.grad = pull.sub_(push).mul_(tanh.square_().neg_().add_(1)).mul_(_SPAN / LEVELS)
        adam.step()
        tanh = position.clamp_(-_EDGE, _EDGE).tanh()
        images = (tanh * _SPAN).add_(_MIDDLE).clamp_(0, LEVELS)
        yield step
