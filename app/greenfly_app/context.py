"""What routes depend on."""

import os
from typing import Annotated

from anyio import CapacityLimiter
from fastapi import Depends, Header, Query, Request

from greenfly.errors import InvalidInput, NotFound
from greenfly.jobs.backend import Backend
from greenfly.jobs.lifecycle import Lifecycle
from greenfly.jobs.record import Record
from greenfly.jobs.registry import WorkerRegistry
from greenfly_app.waiting import Waiters


class Service:
    def __init__(self, backend: Backend) -> None:
        self.settings, self.store, self.files = backend.settings, backend.store, backend.files
        self.jobs, self.registry, self.waiters = Lifecycle(backend), WorkerRegistry(backend), Waiters(backend.store)
        # A photo at the size limit takes a gigabyte to decode, so only a few are decoded at once.
        self.decoders = CapacityLimiter(min((os.cpu_count() or 1) + 1, 8))
        # So does a full-size result to draw, and a dataset holds many photos. Neither should hold up small jobs.
        self.full_size_drawers, self.dataset_readers = CapacityLimiter(1), CapacityLimiter(2)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _owner(request: Request) -> str:
    return str(request.scope["owner"])


async def _preferences(
    request: Request,
    prefer: Annotated[str | None, Header(description="`wait=N` in seconds, or `respond-async` (RFC 7240).")] = None,
) -> str:
    """The header may come on several lines, of which `prefer` is only the first."""
    return ", ".join(request.headers.getlist("prefer"))


TheService = Annotated[Service, Depends(_service)]
Owner = Annotated[str, Depends(_owner)]
Inline = Annotated[bool, Query(description="False leaves the images out of the reply. If absent, it is true.")]
Prefer = Annotated[str, Depends(_preferences)]
RetryKey = Annotated[
    str | None,
    Header(alias="Idempotency-Key", max_length=255, description="A retry with the same key gets the same job."),
]


def own_job(job_id: str, service: TheService, owner: Owner) -> Record:
    record = service.store.get(job_id)
    expired = record and record.ended and (record.due_at or 0) < service.store.now()
    if record is None or expired or record.owner != owner or not record.listed:
        raise NotFound("There is no such job. It may have expired or been deleted.")
    return record


OwnJob = Annotated[Record, Depends(own_job)]


async def refuse_fields_in_query(request: Request) -> None:
    if stray := next((name for name in request.query_params if name != "inline"), None):
        raise InvalidInput(f"{stray[:80]!r} was sent in the address. Send it as a form field (curl -F).", stray[:80])
