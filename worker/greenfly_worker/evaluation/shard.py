"""Runs every attack on one shard's images, a batch at a time."""

import zipfile
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from greenfly.defences import passes_per_gradient
from greenfly.errors import InvalidInput, TooLarge, UnsupportedFormat
from greenfly.evaluations.requests import requests_for
from greenfly.parameters import Pgd
from greenfly.pixels import Pixels
from greenfly.requests import AttackRequest
from greenfly.store.files import FileStore
from greenfly_attacks.steps import Step
from greenfly_worker.attacking import Attacked, attack_batch
from greenfly_worker.evaluation.rows import IMAGES, ROWS, Attempt, Evaluation, Row, Trial
from greenfly_worker.predicting import predict_batch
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
        self._shelf, self._request, self._archive = shelf, evaluation.request, archive
        self._class_count, self._labelled = len(evaluation.model.classes), evaluation.manifest.labels != "model"
        self._predictions: dict[tuple[str | None, int], list[int]] = {}
        self.rows = [Row(file=file, label=-1 if label is None else label) for file, label in images]
        self._pixels: list[Pixels] = []
        for row in self.rows:
            try:
                self._pixels.append(evaluation.pixels(row.file))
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
            for place, attacked in (yield from self._attack(tried)):
                self._readable[place].stands_at_any_epsilon = not attacked.result.success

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
            for place, attacked in (yield from self._attack(batch)):
                row, predicted = self._readable[place], attacked.result.before[0].index
                row.label = predicted if row.label < 0 else row.label
                seen.append(predicted)
                if before is not None or predicted == row.label:
                    attempts[place].append(self._record(number, row, attacked))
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
            size = max(self._shelf.batch_size(self._request.model) // passes_per_gradient(wanted[0][1].defence), 1)
            yield from (wanted[start : start + size] for start in range(0, len(wanted), size))

    def _attack(self, wanted: list[tuple[int, AttackRequest]]) -> Generator[Step, None, list[tuple[int, Attacked]]]:
        found = []
        for batch in self._batches(wanted):
            places, requests = zip(*batch, strict=True)
            attacked = yield from attack_batch(
                self._shelf, requests, [self._pixels[p] for p in places], with_ssim=False
            )
            found += list(zip(places, attacked, strict=True))
        return found

    def _record(self, number: int, row: Row, attacked: Attacked) -> Attempt:
        result, target, png = attacked.result, attacked.request.target, None
        assert not isinstance(target, str)
        if result.success:
            png = (
                f"{number}-{attacked.request.parameters.name}/{row.file}{'' if target is None else f'.to-{target}'}.png"
            )
            self._archive.writestr(png, attacked.png)
        return Attempt(
            target=target,
            success=result.success,
            predicted=result.after[0].index,
            norms=result.norms,
            gradients=result.gradients,
            seconds=result.seconds,
            zero_gradient=result.zero_gradient,
            unaware_success=result.unaware.success if result.unaware else None,
            transferred={each.model: each.transferred for each in result.transfers},
            c=result.details.get("c"),
            png=png,
        )
