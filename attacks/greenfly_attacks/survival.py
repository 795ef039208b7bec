"""Verifies an example under random conditions that its search never saw: resharings, or a sticker's places."""

import random
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from greenfly.imaging.pixels import Pixels
from greenfly.schemas.parameters import Patch
from greenfly.schemas.replies import SUCCESS_MARGIN
from greenfly.schemas.requests import AttackRequest
from greenfly_attacks.search.goal import Goal
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.stickers import Stickers
from greenfly_attacks.transforms.reshared import ResharedPhotos
from greenfly_attacks.transforms.web import Resharing

_DRAWS, _DRAWS_IF_LARGE, _LARGE_PIXELS = 100, 40, 2_000_000  # Saving a large photo takes seconds.
_AT_ONCE = 10


def survival(
    start: Search, row: int, request: AttackRequest, returned: Pixels, details: dict[str, float]
) -> Steps[tuple[int, int] | None]:
    """Returns how many draws of the `returned` image fool the model, and of how many, if the `request` has draws."""
    one: Callable[[random.Random], Tensor]
    if isinstance(photos := start.access.photos, ResharedPhotos):
        one = partial(_reshared, photos, returned)
    elif isinstance(request.parameters, Patch):
        one = partial(_moved, start, row, Stickers(start.batch, request.parameters.area), returned, details)
    else:
        return None
    model, goal = start.access.model, Goal(start.goal.classes[row : row + 1], start.goal.targeted)
    draw, held = random.Random(f"judge {request.seed}"), 0
    noise = [torch.Generator(model.classifier.device).manual_seed(draw.getrandbits(32))] * _AT_ONCE  # For a defence.
    draws = _DRAWS if returned.shape[0] * returned.shape[1] <= _LARGE_PIXELS else _DRAWS_IF_LARGE
    for done in range(0, draws, _AT_ONCE):
        images = torch.stack([one(draw) for _ in range(_AT_ONCE)]).permute(0, 3, 1, 2).to(start.originals) / 255
        with torch.no_grad():
            held += int((goal.margins(model.sample(images, noise, 1).transpose(0, 1)) >= SUCCESS_MARGIN).sum())
        yield done, draws
    return held, draws


def _reshared(photos: ResharedPhotos, returned: Pixels, draw: random.Random) -> Tensor:
    return torch.from_numpy(photos.reshared(returned, Resharing.drawn(draw)))


def _moved(
    start: Search, row: int, stickers: Stickers, returned: Pixels, details: dict[str, float], draw: random.Random
) -> Tensor:
    """Cuts the sticker out of the returned image, and puts it on the original elsewhere."""
    image, side = torch.tensor(start.access.photos.originals[row]), stickers.side
    if start.needs_attack[row]:
        top, left = divmod(int(stickers.places(start.batch.per_image(draw.random()))[row]), image.shape[1])
        cut = returned[int(details["top"]) :, int(details["left"]) :][:side, :side]
        image[top : top + side, left : left + side] = torch.tensor(cut)
    return image
