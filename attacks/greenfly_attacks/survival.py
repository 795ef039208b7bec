"""Verifies an example on resharings that its search never saw."""

import random

import numpy as np
import torch

from greenfly.imaging.pixels import Pixels
from greenfly.schemas.replies import SUCCESS_MARGIN
from greenfly_attacks.search.goal import Goal
from greenfly_attacks.steps import Steps
from greenfly_attacks.transforms.expectation import TransformedModel
from greenfly_attacks.transforms.reshared import ResharedPhotos
from greenfly_attacks.transforms.web import Resharing

_DRAWS, _DRAWS_IF_LARGE, _LARGE_PIXELS = 100, 40, 2_000_000  # Saving a large photo takes seconds.
_AT_ONCE = 10


def survival(
    model: TransformedModel, photos: ResharedPhotos, goal: Goal, photo: Pixels, seed: int
) -> Steps[tuple[int, int]]:
    """Returns how many draws fool the model, and of how many. `goal` is this one photo's."""
    classifier, draw, held = model.classifier, random.Random(f"judge {seed}"), 0
    noise = [torch.Generator(classifier.device).manual_seed(draw.getrandbits(32))] * _AT_ONCE  # For a random defence.
    draws = _DRAWS if photo.shape[0] * photo.shape[1] <= _LARGE_PIXELS else _DRAWS_IF_LARGE
    for done in range(0, draws, _AT_ONCE):
        inputs = np.stack([photos.reshared(photo, Resharing.drawn(draw)) for _ in range(_AT_ONCE)])
        with torch.no_grad():
            images = torch.from_numpy(inputs).permute(0, 3, 1, 2).to(classifier.device, classifier.dtype) / 255
            held += int((goal.margins(model.sample(images, noise, 1).transpose(0, 1)) >= SUCCESS_MARGIN).sum())
        yield done, draws
    return held, draws
