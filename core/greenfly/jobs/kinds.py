"""The kinds of job. Submitting, claiming, running, showing and counting a job all go by this table."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import BaseModel

from greenfly.jobs.record import LONG, MEDIUM, PREDICTION, SHORT, Record
from greenfly.schemas.evaluation_requests import EvaluationRequest, ShardRequest
from greenfly.schemas.evaluation_results import EvaluationResult
from greenfly.schemas.replies import AttackResult, Predictions, Progress
from greenfly.schemas.requests import AttackRequest, PredictFields

_SHORT_GRADIENTS, _MEDIUM_GRADIENTS = 50, 500


class Kind(NamedTuple):
    request: type[BaseModel]
    result: type[BaseModel] | None
    task: str  # A function in the worker's `tasks`. It is only named, since the API cannot import torch.
    queueing: Callable[[Any], dict[str, Any]]  # From a request to the fields that place its record in the queue.
    batch_size: Callable[[Any, int], int] = lambda request, of_the_model: of_the_model


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def _queue_prediction(request: PredictFields) -> dict[str, Any]:
    return {"tier": PREDICTION, "listed": False, "batch_key": digest(request.model, request.defence)}


def _queue_attack(request: AttackRequest) -> dict[str, Any]:
    steps = request.parameters.usual_gradients
    gradients = steps * request.passes_per_step
    return {
        "tier": SHORT if gradients <= _SHORT_GRADIENTS else MEDIUM if gradients <= _MEDIUM_GRADIENTS else LONG,
        "progress": Progress(total=steps),
        "batch_key": digest(request.model_dump() | {"seed": None, "label": None, "target": request.target is not None}),
    }


# An evaluation waits for its shards, and its own task only sums them up. Being due makes the sweep add missing shards.
_WAITING = {"tier": MEDIUM, "waiting": True, "due_at": 0}

KINDS = {
    "predict": Kind(PredictFields, Predictions, "classify", _queue_prediction),
    "attack": Kind(AttackRequest, AttackResult, "attack", _queue_attack, AttackRequest.batch_size),
    "evaluation": Kind(EvaluationRequest, EvaluationResult, "sum_up", lambda _: _WAITING),
    "shard": Kind(ShardRequest, None, "shard", lambda _: {"tier": LONG, "listed": False}),
}


def new_record(kind: str, owner: str, request: BaseModel, **fields: Any) -> Record:
    fields |= KINDS[kind].queueing(request)
    return Record(kind=kind, owner=owner, request=request.model_dump(exclude_none=True), **fields)


def request_of(record: Record) -> Any:
    return KINDS[record.kind].request.model_validate(record.request)
