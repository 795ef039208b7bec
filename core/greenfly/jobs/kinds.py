"""The kinds of job. Submitting, claiming, running, showing and counting a job all go by this table."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import BaseModel

from greenfly.digest import digest
from greenfly.jobs.record import LONG, MEDIUM, PREDICTION, Record, tier_of
from greenfly.schemas.evaluation_requests import EvaluationRequest, ShardRequest
from greenfly.schemas.evaluation_results import EvaluationResult
from greenfly.schemas.replies import AttackResult, Predictions, Progress
from greenfly.schemas.requests import AttackRequest, Describe, PredictFields
from greenfly.schemas.universal import UniversalRequest, UniversalResult


class Kind(NamedTuple):
    request: type[BaseModel]
    result: type[BaseModel] | None
    task: str  # A function in the worker's `tasks`. It is only named, since the API cannot import torch.
    queueing: Callable[[Any], dict[str, Any]]  # From a request to the fields that place its record in the queue.
    batch_size: Callable[[Any, int], int] = lambda request, of_the_model: of_the_model


def _queue_prediction(request: PredictFields) -> dict[str, Any]:
    return {"tier": PREDICTION, "listed": False, "batch_key": digest(request.model, request.defence)}


def _queue_attack(request: AttackRequest) -> dict[str, Any]:
    steps = request.parameters.usual_gradients
    return {
        "tier": tier_of(steps * request.passes_per_step),
        "progress": Progress(total=steps),
        "batch_key": digest(request.model_dump() | {"seed": None, "label": None, "target": request.target is not None}),
    }


def _queue_universal(request: UniversalRequest) -> dict[str, Any]:
    return {"tier": LONG, "progress": Progress(total=request.parameters.usual_gradients)}


# An evaluation waits for its shards, and its own task only sums them up. Being due makes the sweep add missing shards.
_WAITING = {"tier": MEDIUM, "waiting": True, "due_at": 0}

KINDS = {
    "predict": Kind(PredictFields, Predictions, "classify", _queue_prediction),
    "attack": Kind(AttackRequest, AttackResult, "attack", _queue_attack, AttackRequest.batch_size),
    "evaluation": Kind(EvaluationRequest, EvaluationResult, "sum_up", lambda _: _WAITING),
    "universal": Kind(UniversalRequest, UniversalResult, "universal", _queue_universal),
    "shard": Kind(ShardRequest, None, "shard", lambda _: {"listed": False}),
}


def new_record(kind: str, owner: str, request: BaseModel, describe: Describe | None = None, **fields: Any) -> Record:
    """Ties the job to the models as `describe` gave them when its request was resolved."""
    fields |= KINDS[kind].queueing(request)
    record = Record(kind=kind, owner=owner, request=request.model_dump(exclude_none=True), **fields)
    if describe:
        record.models = {name: describe(name).fingerprint for name in models_of(record)}
        record.batch_key = record.batch_key and digest(record.batch_key, record.models)
    return record


def models_of(record: Record) -> dict[str, str | None]:
    """Returns every model that a job needs, with the fingerprint that it is tied to, if any."""
    return record.models or dict.fromkeys([record.model, *getattr(request_of(record), "other_models", ())])


def request_of(record: Record) -> Any:
    return KINDS[record.kind].request.model_validate(record.request)
