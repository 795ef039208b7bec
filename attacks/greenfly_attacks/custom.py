"""Base classes for a user's own attack. Their pydantic fields are the attack's parameters."""

from abc import abstractmethod
from typing import Literal

from torch import Tensor, func

from greenfly.schemas.parameters import Iterated, Parameters
from greenfly_attacks.search.ascent import projected_ascent
from greenfly_attacks.search.goal import Goal
from greenfly_attacks.search.state import Search, Unrounded
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.balls import Ball, ball_of


class CustomAttack(Parameters):
    """An attack with a loop of its own. It is minimal, in L2, and needs gradients, unless it declares otherwise."""

    name = "custom"

    @abstractmethod
    def run(self, search: Search) -> Steps[Tensor | Unrounded]:
        """Attacks the batch in `search`, under the rules for batches and masks in docs/development.md."""


class GradientAttack(Iterated, CustomAttack):
    """An attack within `epsilon`, made of a loss and a step. Greenfly projects, rounds and verifies."""

    norm: Literal["linf", "l2"] = "linf"

    @abstractmethod
    def loss(self, logits: Tensor, goal: Goal) -> Tensor:
        """Returns the value to raise for each image, from its row of `logits`. `goal` holds the labels or targets."""

    @abstractmethod
    def step(self, images: Tensor, gradient: Tensor, ball: Ball, memory: dict[str, Tensor]) -> Tensor:
        """Returns the next N×D levels, from the current `images` and the loss's `gradient` there.

        `ball` has the budget's `radius` in levels, and `steepest`. `memory` starts empty and lasts for the run.
        """

    def run(self, search: Search) -> Steps[Tensor]:
        ball, slope = ball_of(search.batch, self), func.grad(lambda logits: self.loss(logits, search.goal).sum())
        memory: dict[str, Tensor] = {}
        return projected_ascent(search, ball, self, slope, lambda x, grad: self.step(x.clone(), grad, ball, memory))
