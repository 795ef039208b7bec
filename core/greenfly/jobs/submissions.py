"""Turns a resolved request and its pixels into a queued job."""

import hashlib
import json

from greenfly.artifacts import ORIGINAL
from greenfly.errors import GreenflyError
from greenfly.jobs.lifecycle import Lifecycle
from greenfly.replies import Progress
from greenfly.requests import AttackRequest, PredictFields
from greenfly.store.record import LONG, MEDIUM, PREDICTION, SHORT, Record

_SHORT_GRADIENTS, _MEDIUM_GRADIENTS = 50, 500


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def submit_attack(jobs: Lifecycle, owner: str, request: AttackRequest, png: bytes, retry_key: str | None) -> Record:
    gradients, flat = request.parameters.usual_gradients, request.flat()
    tier = SHORT if gradients <= _SHORT_GRADIENTS else MEDIUM if gradients <= _MEDIUM_GRADIENTS else LONG
    shared = flat | {"seed": None, "label": None, "target": request.target is not None}
    record = Record(
        kind="attack",
        owner=owner,
        request=flat,
        tier=tier,
        progress=Progress(total=gradients),
        # Long jobs run singly, so that they spread over the workers.
        batch_key=None if tier == LONG else digest(shared),
    )
    if retry_key:
        record.retry_key = digest(owner, retry_key)
        record.fingerprint = digest(flat, hashlib.sha256(png).hexdigest())
    return _submit(jobs, record, png)


def submit_prediction(jobs: Lifecycle, owner: str, fields: PredictFields, png: bytes) -> Record:
    request = fields.model_dump(exclude_none=True)
    batch_key = digest(request | {"seed": None})
    record = Record(kind="predict", owner=owner, request=request, tier=PREDICTION, batch_key=batch_key, listed=False)
    return _submit(jobs, record, png)


def _submit(jobs: Lifecycle, record: Record, png: bytes) -> Record:
    try:
        jobs.backend.files.write(f"{record.id}/{ORIGINAL}", png)
    except GreenflyError:
        jobs.backend.files.remove(record.id)
        raise
    return jobs.submit(record)
