"""The caller's jobs and their files."""

import math
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import StreamingResponse

from greenfly.schemas.replies import Job, JobPage
from greenfly_app.context import Inline, Owner, OwnJob, Prefer, TheService
from greenfly_app.presentation import MEDIA_TYPES, file_response, job_response, present
from greenfly_app.waiting import preferred_wait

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
    older = (
        f"{service.settings.root_path}/jobs?limit={limit}&before={records[limit - 1].created_at!r}"
        if len(records) > limit
        else None
    )
    return JobPage(jobs=[present(record, service) for record in records[:limit]], next=older)


@router.get("/{job_id}", response_model=Job)
async def get_job(record: OwnJob, service: TheService, prefer: Prefer, inline: Inline = True) -> Response:
    record = await service.waiters.until_ended(record, preferred_wait(prefer, 0))
    return await job_response(record, service, inline)


@router.get("/{job_id}/events", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
async def follow_job(record: OwnJob, service: TheService) -> StreamingResponse:
    """Server-sent events: the job, without its images, each time that it changes. The stream ends when it does."""

    async def events() -> AsyncIterator[str]:
        sent = None
        async with aclosing(service.waiters.follow(record, math.inf)) as states:
            async for state in states:
                job = present(state, service).model_dump_json()
                yield ": waiting\n\n" if job == sent else f"data: {job}\n\n"
                sent = job

    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(events(), headers=headers, media_type="text/event-stream")


@router.post("/{job_id}/cancel")
def cancel_job(record: OwnJob, service: TheService) -> Job:
    """A job that has ended already stays as it is."""
    service.jobs.cancel(record.id)
    return present(service.store.get(record.id) or record, service)


@router.delete("/{job_id}", status_code=204)
def delete_job(record: OwnJob, service: TheService) -> None:
    """Stops the job, and removes it and its files."""
    service.jobs.delete(record.id)


@router.get(
    "/{job_id}/{file}",
    response_class=Response,
    responses={200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
)
async def get_file(
    record: OwnJob, file: Annotated[str, Path(description="Its name, such as adversarial.png.")], service: TheService
) -> Response:
    """One of the files that the job's result lists. Every attack also has original.png and thumbnail.jpg."""
    return await file_response(record, file, service)
