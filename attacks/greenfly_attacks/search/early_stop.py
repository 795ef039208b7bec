"""Lets an attack inside a budget stop as soon as an 8-bit image is known to fool the model."""

import torch
from torch import Tensor

from greenfly_attacks.search.best import BestSoFar
from greenfly_attacks.search.passes import Pass
from greenfly_attacks.search.state import Search
from greenfly_attacks.threats.threat import Threat

_FIRST_CHECKS, _STEPS_BETWEEN_CHECKS = (1, 2), 4


class EarlyStop:
    """Tracks an attack's strongest point, and now and then rounds it and checks it with a full-precision pass."""

    def __init__(self, search: Search, threat: Threat, active: Tensor) -> None:
        self._search, self._threat, self._active = search, threat, active
        self._best = BestSoFar(self._search)
        self.strongest, self._unchecked = self._search.originals, torch.zeros_like(active)
        self.margin = search.batch.per_image(-torch.inf)  # The highest that the attack has seen.
        self.settled = not active.any()  # It may lag, as the device is not asked at every step.
        self._changed = False

    @property
    def unfooled(self) -> Tensor:
        return self._active & ~self._best.found

    def settled_among(self, images: Tensor | bool) -> bool:
        """Whether those `images` are all fooled. It asks the device only after a check, as only that can change it."""
        changed, self._changed = self._changed, False
        return self.settled or (changed and not (self.unfooled & images).any())

    def give_up(self, hopeless: Tensor) -> None:
        self._active = self._active & ~hopeless
        self.settled = not self.unfooled.any()

    def note(self, images: Tensor, now: Pass, step: int | None) -> None:
        """Records a pass on `images`. Some values of `step` also bring a check, and None never does."""
        stronger = now.active & (now.margin > self.margin)
        if self._search.masks.maybe_any(stronger):
            self.strongest = torch.where(stronger, images, self.strongest)
            self.margin = torch.where(stronger, now.margin, self.margin)
            self._unchecked |= stronger & now.fooled()
        if step is not None and (step in _FIRST_CHECKS or step % _STEPS_BETWEEN_CHECKS == 0):
            self.check()

    def note_exact(self, images: Tensor, now: Pass) -> None:
        """Records a full-precision pass on 8-bit `images`, which needs no check."""
        self._best.offer(images, torch.zeros_like(self.margin), now.fooled(), now.active)
        self.note(images, now, None)
        self.settled = self._search.masks.all_done(self.unfooled)

    def check(self) -> None:
        pending, self._unchecked = self._unchecked & self.unfooled, torch.zeros_like(self._unchecked)
        if pending.any():
            attempt = self._threat.quantise(self.strongest)
            now = self._search.forward(attempt, pending, differentiable=False)
            self._best.offer(attempt, torch.zeros_like(self.margin), now.fooled(), pending)
            self.margin = torch.where(pending, now.margin, self.margin)  # A false hope must not hide later, true ones.
            self.settled, self._changed = not self.unfooled.any(), True

    def result(self) -> Tensor:
        """Returns the images that passed a check, and the strongest point, rounded, for the rest."""
        self.check()
        return torch.where(self._best.found, self._best.images, self._threat.quantise(self.strongest))
