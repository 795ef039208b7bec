"""Runs an evaluation in this process or on a server, leaving its files in a folder."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from greenfly.evaluations.dataset import Archive, Folder
from greenfly.evaluations.manifest import make_manifest
from greenfly.evaluations.requests import resolve_evaluation
from greenfly.evaluations.results import RESULT_FILES, EvaluationResult
from greenfly.settings import read_settings
from greenfly_cli.here import LazyShelf

Watch = Callable[[int, int], None]


def evaluate_here(
    path: Path, labels: Path | None, fields: dict[str, Any], output: Path, watch: Watch
) -> EvaluationResult:
    settings = read_settings()
    models = LazyShelf(settings)
    request = resolve_evaluation(fields, models.describe, settings.max_gradients)
    model = models.describe(request.model)
    with ExitStack() as opened:
        dataset = (
            Folder(path, settings, output)
            if path.is_dir()
            else Archive(opened.enter_context(path.open("rb")), settings)
        )
        manifest = make_manifest(dataset, model, labels.read_bytes() if labels else None, request.limit)

        from greenfly_worker.evaluation import here, rows

        return here.evaluate_here(models.shelf, rows.Evaluation(request, model, dataset, manifest), output, watch)


def evaluate_on_server(
    url: str, path: Path, labels: Path | None, fields: dict[str, Any], output: Path, watch: Watch
) -> EvaluationResult:
    from greenfly.client import Client

    with Client(url) as client:
        dataset = Folder(path, leave_out=output) if path.is_dir() else path
        result = client.evaluate(
            dataset, labels=labels, watch=lambda job: watch(job.progress.done, job.progress.total), **fields
        )
        output.mkdir(parents=True, exist_ok=True)
        for name in RESULT_FILES:
            client.download(result.files[name], output / name)
    return result.model_copy(update={"files": {name: name for name in RESULT_FILES}})
