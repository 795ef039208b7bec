"""The mildest corruption that fools the model. It tries them all, so that an evaluation can map them."""

import torch
from torch import Tensor

from greenfly.schemas.parameters import Corrupt
from greenfly_attacks.search.best import BestSoFar
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.corruptions import corrupted
from greenfly_attacks.threats.geometry import row_norm


def corrupt(search: Search, parameters: Corrupt) -> Steps[Tensor]:
    best, active, names = BestSoFar(search), search.needs_attack, parameters.corruptions
    search.corruptions = {name: torch.zeros_like(active).repeat(1, parameters.severity) for name in names}
    chosen = search.originals.new_zeros(len(active), 2)
    for severity in range(1, parameters.severity + 1):
        unfooled = active & ~best.found
        for number, name in enumerate(names):
            now = search.forward(images := corrupted(search.batch, name, severity), active, differentiable=False)
            search.corruptions[name][:, severity - 1] = (now.margin > 0)[:, 0]
            # Within one severity, the smallest L2 counts as the mildest.
            kept = best.offer(images, row_norm(images - search.originals), unfooled & now.fooled(), active)
            chosen = torch.where(kept | (active & ~best.found), chosen.new_tensor([number, severity]), chosen)
            yield (severity - 1) * len(names) + number + 1, parameters.most_gradients
    search.details |= zip(("corruption", "severity"), chosen.split(1, 1), strict=True)
    return best.images
