"""Chooses what a worker runs next."""

import math
from collections.abc import Iterator, Mapping

from greenfly.jobs.kinds import KINDS, request_of
from greenfly.jobs.lifecycle import Lifecycle
from greenfly.jobs.record import LONG, TIER_SPAN, Record
from greenfly.jobs.registry import LOADING, READY, WorkerRegistry

_LONG_JOBS_SPREAD = 4


def claim_batch(
    worker: str, jobs: Lifecycle, states: Mapping[str, str], sizes: Mapping[str, int], below_tier: int | None = None
) -> list[Record]:
    """Leases the next job, with any waiting ones that can share its batch. `states` and batch `sizes` are by model."""
    store = jobs.backend.store
    for first in _waiting(jobs, below_tier):
        if not _can_answer(jobs, states.get(first.model, LOADING), first.model):
            continue
        mates = []
        if first.batch_key:
            size = _batch_size(jobs, first, sizes.get(first.model, 1))
            waiting = store.scan_ids(f"batch:{first.batch_key}", float("inf"), 0, size, False)
            mates = [job_id for job_id in waiting if job_id != first.id][: size - 1]
        claimed = [jobs.claim(job_id, worker, alone=not mates) for job_id in (first.id, *mates)]
        if batch := [record for record in claimed if record]:
            return batch
    return []


def _batch_size(jobs: Lifecycle, first: Record, of_the_model: int) -> int:
    size = KINDS[first.kind].batch_size(request_of(first), of_the_model)
    if first.tier == LONG:  # Long jobs wait long for their mates, so they share less, and leave work for each worker.
        waiting = jobs.backend.store.count(f"batch:{first.batch_key}")
        workers = len(WorkerRegistry(jobs.backend).workers())
        size = min(size // _LONG_JOBS_SPREAD, math.ceil(waiting / max(workers, 1)))
    return max(size, 1)


def _waiting(jobs: Lifecycle, below_tier: int | None) -> Iterator[Record]:
    index, below = ("queued", float("inf")) if below_tier is None else ("queued-by-tier", TIER_SPAN * below_tier)
    offset, limit = 0, 4
    while page := jobs.backend.store.scan(index, below, offset, limit):
        yield from page
        offset, limit = offset + limit, 4 * limit


def _can_answer(jobs: Lifecycle, state: str, model: str) -> bool:
    """A worker that could not load a model fails its jobs only if no other worker has it either."""
    if state in (READY, LOADING):
        return state == READY
    return WorkerRegistry(jobs.backend).model_states().get(model) not in (READY, LOADING)
