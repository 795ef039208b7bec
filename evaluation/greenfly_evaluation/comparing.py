"""Comparisons for use from Python."""

import os
from pathlib import Path

from greenfly.comparison.page import save_comparison
from greenfly.comparison.pairing import Pair
from greenfly.comparison.runs import SavedRun
from greenfly.errors import InvalidInput
from greenfly.schemas.comparisons import Comparison
from greenfly_evaluation.library import Report

Evaluated = Report | str | os.PathLike[str]


class ComparisonReport(Comparison):
    """A comparison, which can be saved with its page."""

    _pair: Pair
    _sources: tuple[Evaluated, Evaluated]  # A `Report` removes its files once nothing refers to it.

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Writes comparison.html and comparison.json to `folder`. It replaces neither unless `overwrite`."""
        save_comparison(self._pair, self, Path(folder), overwrite)


def compare(a: Evaluated, b: Evaluated) -> ComparisonReport:
    """Says which of two evaluations of one dataset shows the more robust model, on the attacks that both ran.

    Args:
        a: What `evaluate` returned, or the folder of a saved evaluation. It is usually the earlier model.
        b: Likewise. Each difference is b − a.
    """
    if not all(isinstance(each, Report | str | os.PathLike) for each in (a, b)):
        raise InvalidInput("compare() takes two results of evaluate(), or two folders of saved evaluations.")
    pair = Pair(*(each.as_run() if isinstance(each, Report) else SavedRun.in_folder(Path(each)) for each in (a, b)))
    report = ComparisonReport(**dict(pair.compare()))
    report._pair, report._sources = pair, (a, b)
    return report
