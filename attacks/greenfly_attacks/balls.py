"""A budget in one norm: a random start, a direction, a projection and a way onto the lattice."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from greenfly.parameters import LEVELS, Budget, Norm, whole_levels
from greenfly_attacks.geometry import length, round_within, unit
from greenfly_attacks.problem import Problem
from greenfly_attacks.projections import project

_ROOMY_LEVELS, _ROUGH_SHARE = 2, 0.7


class Ball(ABC):
    norm: Norm

    def __init__(self, problem: Problem, radius: float) -> None:
        self.problem, self.radius = problem, radius

    def may_be_rough(self, progress: float) -> bool:
        """Early in a run, if every value can move so far that a rough pass's own error is small beside it."""
        values = self.problem.originals.shape[1] if self.norm == "l2" else 1
        return progress < _ROUGH_SHARE and self.radius >= _ROOMY_LEVELS * math.sqrt(values)

    def holds(self, images: Tensor) -> Tensor:
        return length((images - self.problem.originals).double(), self.norm) <= self.radius

    @abstractmethod
    def random_point(self, run: int) -> Tensor: ...

    @abstractmethod
    def steepest(self, gradient: Tensor) -> Tensor: ...

    @abstractmethod
    def project(self, images: Tensor) -> Tensor:
        """Into the ball and the range of levels. It may overwrite `images`."""

    @abstractmethod
    def to_lattice(self, images: Tensor) -> Tensor: ...


class LinfBall(Ball):
    norm = "linf"

    def __init__(self, problem: Problem, radius: float) -> None:
        super().__init__(problem, radius)
        self._lowest = (problem.originals - radius).clamp_(min=0)
        self._highest = (problem.originals + radius).clamp_(max=LEVELS)

    def random_point(self, run: int) -> Tensor:
        return self.problem.clip((2 * self.problem.random(torch.rand, run) - 1) * self.radius)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def project(self, images: Tensor) -> Tensor:
        return images.clamp_(self._lowest, self._highest)

    def to_lattice(self, images: Tensor) -> Tensor:
        return images.round()


class L2Ball(Ball):
    norm = "l2"

    def random_point(self, run: int) -> Tensor:
        distance = self.radius * self.problem.random(torch.rand, run, 1)
        return self.problem.clip(distance * unit(self.problem.random(torch.randn, run)))

    def steepest(self, gradient: Tensor) -> Tensor:
        return unit(gradient)

    def project(self, images: Tensor) -> Tensor:
        radius = torch.full_like(self.problem.margin, self.radius)
        return self.problem.clip(project(self.problem, images.sub_(self.problem.originals), radius, "l2"))

    def to_lattice(self, images: Tensor) -> Tensor:
        originals = self.problem.originals
        # The shortfall covers the error of a float32 sum, so that the exact norm is inside the budget too.
        radius = torch.full_like(self.problem.margin, self.radius * (1 - 1e-6) if self.radius > 1 else self.radius)
        return originals + round_within(originals, images - originals, radius)


def ball_of(problem: Problem, budget: Budget) -> Ball:
    if budget.norm == "linf":
        return LinfBall(problem, whole_levels(budget.epsilon))
    return L2Ball(problem, budget.epsilon * problem.l2_unit)
