"""Runs `attack`, `evaluate` and `universal` in this process."""

import io
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from greenfly.client.example import Example
from greenfly.comparison.pairing import shared_attacks
from greenfly.comparison.runs import SavedRun
from greenfly.datasets.files import Archive, Dataset, Folder
from greenfly.datasets.idx import unpacked
from greenfly.datasets.manifest import make_manifest
from greenfly.descriptions import ModelDescription
from greenfly.errors import GreenflyError, InvalidInput, as_unicode
from greenfly.file_store import FileStore
from greenfly.imaging.attachments import Attachments, check_attachments, read_with_attachments
from greenfly.imaging.pixels import Pixels, encode_png
from greenfly.process import lift_pillow_limit
from greenfly.schemas.builtin import BUILTIN_MODELS
from greenfly.schemas.evaluation_requests import EvaluationRequest, resolve_evaluation
from greenfly.schemas.evaluation_results import EvaluationResult
from greenfly.schemas.replies import ORIGINAL, Job, Progress
from greenfly.schemas.requests import resolve_attack
from greenfly.schemas.universal import UniversalResult, resolve_universal
from greenfly.settings import Settings, read_settings
from greenfly_cli.console import say

if TYPE_CHECKING:
    from greenfly_evaluation.rows import Evaluation
    from greenfly_models.cache import ModelCache


class LocalModels:
    """Lets a mistyped option be refused before the seconds that torch takes to import."""

    def __init__(self) -> None:
        self.settings = read_settings()
        lift_pillow_limit()

    @cached_property
    def cache(self) -> "ModelCache":
        from greenfly_models.cache import ModelCache

        return ModelCache(self.settings)

    def describe(self, name: str) -> ModelDescription:
        return BUILTIN_MODELS.get(name) or self.cache.describe(name)


def attack_here(
    paths: list[Path], fields: dict[str, Any], attached: dict[str, Path], watch: Callable[[float], None]
) -> Iterator[tuple[Path, Example | GreenflyError]]:
    """Yields each photo's example or error. `watch` gets the number of photos done."""
    models = LocalModels()
    request = resolve_attack(fields, models.describe, models.settings.max_gradients)
    check_attachments(request, attached)
    files = {field: io.BytesIO(path.read_bytes()) for field, path in attached.items()}

    from greenfly_attacks.pipeline import run_attack
    from greenfly_attacks.steps import Run

    classifier, spec = models.cache.get(request.model), models.describe(request.model).input
    for start in range(0, len(paths), size := request.batch_size(classifier.batch_size)):
        batch: dict[Path, tuple[Pixels, Attachments]] = {}
        for path in paths[start : start + size]:
            try:
                with path.open("rb") as file:
                    batch[path] = read_with_attachments(file, files, request, spec, models.settings)
            except (GreenflyError, OSError) as error:
                yield path, InvalidInput(str(error))
        if not batch:
            continue
        (originals, attachments), total = zip(*batch.values(), strict=True), 1
        run = Run(run_attack(classifier, [request] * len(batch), originals, models.cache.get, attachments))
        for done, total in run:
            watch(start + len(batch) * done / total)
        # job.json has the form of the service's reply, wherever the attack ran.
        ended = {"status": "done", "progress": Progress(done=total, total=total), "created_at": datetime.now(UTC)}
        for path, found in zip(batch, run.result, strict=True):
            reply = {"request": found.request.model_dump(), "result": found.reply(classifier)}
            job = Job.model_validate({"id": secrets.token_hex(16), "expires_at": None, **ended, **reply})
            yield path, Example(job, {ORIGINAL: encode_png(found.original)} | found.files)


def evaluate_here(
    path: Path,
    labels: Path | None,
    fields: dict[str, Any],
    output: Path,
    watch: Callable[[int, int], None],
    baseline: SavedRun | None = None,
) -> EvaluationResult:
    """Stops at once if the result could not be compared with the `baseline`."""
    models = LocalModels()
    request = resolve_evaluation(fields, models.describe, (settings := models.settings).max_gradients)
    model = models.describe(request.model)
    if baseline:
        shared_attacks(baseline, (attack.model_dump() for attack in request.attacks))
    with _opened(path, labels, output, request, model, settings) as evaluation:
        from greenfly_evaluation import local

        def resume(done: int) -> None:
            say(f"Resuming: {done:,} of {len(evaluation.manifest.images):,} images are done already.")

        return local.evaluate_locally(models.cache.get, evaluation, output, watch, resume)


def universal_here(
    path: Path, labels: Path | None, fields: dict[str, Any], output: Path, watch: Callable[[int, int], None]
) -> UniversalResult:
    models, unfinished = LocalModels(), output / "unfinished-universal"
    request = resolve_universal(fields, models.describe, models.settings.max_gradients)
    with _opened(
        path, labels, output, request.as_evaluation(), models.describe(request.model), models.settings
    ) as data:
        from greenfly_attacks.steps import run_to_end
        from greenfly_evaluation.universal.run import run_universal

        store = FileStore(str(output.resolve()))
        result, files = run_to_end(
            run_universal(request, data, models.cache.get(request.model), store, unfinished.name), watch
        )
    for name, content in files.items():
        store.write(name, content)
    shutil.rmtree(unfinished, ignore_errors=True)
    return result


@contextmanager
def _opened(
    path: Path,
    labels: Path | None,
    output: Path,
    request: EvaluationRequest,
    model: ModelDescription,
    settings: Settings,
) -> Iterator["Evaluation"]:
    with ExitStack() as opened:
        if path.is_dir():
            dataset: Dataset = Folder(path, settings, output)
        else:
            dataset = Archive(opened.enter_context(path.open("rb")), settings)
        dataset = unpacked(dataset)
        manifest = make_manifest(dataset, model, request, labels.read_bytes() if labels else None)
        manifest.name = manifest.name or as_unicode(path.name)

        from greenfly_evaluation.rows import Evaluation

        yield Evaluation(request, model, dataset, manifest)
