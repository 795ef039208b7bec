"""Splits the dataset, fits the change on one part, and scores its file on the other."""

import math
import random
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import torch

from greenfly.digest import digest
from greenfly.errors import InvalidInput
from greenfly.file_store import FileStore
from greenfly.imaging.pixels import Pixels, encode_png
from greenfly.reports.curves import wilson_interval
from greenfly.schemas.parameters import LEVELS, Patch, Pgd
from greenfly.schemas.replies import SUCCESS_MARGIN
from greenfly.schemas.universal import EXAMPLES, IMAGES_PER_STEP, UniversalRequest, UniversalResult
from greenfly_attacks.search.goal import Goal
from greenfly_attacks.steps import Run, Steps
from greenfly_attacks.threats.geometry import unit
from greenfly_attacks.transforms.defences import transform_of
from greenfly_attacks.transforms.expectation import TransformedModel
from greenfly_evaluation.preflight import check_setup
from greenfly_evaluation.rows import Evaluation
from greenfly_evaluation.universal.changes import Change, Perturbation, Sticker
from greenfly_evaluation.universal.checkpoints import Checkpoints, State
from greenfly_models.classifier import Classifier
from greenfly_models.precision import float32_precision

Labelled = tuple[str, int | None]
Outcome = tuple[UniversalResult, dict[str, bytes]]

_MOMENTUM = 0.8
_ENOUGH_MARGIN = 3  # In logits. An image that is further past the boundary hardly counts in a step.
_CACHED_VALUES = 2**28
_MOST_EXAMPLES, _PICTURES_TRIED = 6, 16


def run_universal(
    request: UniversalRequest, data: Evaluation, classifier: Classifier, files: FileStore, folder: str
) -> Steps[Outcome]:
    """Returns the result and its files. Checkpoints go to `folder` in `files`."""
    yield from (
        run := Run(_Universal(request, data, classifier).run(files, folder), partial(float32_precision, exact=True))
    )
    return run.result


