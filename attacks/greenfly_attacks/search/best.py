"""The best attempt so far, for each image."""

import torch
from torch import Tensor

from greenfly_attacks.search.state import Search


class BestSoFar:
    """Keeps the cheapest attempt that fooled the model or, until one does, the latest."""

    def __init__(self, search: Search) -> None:
        self.images = search.originals.clone()
        self.cost = search.batch.per_image(torch.inf)
        self._may_hold = search.masks.maybe_any

    @property
    def found(self) -> Tensor:
        return self.cost < torch.inf

    def offer(self, images: Tensor, cost: Tensor, fooled: Tensor, active: Tensor) -> Tensor:
        """Keeps `images` where they `fooled` the model at a lower `cost` than before, and returns that mask."""
        better = fooled & (cost < self.cost)
        keep = better | (active & ~self.found)
        if self._may_hold(keep):
            self.images = torch.where(keep, images, self.images)
        self.cost = torch.where(better, cost, self.cost)
        return better
