"""The L2 attack of Carlini and Wagner, "Towards Evaluating the Robustness of Neural Networks"."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from greenfly.schemas.parameters import LEVELS, Cw
from greenfly_attacks.search.best import BestSoFar
from greenfly_attacks.search.state import Search, Unrounded
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.geometry import row_norm, safe_divisor

_MIDDLE = LEVELS / 2
# tanh spans a little more than the levels, so black and white lie on its slope and not at infinity.
_SPAN = 1.05 * _MIDDLE
_EDGE = math.atanh(_MIDDLE / _SPAN)
_MIN_STEPS_BETWEEN_STALL_CHECKS = 100


def cw(search: Search, parameters: Cw) -> Steps[Unrounded]:
    best = BestSoFar(search)
    c = search.batch.per_image(parameters.initial_c)
    too_small, large_enough = torch.zeros_like(c), torch.full_like(c, torch.inf)
    search.details["c"] = c

    for attempt in range(parameters.search_steps):
        active = search.needs_attack & ~best.found if parameters.stop_early else search.needs_attack
        if not active.any():
            break
        fooled = torch.zeros_like(active)
        for step in _descend(search, parameters, c, active, best, fooled):
            yield attempt * parameters.steps + step + 1, parameters.most_gradients
        too_small, large_enough = torch.where(fooled, too_small, c), torch.where(fooled, c, large_enough)
        c = torch.where(large_enough < torch.inf, (too_small + large_enough) / 2, (10 * c).clamp(max=1e12))
    return Unrounded(best.images, best.found)


def _descend(
    search: Search, parameters: Cw, c: Tensor, active: Tensor, best: BestSoFar, fooled: Tensor
) -> Iterator[int]:
    """Adam for one value of c. It sets `fooled` where any step met the goal."""
    images = search.originals
    tanh = (images - _MIDDLE) / _SPAN
    position = tanh.atanh()
    adam = torch.optim.Adam([position], parameters.learning_rate, fused=True)
    earlier_loss = torch.full_like(c, torch.inf)

    for step in range(parameters.steps):
        now = search.forward(images, active)
        perturbation = (images - search.originals).div_(LEVELS)
        distance, met = row_norm(perturbation), now.fooled()
        search.details["c"] = torch.where(best.offer(images, distance, met, active), c, search.details["c"])
        fooled |= met
        if parameters.stop_early:
            active = active & ~met
        if step % max(parameters.steps // 10, _MIN_STEPS_BETWEEN_STALL_CHECKS) == 0 and step:
            loss = distance ** (2 if parameters.squared else 1) + c * now.to_go.clamp(min=0)
            active, earlier_loss = active & (loss <= 0.9999 * earlier_loss), loss
        if search.masks.all_done(active):
            return
        # Past the margin the hinge is flat, so the backward pass is not needed.
        push = now.gradient(search.goal.margin_weights(now.logits), active & ~met).mul_(LEVELS * c)
        pull = perturbation.mul_(2 if parameters.squared else 1 / safe_divisor(distance))
        position.grad = pull.sub_(push).mul_(tanh.square_().neg_().add_(1)).mul_(_SPAN / LEVELS)
        adam.step()
        tanh = position.clamp_(-_EDGE, _EDGE).tanh()
        images = (tanh * _SPAN).add_(_MIDDLE).clamp_(0, LEVELS)
        yield step
