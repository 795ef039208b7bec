"""Random views of an image: turned, zoomed, shifted and perhaps mirrored."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample


@dataclass(frozen=True)
class Views:
    """The most that a view may differ."""

    degrees: float
    zoom: float  # A factor, in or out.
    shift: float  # A share of the side.
    mirror: bool

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Returns a view of each of N×C×H×W `images`. What lies outside the image is black."""
        draws = 2 * torch.rand(5, len(images), generator=generator, dtype=images.dtype, device=images.device) - 1
        scale, angle, (right, down) = (
            self.zoom ** draws[0],
            math.radians(self.degrees) * draws[1],
            2 * self.shift * draws[2:4],
        )
        cos, sin, mirror = scale * angle.cos(), scale * angle.sin(), draws[4].sign() if self.mirror else 1
        affine = torch.stack([cos * mirror, -sin, right, sin * mirror, cos, down], 1).view(-1, 2, 3)
        views = grid_sample(images, affine_grid(affine, list(images.shape), align_corners=False), align_corners=False)
        return views.contiguous(memory_format=torch.channels_last)
