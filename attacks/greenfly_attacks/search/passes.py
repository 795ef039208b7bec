"""One forward pass of the model, and the gradients that follow from it."""

from functools import cached_property

import torch
from torch import Tensor

from greenfly_attacks.search.goal import Goal
from greenfly_attacks.search.model_access import Outputs


class Pass:
    """Gradients can be taken from it until the attack next yields. Rows that are not `active` hold no real logits."""

    def __init__(self, outputs: Outputs, goal: Goal, active: Tensor, required_margin: Tensor) -> None:
        (self._draws, self._backward), self._goal, self.active = outputs, goal, active
        self._view_count, self._required_margin = self._draws.shape[1], required_margin

    @cached_property
    def _views(self) -> Tensor:
        """Averages random draws, and sets the margin one deviation lower so that luck does not pass for success."""
        if self._draws.shape[2] == 1:
            return self._draws[:, :, 0]
        draws, goal = self._draws.flatten(0, 1), self._goal.repeated(self._view_count)
        mean, (deviation, margin) = draws.mean(1), torch.std_mean(goal.margins(draws), 1, keepdim=True)
        cautious = mean.scatter_add(1, goal.classes, goal.sign * (goal.margin(mean) - margin + deviation))
        return cautious.view(*self._draws.shape[:2], -1)

    @cached_property
    def logits(self) -> Tensor:
        """N×classes logits, of the view that is farthest from fooling the model."""
        if self._view_count == 1:
            return self._views[:, 0]
        weakest = self._goal.margins(self._views).argmin(1)
        return self._views.take_along_dim(weakest[:, None, None], 1)[:, 0]

    @cached_property
    def margin(self) -> Tensor:
        return self._goal.margin(self.logits)

    @property
    def to_go(self) -> Tensor:
        """How far the margin is short of the one that the attack requires."""
        return self._required_margin - self.margin

    def fooled(self) -> Tensor:
        return self.active & (self.to_go <= 0)

    def gradient(self, weights: Tensor, needed: Tensor | None = None, retain_graph: bool = False) -> Tensor:
        """Returns the N×D gradient of the logits' sum under N×classes `weights`; zero for images not `needed`."""
        needed = self.active if needed is None else needed & self.active
        weights = (weights * needed)[:, None]
        if self._view_count > 1:  # The weaker view counts for more.
            weights = weights * self._goal.margins(self._views).neg().softmax(1)[..., None]
        return self._backward(weights, needed, retain_graph)
