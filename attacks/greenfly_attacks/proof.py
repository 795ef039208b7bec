"""Lets an attack inside a budget stop as soon as an 8-bit image is known to fool the model."""

import torch
from torch import Tensor

from greenfly_attacks.balls import Ball
from greenfly_attacks.best import Best
from greenfly_attacks.passes import Pass

_FIRST_CHECKS, _STEPS_BETWEEN_CHECKS = (1, 2), 4


class Proof:
    """The attack's own passes may be rough or between levels. Its strongest point gets an exact one now and then."""

    def __init__(self, ball: Ball, active: Tensor) -> None:
        self._ball, self._problem, self._active = ball, ball.problem, active
        self._best = Best(self._problem)
        self._strongest, self._unchecked = self._problem.originals, torch.zeros_like(active)
        self.margin = torch.full_like(self._problem.margin, -torch.inf)  # The highest that the attack has seen.
        self.settled = not active.any()  # It may lag, as the device is not asked at every step.

    @property
    def standing(self) -> Tensor:
        return self._active & ~self._best.found

    def give_up(self, hopeless: Tensor) -> None:
        self._active = self._active & ~hopeless
        self.settled = not self.standing.any()

    def note(self, images: Tensor, now: Pass, step: int | None) -> None:
        """With no `step`, it is not checked yet."""
        stronger = now.active & (now.margin > self.margin)
        if self._problem.may_hold(stronger):
            self._strongest = torch.where(stronger, images, self._strongest)
            self.margin = torch.where(stronger, now.margin, self.margin)
            self._unchecked |= stronger & now.fooled()
        if step is not None and (step in _FIRST_CHECKS or step % _STEPS_BETWEEN_CHECKS == 0):
            self.check()

    def note_exact(self, images: Tensor, now: Pass) -> None:
        """For an exact pass on 8-bit images, which needs no check."""
        self._best.offer(images, torch.zeros_like(self.margin), now.fooled(), now.active)
        self.note(images, now, None)
        self.settled = self._problem.all_done(self.standing)

    def check(self) -> None:
        pending, self._unchecked = self._unchecked & self.standing, torch.zeros_like(self._unchecked)
        if pending.any():
            attempt = self._ball.to_lattice(self._strongest)
            now = self._problem.forward(attempt, pending, differentiable=False)
            self._best.offer(attempt, torch.zeros_like(self.margin), now.fooled(), pending)
            self.margin = torch.where(pending, now.margin, self.margin)  # A false hope must not hide later, true ones.
            self.settled = not self.standing.any()

    def result(self) -> Tensor:
        """Where nothing was proved, the strongest point, on the lattice."""
        self.check()
        return torch.where(self._best.found, self._best.images, self._ball.to_lattice(self._strongest))
