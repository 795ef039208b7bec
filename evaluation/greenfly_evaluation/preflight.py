"""Stops an evaluation whose labels or preprocessing are probably not the ones that the model was trained with.

Each alternative is compared with the present setup on a sample, image by image, by McNemar's exact test. It can win
only images that are now misclassified. Those are tried first, so a poor alternative is dropped after a few passes.
"""

import json
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import bdtr

from greenfly.descriptions import Preprocessing, as_pair
from greenfly.errors import InvalidInput
from greenfly.imaging.pixels import Pixels, as_image
from greenfly.imaging.preprocessing import preprocess
from greenfly_evaluation.rows import Evaluation
from greenfly_models.classifier import Classifier
from greenfly_models.devices import is_out_of_memory
from greenfly_models.precision import float32_precision

_SIGNIFICANCE = 0.01
_ENOUGH_MISCLASSIFIED = 48
_IMAGES_FOR_LABELS = 64  # A wrong reading of the labels loses most of the images, so a few show it.
_USUAL_CROP = 0.875
_SMALL_SIZES = (32, 64, 96, 128, 160)
_NORMALISATIONS: dict[int, list[tuple[list[float], list[float]]]] = {
    1: [([0], [1]), ([0.5], [0.5]), ([0.1307], [0.3081]), ([0], [1 / 255])],
    3: [
        ([0], [1]),
        ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ([0.5], [0.5]),
        ([0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.201]),
        ([0], [1 / 255]),
    ],
}

Lines = dict[str, Any]
"""Keys of a model's entry, with their values."""


class _Image(NamedTuple):
    file: str
    label: int
    pixels: Pixels
    predicted: int = -1


def check_setup(evaluation: Evaluation, classifier: Classifier) -> Iterator[None]:
    """Raises if another reading of the labels, or other preprocessing, is significantly more accurate."""
    unstated, spec = classifier.assumptions.unstated, evaluation.model.input
    readings = [each for each in evaluation.manifest.readings if "order" in unstated or not each.reorders_classes]
    guessed, crops = bool(unstated & {"resize", "mean"}), as_pair(spec.resize) != as_pair(spec.size)
    trial = _Trial(evaluation, classifier)
    decodings = [{"decoding": "stored"}] if "decoding" in unstated and trial.has_turned_or_transparent_files() else []
    guessed |= bool(decodings)
    if readings or guessed:
        yield from trial.classify_sample(None if guessed else _IMAGES_FOR_LABELS)
    right = sum(image.predicted == image.label for image in trial.sample)

    def scores(better: int) -> str:
        return f"The model is right on {right} of {len(trial.sample)} sampled images, but on {better} if"

    contests = [(trial.under(reading.classes), reading) for reading in readings]
    for (wins, losses), reading in sorted(contests, key=lambda each: each[0][1] - each[0][0]):
        if _significant(wins, losses):
            raise InvalidInput(f"{scores(right + wins - losses)} {reading.when}. {reading.advice}", "labels")
    gain, lines = yield from trial.best_preprocessing(decodings)
    if lines:
        raise InvalidInput(
            f"{scores(right + gain)} they are prepared as below. State the preprocessing that your own code uses in "
            "the model's entry, which ends this check. It may be:\n"
            + "\n".join(f"{key} = {json.dumps(value)}" for key, value in lines.items()),
            "model",
        )
    if crops and "always_resize" in unstated:
        yield from trial.check_images_of_the_input_size()


def _significant(wins: int, losses: int) -> bool:
    return bool(wins > losses and bdtr(losses, wins + losses, 0.5) < _SIGNIFICANCE)


