"""What can be fitted: a round sticker, or a perturbation within a budget. Their `values` are C×H×W levels."""

import io
import math
import random
from abc import ABC, abstractmethod

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from greenfly.errors import InvalidInput
from greenfly.imaging.pixels import Pixels, as_image, as_pixels
from greenfly.schemas.parameters import LEVELS, Patch, Pgd, whole_levels
from greenfly.schemas.universal import CONTROL_PNG, PATCH_PDF, PATCH_PNG, PERTURBATION
from greenfly_attacks.threats.geometry import cosine_schedule, round_within, unit
from greenfly_attacks.threats.projections import project
from greenfly_evaluation.universal.printing import printable

_DEGREES, _ZOOM, _LIGHT = 20, 1.15, 1.15  # The most, either way.
_LEAST_WIDTH = 4


class Change(ABC):
    draws = 1  # For each scored image.

    @abstractmethod
    def start(self) -> Tensor: ...

    @abstractmethod
    def applied(self, values: Tensor, images: Tensor, draw: random.Random) -> Tensor:
        """Returns N×C×H×W `images` with the change on them, differentiably."""

    @abstractmethod
    def stepped(self, values: Tensor, direction: Tensor, progress: float) -> Tensor: ...

    @abstractmethod
    def files(self, values: Tensor, picture: Pixels, draw: random.Random) -> tuple[dict[str, bytes], bytes, bytes]:
        """Returns the files by name, the one to score, and its control. `picture` is of the target class."""

    @abstractmethod
    def applied_from_file(self, file: bytes, image: Pixels, draw: random.Random) -> Pixels:
        """Does what `applied` does, but on 8-bit images and by other code, so that it cannot share a fault."""


class Sticker(Change):
    draws = 4

    def __init__(self, parameters: Patch, shape: tuple[int, int, int], print_size: float) -> None:
        (self._channels, *self._sides), self._print_size = shape, print_size
        self._width = math.floor(2 * math.sqrt(parameters.area * math.prod(self._sides) / math.pi))
        if not _LEAST_WIDTH <= self._width <= min(self._sides) / _ZOOM:
            fault = "too small" if self._width < _LEAST_WIDTH else "too large"
            raise InvalidInput(f"A round sticker of area {parameters.area:g} is {fault} for the model's input.", "area")
        self._disc = Image.new("L", (self._width,) * 2)
        ImageDraw.Draw(self._disc).ellipse([0, 0, self._width - 1, self._width - 1], 255)

    def start(self) -> Tensor:
        return torch.full((self._channels, self._width, self._width), LEVELS / 2)

    def _pose(self, draw: random.Random) -> tuple[float, float, float, float, float]:
        """Returns its width, its turn in degrees, the light, and its centre down and across."""
        width = self._width * _ZOOM ** draw.uniform(-1, 1)
        down, across = (draw.uniform(width / 2, side - width / 2) for side in self._sides)
        return width, draw.uniform(-_DEGREES, _DEGREES), _LIGHT ** draw.uniform(-1, 1), down, across

    def applied(self, values: Tensor, images: Tensor, draw: random.Random) -> Tensor:
        width, degrees, light, down, across = images.new_tensor([self._pose(draw) for _ in images]).T
        (height, full_width), cos, sin = self._sides, degrees.deg2rad().cos() / width, degrees.deg2rad().sin() / width
        turn = torch.stack([cos * full_width, -sin * height, sin * full_width, cos * height], 1).view(-1, 2, 2)
        centre = torch.stack([2 * across / full_width - 1, 2 * down / height - 1], 1)[..., None]
        grid = affine_grid(torch.cat([turn, -turn @ centre], 2), list(images.shape), align_corners=False)
        opacity = torch.tensor(np.asarray(self._disc)).to(images)[None] / 255
        layers = grid_sample(
            torch.cat([values * opacity, opacity]).expand(len(images), -1, -1, -1), grid, align_corners=False
        )
        return torch.clamp(images * (1 - layers[:, -1:]) + layers[:, :-1] * light.view(-1, 1, 1, 1), 0, LEVELS)

    def stepped(self, values: Tensor, direction: Tensor, progress: float) -> Tensor:
        return values.add(direction.sign(), alpha=cosine_schedule(16, 1, progress)).clamp_(0, LEVELS)

    def files(self, values: Tensor, picture: Pixels, draw: random.Random) -> tuple[dict[str, bytes], bytes, bytes]:
        fitted = as_image(values.round().byte().permute(1, 2, 0).cpu().numpy())
        sticker, control = (self._cut_out(each) for each in (fitted, ImageOps.fit(as_image(picture), self._disc.size)))
        return (
            {PATCH_PNG: sticker, PATCH_PDF: printable(sticker, self._print_size), CONTROL_PNG: control},
            sticker,
            control,
        )

    def _cut_out(self, image: Image.Image) -> bytes:
        (image := image.convert("RGBA")).putalpha(self._disc)
        image.save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    def applied_from_file(self, file: bytes, image: Pixels, draw: random.Random) -> Pixels:
        width, degrees, light, down, across = self._pose(draw)
        sticker = Image.open(io.BytesIO(file)).point(
            [min(round(light * level), 255) for level in range(256)] * 3 + [*range(256)]
        )
        sticker = sticker.resize((round(width),) * 2, Image.Resampling.BICUBIC).rotate(
            degrees, Image.Resampling.BICUBIC
        )
        (photo := as_image(image).copy()).paste(sticker, (round(across - width / 2), round(down - width / 2)), sticker)
        return as_pixels(photo)


class Perturbation(Change):
    def __init__(self, parameters: Pgd, shape: tuple[int, int, int]) -> None:
        self._shape, self._norm = shape, parameters.norm
        self._radius = whole_levels(parameters.epsilon) if self._norm == "linf" else LEVELS * parameters.epsilon

    def start(self) -> Tensor:
        return torch.zeros(self._shape)

    def applied(self, values: Tensor, images: Tensor, draw: random.Random) -> Tensor:
        return (images + values).clamp(0, LEVELS)

    def stepped(self, values: Tensor, direction: Tensor, progress: float) -> Tensor:
        steepest = direction.sign() if self._norm == "linf" else unit(direction.reshape(1, -1)).view_as(direction)
        moved = values.add(steepest, alpha=self._radius * cosine_schedule(0.15, 0.01, progress)).reshape(1, -1)
        return project(moved, moved.new_full((1, 1), self._radius), self._norm).view(self._shape)

    def files(self, values: Tensor, picture: Pixels, draw: random.Random) -> tuple[dict[str, bytes], bytes, bytes]:
        row = values.permute(1, 2, 0).reshape(1, -1).cpu()
        if self._norm == "l2":
            row = round_within(torch.full_like(row, 128), row, row.new_full((1, 1), self._radius * (1 - 1e-6)))
        levels = row.round().numpy().astype(np.int16).reshape(picture.shape)
        noise = np.random.default_rng(draw.getrandbits(32)).permutation(levels.ravel()).reshape(levels.shape)
        return {PERTURBATION: (file := _saved(levels))}, file, _saved(noise)

    def applied_from_file(self, file: bytes, image: Pixels, draw: random.Random) -> Pixels:
        return np.asarray((np.load(io.BytesIO(file)) + image).clip(0, LEVELS), np.uint8)


def _saved(levels: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), levels)
    return file.getvalue()
