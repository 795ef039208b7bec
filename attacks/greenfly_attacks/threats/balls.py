"""The threats that are a budget in one norm."""

import math

import torch
from torch import Tensor

from greenfly.schemas.parameters import LEVELS, Budget, Norm, whole_levels
from greenfly_attacks.batch import Batch
from greenfly_attacks.threats.geometry import round_within, row_norm, unit
from greenfly_attacks.threats.projections import project
from greenfly_attacks.threats.threat import Threat

# Low precision is for the first part of a run, where every value can move so far that its error is small beside that.
_ROOMY_LEVELS, _LOW_PRECISION_SHARE = 2, 0.7


class Ball(Threat):
    norm: Norm

    def __init__(self, batch: Batch, radius: float, unit: float) -> None:
        """`radius` is in levels, and `unit` is the number of levels in a size of 1 as users give it."""
        self.batch, self.radius, self.unit = batch, radius, unit

    def allows_low_precision(self, progress: float) -> bool:
        values = self.batch.originals.shape[1] if self.norm == "l2" else 1
        return progress < _LOW_PRECISION_SHARE and self.radius >= _ROOMY_LEVELS * math.sqrt(values)

    def contains(self, images: Tensor) -> Tensor:
        """For images of whole levels. Integers are exact where float32 is not, and Apple's GPUs have no float64."""
        change = (images - self.batch.originals).long()
        if self.norm == "linf":
            return row_norm(change, "linf") <= self.radius
        return change.square().sum(1, keepdim=True) <= math.floor(self.radius**2)


class LinfBall(Ball):
    norm = "linf"

    def __init__(self, batch: Batch, radius: float) -> None:
        super().__init__(batch, radius, LEVELS)
        self._lowest = (batch.originals - radius).clamp_(min=0)
        self._highest = (batch.originals + radius).clamp_(max=LEVELS)

    def random_point(self, run: int) -> Tensor:
        return self.batch.clip((2 * self.batch.random(torch.rand, run) - 1) * self.radius)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def project(self, images: Tensor) -> Tensor:
        return images.clamp_(self._lowest, self._highest)

    def quantise(self, images: Tensor) -> Tensor:
        return images.round()


class L2Ball(Ball):
    norm = "l2"

    def random_point(self, run: int) -> Tensor:
        distance = self.radius * self.batch.random(torch.rand, run, 1)
        return self.batch.clip(distance * unit(self.batch.masked(self.batch.random(torch.randn, run))))

    def steepest(self, gradient: Tensor) -> Tensor:
        return unit(gradient)

    def project(self, images: Tensor) -> Tensor:
        radius = self.batch.per_image(self.radius)
        return self.batch.clip(project(self.batch.masked(images.sub_(self.batch.originals)), radius, "l2"))

    def quantise(self, images: Tensor) -> Tensor:
        originals = self.batch.originals
        # The shortfall covers the error of a float32 sum, so that the exact norm is inside the budget too.
        radius = self.batch.per_image(self.radius * (1 - 1e-6) if self.radius > 1 else self.radius)
        return originals + round_within(originals, images - originals, radius)


def ball_of(batch: Batch, budget: Budget) -> Ball:
    if budget.norm == "linf":
        return LinfBall(batch, whole_levels(budget.epsilon))
    return L2Ball(batch, budget.epsilon * batch.l2_unit, batch.l2_unit)
