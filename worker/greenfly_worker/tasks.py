"""For each kind of job, the function that fetches a batch's inputs and hands them to the engine."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from pydantic import BaseModel

from greenfly.datasets.files import Archive
from greenfly.datasets.idx import unpacked
from greenfly.datasets.manifest import DATASET, MANIFEST, Manifest
from greenfly.errors import InvalidInput, NotFound
from greenfly.imaging.pixels import Pixels, decode_png
from greenfly.jobs.backend import Backend
from greenfly.jobs.kinds import request_of
from greenfly.jobs.record import Record
from greenfly.schemas.replies import ORIGINAL, Predictions
from greenfly.schemas.universal import UniversalRequest
from greenfly_attacks.pipeline import run_attack
from greenfly_attacks.predict import predict
from greenfly_attacks.steps import Steps
from greenfly_evaluation.rows import Evaluation
from greenfly_evaluation.shard import run_shard
from greenfly_evaluation.summary import summarise
from greenfly_evaluation.universal.run import run_universal
from greenfly_models.cache import ModelCache


class Output(NamedTuple):
    request: BaseModel
    result: BaseModel | None = None
    files: Mapping[str, bytes] = {}


def attack(models: ModelCache, backend: Backend, batch: list[Record]) -> Steps[list[Output]]:
    classifier, requests = models.get(batch[0].model), [request_of(record) for record in batch]
    for request in requests:
        request.spell_out_indices = models.describe(request.model).numbers_mislead
    originals = _originals(models, backend, batch, requests[0].full_size)
    attached = [
        {field: decode_png(backend.files.read(f"{record.id}/{field}.png")) for field in record.attached}
        for record in batch
    ]
    results = yield from run_attack(classifier, requests, originals, models.get, attached)
    return [Output(each.request, each.reply(classifier), each.files) for each in results]


def classify(models: ModelCache, backend: Backend, batch: list[Record]) -> Steps[list[Output]]:
    yield 0, 1
    requests, originals = [request_of(record) for record in batch], _originals(models, backend, batch)
    tops = predict(models.get(batch[0].model), originals, requests[0].defence, [each.seed for each in requests])
    return [Output(request, Predictions(predictions=top)) for request, top in zip(requests, tops, strict=True)]


def shard(models: ModelCache, backend: Backend, batch: list[Record]) -> Steps[list[Output]]:
    request = request_of(record := batch[0])
    with _evaluation_of(record, models, backend) as evaluation:
        yield from run_shard(models.get, evaluation, request.index, backend.files, record.output_folder)
    return [Output(request)]


def sum_up(models: ModelCache, backend: Backend, batch: list[Record]) -> Steps[list[Output]]:
    folders = [each.output_folder for each in backend.store.scan(f"shards:{batch[0].id}")]
    with _evaluation_of(batch[0], models, backend) as evaluation:
        result = yield from summarise(
            evaluation, models.get(batch[0].model), backend.files, folders, batch[0].output_folder
        )
    return [Output(evaluation.request, result)]


def universal(models: ModelCache, backend: Backend, batch: list[Record]) -> Steps[list[Output]]:
    request = request_of(record := batch[0])
    with _evaluation_of(record, models, backend) as data:
        result, files = yield from run_universal(request, data, models.get(record.model), backend.files, record.id)
    return [Output(request, result, files)]


@contextmanager
def _evaluation_of(record: Record, models: ModelCache, backend: Backend) -> Iterator[Evaluation]:
    whole = backend.store.get(record.folder)
    if whole is None or whole.ended:
        raise NotFound("The evaluation has ended.")
    manifest = Manifest.model_validate_json(backend.files.read(f"{whole.id}/{MANIFEST}"))
    with backend.files.open(f"{whole.id}/{DATASET}") as file:
        dataset = unpacked(Archive(file, backend.settings, utf8=manifest.version > 1))
        request = request.as_evaluation() if isinstance(request := request_of(whole), UniversalRequest) else request
        yield Evaluation(request, models.describe(whole.model), dataset, manifest)


def _originals(models: ModelCache, backend: Backend, batch: list[Record], full_size: bool = False) -> list[Pixels]:
    channels, *sides = models.describe(batch[0].model).input.shape
    images = [decode_png(backend.files.read(f"{record.id}/{ORIGINAL}")) for record in batch]
    if any(image.shape != (*(image.shape[:2] if full_size else sides), channels) for image in images):
        raise InvalidInput(f"The input size of {batch[0].model} changed after this job was queued. Send it again.")
    return images
