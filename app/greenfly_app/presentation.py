"""Turns a stored record into the job that a client sees."""

from datetime import UTC, datetime

from fastapi import Response

from greenfly.file_store import FileStore
from greenfly.imaging.artifacts import Artifacts
from greenfly.jobs.kinds import KINDS
from greenfly.jobs.record import Record
from greenfly.schemas.replies import ORIGINAL, AttackResult, Job


def artifacts_of(record: Record, result: AttackResult, files: FileStore) -> Artifacts:
    folders = {ORIGINAL: record.id}  # The input belongs to the job, and the rest to the try that made them.
    return Artifacts(result, lambda name: files.read(f"{folders.get(name, record.output_folder)}/{name}"))


def present(record: Record, inline_from: FileStore | None = None) -> Job:
    schema = KINDS[record.kind].result
    job = Job(
        id=record.id,
        # An evaluation is queued a second time to be summed up, which is no news to its owner.
        status="running" if record.shards and record.started_at and not record.ended else record.status,
        progress=record.progress,
        created_at=datetime.fromtimestamp(record.created_at, UTC),
        expires_at=datetime.fromtimestamp(record.due_at, UTC) if record.ended and record.due_at else None,
        request=record.request,
        result=schema.model_validate(record.result) if schema and record.result else None,
        error=record.error,
    )
    if job.result:
        job.result.files = {name: f"/jobs/{record.id}/{name}" for name in job.result.file_names}
    if inline_from and isinstance(job.result, AttackResult):
        job.result.images = artifacts_of(record, job.result, inline_from).inline_images()
    return job


def job_response(record: Record, inline_from: FileStore | None, submitted: bool = False) -> Response:
    status = 202 if submitted and not record.ended else 200
    headers = {"Location": f"/jobs/{record.id}"} if submitted else None
    return Response(present(record, inline_from).model_dump_json(), status, headers, "application/json")
