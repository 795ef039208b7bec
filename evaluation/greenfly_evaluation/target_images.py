"""Finds the images from which a targeted `decision` starts."""

from functools import cache
from itertools import islice

from greenfly_attacks.predict import predict
from greenfly_evaluation.rows import Evaluation
from greenfly_models.classifier import Classifier

_MOST_TRIED = 64


class TargetImages:
    def __init__(self, evaluation: Evaluation, classifier: Classifier) -> None:
        self._evaluation, self._classifier = evaluation, classifier
        self.file_of, self._top_class = cache(self._search), cache(self._classify)

    def _search(self, target: int, defence: str | None, seed: int) -> str | None:
        """Returns the first image of that label, or of no label, in which the model sees the `target`."""
        manifest = self._evaluation.manifest
        files = (file for file, label in (*manifest.images, *manifest.sample) if label in (target, None))
        return next(
            (file for file in islice(files, _MOST_TRIED) if self._top_class(file, defence, seed) == target), None
        )

    def _classify(self, file: str, defence: str | None, seed: int) -> int | None:
        pixels = self._evaluation.read(file)[0]
        return None if isinstance(pixels, str) else predict(self._classifier, [pixels], defence, [seed])[0][0].index
