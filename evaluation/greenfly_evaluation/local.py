"""Runs an evaluation in this process, through the same shards as a server's."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from greenfly.file_store import FileStore
from greenfly.schemas.evaluation_results import RESULT_FILES, EvaluationResult
from greenfly_attacks.steps import run_to_end
from greenfly_evaluation.rows import Evaluation
from greenfly_evaluation.shard import run_shard
from greenfly_evaluation.summary import summarise
from greenfly_models.classifier import Classifier


def evaluate_locally(
    load: Callable[[str], Classifier],
    evaluation: Evaluation,
    output: Path,
    watch: Callable[[int, int], object] = lambda done, total: None,
) -> EvaluationResult:
    """Writes the files to `output` once they are whole. `load` gives models by name, and `watch` gets the progress."""
    manifest = evaluation.manifest
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".greenfly-", dir=output) as scratch:
        files, folders = FileStore(str(Path(scratch).resolve())), [str(index) for index in range(manifest.shard_count)]
        for index, folder in enumerate(folders):
            for done, _ in run_shard(load, evaluation, index, files, folder):
                watch(index * manifest.shard_size + done, len(manifest.images))
        result = run_to_end(summarise(evaluation, files, folders, "result"))
        for name in RESULT_FILES:
            Path(scratch, "result", name).replace(output / name)
    return result.model_copy(update={"files": {name: name for name in RESULT_FILES}})
