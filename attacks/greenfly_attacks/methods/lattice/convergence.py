"""Whether a descent that has taken its planned steps is worth going on with."""

import torch
from torch import Tensor

from greenfly_attacks.methods.lattice.walk import Walk
from greenfly_attacks.search.passes import Pass

_SETTLING_STEPS = 4  # The first steps are long, so their forecasts fail on any model.
_ROUGH_ERROR = 0.25  # Of the margin's forecast for one step, as a share of the whole way.
_STEEPENING = 5  # Where the slope grows this much, the first steps went far too wide, and the rest are too few.
_PATIENCE, _PROGRESS = 8, 0.97  # The steps within which the best L2 has to fall to this share.
_STALE = 0.9
_LONGEST = 4  # As a multiple of the planned steps, once the model is fooled.


class Convergence:
    """Where gradients forecast the margin well, the planned steps are enough. Elsewhere only progress can tell."""

    def __init__(self, walk: Walk, steps: int) -> None:
        self._walk, self._judged = walk, range(max(_SETTLING_STEPS, steps // 2) + 1, steps + 1)
        self._forecast, self._last_step = walk.search.margin, _LONGEST * steps
        self._error = self._idle = torch.zeros_like(walk.whole_way)
        self._mark, self._slopes = walk.best.cost, list[Tensor]()

    def expect(self, forecast: Tensor, slope: Tensor) -> None:
        """Notes the margin that the next attempt should have, by a gradient of this length."""
        self._forecast = forecast
        if len(self._slopes) < self._judged.stop - 1:
            self._slopes.append(slope)

    def note(self, step: int, now: Pass) -> None:
        if step in self._judged:
            self._error = self._error + (now.margin - self._forecast).abs() / self._walk.whole_way / len(self._judged)
        progress = self._walk.best.cost < _PROGRESS * self._mark
        self._mark = torch.where(progress, self._walk.best.cost, self._mark)
        self._idle = torch.where(progress, 0, self._idle + 1)

    def reached(self, step: int, now: Pass, size: Tensor) -> Tensor:
        """`now` is the latest attempt, and `size` its L2."""
        walk, best = self._walk, self._walk.best
        # An early and loose success must not end a descent that has since come near a much closer boundary.
        stale = size * (1 + walk.growth(now.to_go, 0)) < _STALE * best.cost
        rough = (self._error > _ROUGH_ERROR) | (self._slopes[-1] > _STEEPENING * self._slopes[0])
        promising = stale | rough & (self._idle < _PATIENCE)
        return best.found & ~(promising & (best.cost > 1) & (step < self._last_step))
