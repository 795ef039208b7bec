"""The nearest perturbation within a radius, in each norm. Each takes N×D levels and an N×1 radius."""

from collections.abc import Callable

import torch
from torch import Tensor

from greenfly.schemas.parameters import Norm
from greenfly_attacks.threats.geometry import bisect, break_ties, row_norm, safe_divisor

_L1_BISECTIONS = 18


def largest(scores: Tensor, count: Tensor, lockstep: bool) -> Tensor:
    """1 at each row's `count` highest scores, and 0 elsewhere."""
    # In lockstep, sorting everything is quicker than asking the device how few are wanted.
    most = scores.shape[1] if lockstep else min(max(int(count.max()), 1), scores.shape[1])
    ranked = break_ties(scores).topk(most).indices
    wanted = torch.arange(1, most + 1, device=scores.device) <= count
    return torch.zeros_like(scores).scatter_(1, ranked, wanted.to(scores.dtype))


def shrink(sizes: Tensor, radius: Tensor, limit: Callable[[Tensor], Tensor]) -> Tensor:
    """Takes from all `sizes` the least that brings their sum, once limited in place, within `radius`."""
    left, top = torch.empty_like(sizes), sizes.amax(1, keepdim=True)

    def fits(kept: Tensor) -> Tensor:
        return limit(torch.sub(sizes, top - kept, out=left).clamp_(min=0)).sum(1, keepdim=True) <= radius

    kept = torch.where(fits(top), top, bisect(fits, top * 1e-5, top, _L1_BISECTIONS))
    return limit((sizes - (top - kept)).clamp_(min=0))


def project(perturbation: Tensor, radius: Tensor, norm: Norm, lockstep: bool = False) -> Tensor:
    match norm:
        case "l0":
            return perturbation * largest(perturbation.abs(), radius, lockstep)
        case "l1":
            return shrink(perturbation.abs(), radius, lambda sizes: sizes).copysign_(perturbation)
        case "l2":
            return perturbation * (radius / safe_divisor(row_norm(perturbation))).clamp_(max=1)
    return perturbation.clamp(-radius, radius)
