"""The saliency map attack: Papernot et al., "The Limitations of Deep Learning in Adversarial Settings"."""

import math

import torch
from torch import Tensor

from greenfly.schemas.parameters import Jsma, whole_levels
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.geometry import headroom, row_norm, safe_divisor

_PAIR_CANDIDATES = 64


def jsma(search: Search, parameters: Jsma) -> Steps[Tensor]:
    goal, active, images = search.goal, search.needs_attack, search.originals
    target = goal.classes if goal.targeted else goal.rivals(search.logits).argmax(1, keepdim=True)
    of_target = torch.zeros_like(search.logits).scatter_(1, target, 1)
    budget = math.floor(parameters.max_share * images.shape[1])

    for step, pairs in enumerate(_pairs_by_step(math.ceil(budget / 2), parameters.steps)):
        now = search.forward(images, active)
        active = active & ~now.fooled()
        if search.masks.all_done(active):
            break
        target_slope = now.gradient(of_target, active, retain_graph=True)
        # Weighted as in the softmax: a plain sum of a thousand logits hardly notices the class in the lead.
        others_slope = now.gradient(now.logits.scatter(1, target, -torch.inf).softmax(1), active)

        changed = images - search.originals
        direction = (target_slope - others_slope).sign_()
        # A value keeps the direction that it first took, so the search cannot go in circles.
        move = headroom(images, direction).clamp_(max=whole_levels(parameters.theta)).mul_(direction)
        move *= (direction * changed).sign_().add_(1).clamp_(max=1)
        chosen = _most_salient(target_slope.mul_(move), others_slope.mul_(move).neg_(), 2 * pairs)

        move, fresh = move.gather(1, chosen), changed.gather(1, chosen) == 0
        affordable = ~fresh | (row_norm(changed, "l0") + (fresh & (move != 0)).cumsum(1) <= budget)
        move *= affordable
        images = images.scatter_add(1, chosen, move)
        active = active & (move != 0).any(1, keepdim=True)
        yield step + 1, parameters.steps
    return images


def _most_salient(rise: Tensor, fall: Tensor, count: int) -> Tensor:
    """The best pair, then the best single values, given how each move raises the target and lowers the rest."""
    gain, candidates = (rise + fall).topk(min(max(count, _PAIR_CANDIDATES), rise.shape[1]))
    scale = safe_divisor(gain[:, :1])
    rise, fall = rise.gather(1, candidates) / scale, fall.gather(1, candidates) / scale
    saliency = rise.clamp(min=0) * fall.clamp(min=0)

    rise, fall = rise[:, :_PAIR_CANDIDATES], fall[:, :_PAIR_CANDIDATES]
    pair_saliency = (rise[:, :, None] + rise[:, None]).clamp(min=0) * (fall[:, :, None] + fall[:, None]).clamp(min=0)
    # Where no pair is salient, the first entry above the diagonal wins: the two largest gains.
    best = (pair_saliency + 1).triu(1).flatten(1).argmax(1, keepdim=True)
    saliency.scatter_(1, torch.cat([best // rise.shape[1], best % rise.shape[1]], 1), torch.inf)
    return candidates.gather(1, saliency.argsort(dim=1, descending=True, stable=True)[:, :count])


def _pairs_by_step(pairs: int, steps: int) -> list[int]:
    """One pair a step if that covers the budget; else the slowest geometric growth that does."""
    low, high = 0.0, math.log(max(pairs, 1))
    for _ in range(40 if pairs > steps else 0):
        middle = (low + high) / 2
        total = sum(int(math.exp(middle * (step + 1) / steps)) for step in range(steps))
        low, high = (middle, high) if total < pairs else (low, middle)
    return [int(math.exp(high * (step + 1) / steps)) if pairs > steps else 1 for step in range(steps)]
