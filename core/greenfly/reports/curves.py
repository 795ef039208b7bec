"""Shares of images, from each image's distance to being misclassified."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

_CURVE_POINTS = 60
_Z = 1.96


def share_beyond(distances: ArrayLike, epsilon: float) -> float:
    """Returns the share of the `distances` that a budget of `epsilon` does not reach."""
    return float(np.mean(np.asarray(distances) > epsilon * (1 + 1e-9)))


def steps_of(distances: ArrayLike, more: Iterable[float] = ()) -> list[float]:
    """Returns the budgets at which to draw a curve of these `distances`: 0, some of their own, and `more`."""
    finite = (values := np.asarray(distances, float))[np.isfinite(values) & (values > 0)]
    chosen = np.quantile(finite, np.linspace(0, 1, _CURVE_POINTS), method="nearest") if len(finite) else finite
    return sorted({0.0, *chosen.tolist(), *more})


def median(distances: ArrayLike) -> float | None:
    """Returns None if there are no `distances`, or if half are infinite."""
    middle = float(np.median(values)) if len(values := np.asarray(distances, float)) else math.inf
    return middle if math.isfinite(middle) else None


def wilson_interval(rate: float, count: int) -> tuple[float, float]:
    centre = rate + _Z**2 / (2 * count)
    spread = _Z * math.sqrt(rate * (1 - rate) / count + _Z**2 / (4 * count**2))
    low, high = ((centre + side * spread) / (1 + _Z**2 / count) for side in (-1, 1))
    return min(max(low, 0), rate), max(min(high, 1), rate)
