"""Paired tests of two models on the same images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy  # It loads `stats`, which takes a second, only on first use.
from numpy.typing import NDArray

_DRAWS, _FEWEST_DRAWS, _MOST_VALUES = 9999, 1999, 50_000_000
_VALUES_AT_ONCE = 2_000_000


def compare_shares(a: NDArray[np.bool_], b: NDArray[np.bool_]) -> dict[str, Any]:
    """Tests which images are robust by McNemar's exact test. The interval is Bonett and Price's."""
    only_a, only_b = int((a & ~b).sum()), int((b & ~a).sum())
    p = scipy.stats.binomtest(only_b, only_a + only_b).pvalue if only_a + only_b else 1
    loss, gain = ((count + 1) / (len(a) + 2) for count in (only_a, only_b))
    spread = 1.96 * math.sqrt((loss + gain - (gain - loss) ** 2) / (len(a) + 2))
    interval = max(gain - loss - spread, -1), min(gain - loss + spread, 1)
    return _figures(a, b, interval, p) | {"only_a": only_a, "only_b": only_b}


def compare_distances(a: NDArray[np.float64], b: NDArray[np.float64]) -> dict[str, Any]:
    """Tests the mean difference against random signs, and bootstraps its interval.

    An image that an attack did not fool counts as the farthest that either run found.
    """
    farthest = max(each[np.isfinite(each)].max(initial=0) for each in (a, b))
    a, b = np.minimum(a, farthest), np.minimum(b, farthest)
    change, random = b - a, np.random.default_rng(0)
    if len(change) < 2 or not change.any():
        return _figures(a, b, (change.mean(), change.mean()), 1)
    draws = min(max(_MOST_VALUES // len(change), _FEWEST_DRAWS), _DRAWS)
    options = {"n_resamples": draws, "batch": max(_VALUES_AT_ONCE // len(change), 1), "vectorized": True}
    p = scipy.stats.monte_carlo_test(
        change, lambda size: random.choice([-1, 1], size) * change, np.mean, **options
    ).pvalue
    interval = scipy.stats.bootstrap([change], np.mean, method="percentile", rng=random, **options).confidence_interval
    return _figures(a, b, interval, p)


def holm(ps: Sequence[float]) -> list[float]:
    """Corrects p-values so that the chance of any false finding among them stays at the level of one test."""
    order = np.argsort(ps)
    corrected = np.maximum.accumulate(np.take(ps, order) * np.arange(len(ps), 0, -1)).clip(max=1)
    return [float(p) for p in corrected[np.argsort(order)]]


def _figures(a: NDArray[Any], b: NDArray[Any], interval: Any, p: float) -> dict[str, Any]:
    means = {"a": float(a.mean()), "b": float(b.mean())}
    return means | {"difference": means["b"] - means["a"], "interval": tuple(map(float, interval)), "p": float(p)}
