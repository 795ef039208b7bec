"""Where a label-only attack begins: at any image that fools the model, however far away."""

from collections.abc import Generator

import torch
from torch import Tensor

from greenfly_attacks.batch import smooth_noise
from greenfly_attacks.search.oracle import Oracle
from greenfly_attacks.search.state import Search

_MOST_STARTS = 300
_AMPLITUDES = (24, 34, 47, 66, 92, 129, 180, 255, 255)  # In levels.
_CELLS_ACROSS = (16, 64, 4, 1)


def find_starts(search: Search, oracle: Oracle) -> Generator[None, None, Tensor]:
    """Tries the images that were given, or else noise of many kinds. The oracle stays active only where one works."""
    images, found = search.originals, torch.zeros_like(oracle.active)
    for number in range(_MOST_STARTS if search.target_images is None else 1):
        if not (~found & (oracle.left > 0)).any():
            break
        if (attempt := search.target_images) is None:
            cell = max(search.batch.shape[:2]) / _CELLS_ACROSS[number % len(_CELLS_ACROSS)]
            amplitude = _AMPLITUDES[number % len(_AMPLITUDES)]
            attempt = search.batch.clip(amplitude * smooth_noise(search.batch, -number, 1, cell)[:, 0].sign())
        fooled = oracle.fooled(attempt, ~found)
        images, found = torch.where(fooled, attempt, images), found | fooled
        yield
    oracle.active = found
    return images
