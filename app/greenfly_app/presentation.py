"""Turns a stored record into the job and the files that a client sees."""

import io
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO

from anyio import to_thread
from fastapi import Response
from fastapi.responses import StreamingResponse

from greenfly.errors import NotFound
from greenfly.file_store import explain_disk_errors
from greenfly.imaging.artifacts import Artifacts
from greenfly.imaging.pixels import decode_png, encode_jpeg, fitted
from greenfly.jobs.kinds import KINDS
from greenfly.jobs.record import Record
from greenfly.schemas.replies import ADVERSARIAL, ADVERSARIAL_JPEG, ORIGINAL, AttackResult, Job
from greenfly.settings import MEGABYTE
from greenfly_app.context import Service

_THUMBNAIL, _THUMBNAIL_SIDE = "thumbnail.jpg", 128

MEDIA_TYPES = {
    "png": "image/png",
    "jpg": "image/jpeg",
    "npy": "application/octet-stream",
    "html": "text/html",
    "csv": "text/csv",
    "pdf": "application/pdf",
    "zip": "application/zip",
}


def _inputs(record: Record) -> list[str]:
    return [ORIGINAL, *(f"{field}.png" for field in record.attached)] if record.kind == "attack" else []


def _path(record: Record, name: str) -> str:
    """The input belongs to the job, and the rest to the try that made them."""
    return f"{record.id if name in _inputs(record) else record.output_folder}/{name}"


def _artifacts(record: Record, result: AttackResult, service: Service) -> Artifacts:
    return Artifacts(result, lambda name: service.files.read(_path(record, name)))


def present(record: Record, service: Service, inline: bool = False) -> Job:
    schema = KINDS[record.kind].result
    job = Job(
        id=record.id,
        # An evaluation is queued a second time to be summed up, which is no news to its owner.
        status="running" if record.shards and record.started_at and not record.ended else record.status,
        progress=record.progress,
        created_at=datetime.fromtimestamp(record.created_at, UTC),
        expires_at=datetime.fromtimestamp(record.due_at, UTC) if record.ended and record.due_at else None,
        name=record.name,
        request=record.request,
        sent=record.sent,
        attached=record.attached,
        notice=None if record.ended else record.notice,
        result=schema.model_validate(record.result) if schema and record.result else None,
        error=record.error,
    )
    if job.result:
        job.result.files = {
            name: f"{service.settings.root_path}/jobs/{record.id}/{name}" for name in job.result.file_names
        }
    if inline and isinstance(job.result, AttackResult):
        job.result.images = _artifacts(record, job.result, service).inline_images()
    return job


async def job_response(record: Record, service: Service, inline: bool, submitted: bool = False) -> Response:
    def body() -> bytes:
        return present(record, service, inline).model_dump_json().encode()

    heavy = inline and record.result is not None and _is_full_size(record)
    response = await _made(body, "application/json", service, heavy)
    if submitted:
        response.status_code = 200 if record.ended else 202
        response.headers["Location"] = f"{service.settings.root_path}/jobs/{record.id}"
    return response


async def file_response(record: Record, name: str, service: Service) -> Response:
    """Returns one of the files that the job's result lists, or an attack's photo."""
    result, extension = present(record, service).result, name.rpartition(".")[2]
    names = result.file_names if result else ()
    if name not in (*names, *_inputs(record), *[_THUMBNAIL] * (record.kind == "attack")):
        raise NotFound(
            f"This job's files are {', '.join(names)}." if names else f"The job is {record.status}, so it has no files."
        )

    def drawn() -> bytes:
        if name == _THUMBNAIL:
            return encode_jpeg(fitted(decode_png(service.files.read(_path(record, ORIGINAL))), _THUMBNAIL_SIDE), 85)
        assert isinstance(result, AttackResult)
        return _artifacts(record, result, service).file(name)

    if record.kind == "attack" and name not in (*_inputs(record), ADVERSARIAL, ADVERSARIAL_JPEG):
        response = await _made(drawn, MEDIA_TYPES[extension], service, _is_full_size(record))
    else:
        response = _streamed(await to_thread.run_sync(service.files.open, _path(record, name)), MEDIA_TYPES[extension])
    disposition = "inline" if extension in ("png", "jpg", "html") else "attachment"
    response.headers["Content-Disposition"] = f'{disposition}; filename="{name}"'
    response.headers["Content-Security-Policy"] = "sandbox"
    return response


def _is_full_size(record: Record) -> bool:
    return record.kind == "attack" and record.request.get("resolution") == "original"


async def _made(make: Callable[[], bytes], media_type: str, service: Service, heavy: bool) -> Response:
    """`heavy` bodies are made one at a time, and wait on the disk for slow clients."""
    if not heavy:
        return Response(await to_thread.run_sync(make), media_type=media_type)

    def spooled() -> IO[bytes]:
        with explain_disk_errors():
            file = SpooledTemporaryFile(MEGABYTE)  # noqa: SIM115
            file.write(make())
        return file

    return _streamed(await to_thread.run_sync(spooled, limiter=service.full_size_drawers), media_type)


def _streamed(file: IO[bytes], media_type: str) -> Response:
    def chunks() -> Iterator[bytes]:
        with file:
            file.seek(0)
            yield from iter(partial(file.read, MEGABYTE), b"")

    return StreamingResponse(chunks(), 200, {"Content-Length": str(file.seek(0, io.SEEK_END))}, media_type)
