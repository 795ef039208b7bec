"""Questions about masks, asked in a way that does not make the host wait for a GPU."""

from torch import Tensor

_STEPS_BETWEEN_SYNCS = 4


class Masks:
    def __init__(self, lockstep: bool) -> None:
        """In `lockstep`, finished images stay in the batch. On a GPU, fixed shapes repay the wasted arithmetic."""
        self.lockstep, self._questions = lockstep, 0

    def maybe_any(self, mask: Tensor) -> bool:
        """Whether work under `mask` is worth doing. Always true in lockstep, where asking costs more than the work."""
        return self.lockstep or bool(mask.any())

    def all_done(self, active: Tensor) -> bool:
        """Whether no image is `active`. In lockstep it looks only now and then, so it may say so a few steps late."""
        self._questions += 1
        return not ((self.lockstep and self._questions % _STEPS_BETWEEN_SYNCS) or active.any())
