"""Andriushchenko et al., "Square Attack: A Query-efficient Black-box Adversarial Attack via Random Search".

It takes no gradient, so a model that only hides its gradients does not slow it down.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor

from greenfly.schemas.parameters import LEVELS, Square
from greenfly_attacks.batch import Batch
from greenfly_attacks.search.early_stop import EarlyStop
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.balls import Ball, LinfBall, ball_of
from greenfly_attacks.threats.geometry import row_norm, safe_divisor, unit

_HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)  # Of a square's area, at these shares of the steps.
_TILES = 5
_STEPS_DRAWN_AT_ONCE = 64
_PLACES, _TURN, _SIGNS = slice(0, 4), 4, slice(5, None)  # The random numbers of a step.


def square(search: Search, parameters: Square) -> Steps[Tensor]:
    early_stop = EarlyStop(search, ball := ball_of(search.batch, parameters), search.needs_attack)
    for step in probe(search, ball, early_stop, parameters.steps, parameters.initial_share):
        yield step, parameters.steps
    return early_stop.result()


def probe(
    search: Search, ball: Ball, early_stop: EarlyStop, steps: int, initial_share: float, haste: float = 1
) -> Iterator[int]:
    """Keeps a random change to one square if it brings the model nearer to being fooled.

    The squares shrink `haste` times as soon as in the paper.
    """
    active = early_stop.unfooled
    if early_stop.settled:
        return
    height, width, channels = search.batch.shape
    start, change = (_stripes, _repainted) if isinstance(ball, LinfBall) else (_tiles, _moved)
    images = attempt = start(ball)
    best_score = search.batch.per_image(-torch.inf)

    for step in range(steps):
        now = search.forward(attempt, active, differentiable=False)
        score = search.goal.log_odds(now.logits) if search.goal.targeted else now.margin
        if search.masks.maybe_any(better := score > best_score):
            images, best_score = torch.where(better, attempt, images), best_score.maximum(score)
        if isinstance(ball, LinfBall):
            early_stop.note_exact(attempt, now)
        else:
            early_stop.note(attempt, now, step)
        if early_stop.settled:
            return
        active = early_stop.unfooled
        if step % _STEPS_DRAWN_AT_ONCE == 0:
            draws = search.batch.random(torch.rand, step + 1, _STEPS_DRAWN_AT_ONCE * (_SIGNS.start + channels))
        area = initial_share / 2 ** bisect_left(_HALVINGS, haste * step / steps) * height * width
        side = min(max(round(math.sqrt(area)), 1), max(min(height, width) - 1, 1))
        attempt = change(ball, images, side, draws.chunk(_STEPS_DRAWN_AT_ONCE, 1)[step % _STEPS_DRAWN_AT_ONCE])
        yield step + 1


def _signs(draws: Tensor) -> Tensor:
    return draws.round() * 2 - 1


def _window(batch: Batch, side: int, place: Tensor) -> Tensor:
    """The N×(side·side·C) indices of a square, whose N×2 `place` is in [0, 1)."""
    height, width, channels = batch.shape
    top, left = ((place[:, axis] * (extent - side + 1)).long() for axis, extent in enumerate((height, width)))
    lines, values = (torch.arange(count, device=place.device) for count in (side, side * channels))
    return ((top * width + left) * channels)[:, None] + (lines[:, None] * width * channels + values).flatten()


def _stripes(ball: Ball) -> Tensor:
    height, width, channels = ball.batch.shape
    signs = _signs(ball.batch.random(torch.rand, 0, width * channels))
    return ball.batch.clip(ball.radius * signs.repeat(1, height))


def _repainted(ball: Ball, images: Tensor, side: int, draws: Tensor) -> Tensor:
    """In L∞: each channel of the square goes to one end of its budget."""
    window = _window(ball.batch, side, draws[:, _PLACES])
    originals, move = ball.batch.originals.gather(1, window), ball.radius * _signs(draws[:, _SIGNS])
    painted, opposite = ((originals + each.repeat(1, side * side)).clamp_(0, LEVELS) for each in (move, -move))
    unchanged = (painted == images.gather(1, window)).all(1, keepdim=True)  # That would waste a query.
    return images.scatter(1, window, torch.where(unchanged, opposite, painted))


@cache
def _bumps(side: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A peak above a trough, of length 1. A value in the kth ring around either is the sum of 1/j² for j > k."""

    def peak(height: int) -> Tensor:
        ring = (torch.arange(height) - height // 2).abs()[:, None].maximum((torch.arange(side) - side // 2).abs())
        values = torch.arange(side // 2 + 1, 0, -1.0).pow(-2).cumsum(0).flip(0)[ring]
        return unit(values.view(1, -1)).view_as(values) if height else values

    both = torch.cat([peak(side // 2), -peak(side - side // 2)])
    return unit(both.view(1, -1)).view_as(both).to(device, dtype)


def _tiles(ball: Ball) -> Tensor:
    batch, (height, width, channels) = ball.batch, ball.batch.shape
    side = max(min(height, width) // _TILES, 1)
    down, across = height // side, width // side
    signs = _signs(batch.random(torch.rand, 0, down * across * channels)).view(-1, down, 1, across, 1, channels)
    tiles = (signs * _bumps(side, signs.dtype, signs.device)[:, None, :, None]).flatten(3, 4).flatten(1, 2)
    spare = [each for extra in (width % side, height % side) for each in (extra // 2, extra - extra // 2)]
    return batch.clip(ball.radius * unit(torch.nn.functional.pad(tiles, [0, 0, *spare]).flatten(1)))


def _moved(ball: Ball, images: Tensor, side: int, draws: Tensor) -> Tensor:
    """In L2: one square is emptied into another, which also gets the budget that clipping left unused."""
    batch, perturbation = ball.batch, images - ball.batch.originals
    side = min(max(side, 3) | 1, *batch.shape[:2])
    filled, emptied = (_window(batch, side, place) for place in draws[:, _PLACES].chunk(2, 1))
    by_channel = (len(images), side * side, -1)

    def energy(values: Tensor) -> Tensor:
        return values.view(by_channel).square().sum(1, keepdim=True)

    unused = (ball.radius**2 - row_norm(perturbation).square()).clamp(min=0)[:, None] / batch.shape[2]
    old = perturbation.gather(1, filled)
    freed = energy(old) + energy(perturbation.scatter_(1, filled, 0).gather(1, emptied)) + unused
    bumps = _bumps(side, images.dtype, images.device)
    bumps = torch.where(draws[:, _TURN, None] < 0.5, bumps.flatten(), bumps.T.flatten())
    new = bumps[..., None] * _signs(draws[:, None, _SIGNS]) + old.view(by_channel) / safe_divisor(energy(old).sqrt())
    new *= (freed / energy(new).clamp(min=1e-12)).sqrt()
    return ball.project(perturbation.scatter_(1, emptied, 0).scatter_(1, filled, new.flatten(1)).add_(batch.originals))
