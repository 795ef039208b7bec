"""Chooses what a worker runs next."""

import math
from collections.abc import Iterator

from greenfly.jobs.lifecycle import Lifecycle
from greenfly.jobs.roster import LOADING, READY, Roster
from greenfly.store.record import LONG, TIER_SPAN, Record
from greenfly_worker.shelf import Shelf

_LONG_JOBS_SPREAD = 4


def claim_batch(worker: str, jobs: Lifecycle, shelf: Shelf, below_tier: int | None = None) -> list[Record]:
    """The next job, with those already waiting that can share its batch. It never waits for more."""
    store = jobs.backend.store
    for first in _waiting(jobs, below_tier):
        model = first.request["model"]
        if not _can_answer(jobs, shelf, model):
            continue
        mates = []
        if first.batch_key:
            size = _batch_size(jobs, first, shelf.batch_size(model))
            waiting = store.scan_ids(f"batch:{first.batch_key}", float("inf"), 0, size, False)
            mates = [job_id for job_id in waiting if job_id != first.id][: size - 1]
        claimed = [jobs.claim(job_id, worker, alone=not mates) for job_id in (first.id, *mates)]
        if batch := [record for record in claimed if record]:
            return batch
    return []


def _batch_size(jobs: Lifecycle, first: Record, of_the_model: int) -> int:
    size = of_the_model // (2 if first.request.get("survive") else 1)  # An image's JPEG takes a place too.
    if first.tier == LONG:  # Long jobs wait long for their mates, so they share less, and leave work for each worker.
        waiting, workers = jobs.backend.store.count(f"batch:{first.batch_key}"), len(Roster(jobs.backend).workers())
        size = min(size // _LONG_JOBS_SPREAD, math.ceil(waiting / max(workers, 1)))
    return max(size, 1)


def _waiting(jobs: Lifecycle, below_tier: int | None) -> Iterator[Record]:
    index, below = ("queued", float("inf")) if below_tier is None else ("queued-by-tier", TIER_SPAN * below_tier)
    offset, limit = 0, 4
    while page := jobs.backend.store.scan(index, below, offset, limit):
        yield from page
        offset, limit = offset + limit, 4 * limit


def _can_answer(jobs: Lifecycle, shelf: Shelf, model: str) -> bool:
    """A worker that could not load a model fails its jobs only if no other worker has it either."""
    state = shelf.states.get(model, LOADING)
    if state in (READY, LOADING):
        return state == READY
    return Roster(jobs.backend).model_states().get(model) not in (READY, LOADING)
