"""Runs attacks in alternation, so that a machine's drift cancels, and gives their ratios with 95% intervals."""

import numpy as np
from scipy import stats

from benchmarks.photos import Judged

ROUNDS = 4


def alternate(photos, runs, rounds=ROUNDS):
    """`runs` maps names to functions from photos to a `Judged`. Each round has other photos, and the reverse order."""
    parts = {name: [] for name in runs}
    for number, part in enumerate(photos.split(rounds)):
        for name in list(runs)[:: -1 if number % 2 else 1]:
            parts[name].append(runs[name](part))
    return {name: Judged.joined(each) for name, each in parts.items()}


def _with_interval(ratio, samples, digits):
    """Student's interval for the logarithms of `samples`, laid around `ratio`."""
    if len(samples) < 2:
        return f"{ratio:.{digits}f}"
    spread = np.exp(stats.t.ppf(0.975, len(samples) - 1) * stats.sem(np.log(samples)))
    return f"{ratio:.{digits}f} ({ratio / spread:.{digits}f}–{ratio * spread:.{digits}f})"


def sooner(ours, theirs):
    return _with_interval(theirs.seconds / ours.seconds, np.divide(theirs.rounds, ours.rounds), 1)


def norm_ratio(ours, theirs, norm="l2", digits=2):
    """The geometric mean, over the photos on which both succeed."""
    ratios = ours.ratios(theirs, norm)
    return _with_interval(stats.gmean(ratios), ratios, digits) if len(ratios) else None
