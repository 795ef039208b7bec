"""Each attack's own figures, from a few numbers for each image."""

import math
from array import array
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from greenfly.reports.curves import median, share_beyond, steps_of, wilson_interval
from greenfly.schemas.evaluation_requests import ListedAttack
from greenfly.schemas.evaluation_results import AttackSummary, Case, CurvePoint
from greenfly.schemas.threats import Threat
from greenfly_evaluation.rows import Attempt, Trial


def numbers() -> "array[float]":
    return array("d")


def _size(attempt: Attempt, norm: str) -> float:
    """Returns the attempt's norm, which is infinite for a failure."""
    return attempt.size_in(norm) if attempt.success else math.inf


class AttackTally:
    def __init__(self, request: ListedAttack) -> None:
        self.request, self.norm = request, request.parameters.norm
        self.counts: Counter[str] = Counter()
        self._transfers: Counter[str] = Counter()
        self._seconds = self._survival = 0.0
        self._held: dict[str, NDArray[np.int64]] = {}  # Images that stay right under each corruption, by severity.
        self._l2, self._sizes = numbers(), numbers()  # For each attempt.
        self._hardest_l2 = numbers()  # For each attacked image.
        self._distances = numbers()  # For each image: 0 if it is misclassified or was not attacked.

    def add(self, label: int, trial: Trial) -> None:
        self.counts.update(correct=trial.predicted == label)
        for attempt in trial.attempts:
            self._l2.append(_size(attempt, "l2"))
            self._sizes.append(_size(attempt, self.norm))
            self._seconds += attempt.seconds
            self.counts.update(
                gradients=attempt.gradients, queries=attempt.queries, zero_gradients=attempt.zero_gradient
            )
            self.counts.update(unaware=bool(attempt.unaware_success), confidence_missed=attempt.confidence_missed)
            self._survival += attempt.survival or 0
            self.counts.update(surviving=attempt.survival is not None)
            for name, fooled in attempt.corruptions.items() if attempt.target is None else ():
                self._held[name] = self._held.get(name, 0) + np.logical_not(fooled)
            self._transfers.update({model: moved and attempt.success for model, moved in attempt.transferred.items()})
        mistakes = (
            each
            for attempt in trial.attempts
            for each in attempt.mistakes
            if each.defence == self.request.defence and each.survives
        )
        sizes = (each.size_in(self.norm) for each in mistakes)
        self._distances.append(min(sizes, default=math.inf) if trial.attempts else 0)
        if trial.attempts:
            self._hardest_l2.append(max(self._l2[-len(trial.attempts) :]))

    def summary(self) -> AttackSummary:
        average, counts, attempts = _case(self._l2), self.counts, max(len(self._l2), 1)
        in_own_norm, rate, attacked = _case(self._sizes), average.success_rate, len(self._hardest_l2)
        budget = threat.epsilon if (threat := Threat.of(self.request.model_dump())) else None
        steps = steps_of(self._distances, steps_of(self._sizes)[-1:]) if budget is None else sorted({0, budget})
        successes = max(int(np.isfinite(self._l2).sum()), 1)
        return AttackSummary(
            **average.model_dump(),
            request=self.request.model_dump(),
            attacked=attacked,
            success_interval=None if rate is None else wilson_interval(rate, attacked),
            clean_accuracy=counts["correct"] / len(self._distances),
            robust_accuracy=float(np.isinf(self._distances).mean()),
            norm=self.norm,
            mean_norm=in_own_norm.mean_l2,
            median_norm=in_own_norm.median_l2,
            gradients=counts["gradients"] / attempts,
            queries=counts["queries"] / attempts,
            seconds=self._seconds / attempts,
            survival=self._survival / attempts if counts["surviving"] else None,
            corruptions={name: (held / len(self._distances)).tolist() for name, held in self._held.items()},
            least_likely=_case(self._hardest_l2) if self.request.has_several_targets else None,
            unaware_success_rate=counts["unaware"] / attempts if self.request.adaptive and self._l2 else None,
            transfer_rates={model: moved / successes for model, moved in self._transfers.items()},
            curve=[
                CurvePoint(
                    epsilon=epsilon,
                    success_rate=1 - share_beyond(self._sizes, epsilon) if self._sizes else 0,
                    accuracy=share_beyond(self._distances, epsilon),
                )
                for epsilon in steps
            ],
        )


def _case(sizes: "array[float]") -> Case:
    finite = (values := np.asarray(sizes))[np.isfinite(values)]
    return Case(
        success_rate=len(finite) / len(values) if len(values) else None,
        mean_l2=float(finite.mean()) if len(finite) else None,
        median_l2=median(values),
    )