class _Universal:
    def __init__(self, request: UniversalRequest, data: Evaluation, classifier: Classifier) -> None:
        self._request, self._data, self._classifier, parameters = request, data, classifier, request.parameters
        assert isinstance(parameters, Patch | Pgd)
        assert not isinstance(request.target, str)
        self._steps, self._target, shape = parameters.steps, request.target, data.model.input.shape
        self._change: Change = (
            Sticker(parameters, shape, request.print_size)
            if isinstance(parameters, Patch)
            else Perturbation(parameters, shape)
        )
        self._model = TransformedModel(classifier, transform_of(request.defence))
        self._pixels = lru_cache(_CACHED_VALUES // math.prod(shape))(data.pixels)
        self._contents: dict[str, Labelled] = {}

    def run(self, files: FileStore, folder: str) -> Steps[Outcome]:
        request, names, skipped = self._request, self._data.model.classes, len(self._data.manifest.skipped_images)
        for _ in check_setup(self._data, self._classifier):
            yield 0, self._steps
        for file, label in self._data.manifest.images:
            pixels, content = self._data.read(file)
            skipped += isinstance(pixels, str)
            if not isinstance(pixels, str):  # Copies count once, so that none is on both sides.
                self._contents.setdefault(content, (file, label))
            yield 0, self._steps
        images = [self._contents[each] for each in sorted(self._contents, key=partial(digest, request.seed))]
        cut = math.ceil(request.held_out * len(images))
        held_out, fitted = (
            images[:cut],
            [each for each in images[cut:] if self._target is None or each[1] != self._target],
        )
        if not fitted:
            raise InvalidInput("No image is left to fit on. Give more, not only of the target class.", "dataset")

        run = digest(request.model_dump(), self._data.model.fingerprint, self._contents)
        total = self._steps + len(held_out)
        values = yield from self._fit(fitted, Checkpoints(files, folder, run), total)
        made, *to_score = self._change.files(values, self._picture(images[cut:]), random.Random(request.seed))
        rates, examples = yield from self._score(held_out, to_score, total)
        success, control_rate = np.mean(rates, 0).tolist()
        result = UniversalResult(
            success_rate=success,
            success_interval=wilson_interval(success, len(rates)),
            control_rate=control_rate,
            target=None if self._target is None else names[self._target],
            fitted=len(fitted),
            scored=len(rates),
            draws=self._change.draws,
            skipped=skipped,
            gradients=self._steps * IMAGES_PER_STEP,
            print_size=request.print_size if isinstance(self._change, Sticker) else None,
        )
        return result, made | {EXAMPLES: encode_png(np.concatenate(examples, 1), compress=True)}

    def _fit(self, images: Sequence[Labelled], checkpoints: Checkpoints, total: int) -> Steps[torch.Tensor]:
        start = self._change.start().to(self._classifier.device, self._classifier.dtype)
        first, values, velocity = checkpoints.latest(State(0, start, torch.zeros_like(start)))
        for step in range(first, self._steps):
            draw = random.Random(f"fit {self._request.seed} {step}")  # So that a resumed fit ends as an unbroken one.
            batch = draw.choices(images, k=IMAGES_PER_STEP)
            clean = [self._pixels(file) for file, _ in batch]
            goal = self._goal([self._label(pixels, label) for pixels, (_, label) in zip(clean, batch, strict=True)])
            with torch.enable_grad():
                changed = self._change.applied(leaf := values.detach().requires_grad_(), self._tensor(clean), draw)
                logits = self._logits(changed.contiguous(memory_format=torch.channels_last), draw, low_precision=True)
                weights = (
                    goal.cross_entropy_weights(logits.detach())
                    * (_ENOUGH_MARGIN - goal.margin(logits.detach())).sigmoid()
                )
                (gradient,) = torch.autograd.grad(logits, leaf, weights)
            velocity = (
                unit(gradient.nan_to_num_(0, 0, 0).reshape(1, -1)).view_as(values).add_(velocity, alpha=_MOMENTUM)
            )
            values = self._change.stepped(values, velocity, step / self._steps)
            checkpoints.save_if_due(State(step + 1, values, velocity))
            yield step + 1, total
        return values

    def _score(
        self, images: Sequence[Labelled], files: list[bytes], total: int
    ) -> Steps[tuple[list[list[float]], list[Pixels]]]:
        """Returns each scored image's share of successes under each of the `files`, and a few examples of the first."""
        rates, examples = list[list[float]](), list[Pixels]()
        for done, (file, given) in enumerate(images, self._steps + 1):
            pixels = self._data.pixels(file)
            if (label := self._label(pixels)) == self._label(pixels, given) != self._target:
                tried = []
                for each in files:
                    draw = random.Random(f"score {self._request.seed} {file}")  # The control gets the same draws.
                    tried += [self._change.applied_from_file(each, pixels, draw) for _ in range(self._change.draws)]
                with torch.no_grad():
                    margins = self._goal([label] * len(tried)).margin(self._logits(self._tensor(tried), draw))
                rates.append((margins >= SUCCESS_MARGIN).view(len(files), -1).cpu().double().mean(1).tolist())
                examples += tried[: len(examples) < _MOST_EXAMPLES]
            yield done, total
        if not rates:
            raise InvalidInput(
                "The model is right on no held-out image that could be scored. Give more images.", "dataset"
            )
        return rates, examples

    def _picture(self, images: Sequence[Labelled]) -> Pixels:
        """Returns the image in which the model sees the target most clearly, from those that were not held out."""
        if self._target is None:
            return self._pixels(images[0][0])
        labelled = [each for each in images if each[1] == self._target]
        candidates = [self._pixels(file) for file, _ in (labelled or images)[:_PICTURES_TRIED]]
        return max(candidates, key=lambda pixels: float(self._clean_logits(pixels).log_softmax(1)[0, self._target]))

    def _label(self, pixels: Pixels, given: int | None = None) -> int:
        return int(self._clean_logits(pixels).argmax()) if given is None else given

    def _goal(self, labels: list[int]) -> Goal:
        classes = labels if self._target is None else [self._target] * len(labels)
        return Goal(torch.tensor(classes, device=self._classifier.device)[:, None], self._target is not None)

    @torch.no_grad()
    def _clean_logits(self, pixels: Pixels) -> torch.Tensor:
        return self._logits(self._tensor([pixels]), random.Random(self._request.seed))

    def _logits(self, levels: torch.Tensor, draw: random.Random, low_precision: bool = False) -> torch.Tensor:
        noise = torch.Generator(levels.device).manual_seed(draw.getrandbits(32))  # For a random defence.
        return self._model.sample(levels / LEVELS, [noise] * len(levels), 1, low_precision)[:, 0]

    def _tensor(self, images: Sequence[Pixels]) -> torch.Tensor:
        return (
            torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).to(self._classifier.device, self._classifier.dtype)
        )
