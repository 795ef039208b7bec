"""Runs every attack on one shard's images, a batch at a time."""

import zipfile
from collections.abc import Generator, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from greenfly.defences import passes_per_gradient
from greenfly.errors import InvalidInput, TooLarge, UnsupportedFormat
from greenfly.evaluations.requests import requests_for
from greenfly.parameters import Pgd
from greenfly.pixels import Pixels, as_image, preprocess
from greenfly.requests import AttackRequest
from greenfly.store.files import FileStore
from greenfly_attacks.steps import Run, Step
from greenfly_worker.evaluation.rows import IMAGES, ROWS, Attempt, Evaluation, Row, Trial
from greenfly_worker.finding import Found, find_examples
from greenfly_worker.predicting import predict_batch, try_transfer
from greenfly_worker.shelf import Shelf

# Free to change every pixel at will, any working attack fools any model that is not constant.
_UNBOUNDED = Pgd(epsilon=1, steps=20, step_size=0.1, restarts=2, stop_early=True)
_IMAGES_TRIED_UNBOUNDED = 4

Work = Generator[Step, None, None]


def run_shard(shelf: Shelf, evaluation: Evaluation, index: int, files: FileStore, folder: str) -> Work:
    images, size = evaluation.manifest.shard(index), shelf.batch_size(evaluation.request.model)
    with (
        files.create(f"{folder}/{ROWS}") as rows,
        files.create(f"{folder}/{IMAGES}") as archive_file,
        zipfile.ZipFile(archive_file, "w") as archive,
    ):
        for start in range(0, len(images), size):
            chunk = _Chunk(shelf, evaluation, images[start : start + size], archive)
            for _ in chunk.run(try_unbounded=index == start == 0):
                yield start, len(images)
            rows.writelines(f"{row.model_dump_json()}\n".encode() for row in chunk.rows)
    yield len(images), len(images)


