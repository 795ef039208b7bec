"""What a worker does for each kind of job."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from greenfly.artifacts import ORIGINAL
from greenfly.errors import InvalidInput, NotFound
from greenfly.evaluations.dataset import Archive
from greenfly.evaluations.manifest import DATASET, MANIFEST, Manifest
from greenfly.evaluations.requests import EvaluationRequest
from greenfly.jobs.backend import Backend
from greenfly.pixels import Pixels, decode_png
from greenfly.replies import Predictions
from greenfly.requests import AttackRequest
from greenfly.store.record import Kind, Record
from greenfly_attacks.steps import Step
from greenfly_worker.attacking import attack_batch
from greenfly_worker.evaluation.rows import Evaluation
from greenfly_worker.evaluation.shard import run_shard
from greenfly_worker.evaluation.summary import summarise
from greenfly_worker.predicting import predict_batch
from greenfly_worker.shelf import Shelf


@dataclass(frozen=True)
class Output:
    request: dict[str, Any]
    result: dict[str, Any]
    files: dict[str, bytes] = field(default_factory=dict)


Task = Generator[Step, None, list[Output]]


def _attack(shelf: Shelf, backend: Backend, batch: list[Record]) -> Task:
    requests = [AttackRequest.from_flat(record.request) for record in batch]
    attacked = yield from attack_batch(shelf, requests, _originals(shelf, backend, batch, requests[0].full_size))
    return [Output(each.request.flat(), each.result.model_dump(), each.files) for each in attacked]


def _predict(shelf: Shelf, backend: Backend, batch: list[Record]) -> Task:
    yield 0, 1
    shared, seeds = batch[0].request, [record.request["seed"] for record in batch]
    predicted = predict_batch(
        shelf.get(shared["model"]), _originals(shelf, backend, batch), shared.get("defence"), seeds
    )
    return [
        Output(record.request, Predictions(predictions=top).model_dump())
        for record, top in zip(batch, predicted, strict=True)
    ]


def _shard(shelf: Shelf, backend: Backend, batch: list[Record]) -> Task:
    [shard] = batch
    with _evaluation_of(shard, shelf, backend) as evaluation:
        yield from run_shard(shelf, evaluation, shard.request["index"], backend.files, shard.output_folder)
    return [Output(shard.request, {})]


def _sum_up(shelf: Shelf, backend: Backend, batch: list[Record]) -> Task:
    [record] = batch
    folders = [shard.output_folder for shard in backend.store.scan(f"shards:{record.id}")]
    with _evaluation_of(record, shelf, backend) as evaluation:
        result = yield from summarise(evaluation, backend.files, folders, record.output_folder)
    return [Output(record.request, result.model_dump())]


@contextmanager
def _evaluation_of(record: Record, shelf: Shelf, backend: Backend) -> Iterator[Evaluation]:
    evaluation = backend.store.get(record.folder)
    if evaluation is None or evaluation.ended:
        raise NotFound("The evaluation has ended.")
    request = EvaluationRequest.model_validate(evaluation.request)
    manifest = Manifest.model_validate_json(backend.files.read(f"{evaluation.id}/{MANIFEST}"))
    with backend.files.open(f"{evaluation.id}/{DATASET}") as file:
        yield Evaluation(request, shelf.get(request.model).description, Archive(file, backend.settings), manifest)


def _originals(shelf: Shelf, backend: Backend, batch: list[Record], full_size: bool = False) -> list[Pixels]:
    model = shelf.get(batch[0].request["model"]).description
    images = [decode_png(backend.files.read(f"{record.id}/{ORIGINAL}")) for record in batch]
    sides = images[0].shape[:2] if full_size else (model.input.size, model.input.size)
    if any(image.shape != (*sides, model.input.channels) for image in images):
        raise InvalidInput(f"The input size of {model.name} changed after this job was queued. Send it again.")
    return images


TASKS: dict[Kind, Callable[[Shelf, Backend, list[Record]], Task]] = {
    "attack": _attack,
    "predict": _predict,
    "shard": _shard,
    "evaluation": _sum_up,
}
