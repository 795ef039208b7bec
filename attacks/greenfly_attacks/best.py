"""The best attempt so far, for each image."""

import torch
from torch import Tensor

from greenfly_attacks.problem import Problem


class Best:
    """Keeps the cheapest attempt that fooled the model or, until one does, the latest."""

    def __init__(self, problem: Problem) -> None:
        self.images = problem.originals.clone()
        self.cost = torch.full_like(problem.margin, torch.inf)
        self._may_hold = problem.may_hold

    @property
    def found(self) -> Tensor:
        return self.cost < torch.inf

    def offer(self, images: Tensor, cost: Tensor, fooled: Tensor, active: Tensor) -> Tensor:
        """Returns where the attempt is the new best."""
        better = fooled & (cost < self.cost)
        keep = better | (active & ~self.found)
        if self._may_hold(keep):
            self.images = torch.where(keep, images, self.images)
        self.cost = torch.where(better, cost, self.cost)
        return better
