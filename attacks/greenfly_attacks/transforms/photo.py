"""The way from the returned files to the model's input, which may lead through a resize, a JPEG or both.

The attack works on a grid that covers the model's crop, with a cell for each block of pixels, so its cost hardly
grows with the photo. The model is always shown what Pillow really makes of the painted photo. Only the gradient
comes from a differentiable resize and crop.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from greenfly.descriptions import Preprocessing
from greenfly.imaging.pixels import Pixels, as_image, as_pixels, decode_jpeg, encode_jpeg
from greenfly.imaging.preprocessing import Axis, axes_of, preprocess
from greenfly.schemas.parameters import LEVELS
from greenfly_attacks.transforms.jpeg import JpegGradient


class PhotoPipeline:
    def __init__(
        self,
        originals: Sequence[Pixels],
        spec: Preprocessing | None = None,
        quality: int | None = None,
        masks: Sequence[Pixels] = (),
    ) -> None:
        """The `originals` are of one size. Without a `spec`, that is the model's. `quality` adds a JPEG of each.

        Pixels that are 0 in an original's mask may not change.
        """
        self.originals, self.quality, self.views = originals, quality, 2 if quality else 1
        height, width, _ = originals[0].shape
        self._spec = spec if spec and spec.changes(width, height) else None
        untouched = [Axis(side, side, 0, side) for side in (width, height)]
        across, down = axes_of((width, height), self._spec) if self._spec else untouched
        self.block = max(min(width // across.resized, height // down.resized), 1)
        self._rows, self._columns = _span(down, self.block), _span(across, self.block)
        self.grid = self.grid_of(originals)
        self.mask = np.stack([self._whole_blocks(mask) for mask in masks]) if masks else None
        if self._spec:
            self._down = resampling(down, self._rows, self.block, self._spec)
            self._across = resampling(across, self._columns, self.block, self._spec)
        # A block of several pixels is nearly flat to a JPEG, which then passes it on as it is.
        corner = (self._rows.start, self._columns.start)
        self._jpeg_gradient = JpegGradient(quality, corner) if quality and self.block == 1 else lambda change: change

    def grid_of(self, photos: Sequence[Pixels]) -> Pixels:
        """Returns the mean of each block, for `photos` of the originals' size."""
        return np.stack([self._block_means(photo) if self._spec else photo for photo in photos])

    def paint(self, row: int, grid: Pixels) -> Pixels:
        """Returns that row's original, with each block changed as its cell of `grid` has been."""
        if not self._spec:
            return grid
        change = np.subtract(grid, self.grid[row], dtype=np.int16).repeat(self.block, 1)
        painted = self.originals[row].copy()
        for line in range(self.block):
            pixels = painted[self._rows, self._columns][line :: self.block]
            pixels[:] = (change + pixels).clip(0, LEVELS)
        return painted

    def jpeg(self, photo: Pixels) -> bytes | None:
        return encode_jpeg(photo, self.quality) if self.quality else None

    def model_inputs(self, photos: Sequence[Pixels], jpegs: Sequence[bytes | None] = ()) -> Tensor:
        """Returns N×views×C×H×W levels: of each photo and of its JPEG, which is made here if none is given."""
        inputs = []
        for photo, jpeg in zip(photos, jpegs or map(self.jpeg, photos), strict=True):
            views = [photo] if jpeg is None else [photo, decode_jpeg(jpeg)]
            inputs += [preprocess(as_image(view), self._spec) if self._spec else view for view in views]
        return torch.unflatten(torch.from_numpy(np.stack(inputs)).permute(0, 3, 1, 2), 0, (len(photos), -1))

    def differentiable_inputs(self, grids: Tensor, rows: Sequence[int]) -> Tensor:
        """Returns (N·views)×C×H×W levels for N×C×h×w `grids`: exact where those are whole, and linear in between."""
        if not (self._spec or self.quality):
            return grids
        whole = grids.detach().round()
        painted = map(self.paint, rows, whole.byte().permute(0, 2, 3, 1).cpu().numpy())
        exact = torch.cat([self.model_inputs([photo])[0] for photo in painted]).to(grids)
        change = grids - whole
        if self.quality:
            change = torch.stack([change, self._jpeg_gradient(change)], 1).flatten(0, 1)
        if self._spec:
            change = self._down.to(change).T @ change @ self._across.to(change)
        return exact + change

    def _whole_blocks(self, mask: Pixels) -> NDArray[np.bool_]:
        covered = mask[self._rows, self._columns] if self._spec else mask
        return np.asarray(covered.reshape(self.grid.shape[1], self.block, -1, self.block, 1).all((1, 3)))

    def _block_means(self, photo: Pixels) -> Pixels:
        return as_pixels(as_image(photo[self._rows, self._columns]).reduce(self.block))


def _span(axis: Axis, block: int) -> slice:
    """Returns whole blocks, from a little before the crop to a little after it, as far as its filter mostly reaches."""
    first, last = max(math.floor(axis.seen[0] / block) - 1, 0), math.ceil(axis.seen[1] / block) + 1
    return slice(first * block, min(last, axis.own // block) * block)


def resampling(axis: Axis, span: slice, block: int, spec: Preprocessing) -> Tensor:
    """Returns each cell's weight in each input pixel along one axis, by having Pillow resize each cell alone."""
    cells = np.eye((span.stop - span.start) // block, dtype=np.float32).repeat(block, 1)
    cells = np.pad(cells, [(0, 0), (0, min(block, axis.own - span.stop))])  # A last, partial block has no cell.
    (first, last), box = axis.kept, (axis.seen[0] - span.start, 0, axis.seen[1] - span.start, len(cells))
    resized = Image.fromarray(cells).resize(
        (last - first, len(cells)), Image.Resampling[spec.interpolation.upper()], box
    )
    return torch.from_numpy(
        np.pad(np.asarray(resized), [(0, 0), (first - axis.start, axis.start + axis.length - last)])
    )
