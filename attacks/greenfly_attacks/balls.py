"""A budget in one norm: a random start, a direction, a projection and a way onto the lattice."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from greenfly.parameters import LEVELS, Budget, whole_levels
from greenfly_attacks.geometry import length, nonzero, round_within, unit
from greenfly_attacks.problem import Problem


class Ball(ABC):
    def __init__(self, problem: Problem, radius: float) -> None:
        self.problem, self.radius = problem, radius

    @abstractmethod
    def random_point(self) -> Tensor: ...

    @abstractmethod
    def steepest(self, gradient: Tensor) -> Tensor: ...

    @abstractmethod
    def project(self, images: Tensor) -> Tensor:
        """Into the ball and the range of levels. It may overwrite `images`."""

    @abstractmethod
    def to_lattice(self, images: Tensor) -> Tensor: ...


class LinfBall(Ball):
    def __init__(self, problem: Problem, radius: float) -> None:
        super().__init__(problem, radius)
        self._lowest = (problem.originals - radius).clamp_(min=0)
        self._highest = (problem.originals + radius).clamp_(max=LEVELS)

    def random_point(self) -> Tensor:
        return self.problem.clip((2 * self.problem.random(torch.rand) - 1) * self.radius)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def project(self, images: Tensor) -> Tensor:
        return images.clamp_(self._lowest, self._highest)

    def to_lattice(self, images: Tensor) -> Tensor:
        return images.round()


class L2Ball(Ball):
    def random_point(self) -> Tensor:
        distance = self.radius * self.problem.random(torch.rand, 1)
        return self.problem.clip(distance * unit(self.problem.random(torch.randn)))

    def steepest(self, gradient: Tensor) -> Tensor:
        return unit(gradient)

    def project(self, images: Tensor) -> Tensor:
        perturbation = images.sub_(self.problem.originals)
        return self.problem.clip(perturbation.mul_((self.radius / nonzero(length(perturbation))).clamp_(max=1)))

    def to_lattice(self, images: Tensor) -> Tensor:
        originals = self.problem.originals
        # The shortfall covers the error of a float32 sum, so that the exact norm is inside the budget too.
        radius = torch.full_like(self.problem.margin, self.radius * (1 - 1e-6) if self.radius > 1 else self.radius)
        return originals + round_within(originals, images - originals, radius)


def ball_of(problem: Problem, budget: Budget) -> Ball:
    if budget.norm == "linf":
        return LinfBall(problem, whole_levels(budget.epsilon))
    return L2Ball(problem, budget.epsilon * LEVELS)
