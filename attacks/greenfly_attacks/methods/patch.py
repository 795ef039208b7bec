"""A sticker for one photo, after Brown et al., "Adversarial Patch". Each step tries it at another place."""

import torch
from torch import Tensor

from greenfly.schemas.parameters import LEVELS, Patch
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.geometry import cosine_schedule, unit
from greenfly_attacks.threats.stickers import Stickers

_MOMENTUM, _FIRST_STRIDE, _LAST_STRIDE = 0.8, 32, 4  # In levels.
_ENOUGH_IN_A_ROW = 40


def patch(search: Search, parameters: Patch) -> Steps[Tensor]:
    stickers, originals, active = Stickers(search.batch, parameters.area), search.originals, search.needs_attack
    last, *places = stickers.places(search.batch.random(torch.rand, 0, parameters.steps + 1)).split(1, 1)
    sticker = LEVELS * (0.25 + search.batch.random(torch.rand, 1, stickers.window(last).shape[1]) / 2)
    velocity, streak = torch.zeros_like(sticker), search.batch.per_image(0)
    for step, place in enumerate(places):
        now = search.forward(originals.scatter(1, window := stickers.window(place), sticker.round()), active)
        streak = (streak + 1) * now.fooled()
        if search.masks.all_done(active := active & (streak < _ENOUGH_IN_A_ROW)):
            break
        gradient = now.gradient(search.goal.cross_entropy_weights(now.logits), active).gather(1, window)
        velocity = unit(gradient).add_(velocity, alpha=_MOMENTUM)
        stride = cosine_schedule(_FIRST_STRIDE, _LAST_STRIDE, step / parameters.steps)
        sticker = (sticker + active * stride * velocity.sign()).clamp_(0, LEVELS)
        yield step + 1, parameters.steps
    height, width, _ = search.batch.shape
    search.details |= {"left": last % width, "top": last // width, "side": search.batch.per_image(stickers.side)}
    search.details["area"] = search.batch.per_image(stickers.side**2 / height / width)
    return originals.scatter(1, stickers.window(last), sticker.round())
