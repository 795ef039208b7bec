"""Turns a resolved request and its files into a queued job."""

import hashlib
import io
import json
from contextlib import suppress
from typing import IO

from greenfly.artifacts import ORIGINAL
from greenfly.defences import is_random
from greenfly.errors import GreenflyError
from greenfly.evaluations.manifest import DATASET, MANIFEST, Manifest
from greenfly.evaluations.requests import EvaluationRequest
from greenfly.jobs.lifecycle import Lifecycle
from greenfly.jobs.shards import gather
from greenfly.replies import Progress
from greenfly.requests import AttackRequest, PredictFields
from greenfly.settings import MEGABYTE
from greenfly.store.record import LONG, MEDIUM, PREDICTION, SHORT, Record

_SHORT_GRADIENTS, _MEDIUM_GRADIENTS = 50, 500


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def submit_attack(jobs: Lifecycle, owner: str, request: AttackRequest, png: bytes, retry_key: str | None) -> Record:
    steps, flat = request.parameters.usual_gradients, request.flat()
    gradients = steps * request.passes_per_step
    tier = SHORT if gradients <= _SHORT_GRADIENTS else MEDIUM if gradients <= _MEDIUM_GRADIENTS else LONG
    shared = flat | {"seed": None, "label": None, "target": request.target is not None}
    record = Record(
        kind="attack",
        owner=owner,
        request=flat,
        tier=tier,
        progress=Progress(total=steps),
        # Whole photos differ in size, and draws of noise fill a batch by themselves.
        batch_key=None if request.full_size or is_random(request.defence) else digest(shared),
    )
    return _submit(jobs, record, {ORIGINAL: io.BytesIO(png)}, retry_key)


def submit_evaluation(
    jobs: Lifecycle,
    owner: str,
    request: EvaluationRequest,
    dataset: IO[bytes],
    manifest: Manifest,
    retry_key: str | None,
) -> Record:
    record = Record(
        kind="evaluation",
        owner=owner,
        request=request.model_dump(exclude_none=True),
        tier=MEDIUM,  # Of the summing up.
        progress=Progress(total=len(manifest.images)),
        shards=manifest.shard_count,
        waiting=True,
        due_at=0,  # The sweep makes the shards if this process dies before it has.
    )
    record = _submit(
        jobs, record, {DATASET: dataset, MANIFEST: io.BytesIO(manifest.model_dump_json().encode())}, retry_key
    )
    with suppress(GreenflyError):
        gather(jobs, record.id)
    return record


def submit_prediction(jobs: Lifecycle, owner: str, fields: PredictFields, png: bytes) -> Record:
    request = fields.model_dump(exclude_none=True)
    batch_key = digest(request | {"seed": None})
    record = Record(kind="predict", owner=owner, request=request, tier=PREDICTION, batch_key=batch_key, listed=False)
    return _submit(jobs, record, {ORIGINAL: io.BytesIO(png)})


def _submit(jobs: Lifecycle, record: Record, inputs: dict[str, IO[bytes]], retry_key: str | None = None) -> Record:
    files, contents = jobs.backend.files, hashlib.sha256()
    try:
        for name, source in inputs.items():
            source.seek(0)
            with files.create(f"{record.id}/{name}") as stored:
                while chunk := source.read(MEGABYTE):
                    stored.write(chunk)
                    contents.update(chunk)
    except GreenflyError:
        files.remove(record.id)
        raise
    if retry_key:
        record.retry_key, record.fingerprint = (
            digest(record.owner, retry_key),
            digest(record.request, contents.hexdigest()),
        )
    return jobs.submit(record)
