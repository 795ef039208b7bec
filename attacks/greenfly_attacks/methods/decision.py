"""A small L2 from the top class alone. docs/attacks.md explains the choices.

It estimates the boundary's normal from smooth random probes, and then searches along a semicircle, as in Maho et
al., "SurFree", and Reza et al., "CGBA". On a flat boundary, that circle meets it at its nearest point in the plane.
"""

import math
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import count

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from greenfly.schemas.parameters import LEVELS, Decision
from greenfly_attacks.batch import smooth_noise
from greenfly_attacks.search.oracle import Oracle
from greenfly_attacks.search.starts import find_starts
from greenfly_attacks.search.state import Search
from greenfly_attacks.steps import Steps
from greenfly_attacks.threats.geometry import dot, row_norm, safe_divisor, unit

_TILES_ACROSS = (3, 6, 12)
_LEAST_ATTENTION = 0.1  # Where nothing has had to change. It rises as the queries come to cover every value.
_ATTENTION_CELLS = 7
_LINE_STEPS, _ARC_STEPS = 8, 7
_FIRST_PROBES, _MOST_PROBES = 20, 100
_PROBE_SHARE = 0.05  # Of the distance from the original.
_LEAST_PROBE = 0.3  # Levels, in each value. A smaller probe would be lost in rounding.
_DIMENSIONS_PER_QUERY, _HEAD_START = 2.5, 500
_WIDEST_ANGLE, _NARROWEST_ANGLE = 1.2, 0.08
_VALUES_AT_ONCE = 2**21


def decision(search: Search, parameters: Decision) -> Steps[Tensor]:
    walk = BoundaryWalk(search, oracle := Oracle(search, parameters.steps, search.needs_attack))
    for done, _ in enumerate(walk.run(), 1):
        yield (done if search.masks.lockstep else int(search.access.queries.max())), parameters.steps
    search.details["found_start"] = (oracle.active | ~search.needs_attack).float()
    return walk.images


class BoundaryWalk:
    """`images` are the nearest so far that fool the model. The oracle stays active only where there are some."""

    def __init__(self, search: Search, oracle: Oracle, enough: float = 0) -> None:
        """It leaves an image alone once that is within `enough` levels of its original, in L2."""
        self._search, self._oracle, self._enough = search, oracle, enough
        self.images = self._originals = search.originals

    def run(self) -> Iterator[None]:
        self.images = yield from find_starts(self._search, self._oracle)
        yield from self._drop_tiles()
        start = self.images - self._originals
        yield from self._bisect(lambda share: start * (1 - share), _LINE_STEPS + 2 * self._search.goal.targeted)
        reach, asked = self._search.batch.per_image(_WIDEST_ANGLE), 0
        for number in count(1):
            if not (self._wanted & (self._oracle.left > _ARC_STEPS)).any():
                return
            probes = min(round(_FIRST_PROBES * math.sqrt(number)), _MOST_PROBES)
            normal = yield from self._normal(probes, asked)
            asked += probes
            change = self.images - self._originals
            across = row_norm(change) * unit(normal - dot(normal, unit(change)) * unit(change))
            share = yield from self._bisect(partial(_on_the_arc, change, across, reach), _ARC_STEPS)
            reach = (reach * (0.5 + 1.5 * share)).clamp(_NARROWEST_ANGLE, _WIDEST_ANGLE)

    @property
    def _wanted(self) -> Tensor:
        return row_norm(self.images - self._originals) > max(self._enough, 1)

    def _drop_tiles(self) -> Iterator[None]:
        """Most of a start is not needed. From the edges in, each tile is put back if the model stays fooled."""
        height, width, channels = self._search.batch.shape
        for tiles in _TILES_ACROSS:
            if not (affordable := self._oracle.left > 2 * tiles**2).any():
                return
            rows, columns = (torch.arange(side, device=self.images.device) * tiles // side for side in (height, width))
            places = (rows[:, None] * tiles + columns).repeat_interleave(channels, 1).flatten()
            for tile in sorted(range(tiles**2), key=lambda at: -math.dist(divmod(at, tiles), [(tiles - 1) / 2] * 2)):
                attempt = torch.where(places == tile, self._originals, self.images)
                wanted = affordable & self._wanted & (attempt != self.images).any(1, keepdim=True)
                self.images = torch.where(self._oracle.fooled(attempt, wanted), attempt, self.images)
                yield

    def _bisect(self, path: Callable[[Tensor], Tensor], steps: int) -> Generator[None, None, Tensor]:
        """Goes as far along a `path` of changes, from 0 to 1, as still fools the model. Returns how far that is."""
        share, wanted = self._search.batch.per_image(0), self._wanted
        for step in range(1, steps + 1):
            attempt = self._search.batch.clip(path(share + 0.5**step)).round_()
            fooled = self._oracle.fooled(attempt, wanted)
            nearer = fooled & (row_norm(attempt - self._originals) < row_norm(self.images - self._originals))
            self.images, share = torch.where(nearer, attempt, self.images), share + fooled * 0.5**step
            yield
        return share

    def _normal(self, probes: int, asked: int) -> Generator[None, None, Tensor]:
        """Returns the covariance of the probes with the answers. Their cells shrink as the queries add up."""
        values, centre = self.images.shape[1], self.images[:, None]
        cell = math.sqrt(values / (_DIMENSIONS_PER_QUERY * (asked + _HEAD_START)))
        size = (_PROBE_SHARE * row_norm(self.images - self._originals) / math.sqrt(values)).clamp(min=_LEAST_PROBE)
        envelope = self._search.batch.masked(size * self._attention(min(_LEAST_ATTENTION + cell**-2, 1)).sqrt_())
        sums = [
            torch.zeros_like(self.images) for _ in range(2)
        ]  # Of the probes that fooled the model, and of the rest.
        counts = [torch.zeros_like(size) for _ in range(2)]
        for first in range(0, probes, at_once := max(_VALUES_AT_ONCE // values, 1)):
            noise = smooth_noise(self._search.batch, 1 + asked + first, min(at_once, probes - first), cell)
            attempts = noise.mul_(envelope[:, None]).add_(centre).round_().clamp_(0, LEVELS)
            fooled, answered = self._oracle(attempts, self._wanted, keep=_ARC_STEPS)
            attempts -= centre
            for side, chosen in enumerate((fooled, answered & ~fooled)):
                sums[side] += (chosen.to(attempts)[:, None] @ attempts)[:, 0]
                counts[side] += chosen.sum(1, keepdim=True)
            yield
        return (counts[1] + 1) * sums[0] - (counts[0] + 1) * sums[1]

    def _attention(self, least: float) -> Tensor:
        """Returns a variance for each value, with a mean of about 1. The model looks where the change has stayed."""
        batch = self._search.batch
        energy = adaptive_avg_pool2d(batch.as_images(self.images - self._originals).square(), _ATTENTION_CELLS)
        energy = interpolate(energy.mean(1, keepdim=True), batch.shape[:2], mode="bilinear").flatten(1)
        shares = (energy / safe_divisor(energy.mean(1, keepdim=True))).repeat_interleave(batch.shape[2], 1)
        return shares.lerp_(torch.ones_like(shares), least)


def _on_the_arc(change: Tensor, across: Tensor, reach: Tensor, share: Tensor) -> Tensor:
    """On the circle whose diameter is `change`, turned a `share` of the angle `reach` towards `across`."""
    angle = share * reach
    return angle.cos() * (angle.cos() * change + angle.sin() * across)
