"""Sums up an evaluation's shards, one row at a time, and writes its files."""

import codecs
import csv
import hashlib
import zipfile
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version

from greenfly.datasets.manifest import check_skipped
from greenfly.errors import InvalidInput
from greenfly.file_store import FileStore
from greenfly.imaging.pixels import Pixels, decode_png
from greenfly.schemas.evaluation_results import RESULT_FILES, EvaluationResult, Provenance, Skipped, WeakImage
from greenfly.schemas.suitability import access_used
from greenfly_attacks.steps import Steps
from greenfly_evaluation.masking import warnings
from greenfly_evaluation.pictures import Pictures, Shown
from greenfly_evaluation.report import render_report
from greenfly_evaluation.robustness import RobustnessTally
from greenfly_evaluation.rows import IMAGES, ROWS, Evaluation, Row, read_row
from greenfly_evaluation.statistics import AttackTally
from greenfly_evaluation.table import COLUMNS, lines_of
from greenfly_models.classifier import Classifier

_MOST_SKIPPED_LISTED = 1000
_FEWEST_FOR_CHANCE, _NEAR_CHANCE = 8, 0.1
_MANY_SKIPPED = 0.1


def summarise(
    evaluation: Evaluation, classifier: Classifier, files: FileStore, shard_folders: Sequence[str], folder: str
) -> Steps[EvaluationResult]:
    """Reads the `shard_folders` in `files`, and writes the report, the table and the archive to `folder` there."""
    report_path, table_path, archive_path = (f"{folder}/{name}" for name in RESULT_FILES)
    totals, manifest = _Totals(evaluation), evaluation.manifest
    with (
        files.create(table_path) as table_file,
        files.create(archive_path) as archive_file,
        zipfile.ZipFile(archive_file, "w") as archive,
    ):
        table = csv.DictWriter(codecs.getwriter("utf-8-sig")(table_file), COLUMNS)  # Excel needs the mark.
        table.writeheader()
        for shard in shard_folders:
            with (
                files.open(f"{shard}/{ROWS}") as lines,
                files.open(f"{shard}/{IMAGES}") as file,
                zipfile.ZipFile(file) as images,
            ):
                for row in (read_row(line, evaluation) for line in lines):
                    totals.add(row, shard)
                    table.writerows(lines_of(row, evaluation))
                    _copy_successes(row, evaluation, images, archive)
            yield len(manifest.images), len(manifest.images)
        for skipped in manifest.skipped:
            table.writerows(lines_of(Row(file=skipped.file, skipped=skipped.reason), evaluation))

    def pixels_of(shown: Shown) -> Pixels | None:
        with files.open(f"{shown.shard}/{IMAGES}") as file, zipfile.ZipFile(file) as images:
            return decode_png(images.read(shown.fall.mistake.png)) if shown.fall.mistake.png else None

    result = totals.result(classifier)
    files.write(report_path, render_report(evaluation, result, totals.pictures, pixels_of).encode())
    return result


def _copy_successes(row: Row, evaluation: Evaluation, source: zipfile.ZipFile, archive: zipfile.ZipFile) -> None:
    for attack, trial in zip(evaluation.request.attacks, row.trials, strict=False):
        for name, stored in ((each.png, each.reused or each.png) for each in trial.attempts if each.png):
            for ending in ("png", "jpg") if attack.jpeg_quality else ("png",):
                archive.writestr(name[:-3] + ending, source.read(stored[:-3] + ending))


