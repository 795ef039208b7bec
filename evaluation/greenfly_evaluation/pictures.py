"""Chooses the images that a report shows: a few examples of each attack, and those that were the easiest to fool."""

from bisect import insort
from collections import Counter
from typing import NamedTuple

from greenfly_evaluation.robustness import Fall
from greenfly_evaluation.rows import Evaluation, Row

_EXAMPLES_EACH, _MOST_EXAMPLES, _MOST_WEAKEST = 2, 8, 12


class Shown(NamedTuple):
    file: str
    label: int
    fall: Fall
    shard: str  # The folder whose archive holds its PNG.


class Pictures:
    def __init__(self, evaluation: Evaluation) -> None:
        self._attacks = evaluation.request.attacks
        self.examples: list[Shown] = []
        self.weakest: list[Shown] = []
        self._counts: Counter[int] = Counter()
        self._each = _EXAMPLES_EACH if len(self._attacks) * _EXAMPLES_EACH <= _MOST_EXAMPLES else 1

    def consider(self, row: Row, smallest: Fall | None, shard: str) -> None:
        if smallest:
            insort(self.weakest, Shown(row.file, row.label, smallest, shard), key=self._ease)
            del self.weakest[_MOST_WEAKEST:]
        for number, (attack, trial) in enumerate(zip(self._attacks, row.trials, strict=True), 1):
            attempt = next((each for each in trial.attempts if each.png and not each.reused), None)
            if attempt and self._counts[number] < self._each and len(self.examples) < _MOST_EXAMPLES:
                if any((each.fall.attack_number, each.label) == (number, row.label) for each in self.examples):
                    continue
                fall = Fall(attempt.size_in(attack.parameters.norm), number, attempt, attempt.mistakes[0])
                self.examples.append(Shown(row.file, row.label, fall, shard))
                self._counts[number] += 1

    def _ease(self, shown: Shown) -> tuple[float, float]:
        """An attack with a budget uses all of it, so among equals the model's doubt about the clean image decides."""
        return float(f"{shown.fall.distance:.3g}"), shown.fall.attempt.clean_probability or 0
