"""What a worker does for each kind of job."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

from greenfly.artifacts import ORIGINAL
from greenfly.errors import InvalidInput
from greenfly.pixels import Pixels, decode_png
from greenfly.replies import Predictions
from greenfly.requests import AttackRequest, PredictFields
from greenfly.store.files import FileStore
from greenfly.store.record import Kind, Record
from greenfly_worker.attacking import Step, attack_batch, predict_batch
from greenfly_worker.shelf import Shelf


@dataclass(frozen=True)
class Output:
    request: dict[str, Any]
    result: dict[str, Any]
    files: dict[str, bytes] = field(default_factory=dict)


Task = Generator[Step, None, list[Output]]


def _attack(shelf: Shelf, files: FileStore, batch: list[Record]) -> Task:
    requests = [AttackRequest.from_flat(record.request) for record in batch]
    attacked = yield from attack_batch(shelf, requests, _originals(shelf, files, batch))
    return [Output(each.request.flat(), each.result.model_dump(), each.files) for each in attacked]


def _predict(shelf: Shelf, files: FileStore, batch: list[Record]) -> Task:
    yield 0, 1
    requests = [PredictFields.model_validate(record.request) for record in batch]
    predicted = predict_batch(shelf, requests, _originals(shelf, files, batch))
    return [
        Output(record.request, Predictions(predictions=top).model_dump())
        for record, top in zip(batch, predicted, strict=True)
    ]


def _originals(shelf: Shelf, files: FileStore, batch: list[Record]) -> list[Pixels]:
    model = shelf.get(batch[0].request["model"]).description
    images = [decode_png(files.read(f"{record.id}/{ORIGINAL}")) for record in batch]
    if any(image.shape != (model.input.size, model.input.size, model.input.channels) for image in images):
        raise InvalidInput(f"The input size of {model.name} changed after this job was queued. Send it again.")
    return images


TASKS: dict[Kind, Callable[[Shelf, FileStore, list[Record]], Task]] = {"attack": _attack, "predict": _predict}
