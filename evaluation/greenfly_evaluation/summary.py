"""Sums up an evaluation's shards, one row at a time, and writes its files."""

import codecs
import csv
import zipfile
from collections import Counter
from collections.abc import Sequence

from greenfly.errors import InvalidInput
from greenfly.file_store import FileStore
from greenfly.imaging.pixels import decode_png
from greenfly.schemas.evaluation_results import RESULT_FILES, EvaluationResult, Skipped
from greenfly_attacks.steps import Steps
from greenfly_evaluation.masking import warnings
from greenfly_evaluation.report import Example, pictures_of, render_report
from greenfly_evaluation.rows import IMAGES, ROWS, Evaluation, Row
from greenfly_evaluation.statistics import AttackTally, WorstCaseTally
from greenfly_evaluation.table import COLUMNS, lines_of

_MOST_SKIPPED_LISTED = 1000
_FEWEST_FOR_CHANCE, _NEAR_CHANCE = 8, 0.1
_EXAMPLES_EACH, _MOST_EXAMPLES = 2, 12


class _Totals:
    def __init__(self, evaluation: Evaluation) -> None:
        self.attacks = [AttackTally(attack) for attack in evaluation.request.attacks]
        self.worst = WorstCaseTally(tally.norm for tally in self.attacks)
        self.skipped: list[Skipped] = []
        self.skipped_count = self.stood_unbounded = 0

    def add(self, row: Row) -> None:
        if row.skipped:
            self.skipped_count += 1
            self.skipped += [Skipped(file=row.file, reason=row.skipped)][: _MOST_SKIPPED_LISTED - len(self.skipped)]
            return
        self.worst.add(row)
        self.stood_unbounded += row.stands_at_any_epsilon
        for tally, trial in zip(self.attacks, row.trials, strict=True):
            tally.add(row.label, trial)


def summarise(
    evaluation: Evaluation, files: FileStore, shard_folders: Sequence[str], folder: str
) -> Steps[EvaluationResult]:
    report_path, table_path, archive_path = (f"{folder}/{name}" for name in RESULT_FILES)
    totals, examples, count = _Totals(evaluation), _Examples(evaluation), len(evaluation.manifest.images)
    with (
        files.create(table_path) as table_file,
        files.create(archive_path) as archive_file,
        zipfile.ZipFile(archive_file, "w") as archive,
    ):
        table = csv.DictWriter(codecs.getwriter("utf-8-sig")(table_file), COLUMNS)  # Excel needs the mark.
        table.writeheader()
        for shard in shard_folders:
            with (
                files.open(f"{shard}/{ROWS}") as rows,
                files.open(f"{shard}/{IMAGES}") as images_file,
                zipfile.ZipFile(images_file) as images,
            ):
                for row in map(Row.model_validate_json, rows):
                    totals.add(row)
                    table.writerows(lines_of(row, evaluation))
                    examples.consider(row, images)
                for name in images.namelist():
                    archive.writestr(name, images.read(name))
            yield count, count
        for skipped in evaluation.manifest.skipped:
            totals.add(row := Row(file=skipped.file, skipped=skipped.reason))
            table.writerows(lines_of(row, evaluation))

    if not totals.worst.images:
        raise InvalidInput(f"No image could be read. {totals.skipped[0].file}: {totals.skipped[0].reason}", "dataset")
    attacks = [tally.summary() for tally in totals.attacks]
    zero_gradients = [tally.counts["zero_gradients"] for tally in totals.attacks]
    result = EvaluationResult(
        images=totals.worst.images,
        labels=evaluation.manifest.labels,
        clean_accuracy=totals.worst.correct / totals.worst.images,
        skipped=totals.skipped,
        skipped_count=totals.skipped_count,
        attacks=attacks,
        worst_case=totals.worst.summary(),
        warnings=list(warnings(evaluation.request.attacks, attacks, zero_gradients, totals.stood_unbounded)),
    )
    chance = 1 / len(evaluation.model.classes)
    if result.images >= _FEWEST_FOR_CHANCE and result.clean_accuracy <= chance + _NEAR_CHANCE * (1 - chance):
        result.warnings.insert(
            0,
            f"Clean accuracy is {result.clean_accuracy:.1%}, and guessing would give {chance:.1%}. Check the labels, "
            "the order of the model's classes and its preprocessing.",
        )
    files.write(report_path, render_report(evaluation, result, examples.kept).encode())
    return result


class _Examples:
    """The first successes of each attack, from different classes."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        self.kept: list[Example] = []
        self._counts: Counter[int] = Counter()
        self._shown: set[tuple[int, int]] = set()

    def consider(self, row: Row, images: zipfile.ZipFile) -> None:
        for number, trial in enumerate(row.trials, 1):
            attempt = next((each for each in trial.attempts if each.png), None)
            wanted = self._counts[number] < _EXAMPLES_EACH and (number, row.label) not in self._shown
            if attempt and attempt.png and wanted and len(self.kept) < _MOST_EXAMPLES:
                full_size = self._evaluation.request.attacks[number - 1].full_size
                pair = self._evaluation.pixels(row.file, full_size), decode_png(images.read(attempt.png))
                self.kept.append(Example(number, row.file, row.label, attempt, pictures_of(*pair, attempt.norms.linf)))
                self._counts[number] += 1
                self._shown.add((number, row.label))
