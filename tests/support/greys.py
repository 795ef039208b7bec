"""Tiny models whose right answers are plain to see."""

import numpy as np
import torch
from PIL import Image
from torch import nn

from tests.support.photos import saved

CENTRES = 10 + 20 * torch.arange(12.0)


class Greys(nn.Module):
    """Class k wins on a flat picture of grey 10 + 20k, which is therefore 10 levels from a boundary."""

    def forward(self, images):
        return -(images.mean((1, 2, 3))[:, None] * 255 - CENTRES).abs()


class NormalisedGreys(Greys):
    def forward(self, images):
        return super().forward(images / 2 + 0.5)


class Edges(nn.Module):
    """Says whether the left edge or the right one is brighter."""

    def forward(self, images):
        return 20 * torch.stack([images[..., :2].mean((1, 2, 3)), images[..., -2:].mean((1, 2, 3))], 1)


def grey(label, offset=0):
    return saved(Image.fromarray(np.full((8, 8, 3), 10 + 20 * label + offset, np.uint8)))
