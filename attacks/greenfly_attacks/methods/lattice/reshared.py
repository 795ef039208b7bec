"""The search in L2 for an example that survives resharing.

It needs ten times the usual norm, so rounding hardly matters, and one draw says little. So each step takes a single
fresh draw, and the radius follows the mean and the spread of the recent margins.
"""

import math
from collections.abc import Iterator

import torch

from greenfly.schemas.parameters import LEVELS
from greenfly_attacks.methods.lattice.walk import Walk
from greenfly_attacks.threats.geometry import cosine_schedule, row_norm, safe_divisor, unit
from greenfly_attacks.threats.projections import project
from greenfly_attacks.transforms.reshared import ResharedPhotos

_FIRST_PSNR = 43
_PLAIN_EVERY = 5  # The returned PNG has to fool the model too.
_MOMENTUM, _FIRST_STRIDE, _LAST_STRIDE = 0.5, 0.45, 0.12
_MEMORY, _SETTLING_STEPS = 0.88, 14
_DEVIATIONS, _ENOUGH_DEVIATIONS = 2.0, 1.7  # Of the margins, by which their mean should be past the boundary.
_GAIN, _MOST_CHANGE = 0.03, 0.06


def walk_through_resharing(walk: Walk, photos: ResharedPhotos) -> Iterator[None]:
    search, steps, active = walk.search, walk.parameters.steps, walk.active
    values = row_norm(search.batch.masked(torch.ones_like(search.originals)))
    radius = LEVELS * 10 ** (-_FIRST_PSNR / 20) * values
    change, velocity = torch.zeros_like(search.originals), torch.zeros_like(search.originals)
    mean, variance = search.margin, torch.zeros_like(radius)
    for step in range(1, walk.parameters.max_steps + 1):
        images, plain = search.batch.clip(change).round_(), step % _PLAIN_EVERY == 0
        walk.best.images = torch.where(active, images, walk.best.images)
        with photos.single_view(plain):
            now = search.forward(images, active, low_precision=not plain)
        if not plain:
            memory = min(_MEMORY, step / _SETTLING_STEPS)  # The first margins rise too fast to be worth keeping.
            variance = memory * (variance + (1 - memory) * (now.margin - mean).square())
            mean = now.margin.lerp(mean, memory)
        lead = mean / safe_divisor(variance.sqrt())
        if plain and step >= steps:
            active = active & ~(now.fooled() & (lead >= _ENOUGH_DEVIATIONS))
            if not active.any():
                return
        if step > _SETTLING_STEPS:
            growth = (_GAIN * (_DEVIATIONS - lead)).clamp(-_MOST_CHANGE * (step < steps), _MOST_CHANGE)
            radius = (radius * growth.exp()).clamp(1, LEVELS * math.sqrt(change.shape[1]))
        gradient = now.gradient(search.goal.cross_entropy_weights(now.logits), active)
        velocity = unit(gradient).add_(velocity, alpha=_MOMENTUM)
        stride = radius * cosine_schedule(_FIRST_STRIDE, _LAST_STRIDE, step / steps)
        change = search.batch.clip(project(change + stride * unit(velocity), radius, "l2")) - search.originals
        yield
