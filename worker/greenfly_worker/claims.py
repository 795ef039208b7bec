"""Chooses what a worker runs next."""

import math
from collections.abc import Collection, Iterator, Mapping
from functools import cache, partial

from greenfly.jobs.kinds import KINDS, models_of, request_of
from greenfly.jobs.lifecycle import Lifecycle
from greenfly.jobs.record import LONG, TIER_SPAN, Record
from greenfly.jobs.registry import WorkerRegistry, WorkerStatus
from greenfly.jobs.serving import lost_cause, serves

_LONG_JOBS_SPREAD = 4


def claim_batch(
    worker: str,
    jobs: Lifecycle,
    status: WorkerStatus,
    sizes: Mapping[str, int],
    below_tier: int | None = None,
    not_of: Collection[str] = (),
) -> list[Record]:
    """Leases the next job that is `not_of` those owners, with any waiting ones that can share its batch.

    `sizes` are each model's batch size.
    """
    store = jobs.backend.store
    if not_of and store.count("active") == sum(store.count(f"active:{owner}") for owner in not_of):
        return []
    takes = cache(partial(_can_take, jobs, status))
    for first in _waiting(jobs, below_tier):
        if first.owner in not_of or not takes(first.folder):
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


def _can_take(jobs: Lifecycle, status: WorkerStatus, job_id: str) -> bool:
    """An evaluation is tied to the models of the first worker that takes a shard, so that all its shards agree."""
    if not (job := jobs.backend.store.get(job_id)):
        return True  # A shard that has lost its evaluation ends at once.
    if not serves(status, needs := models_of(job)):
        return bool(lost_cause(status, needs, ()) and lost_cause(status, needs, WorkerRegistry(jobs.backend).workers()))
    if job.shards and None in needs.values():
        tied = jobs.tie(job.id, {name: status.fingerprints[name] for name in needs})
        return bool(tied and serves(status, tied.models))
    return True
