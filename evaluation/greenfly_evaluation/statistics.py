"""Turns rows into figures, keeping only a few numbers for each image."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from greenfly.schemas.evaluation_requests import ListedAttack
from greenfly.schemas.evaluation_results import AttackSummary, Case, CurvePoint, WorstCase
from greenfly_evaluation.rows import Attempt, Row, Trial

_CURVE_POINTS = 60
_Z = 1.96


def _numbers() -> "array[float]":
    return array("d")


def _size(attempt: Attempt, norm: str) -> float:
    """Returns the attempt's norm, which is infinite for a failure."""
    return float(getattr(attempt.norms, norm)) if attempt.success else math.inf


class AttackTally:
    def __init__(self, request: ListedAttack) -> None:
        self.request, self.norm = request, request.parameters.norm
        self.counts: Counter[str] = Counter()
        self._transfers: Counter[str] = Counter()
        self._seconds = 0.0
        self._l2, self._sizes = _numbers(), _numbers()  # For each attempt.
        self._easiest, self._hardest_l2 = _numbers(), _numbers()  # For each attacked image.

    def add(self, label: int, trial: Trial) -> None:
        self.counts.update(images=1, correct=trial.predicted == label)
        for attempt in trial.attempts:
            self._l2.append(_size(attempt, "l2"))
            self._sizes.append(_size(attempt, self.norm))
            self._seconds += attempt.seconds
            self.counts.update(gradients=attempt.gradients, zero_gradients=attempt.zero_gradient)
            self.counts.update(unaware=bool(attempt.unaware_success))
            self._transfers.update({model: moved and attempt.success for model, moved in attempt.transferred.items()})
        if trial.attempts:
            self._easiest.append(min(self._sizes[-len(trial.attempts) :]))
            self._hardest_l2.append(max(self._l2[-len(trial.attempts) :]))

    def summary(self) -> AttackSummary:
        average, counts, attempts = _case(self._l2), self.counts, max(len(self._l2), 1)
        in_own_norm, rate = _case(self._sizes), average.success_rate
        return AttackSummary(
            **average.model_dump(),
            request=self.request.model_dump(),
            attacked=len(self._easiest),
            success_interval=None if rate is None else wilson_interval(rate, len(self._easiest)),
            clean_accuracy=counts["correct"] / counts["images"],
            robust_accuracy=(counts["correct"] - _successes(self._easiest)) / counts["images"],
            norm=self.norm,
            mean_norm=in_own_norm.mean_l2,
            median_norm=in_own_norm.median_l2,
            gradients=counts["gradients"] / attempts,
            seconds=self._seconds / attempts,
            least_likely=_case(self._hardest_l2) if self.request.has_several_targets else None,
            unaware_success_rate=counts["unaware"] / attempts if self.request.adaptive and self._l2 else None,
            transfer_rates={model: moved / max(_successes(self._l2), 1) for model, moved in self._transfers.items()},
            curve=_curve(self._sizes, self._easiest, counts["correct"], counts["images"]),
        )


class WorstCaseTally:
    def __init__(self, norms: Iterable[str]) -> None:
        self._norms = sorted(set(norms))
        self._smallest: defaultdict[str, array[float]] = defaultdict(_numbers)  # For each correct image.
        self.images = self.correct = 0

    def add(self, row: Row) -> None:
        self.images += 1
        if row.predicted != row.label:
            return
        self.correct += 1
        # An attack's own defence may misclassify an image with no perturbation at all.
        lost = any(trial.predicted != row.label for trial in row.trials)
        attempts = [attempt for trial in row.trials for attempt in trial.attempts]
        for norm in self._norms:
            self._smallest[norm].append(0 if lost else min((_size(each, norm) for each in attempts), default=math.inf))

    def summary(self) -> WorstCase:
        fooled = _successes(self._smallest[self._norms[0]])
        return WorstCase(
            success_rate=fooled / self.correct if self.correct else None,
            robust_accuracy=(self.correct - fooled) / self.images,
            curves={norm: _curve(sizes, sizes, self.correct, self.images) for norm, sizes in self._smallest.items()},
        )


def wilson_interval(rate: float, count: int) -> tuple[float, float]:
    centre = rate + _Z**2 / (2 * count)
    spread = _Z * math.sqrt(rate * (1 - rate) / count + _Z**2 / (4 * count**2))
    low, high = ((centre + side * spread) / (1 + _Z**2 / count) for side in (-1, 1))
    return min(max(low, 0), rate), max(min(high, 1), rate)


def _successes(sizes: "array[float]") -> int:
    return int(np.isfinite(sizes).sum())


def _case(sizes: "array[float]") -> Case:
    values = np.asarray(sizes)
    finite = values[np.isfinite(values)]
    median = float(np.median(values)) if len(values) else math.inf
    return Case(
        success_rate=len(finite) / len(values) if len(values) else None,
        mean_l2=float(finite.mean()) if len(finite) else None,
        median_l2=median if math.isfinite(median) else None,
    )


def _curve(of_attempts: "array[float]", of_images: "array[float]", correct: int, images: int) -> list[CurvePoint]:
    attempts, easiest = np.sort(of_attempts), np.sort(of_images)
    finite = attempts[np.isfinite(attempts)]
    chosen = np.quantile(finite, np.linspace(0, 1, _CURVE_POINTS), method="nearest") if len(finite) else finite
    return [
        CurvePoint(
            epsilon=epsilon,
            success_rate=float(attempts.searchsorted(epsilon, "right") / max(len(attempts), 1)),
            accuracy=float((correct - easiest.searchsorted(epsilon, "right")) / images),
        )
        for epsilon in sorted({0.0, *chosen.tolist()})
    ]
