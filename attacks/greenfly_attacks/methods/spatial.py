"""The worst turn and shift, after Engstrom et al., "Exploring the Landscape of Spatial Robustness".

It tries the extremes, then spreads out over the rest, and now and then looks near the worst pose so far.
"""

import math
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from greenfly.schemas.parameters import Spatial
from greenfly_attacks.batch import Batch
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps

_CORNERS = list(product((1, -1), repeat=3))
_EXPLORING_STEPS, _NEARBY = 16, 0.35


def spatial(search: Search, parameters: Spatial) -> Steps[Tensor]:
    batch, active, images = search.batch, search.needs_attack, search.originals
    limits = images.new_tensor([parameters.max_rotation, parameters.max_shift, parameters.max_shift])
    evenly = 2 * torch.quasirandom.SobolEngine(3, scramble=True, seed=0).draw(parameters.steps).to(images) - 1
    poses = torch.cat([images.new_tensor(_CORNERS), (torch.pi / 2 * evenly).sin()])  # Larger moves fool more often.
    scored = search.access.model.classifier.gives != "labels"
    worst, margin = images.new_zeros(len(images), 3), batch.per_image(-torch.inf)
    for step in range(parameters.steps):
        pose = poses[step].expand_as(worst)
        if scored and step >= _EXPLORING_STEPS and step % 3:
            pose = (worst + _NEARBY * evenly[step]).clamp(-1, 1)
        now = search.forward(attempt := _posed(batch, pose * limits), active, differentiable=False)
        worse = active & (now.margin > margin)
        images, worst, margin = (
            torch.where(worse, *each) for each in ((attempt, images), (pose, worst), (now.margin, margin))
        )
        if search.masks.all_done(active := active & ~now.fooled()):
            break
        yield step + 1, parameters.steps
    search.details |= zip(("rotation", "shift_right", "shift_down"), (worst * limits).split(1, 1), strict=True)
    return images


def _posed(batch: Batch, poses: Tensor) -> Tensor:
    """Turns clockwise, and then shifts. The photo is mirrored at its edges, so that no border can fool the model."""
    height, width, _ = batch.shape
    angle, right, down = math.radians(1) * poses[:, 0], 2 * poses[:, 1], 2 * poses[:, 2]
    turn = torch.stack([angle.cos(), angle.sin() * height / width, -angle.sin() * width / height, angle.cos()], 1).view(
        -1, 2, 2
    )
    affine = torch.cat([turn, -turn @ torch.stack([right, down], 1)[..., None]], 2)
    grid = affine_grid(affine, list((images := batch.as_images(batch.originals)).shape), align_corners=False)
    return (
        grid_sample(images, grid, padding_mode="reflection", align_corners=False).permute(0, 2, 3, 1).flatten(1).round()
    )