class _Chunk:
    def __init__(
        self, shelf: Shelf, evaluation: Evaluation, images: list[tuple[str, int | None]], archive: zipfile.ZipFile
    ) -> None:
        self._shelf, self._evaluation, self._request, self._archive = shelf, evaluation, evaluation.request, archive
        self._class_count, self._labelled = len(evaluation.model.classes), evaluation.manifest.labels != "model"
        self._predictions: dict[tuple[str | None, int], list[int]] = {}
        self.rows = [Row(file=file, label=-1 if label is None else label) for file, label in images]
        self._pixels: list[Pixels] = []
        full_size = any(attack.get("resolution") == "original" for attack in self._request.attacks)
        for row in self.rows:
            try:
                self._pixels.append(
                    preprocess(as_image(evaluation.pixels(row.file, full_size)), evaluation.model.input)
                )
            except (InvalidInput, TooLarge, UnsupportedFormat) as error:
                row.skipped = error.detail
        self._readable = [row for row in self.rows if not row.skipped]

    def run(self, try_unbounded: bool) -> Work:
        if not self._readable:
            return
        for number, attack in enumerate(self._request.attacks, 1):
            yield from self._run_attack(number, attack)
        predictions = yield from self._predicted(self._request.defence, self._request.seed)
        for row, predicted in zip(self._readable, predictions, strict=True):
            row.predicted = predicted
        if try_unbounded:
            request = AttackRequest(
                model=self._request.model, parameters=_UNBOUNDED, defence=self._request.defence, adaptive=True
            )
            tried = [(place, request) for place in range(len(self._readable))][:_IMAGES_TRIED_UNBOUNDED]
            for batch in self._batches(tried):
                yield from (run := self._attack(batch)[1])
                for (place, _), found in zip(batch, run.result, strict=True):
                    self._readable[place].stands_at_any_epsilon = not found.verdict.success

    def _run_attack(self, number: int, attack: Mapping[str, Any]) -> Work:
        defence, seed = attack.get("defence"), attack["seed"]
        # An untargeted attack starts by predicting, and leaves a misclassified image alone, so it saves a pass.
        predicts = (
            "target" not in attack and (defence, seed) not in self._predictions and (self._labelled or not defence)
        )
        if not predicts:
            if not self._labelled:  # The labels are the undefended model's predictions.
                yield from self._predicted(None, seed)
            yield from self._predicted(defence, seed)
        before = self._predictions.get((defence, seed))
        wanted = [
            (place, request)
            for place, row in enumerate(self._readable)
            if before is None or before[place] == row.label
            for request in requests_for(attack, row.file, None if row.label < 0 else row.label, self._class_count)
        ]
        attempts: list[list[Attempt]] = [[] for _ in self._readable]
        seen = []
        for batch in self._batches(wanted):
            originals, run = self._attack(batch)
            yield from run
            for (place, _), original, found in zip(batch, originals, run.result, strict=True):
                row, predicted = self._readable[place], int(found.verdict.before.argmax())
                row.label = predicted if row.label < 0 else row.label
                seen.append(predicted)
                if before is not None or predicted == row.label:
                    attempts[place].append(self._record(number, row, original, found, run.seconds / len(batch)))
        before = self._predictions.setdefault((defence, seed), seen)
        for row, predicted, own in zip(self._readable, before, attempts, strict=True):
            row.trials.append(Trial(predicted=predicted, attempts=own))

    def _predicted(self, defence: str | None, seed: int) -> Generator[Step, None, list[int]]:
        if (defence, seed) not in self._predictions:
            served, found = self._shelf.get(self._request.model), []
            size = max(len(self._pixels) // passes_per_gradient(defence) ** 2, 1)
            for start in range(0, len(self._pixels), size):
                batch = self._pixels[start : start + size]
                found += [top[0].index for top in predict_batch(served, batch, defence, [seed] * len(batch))]
                yield 0, 1
            self._predictions[defence, seed] = found
        for row, predicted in zip(self._readable, self._predictions[defence, seed], strict=True):
            row.label = predicted if row.label < 0 else row.label
        return self._predictions[defence, seed]

    def _batches(self, wanted: list[tuple[int, AttackRequest]]) -> Iterator[list[tuple[int, AttackRequest]]]:
        if wanted:
            size = wanted[0][1].batch_size(self._shelf.batch_size(self._request.model))
            yield from (wanted[start : start + size] for start in range(0, len(wanted), size))

    def _attack(self, batch: list[tuple[int, AttackRequest]]) -> tuple[list[Pixels], Run[list[Found]]]:
        # A whole photo is read again when its turn comes, as a batch of them would not fit in memory.
        originals = [
            self._evaluation.pixels(self._readable[place].file, True) if request.full_size else self._pixels[place]
            for place, request in batch
        ]
        served = self._shelf.get(self._request.model)
        return originals, Run(find_examples(served, [request for _, request in batch], originals))

    def _record(self, number: int, row: Row, original: Pixels, found: Found, seconds: float) -> Attempt:
        verdict, target = found.verdict, found.request.target
        assert not isinstance(target, str)
        stem = f"{number}-{found.request.parameters.name}/{row.file}{'' if target is None else f'.to-{target}'}"
        for name, content in found.files.items() if verdict.success else ():
            self._archive.writestr(stem + PurePath(name).suffix, content)
        return Attempt(
            target=target,
            success=verdict.success,
            predicted=int(verdict.after[0].argmax()),
            norms=verdict.norms,
            gradients=verdict.gradients,
            seconds=seconds,
            zero_gradient=verdict.zero_gradient,
            unaware_success=found.unaware.success if found.unaware else None,
            transferred={
                name: try_transfer(self._shelf.get(name), original, found.pixels).transferred
                for name in found.request.other_models
            },
            c=verdict.details.get("c"),
            png=f"{stem}.png" if verdict.success else None,
        )
