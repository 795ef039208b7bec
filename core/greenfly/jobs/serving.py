"""Which workers can take a job, and what becomes of a job that none can."""

from collections.abc import Mapping, Sequence

from greenfly.jobs.kinds import models_of
from greenfly.jobs.lifecycle import Changes, Lifecycle
from greenfly.jobs.record import Record
from greenfly.jobs.registry import LOADING, READY, WorkerRegistry, WorkerStatus
from greenfly.schemas.replies import ProblemDetails

Needs = Mapping[str, str | None]
"""Models by name, each with the fingerprint that it must have, if any."""

_PAGE = 200
_SUBMISSION_SECONDS = 5  # The longest from a job's `created_at` until it is stored.


def serves(worker: WorkerStatus, needs: Needs) -> bool:
    return all(_has(worker, name, fingerprint) for name, fingerprint in needs.items())


def lost_cause(worker: WorkerStatus, needs: Needs, workers: Sequence[WorkerStatus]) -> str | None:
    """Returns why `worker` could not load a model that no other has either. It then takes the job only to fail it."""
    for name in needs.keys() & worker.models.keys():
        if all(each.models.get(name) not in (READY, LOADING) for each in (worker, *workers)):
            return worker.models[name]
    return None


def _has(worker: WorkerStatus, name: str, fingerprint: str | None, in_time: bool = False) -> bool:
    state = worker.models.get(name)
    return (in_time and state == LOADING) or (state == READY and fingerprint in (None, worker.fingerprints.get(name)))


def _why_unserved(needs: Needs, workers: Sequence[WorkerStatus]) -> str | None:
    """With no worker at all a job simply waits, as it has to outlast any outage."""
    answered = (
        all(_has(worker, *need, in_time=True) for need in needs.items()) or lost_cause(worker, needs, workers)
        for worker in workers
    )
    if not workers or any(answered):
        return None
    for name, fingerprint in needs.items():
        if not any(_has(worker, name, None, in_time=True) for worker in workers):
            return f"No running worker serves {name}."
        if not any(_has(worker, name, fingerprint, in_time=True) for worker in workers):
            return f"No running worker serves {name} with the weights and preprocessing that this job began with."
    return f"No running worker serves all of {', '.join(needs)}."


class UnservedWatch:
    """Tells a job that no worker can take it, and in the end fails it. Old jobs are read only if workers change."""

    def __init__(self, jobs: Lifecycle) -> None:
        self._jobs, self._store, self._registry = jobs, jobs.backend.store, WorkerRegistry(jobs.backend)
        self._served: list[object] = []
        self._read_until = 0.0

    def look(self) -> None:
        now, workers = self._store.now(), self._registry.workers()
        served: list[object] = [(worker.models, worker.fingerprints) for worker in workers]
        since, before = self._read_until if served == self._served else 0, float("inf")
        while before >= since and (page := self._store.scan("active", before, limit=_PAGE, descending=True)):
            for record in page:
                self._judge(record, workers, now)
            before = page[-1].created_at
        for record in self._store.scan("unserved", now - self._jobs.backend.settings.unserved_seconds):
            self._judge(record, workers, now)
        self._served, self._read_until = served, now - _SUBMISSION_SECONDS

    def _judge(self, record: Record, workers: Sequence[WorkerStatus], now: float) -> None:
        notice, patience = _why_unserved(models_of(record), workers), self._jobs.backend.settings.unserved_seconds
        since = (record.unserved_since or now) if notice else None
        changes: Changes = {"notice": notice, "unserved_since": since}
        if since and now - since >= patience:
            detail = f"{notice} The job waited {patience:g} s for one. Start such a worker, or send the job again."
            changes = self._jobs.ending("failed") | {"error": ProblemDetails.of(503, detail), "waiting": False}
        elif notice == record.notice:
            return
        if self._jobs.change(record.id, lambda current: None if current.ended else changes) and "error" in changes:
            self._jobs.remove_shards(record.id)
