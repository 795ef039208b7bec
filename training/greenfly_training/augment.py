"""Random crops, turns, flips and colour changes, for a whole batch at once."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from greenfly_training.recipes import Recipe


def augment(images: Tensor, recipe: Recipe, input_size: int, crop: int) -> Tensor:
    """`crop`-pixel views of N×C×H×W images, at about the scale of the model's `input_size`."""
    count, channels = images.shape[:2]

    def spread(*shape: int) -> Tensor:
        return torch.rand(count, *shape, device=images.device) * 2 - 1

    extent = crop / input_size * recipe.zoom ** spread()
    angle = spread() * math.radians(recipe.degrees)
    mirror = spread().sign() if recipe.flip else 1
    cos, sin = extent * angle.cos(), extent * angle.sin()
    # Two draws favour the middle of the photo, where the subject usually is.
    centre = (spread(2) + spread(2)) / 2 * (1 - extent).clamp(min=0)[:, None] + spread(2) * 2 * recipe.shift
    affine = torch.stack([cos * mirror, -sin, centre[:, 0], sin * mirror, cos, centre[:, 1]], 1).view(-1, 2, 3)
    grid = affine_grid(affine, [count, channels, crop, crop], align_corners=False)
    # Interpolating a plain shift would only blur the image.
    mode = "nearest" if recipe.zoom == 1 and recipe.degrees == 0 else "bilinear"
    views = grid_sample(images, grid, mode, padding_mode="reflection", align_corners=False)

    brightness, contrast, saturation = (1 + spread(1, 1, 1) * recipe.colour for _ in range(3))
    views = torch.lerp(views.mean(1, keepdim=True), views, saturation)
    views = torch.lerp(views.mean((1, 2, 3), keepdim=True), views, contrast)
    return (views * brightness).clamp(0, 1).contiguous(memory_format=torch.channels_last)
