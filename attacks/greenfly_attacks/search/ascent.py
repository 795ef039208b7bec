"""Projected gradient ascent, for any loss and any step: the loop of BIM, PGD and users' own attacks."""

from collections.abc import Callable

import torch
from torch import Tensor

from greenfly.schemas.parameters import Iterated
from greenfly_attacks.search.best import BestSoFar
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.threat import Threat

_SAFE_MARGIN = 5


def projected_ascent(
    search: Search,
    threat: Threat,
    parameters: Iterated,
    loss_slope: Callable[[Tensor], Tensor],
    take_step: Callable[[Tensor, Tensor], Tensor],
    random_starts: int = 0,
) -> Steps[Tensor]:
    """`loss_slope` is the loss's derivative by the logits. `take_step` maps images and their gradient to new images."""
    best, runs = BestSoFar(search), max(random_starts, 1)
    for run in range(runs):
        active = search.needs_attack & ~best.found
        if run and not active.any():
            break
        images, strongest = threat.random_point(run) if random_starts else search.originals, BestSoFar(search)
        for step in range(parameters.steps):
            if parameters.stop_early:  # Only an 8-bit image is a reason to stop.
                attempt = images if images is search.originals else threat.quantise(images)
                now = search.forward(attempt, active)
                best.offer(attempt, -now.margin, now.fooled(), active)
                active = active & ~best.found
                if search.masks.all_done(active):
                    return best.images
            else:
                now = search.forward(images, active, low_precision=threat.allows_low_precision(step / parameters.steps))
                strongest.offer(images, -now.margin, now.fooled(), active)
            images = threat.project(take_step(images, now.gradient(loss_slope(now.logits), active)))
            yield run * parameters.steps + step + 1, parameters.most_gradients

        # The last step may have crossed back over the boundary; then the strongest earlier one is tried. With
        # no restart left, and nothing to fall back on or little to fear, the pipeline's verification is check enough.
        in_doubt = active if run < runs - 1 else strongest.found & (now.margin < _SAFE_MARGIN)
        for ending, offered in ((images, active), (strongest.images, in_doubt & strongest.found)):
            if (pending := offered & ~best.found).any():
                attempt, fooled = threat.quantise(ending), torch.zeros_like(pending)
                if (pending & in_doubt).any():
                    fooled = search.forward(attempt, pending & in_doubt, differentiable=False).fooled()
                best.offer(attempt, torch.zeros_like(best.cost), fooled, pending)
    return best.images
