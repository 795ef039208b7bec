"""The way from a returned file to the model's input, when a web site may lie between."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from greenfly.descriptions import Preprocessing
from greenfly.imaging.pixels import Pixels
from greenfly.imaging.preprocessing import axes_of, preprocess
from greenfly.schemas.requests import WEB_DRAWS
from greenfly_attacks.transforms.photo import PhotoPipeline, resampling
from greenfly_attacks.transforms.web import Resharing


class ResharedPhotos(PhotoPipeline):
    """Shows the model each photo as it is, and after fresh random resharings."""

    def __init__(
        self,
        originals: Sequence[Pixels],
        spec: Preprocessing,
        full_size: bool,
        masks: Sequence[Pixels],
        seeds: Sequence[int],
    ) -> None:
        super().__init__(originals, spec if full_size else None, None, masks)
        self.views, self._after_resharing, self._draws = 1 + WEB_DRAWS, spec, [random.Random(seed) for seed in seeds]
        self.plain: bool | None = None  # If set, there is a single view: the plain one, or a reshared one.
        if not self._spec:  # A smaller copy of the model's input is resized and cropped like any other photo.
            self._across, self._down = (
                resampling(axis, slice(0, axis.own), 1, spec) for axis in axes_of(originals[0].shape[1::-1], spec)
            )

    def reshared(self, photo: Pixels, resharing: Resharing) -> Pixels:
        return preprocess(resharing(photo), self._after_resharing)

    def differentiable_inputs(self, grids: Tensor, rows: Sequence[int]) -> Tensor:
        plain, inputs = super().differentiable_inputs(grids, rows) if self.plain is not False else None, []
        for place, row in enumerate(rows):
            whole = (grid := grids[place : place + 1]).detach().round()
            photo = self.paint(row, whole[0].byte().permute(1, 2, 0).cpu().numpy())
            inputs += [] if plain is None else [plain[place : place + 1]]
            for _ in range(self.views - (plain is not None)):
                change = (resharing := Resharing.drawn(self._draws[row])).linearised(grid - whole, self.block)
                exact = torch.from_numpy(self.reshared(photo, resharing)).permute(2, 0, 1).to(grids)
                inputs.append(exact + self._down.to(change).T @ change @ self._across.to(change))
        return torch.cat(inputs).contiguous(memory_format=torch.channels_last)

    @contextmanager
    def single_view(self, plain: bool) -> Iterator[None]:
        views, self.views, self.plain = self.views, 1, plain
        try:
            yield
        finally:
            self.views, self.plain = views, None
