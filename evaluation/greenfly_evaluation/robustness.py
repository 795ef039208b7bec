"""The figures that draw on every attack: for each threat, for each class and for the worst case.

An image is robust to a threat only if it is classified rightly, an untargeted attack that knows of the defence was run
on it at that budget, and no file of the run within that budget has another top class.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from greenfly.reports.curves import median, share_beyond, steps_of, wilson_interval
from greenfly.schemas.evaluation_requests import ListedAttack
from greenfly.schemas.evaluation_results import ClassSummary, Confusion, CurvePoint, Distances, ThreatSummary, WorstCase
from greenfly.schemas.threats import Scale, Threat, tests_robustness
from greenfly_evaluation.rows import Attempt, Mistake, Row
from greenfly_evaluation.statistics import numbers

_MOST_CONFUSIONS = 20


class Fall(NamedTuple):
    """A misclassified file, with the attack that made it."""

    distance: float
    attack_number: int
    attempt: Attempt
    mistake: Mistake


class RobustnessTally:
    def __init__(self, attacks: Sequence[ListedAttack]) -> None:
        self._attacks, requests = attacks, [attack.model_dump() for attack in attacks]
        self._scales = list(map(Scale.of, requests))
        testing = list(filter(tests_robustness, requests))
        self._threats = list(dict.fromkeys(filter(None, map(Threat.of, requests))))
        self._measured = set(map(Threat.of, testing))
        self._minimal = list(dict.fromkeys(Scale.of(request) for request in testing if not Threat.of(request)))
        self._distances = {Scale.of(request): numbers() for request in requests}  # For each image.
        # Images are ranked on the scale that tells them apart best.
        self.main_scale = [*self._minimal, *map(Scale.of, [*testing, *requests])][0]
        self._labels, self._correct, self._resisted = numbers(), numbers(), numbers()
        self._confusions: Counter[tuple[int, int]] = Counter()

    def add(self, row: Row) -> Fall | None:
        """Returns the smallest change on the main scale that fools the model, for an image that needs one."""
        smallest = {}
        for scale, distances in self._distances.items():
            trials = (
                trial
                for attack, trial in zip(self._attacks, row.trials, strict=True)
                if attack.defence == scale.defence
            )
            if all(trial.predicted == row.label for trial in trials):
                smallest[scale] = fall = min(self._falls(row, scale), key=lambda each: each.distance, default=None)
                distances.append(fall.distance if fall else math.inf)
            else:
                distances.append(0)
        self._labels.append(row.label)
        self._correct.append(row.predicted == row.label)
        unfooled = all(math.isinf(distances[-1]) for distances in self._distances.values())
        self._resisted.append(unfooled and any(trial.attempts for trial in row.trials))
        if (fall := smallest.get(self.main_scale)) and fall.mistake.predicted != row.label:
            self._confusions[row.label, fall.mistake.predicted] += 1
        return fall

    @property
    def images(self) -> int:
        return len(self._labels)

    @property
    def correct(self) -> int:
        return int(sum(self._correct))

    def threats(self) -> Iterator[ThreatSummary]:
        for threat in self._threats:
            robust = int(self._robust_to(threat).sum()) if threat in self._measured else None
            yield ThreatSummary(
                **threat.scale._asdict(),
                epsilon=threat.epsilon,
                correct=np.count_nonzero(self._distances[threat.scale]),
                robust=robust,
                robust_accuracy=None if robust is None else robust / self.images,
                interval=None if robust is None else wilson_interval(robust / self.images, self.images),
            )

    def distances(self) -> Iterator[Distances]:
        for scale in self._minimal:
            distances = np.asarray(self._distances[scale])
            curve, correct = _curve(distances, steps_of(distances)), distances[distances > 0]
            yield Distances(**scale._asdict(), correct=len(correct), median=median(correct), curve=curve)

    def worst_case(self) -> WorstCase:
        robust, curves = self._robust_to_all(), {}
        both_sizes = len({scale.resolution for scale in self._distances}) > 1
        for norm, resolution in sorted({(scale.norm, scale.resolution) for scale in self._distances}):
            scales = [scale for scale in self._distances if (scale.norm, scale.resolution) == (norm, resolution)]
            distances = np.where(self._correct, np.min([self._distances[scale] for scale in scales], 0), 0)
            budgets = [each.epsilon for each in self._threats if each in self._measured and each.scale in scales]
            steps = steps_of(distances if set(scales) & {*self._minimal} or not self._threats else [], budgets)
            curves[f"{norm}:{resolution}" if both_sizes and resolution != "model" else norm] = _curve(distances, steps)
        return WorstCase(
            success_rate=1 - robust.sum() / self.correct if robust is not None and self.correct else None,
            robust_accuracy=None if robust is None else robust.mean(),
            curves=curves,
        )

    def classes(self, names: Sequence[str]) -> Iterator[ClassSummary]:
        labels, robust = np.asarray(self._labels, int), self._robust_to_all()
        images, correct, kept = (np.bincount(labels, weights) for weights in (None, self._correct, robust))
        for label in np.flatnonzero(images).tolist():
            yield ClassSummary(
                label=names[label],
                images=images[label],
                clean_accuracy=correct[label] / images[label],
                robust_accuracy=None if robust is None else kept[label] / images[label],
            )

    def confusions(self, names: Sequence[str]) -> list[Confusion]:
        commonest = self._confusions.most_common(_MOST_CONFUSIONS)
        return [Confusion(label=names[label], became=names[other], images=count) for (label, other), count in commonest]

    def _falls(self, row: Row, scale: Scale) -> Iterator[Fall]:
        for number, (made_on, trial) in enumerate(zip(self._scales, row.trials, strict=True), 1):
            for attempt in trial.attempts if scale.admits(made_on) else ():
                own = (
                    each for each in attempt.mistakes if each.defence == scale.defence and each.survives >= scale.web
                )
                yield from (Fall(each.size_in(scale.norm), number, attempt, each) for each in own)

    def _robust_to(self, threat: Threat) -> NDArray[np.bool_]:
        return ~np.asarray(threat.allows(np.asarray(self._distances[threat.scale])))

    def _robust_to_all(self) -> NDArray[np.bool_] | None:
        if not self._measured.issuperset(self._threats):
            return None
        each = [self._robust_to(threat) for threat in self._threats] or [np.asarray(self._resisted, bool)]
        return np.asarray(np.all([*each, np.asarray(self._correct, bool)], 0))


def _curve(distances: NDArray[np.float64], steps: list[float]) -> list[CurvePoint]:
    clean, shares = share_beyond(distances, 0), [share_beyond(distances, epsilon) for epsilon in steps]
    return [
        CurvePoint(epsilon=epsilon, success_rate=1 - share / clean if clean else 0, accuracy=share)
        for epsilon, share in zip(steps, shares, strict=True)
    ]
