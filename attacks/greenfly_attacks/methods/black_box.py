"""The strongest search within a budget that takes no gradients: Square where there are scores, then labels alone.

In L∞ the second stage is after Chen and Gu, "RayS: A Ray Searching Method for Hard-label Adversarial Attack".
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from greenfly.schemas.parameters import LEVELS, BlackBox, Square
from greenfly_attacks.methods.decision import BoundaryWalk
from greenfly_attacks.methods.square import probe
from greenfly_attacks.search.early_stop import EarlyStop
from greenfly_attacks.search.oracle import Oracle
from greenfly_attacks.search.starts import find_starts
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.balls import Ball, ball_of
from greenfly_attacks.threats.geometry import row_norm

_SHARE_FOR_SQUARE = {"linf": 0.7, "l2": 0.4}
_LEAST_CUT = 0.1  # From a ray's length, as a multiple of one block's share of the image.


def black_box(search: Search, parameters: BlackBox) -> Steps[Tensor]:
    early_stop = EarlyStop(search, ball := ball_of(search.batch, parameters), search.needs_attack)
    done, steps = 0, parameters.steps
    if search.access.model.classifier.gives != "labels":
        for done in probe(search, ball, early_stop, int(_SHARE_FOR_SQUARE[ball.norm] * steps), Square().initial_share):
            yield done, steps
    images, oracle = early_stop.result(), Oracle(search, steps, early_stop.unfooled)
    walk = BoundaryWalk(search, oracle, ball.radius) if ball.norm == "l2" else _Rays(search, oracle, ball)
    for _ in walk.run():
        yield min(done := done + 1, steps), steps
    # An image that fools the model only from outside the budget may, with luck, still do so from inside.
    inside = torch.where(ball.contains(walk.images), walk.images, ball.quantise(ball.project(walk.images.clone())))
    return torch.where(early_stop.unfooled & (inside != search.originals).any(1, keepdim=True), inside, images)


class _Rays:
    """Flips ever smaller blocks of a direction's signs, and keeps a flip that brings the boundary nearer."""

    def __init__(self, search: Search, oracle: Oracle, ball: Ball) -> None:
        self._search, self._oracle, self._ball, self.images = search, oracle, ball, search.originals

    def run(self) -> Iterator[None]:
        batch, originals = self._search.batch, self._search.originals
        values, (height, width, channels) = originals.shape[1], batch.shape
        # Blocks follow the channels and then the rows, so that the first ones are whole colours.
        places = torch.arange(values, device=originals.device).view(channels, height, width).permute(1, 2, 0).flatten()
        dither = batch.random(torch.rand, 0) * 0.998 - 0.499  # So that a ray can shorten by less than a level.
        self.images = yield from find_starts(self._search, self._oracle)
        change = self.images - originals
        signs = torch.where(change == 0, originals - LEVELS / 2, change).sign()  # Those values were clipped.
        length, cut = row_norm(change, "linf"), batch.per_image(0.3)
        block, blocks = batch.per_image(0).long(), batch.per_image(1).long()
        while not self._search.masks.all_done(wanted := (length > self._ball.radius) & (self._oracle.left > 0)):
            flipping = cut < (least := _LEAST_CUT / (blocks + 16))
            flipped = torch.where(flipping & (places * blocks // values == block), -signs, signs)
            shorter = (length * (1 - cut.maximum(least))).clamp(min=self._ball.radius)
            attempt = batch.clip(flipped * (shorter + dither).round())
            fooled = self._oracle.fooled(attempt, wanted)
            self.images = torch.where(fooled, attempt, self.images)
            signs, length = torch.where(fooled, flipped, signs), torch.where(fooled, shorter, length)
            cut = torch.where(fooled, torch.where(flipping, 8 * least, (1.5 * cut).clamp(max=0.5)), cut / 3)
            block += flipping
            finished = block == blocks
            block, blocks = (
                block * ~finished,
                torch.where(finished, torch.where(blocks < values, 2 * blocks, 1), blocks),
            )
            yield
