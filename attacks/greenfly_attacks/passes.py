"""One forward pass of the model, and the gradients that follow from it."""

from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from greenfly_attacks.problem import Problem

SUCCESS_MARGIN = 0.001
# Attacks aim a little further, as float32 logits vary in their last digits with the batch size.
SEARCH_MARGIN = 2 * SUCCESS_MARGIN


class Pass:
    """Gradients can be taken from it until the attack next yields.

    `draws` are N×views×draws×classes logits. An image has a second view if its JPEG has to fool the model too, and
    a view has several draws behind a random defence.
    """

    def __init__(self, problem: "Problem", images: Tensor, active: Tensor, differentiable: bool, rough: bool) -> None:
        self._problem, self.active = problem, active
        whole = problem.lockstep or active.all() or not active.any()  # Many models cannot take an empty batch.
        self._rows = None if whole else active[:, 0].nonzero()[:, 0]
        self._inputs = self._select(images).detach().requires_grad_(differentiable)
        rows = range(len(images)) if self._rows is None else self._rows.tolist()
        with torch.set_grad_enabled(differentiable):
            generators = [problem.generators[row] for row in rows for _ in range(problem.views)]
            draws = problem.defended.sample(problem.model_inputs(self._inputs, rows), generators, rough=rough)
            draws = draws.unflatten(0, (len(rows), -1))
            self._outputs = draws.mean(2)  # Its gradient is the expectation over the noise (EOT).
        self.draws = self._spread(draws.detach())

    @cached_property
    def _views(self) -> Tensor:
        """Over random draws: their mean, with the margin set one deviation lower, so that luck is not success."""
        if self.draws.shape[2] == 1:
            return self.draws[:, :, 0]
        draws, goal = self.draws.flatten(0, 1), self._problem.goal.repeated(self._problem.views)
        mean, (deviation, margin) = draws.mean(1), torch.std_mean(goal.margins(draws), 1, keepdim=True)
        cautious = mean.scatter_add(1, goal.classes, goal.sign * (goal.margin(mean) - margin + deviation))
        return cautious.view(*self.draws.shape[:2], -1)

    @cached_property
    def logits(self) -> Tensor:
        """Of the view that is farthest from fooling the model."""
        if self._problem.views == 1:
            return self._views[:, 0]
        weakest = self._problem.goal.margins(self._views).argmin(1)
        return self._views.take_along_dim(weakest[:, None, None], 1)[:, 0]

    @cached_property
    def margin(self) -> Tensor:
        return self._problem.goal.margin(self.logits)

    def fooled(self, confidence: float = 0) -> Tensor:
        return self.active & (self.margin >= SEARCH_MARGIN + confidence)

    def gradient(self, weights: Tensor, needed: Tensor | None = None, more: bool = False) -> Tensor:
        """Of the weighted sum of the logits, by level; zero where not `needed`. `more` keeps the graph."""
        problem, needed = self._problem, self.active if needed is None else needed & self.active
        problem.gradients += needed * self.draws.shape[1:3].numel()
        gradient = None
        if self._outputs.requires_grad and problem.may_hold(needed):
            weights = (weights * needed)[:, None]
            if problem.views > 1:  # The weaker view counts for more.
                weights = weights * problem.goal.margins(self._views).neg().softmax(1)[..., None]
            (gradient,) = torch.autograd.grad(
                self._outputs, self._inputs, self._select(weights), retain_graph=more, allow_unused=True
            )
        if not more:
            self._outputs = self._outputs.detach()
        gradient = self._spread(torch.zeros_like(self._inputs) if gradient is None else gradient.nan_to_num_(0, 0, 0))
        if problem.flat is None:
            problem.flat = needed & (gradient.abs().amax(1, keepdim=True) == 0)
        return gradient

    def _select(self, values: Tensor) -> Tensor:
        return values if self._rows is None else values[self._rows]

    def _spread(self, values: Tensor) -> Tensor:
        if self._rows is None:
            return values
        return values.new_zeros(len(self.active), *values.shape[1:]).index_copy_(0, self._rows, values)
