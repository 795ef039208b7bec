"""Where a square sticker can lie."""

import math

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from greenfly.errors import InvalidInput
from greenfly_attacks.batch import Batch


class Stickers:
    """The largest square within an `area`, at any place that the mask allows. Places are its top left pixel's index."""

    def __init__(self, batch: Batch, area: float) -> None:
        self._batch, (height, width, channels), device = batch, batch.shape, batch.originals.device
        self.side = min(math.isqrt(math.floor(area * height * width + 1e-6)), height, width)
        if not self.side:
            raise InvalidInput(f"A sticker of area {area:g} is under one of the model's pixels.", "area")
        forbidden = 1 - batch.as_images(batch.masked(torch.ones_like(batch.originals)))[:, :1]
        fitting = 1 - max_pool2d(max_pool2d(forbidden, (self.side, 1), 1), (1, self.side), 1)[:, 0]
        self._counts = torch.nn.functional.pad(fitting, [0, self.side - 1]).flatten(1).long().cumsum(1)
        if not self._counts[:, -1].all():
            size = f"{self.side}×{self.side} of the model's {width}×{height} pixels"
            raise InvalidInput(
                f"The sticker is {size}, and fits nowhere in what may change. Give a smaller area.", "area"
            )
        lines, values = (torch.arange(count, device=device) for count in (self.side, self.side * channels))
        self._offsets = (lines[:, None] * width * channels + values).flatten()

    def places(self, draws: Tensor) -> Tensor:
        """Returns N×K places, for N×K `draws` in [0, 1)."""
        ranks = (draws.to(self._batch.originals) * self._counts[:, -1:]).long().minimum(self._counts[:, -1:] - 1)
        return torch.searchsorted(self._counts, ranks, right=True)

    def window(self, places: Tensor) -> Tensor:
        """Returns the indices of the values under a sticker, for N×1 `places`."""
        return places * self._batch.shape[2] + self._offsets