class _Trial:
    def __init__(self, evaluation: Evaluation, classifier: Classifier) -> None:
        self._evaluation, self._classifier, self._spec = evaluation, classifier, evaluation.model.input
        self.sample: list[_Image] = []

    def classify_sample(self, most: int | None) -> Iterator[None]:
        files, size = self._evaluation.manifest.sample[:most], self._classifier.batch_size
        for start in range(0, len(files), size):
            read = [(file, label, self._evaluation.read(file)[0]) for file, label in files[start : start + size]]
            images = [_Image(file, label, pixels) for file, label, pixels in read if not isinstance(pixels, str)]
            found = self._predict([image.pixels for image in images], {})
            self.sample += [image._replace(predicted=top) for image, top in zip(images, found, strict=True)]
            if sum(image.predicted != image.label for image in self.sample) >= _ENOUGH_MISCLASSIFIED:
                return
            yield

    def has_turned_or_transparent_files(self) -> bool:
        """Whether a plain `Image.open` would give other pixels for some of the first images."""
        stored = self._spec.model_copy(update={"decoding": "stored"})
        for file, _ in self._evaluation.manifest.sample[:_IMAGES_FOR_LABELS]:
            pixels = self._evaluation.read(file)[0]
            if not (isinstance(pixels, str) or np.array_equal(pixels, self._evaluation.pixels(file, spec=stored))):
                return True
        return False

    def under(self, meant: dict[int, int]) -> tuple[int, int]:
        """Returns the images won and lost if each label `meant` another class."""
        outcomes = [(image.predicted == meant[image.label], image.predicted == image.label) for image in self.sample]
        return outcomes.count((True, False)), outcomes.count((False, True))

    def best_preprocessing(self, decodings: list[Lines]) -> Generator[None, None, tuple[int, Lines]]:
        """Returns the most images that a significant alternative gains, and its lines."""
        gain, best, tried = 0, Lines(), [Lines()]
        for family in (decodings, self._normalisations(), self._resizes(), self._normalisations()):
            for lines in [best | each for each in family]:
                if lines not in tried and (found := (yield from self._contest(lines, gain))):
                    gain, best = found, lines
                tried.append(lines)
        return gain, best

    def check_images_of_the_input_size(self) -> Iterator[None]:
        spec = self._spec.model_copy(update={"always_resize": True})
        for file, _ in self._evaluation.manifest.sample[:_IMAGES_FOR_LABELS]:
            whole = self._evaluation.read(file, full_size=True)[0]
            if not isinstance(whole, str) and whole.shape[:2] == as_pair(spec.size):
                as_it_is, cropped = self._predict([whole, preprocess(as_image(whole), spec)], {})
                if as_it_is != cropped:
                    raise InvalidInput(
                        f"{file} has the model's input size already, and the model's answer depends on whether it is "
                        "still resized and cropped. If your code does that to every image, add always_resize = true "
                        "to the model's entry. To use such images as they are, add always_resize = false.",
                        "model",
                    )
            yield

    def _normalisations(self) -> list[Lines]:
        assumed = self._classifier.assumptions
        usual = _NORMALISATIONS[self._spec.channels] if "mean" in assumed.unstated else []
        now = np.broadcast_to(assumed.mean, 3), np.broadcast_to(assumed.std, 3)
        return [
            {"mean": mean, "std": std}
            for mean, std in usual
            if not (np.allclose(mean, now[0]) and np.allclose(std, now[1]))
        ]

    def _resizes(self) -> list[Lines]:
        unstated, (height, width) = self._classifier.assumptions.unstated, as_pair(self._spec.size)
        if "resize" not in unstated:
            return []
        wider = [int(height / _USUAL_CROP), int(width / _USUAL_CROP)]
        size = self._spec.size
        found: list[Lines] = [
            {"size": size, "resize": each} for each in ([height, width], min(height, width), min(wider), wider)
        ]
        if "size" in unstated:
            found += [{"size": side, "resize": [side, side]} for side in _SMALL_SIZES if side < height]
        changed = "interpolation" in unstated and self._spec.interpolation != "bilinear"
        return [each | ({"interpolation": "bilinear"} if changed else {}) for each in found]

    def _contest(self, lines: Lines, to_beat: int) -> Generator[None, None, int]:
        """Returns the images that `lines` gain, or 0 once that cannot be significant or more than `to_beat`."""
        spec = Preprocessing.model_validate(
            self._spec.model_dump() | lines | ({"fit": "stretch"} if "resize" in lines else {})
        )
        images = sorted(self.sample, key=lambda image: image.predicted == image.label)
        wins, losses, size = (
            sum(image.predicted != image.label for image in images),
            0,
            min(self._classifier.batch_size, 16),
        )
        for start in range(0, len(images) + size, size):
            if wins - losses <= to_beat or not _significant(wins, losses):  # Untried images count in its favour.
                return 0
            batch = images[start : start + size]
            inputs = [
                each.pixels if spec == self._spec else self._evaluation.pixels(each.file, spec=spec) for each in batch
            ]
            try:
                found = self._predict(inputs, lines)
            except Exception as error:
                if spec.size == self._spec.size or is_out_of_memory(error):
                    raise
                return 0  # The model does not take that size.
            for image, top in zip(batch, found, strict=True):
                wins -= top != image.label != image.predicted
                losses += top != image.label == image.predicted
            yield
        return wins - losses

    @torch.no_grad()
    def _predict(self, inputs: Sequence[Pixels], lines: Lines) -> list[int]:
        if not inputs:
            return []
        classifier, assumed = self._classifier, self._classifier.assumptions
        batch = torch.from_numpy(np.stack(inputs)).to(classifier.device, classifier.dtype) / 255
        if "mean" in lines:  # The model normalises by itself, so that is undone in advance.
            mean, std, own_mean, own_std = map(
                batch.new_tensor, (lines["mean"], lines["std"], assumed.mean, assumed.std)
            )
            batch = (batch - mean) / std * own_std + own_mean
        with float32_precision(exact=True):
            return classifier(batch.permute(0, 3, 1, 2)).argmax(1).tolist()
