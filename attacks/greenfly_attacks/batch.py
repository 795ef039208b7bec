"""The images under attack, each as a row of levels from 0 to 255."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from greenfly.schemas.parameters import LEVELS

_STREAM_STRIDE = 0x2545F491  # Far from the next seed that a user would try.


class Batch:
    def __init__(self, pixels: Tensor, seeds: Sequence[int], block: int = 1, mask: Tensor | None = None) -> None:
        """`pixels` are N×H×W×C whole levels. Each stands for `block`×`block` pixels of the returned file.

        Only those that are true in the N×H×W×1 `mask` may change.
        """
        self.mask = None if mask is None else mask.to(pixels).expand_as(pixels).flatten(1)
        self.shape, self.originals, self.seeds = pixels.shape[1:], pixels.flatten(1), seeds
        self.l2_unit = LEVELS / block  # The levels that have an L2 of 1 in the returned file.

    def per_image(self, value: float) -> Tensor:
        return self.originals.new_full((len(self.originals), 1), value)

    def as_images(self, rows: Tensor) -> Tensor:
        """Returns an N×C×H×W view of N×D rows, channels-last in memory."""
        return rows.view(-1, *self.shape).permute(0, 3, 1, 2)

    def clip(self, perturbation: Tensor) -> Tensor:
        """Returns the perturbed images, kept within the range of levels and the mask."""
        return (self.originals + self.masked(perturbation)).clamp_(0, LEVELS)

    def masked(self, perturbation: Tensor) -> Tensor:
        return perturbation if self.mask is None else perturbation * self.mask

    def confined(self, images: Tensor) -> Tensor:
        """Puts back whatever the mask forbids to change, in K rows for each original."""
        if self.mask is None:
            return images
        tries = images.view(len(self.mask), -1, images.shape[1])
        return torch.where(self.mask[:, None] > 0, tries, self.originals[:, None]).view(images.shape)

    def random(self, draw: Callable[..., Tensor], stream: int, width: int | None = None) -> Tensor:
        """Returns N×`width` values of `draw`, such as `torch.rand`, each row from its image's own seed.

        Each use names its own `stream`, since how often the batch has drawn so far depends on the other images.
        """
        like, generator = self.originals, torch.Generator(self.originals.device)
        options = {"dtype": like.dtype, "device": like.device}
        seeds = (seed + stream * _STREAM_STRIDE for seed in self._own_seeds)
        return torch.stack([draw(width or like.shape[1], generator=generator.manual_seed(s), **options) for s in seeds])

    @cached_property
    def _own_seeds(self) -> list[int]:
        """Mixes the pixels into each seed, as a dataset's images share one and must not share its draws."""
        sums = self.originals.long().sum(1).tolist()
        return [seed + total for seed, total in zip(self.seeds, sums, strict=True)]


def smooth_noise(batch: Batch, stream: int, count: int, cell: float) -> Tensor:
    """Returns N×`count`×D values of about unit variance, which vary over about `cell` pixels."""
    height, width, channels = batch.shape
    down, across = (min(math.ceil(side / cell), side) for side in (height, width))
    noise = batch.random(torch.randn, stream, count * down * across * channels).view(-1, down, across, channels)
    if (down, across) != (height, width):
        noise = interpolate(1.5 * noise.permute(0, 3, 1, 2), (height, width), mode="bilinear").permute(0, 2, 3, 1)
    return noise.reshape(len(batch.originals), count, -1)
