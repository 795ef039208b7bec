"""Runs an evaluation in this process, through the same shards as a server's. An interrupted one can be resumed."""

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from greenfly.errors import InvalidInput
from greenfly.file_store import FileStore
from greenfly.schemas.evaluation_results import RESULT_FILES, RESULT_JSON, UNFINISHED, EvaluationResult
from greenfly_attacks.steps import run_to_end
from greenfly_evaluation.rows import ROWS, Evaluation, Row
from greenfly_evaluation.shard import run_shard
from greenfly_evaluation.summary import summarise
from greenfly_models.classifier import Classifier

_DONE = "done"


def evaluate_locally(
    load: Callable[[str], Classifier],
    evaluation: Evaluation,
    output: Path,
    watch: Callable[[int, int], object] = lambda done, total: None,
    on_resume: Callable[[int], object] = lambda images: None,
) -> EvaluationResult:
    """Writes the files to `output` once they are whole. Until then, finished batches are kept in a folder there.

    `load` gives models by name, `watch` gets the progress, and `on_resume` the number of images done by an earlier run.
    """
    classifier, scratch = load(evaluation.request.model), output / UNFINISHED
    run = scratch / _fingerprint(evaluation, classifier)
    for other in set(scratch.glob("*")) - {run}:
        shutil.rmtree(other)
    # A shard is one batch, so that an interruption loses no more. A resumed run keeps the size that it began with.
    size = next((int(path.name) for path in run.glob("*")), min(evaluation.manifest.shard_size, classifier.batch_size))
    manifest = evaluation.manifest.model_copy(update={"shard_size": size})
    evaluation, root = replace(evaluation, manifest=manifest), run / str(size)
    files, shards = FileStore(str(root.resolve())), range(manifest.shard_count)
    finished = {index for index in shards if _still_holds(evaluation, root / str(index))}
    if done := sum(len(manifest.shard(index)) for index in finished):
        on_resume(done)
    try:
        for index in (index for index in shards if index not in finished):
            (root / str(index) / _DONE).unlink(missing_ok=True)
            for images, _ in run_shard(load, evaluation, index, files, str(index)):
                watch(done + images, len(manifest.images))
            files.write(f"{index}/{_DONE}", b"")
            done += len(manifest.shard(index))
        result = run_to_end(summarise(evaluation, classifier, files, list(map(str, shards)), "result"))
    except InvalidInput as error:
        if error.field != "max_skipped":  # With more allowed, that one goes on from here.
            shutil.rmtree(scratch, ignore_errors=True)
        raise
    result.files = {name: name for name in RESULT_FILES}
    (root / "result" / RESULT_JSON).write_text(result.model_dump_json(indent=2), "utf-8")
    for name in (*RESULT_FILES, RESULT_JSON):
        (root / "result" / name).replace(output / name)
    shutil.rmtree(scratch)
    return result


def _fingerprint(evaluation: Evaluation, classifier: Classifier) -> str:
    """Covers all that a batch's results depend on, apart from the contents of its files."""
    request = evaluation.request.model_dump_json(exclude={"max_skipped"})
    parts = version("greenfly"), request, evaluation.model.model_dump_json(), evaluation.manifest.images
    normalisation = classifier.assumptions.mean, classifier.assumptions.std
    return hashlib.sha256(repr([parts, classifier.weights, normalisation]).encode()).hexdigest()[:16]


def _still_holds(evaluation: Evaluation, shard: Path) -> bool:
    """Whether a shard was finished, and on the files as they are now."""
    if not (shard / _DONE).exists():
        return False
    rows = map(Row.model_validate_json, (shard / ROWS).read_bytes().splitlines())
    return all(evaluation.digest(row.file) == row.sha256 for row in rows)