class _Totals:
    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation, self.pictures = evaluation, Pictures(evaluation)
        self._attacks = [AttackTally(attack) for attack in evaluation.request.attacks]
        self._robustness = RobustnessTally(evaluation.request.attacks)
        self._unreadable: list[Skipped] = []
        self._contents: list[tuple[bytes, int]] = []
        self._resisted_anything = 0

    def add(self, row: Row, shard: str) -> None:
        if row.skipped:
            self._unreadable.append(Skipped(file=row.file, reason=row.skipped))
            return
        self.pictures.consider(row, self._robustness.add(row), shard)
        self._contents.append((bytes.fromhex(row.sha256), row.label))
        self._resisted_anything += row.stands_at_any_epsilon
        for tally, trial in zip(self._attacks, row.trials, strict=True):
            tally.add(row.label, trial)

    def result(self, classifier: Classifier) -> EvaluationResult:
        robustness, manifest, names = self._robustness, self._evaluation.manifest, self._evaluation.model.classes
        if not robustness.images:
            raise InvalidInput(
                f"No image could be read. {self._unreadable[0].file}: {self._unreadable[0].reason}", "dataset"
            )
        skipped, skipped_images = self._unreadable + manifest.skipped, self._unreadable + manifest.skipped_images
        check_skipped(self._evaluation.request, len(skipped_images), skipped_images)
        result = EvaluationResult(
            images=robustness.images,
            labels=manifest.labels,
            clean_accuracy=robustness.correct / robustness.images,
            skipped=skipped[:_MOST_SKIPPED_LISTED],
            skipped_count=len(skipped),
            skipped_images=len(skipped_images),
            threats=list(robustness.threats()),
            distances=list(robustness.distances()),
            attacks=[tally.summary() for tally in self._attacks],
            worst_case=robustness.worst_case(),
            classes=list(robustness.classes(names)),
            confusions=robustness.confusions(names),
            weakest=[
                WeakImage(
                    **robustness.main_scale._asdict(),
                    file=each.file,
                    label=names[each.label],
                    became=names[each.fall.mistake.predicted],
                    distance=each.fall.distance,
                )
                for each in self.pictures.weakest
            ],
            provenance=self._provenance(classifier),
            warnings=[],
        )
        zero_gradients = [tally.counts["zero_gradients"] for tally in self._attacks]
        result.warnings += warnings(
            self._evaluation.request.attacks, result.attacks, zero_gradients, self._resisted_anything
        )
        result.warnings[:0] = self._doubts(result)
        return result

    def _doubts(self, result: EvaluationResult) -> list[str]:
        """Returns the warnings that are about the setup, and not about the attacks' strength."""
        chance, found = 1 / len(self._evaluation.model.classes), []
        if result.images >= _FEWEST_FOR_CHANCE and result.clean_accuracy <= chance + _NEAR_CHANCE * (1 - chance):
            found.append(
                f"Clean accuracy is {result.clean_accuracy:.1%}, and guessing would give {chance:.1%}. Check the "
                "labels, the order of the model's classes and its preprocessing."
            )
        if result.skipped_images > _MANY_SKIPPED * (total := result.images + result.skipped_images):
            found.append(f"{result.skipped_images:,} of {total:,} images were skipped, and the figures leave them out.")
        for number, tally in enumerate(self._attacks, 1):
            if missed := tally.counts["confidence_missed"]:
                name = tally.request.parameters.name
                found.append(f"Attack {number} ({name}) missed its confidence in {missed:,} of its successes.")
        return found

    def _provenance(self, classifier: Classifier) -> Provenance:
        evaluation, assumed, dataset = self._evaluation, classifier.assumptions, hashlib.sha256()
        # Models may number their classes differently, so a label counts only by which images share it.
        groups: dict[int, int] = {}
        for content, label in sorted(self._contents, key=lambda each: each[0]):
            group = -1 if evaluation.manifest.labels == "model" else groups.setdefault(label, len(groups))
            dataset.update(content + f"{group};".encode())
        return Provenance(
            version=version("greenfly"),
            created_at=datetime.now(UTC),
            model=evaluation.model.name,
            weights=classifier.weights,
            preprocessing=evaluation.model.input.model_dump(mode="json")
            | {"mean": [*assumed.mean], "std": [*assumed.std]},
            assumed=sorted(assumed.unstated & {"resize", "mean"}),
            dataset=dataset.hexdigest(),
            dataset_name=evaluation.manifest.name or evaluation.manifest.enclosing.rstrip("/") or "a dataset",
            device=str(classifier.device),
            access=access_used([attack.parameters for attack in evaluation.request.attacks], classifier.gives),
        )
