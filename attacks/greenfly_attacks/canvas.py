"""For examples that reach the model by way of a resize, a JPEG or both.

The attack works on a grid that covers the model's crop, with a cell for each block of pixels, so its cost hardly
grows with the photo. The model is always shown what Pillow really makes of the painted photo. Only the gradient
comes from a differentiable resize and crop.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from greenfly.descriptions import Preprocessing
from greenfly.parameters import LEVELS
from greenfly.pixels import Pixels, as_image, as_pixels, crop_box, decode_jpeg, encode_jpeg, preprocess
from greenfly_attacks.jpeg import JpegSlope


class Canvas:
    def __init__(self, photos: Sequence[Pixels], spec: Preprocessing | None, quality: int | None) -> None:
        """The `photos` are of one size. Without a `spec`, that is the model's."""
        self.photos, self.quality = photos, quality
        height, width, _ = photos[0].shape
        self._spec = None if spec is None or (width, height) == (spec.size, spec.size) else spec
        left, top, right, bottom = crop_box((width, height), self._spec) if self._spec else (0, 0, width, height)
        self.block = max(min(width, height) // self._spec.resize, 1) if self._spec else 1
        self._rows, self._columns = _span(top, bottom, height, self.block), _span(left, right, width, self.block)
        self.grid = np.stack([self._block_means(photo) for photo in photos])
        if self._spec:
            self._down = _resampling(top, bottom, self._rows, self.block, self._spec)
            self._across = _resampling(left, right, self._columns, self.block, self._spec)
        # A block of several pixels is nearly flat to a JPEG, which then passes it on as it is.
        corner = (self._rows.start, self._columns.start)
        self._jpeg_slope = JpegSlope(quality, corner) if quality and self.block == 1 else lambda change: change

    def paint(self, row: int, grid: Pixels) -> Pixels:
        """The photo, with each block changed as its cell has been."""
        change = np.subtract(grid, self.grid[row], dtype=np.int16).repeat(self.block, 1)
        painted = self.photos[row].copy()
        for line in range(self.block):
            pixels = painted[self._rows, self._columns][line :: self.block]
            pixels[:] = (change + pixels).clip(0, LEVELS)
        return painted

    def jpeg(self, photo: Pixels) -> bytes | None:
        return encode_jpeg(photo, self.quality) if self.quality else None

    def model_inputs(self, photo: Pixels, jpeg: bytes | None) -> Tensor:
        """views×C×H×W levels: of the photo and, if there is one, of its JPEG."""
        views = [photo] if jpeg is None else [photo, decode_jpeg(jpeg)]
        inputs = [preprocess(as_image(view), self._spec) if self._spec else view for view in views]
        return torch.from_numpy(np.stack(inputs)).permute(0, 3, 1, 2)

    def views(self, grids: Tensor, rows: Sequence[int]) -> Tensor:
        """(N·views)×C×H×W levels from N×C×h×w ones: exact where those are whole, and linear in between."""
        whole = grids.detach().round()
        painted = map(self.paint, rows, whole.byte().permute(0, 2, 3, 1).cpu().numpy())
        exact = torch.cat([self.model_inputs(photo, self.jpeg(photo)) for photo in painted]).to(grids)
        change = grids - whole
        if self.quality:
            change = torch.stack([change, self._jpeg_slope(change)], 1).flatten(0, 1)
        if self._spec:
            change = self._down.to(change).T @ change @ self._across.to(change)
        return exact + change

    def _block_means(self, photo: Pixels) -> Pixels:
        return as_pixels(as_image(photo[self._rows, self._columns]).reduce(self.block))


def _span(start: float, end: float, side: int, block: int) -> slice:
    """Whole blocks, from a little before the crop to a little after it, as far as its filter mostly reaches."""
    return slice(max(math.floor(start / block) - 1, 0) * block, min(math.ceil(end / block) + 1, side // block) * block)


def _resampling(start: float, end: float, span: slice, block: int, spec: Preprocessing) -> Tensor:
    """cells×size: each cell's weight in each pixel along one axis, read from Pillow by resizing each cell alone."""
    cells = np.eye((span.stop - span.start) // block, dtype=np.float32).repeat(block, 1)
    cells = np.pad(cells, [(0, 0), (0, block)])  # A last, partial block has no cell.
    box = (start - span.start, 0, end - span.start, len(cells))
    resized = Image.fromarray(cells).resize((spec.size, len(cells)), Image.Resampling[spec.interpolation.upper()], box)
    return torch.from_numpy(np.array(resized))
