"""The caller's jobs and their files."""

import math
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import IO, Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from greenfly.errors import NotFound
from greenfly.schemas.replies import AttackResult, Job, JobPage
from greenfly.settings import MEGABYTE
from greenfly_app.context import Inline, Owner, OwnJob, Prefer, TheService
from greenfly_app.presentation import artifacts_of, job_response, present
from greenfly_app.waiting import preferred_wait

_MEDIA_TYPES = {
    "png": "image/png",
    "jpg": "image/jpeg",
    "npy": "application/octet-stream",
    "html": "text/html",
    "csv": "text/csv",
    "zip": "application/zip",
}

router = APIRouter(prefix="/jobs", tags=["jobs"])


@router.get("")
def list_jobs(
    service: TheService,
    owner: Owner,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    before: Annotated[float | None, Query(allow_inf_nan=False, description="The cursor in `next`.")] = None,
) -> JobPage:
    """Newest first, without their images."""
    below = math.inf if before is None else before
    records = service.store.scan(f"owner:{owner}", below, limit=limit + 1, descending=True)
    older = f"/jobs?limit={limit}&before={records[limit - 1].created_at!r}" if len(records) > limit else None
    return JobPage(jobs=[present(record) for record in records[:limit]], next=older)


@router.get("/{job_id}", response_model=Job)
async def get_job(record: OwnJob, service: TheService, inline: Inline = True, prefer: Prefer = None) -> Response:
    record = await service.waiters.until_ended(record, preferred_wait(prefer, 0))
    return await run_in_threadpool(job_response, record, service.files if inline else None)


@router.get("/{job_id}/events", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
async def follow_job(record: OwnJob, service: TheService) -> StreamingResponse:
    """Server-sent events: the job, without its images, each time that it changes. The stream ends when it does."""

    async def events() -> AsyncIterator[str]:
        sent = None
        async with aclosing(service.waiters.follow(record, math.inf)) as states:
            async for state in states:
                job = present(state).model_dump_json()
                yield ": waiting\n\n" if job == sent else f"data: {job}\n\n"
                sent = job

    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(events(), headers=headers, media_type="text/event-stream")


@router.post("/{job_id}/cancel")
def cancel_job(record: OwnJob, service: TheService) -> Job:
    """A job that has ended already stays as it is."""
    service.jobs.cancel(record.id)
    return present(service.store.get(record.id) or record)


@router.delete("/{job_id}", status_code=204)
def delete_job(record: OwnJob, service: TheService) -> None:
    """Stops the job, and removes it and its files."""
    service.jobs.delete(record.id)


@router.get(
    "/{job_id}/{name}.{extension}",
    response_class=Response,
    responses={200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}}},
)
def get_file(record: OwnJob, name: str, extension: str, service: TheService) -> Response:
    """One of the files that the job's result lists."""
    file_name, result = f"{name}.{extension}", present(record).result
    names = result.file_names if result else ()
    if file_name not in names:
        raise NotFound(
            f"This job's files are {', '.join(names)}." if names else f"The job is {record.status}, so it has no files."
        )
    media_type = _MEDIA_TYPES[extension]
    if isinstance(result, AttackResult):
        return Response(artifacts_of(record, result, service.files).file(file_name), media_type=media_type)
    file = service.files.open(f"{record.output_folder}/{file_name}")
    return StreamingResponse(_chunks(file), 200, {"Content-Security-Policy": "sandbox"}, media_type)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while chunk := file.read(MEGABYTE):
            yield chunk
