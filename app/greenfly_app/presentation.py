"""Turns a stored record into the job that a client sees."""

from datetime import UTC, datetime

from fastapi import Response

from greenfly.artifacts import ORIGINAL, Artifacts, attack_files
from greenfly.evaluations.results import RESULT_FILES, EvaluationResult
from greenfly.replies import AttackResult, Job
from greenfly.store.files import FileStore
from greenfly.store.record import Record


def file_names(record: Record) -> tuple[str, ...]:
    if not record.result:
        return ()
    return attack_files(bool(record.result.get("jpeg"))) if record.kind == "attack" else RESULT_FILES


def artifacts_of(record: Record, files: FileStore) -> Artifacts:
    def read_stored(name: str) -> bytes:
        return files.read(f"{record.id}/{name}" if name == ORIGINAL else f"{record.output_folder}/{name}")

    return Artifacts(AttackResult.model_validate(record.result), read_stored)


def present(record: Record, inline_from: FileStore | None = None) -> Job:
    result: AttackResult | EvaluationResult | None = None
    links = {name: f"/jobs/{record.id}/{name}" for name in file_names(record)}
    if record.result and record.kind == "evaluation":
        result = EvaluationResult.model_validate(record.result | {"files": links})
    elif record.result:
        images = artifacts_of(record, inline_from).inline_images() if inline_from else None
        result = AttackResult.model_validate(record.result | {"files": links, "images": images})
    return Job(
        id=record.id,
        # An evaluation is queued a second time to be summed up, which is no news to its owner.
        status="running" if record.shards and record.started_at and not record.ended else record.status,
        progress=record.progress,
        created_at=datetime.fromtimestamp(record.created_at, UTC),
        expires_at=datetime.fromtimestamp(record.due_at, UTC) if record.ended and record.due_at else None,
        request=record.request,
        result=result,
        error=record.error,
    )


def job_response(record: Record, inline_from: FileStore | None, submitted: bool = False) -> Response:
    status = 202 if submitted and not record.ended else 200
    headers = {"Location": f"/jobs/{record.id}"} if submitted else None
    return Response(present(record, inline_from).model_dump_json(), status, headers, "application/json")
