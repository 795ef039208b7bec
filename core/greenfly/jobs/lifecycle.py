"""Every change that a job can go through. Each is one atomic edit of its record."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from greenfly.errors import InvalidInput, StorageFull, TooManyJobs
from greenfly.jobs.backend import Backend
from greenfly.jobs.record import Record, new_id
from greenfly.schemas.replies import ProblemDetails, Progress, Status

MAX_CRASHES = 3
MAX_LOST_LEASES = 10  # A whole worker is seldom lost through its job: more often it was pre-empted or redeployed.
ANONYMOUS = "anonymous"

Changes = dict[str, Any]

log = logging.getLogger(__name__)


class _AlreadySubmitted(Exception):
    def __init__(self, record: Record) -> None:
        self.record = record


class Lifecycle:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._store, self._settings = backend.store, backend.settings

    def submit(self, record: Record) -> Record:
        """Queues a job whose files are in place. Returns the earlier job instead if this is a retry of it."""
        record.created_at = self._store.now()
        retry_index, owner_index = f"retry:{record.retry_key}", f"active:{record.owner}"

        def admit(existing: Record | None) -> Record:
            if existing:
                return existing
            if record.retry_key and (earlier := self._store.scan(retry_index)):
                raise _AlreadySubmitted(earlier[0])
            if self._store.count("active") >= self._settings.max_queue_depth:
                raise TooManyJobs(f"The queue is full, at {self._settings.max_queue_depth} jobs. Try again later.")
            if record.owner != ANONYMOUS and self._store.count(owner_index) >= self._settings.max_jobs_per_key:
                raise TooManyJobs(
                    f"This key has {self._settings.max_jobs_per_key} unfinished jobs. Wait for one, or cancel one."
                )
            return record

        try:
            self._store.transact(record.id, admit, reading=["active", retry_index])
        except _AlreadySubmitted as retry:
            self.backend.files.remove(record.id)
            if retry.record.fingerprint != record.fingerprint:
                raise InvalidInput("This Idempotency-Key was used for a different request. Send a new key.") from None
            return retry.record
        except (TooManyJobs, StorageFull):
            self.backend.files.remove(record.id)
            raise
        self.backend.signals.wake_worker()
        log.info("job=%s queued kind=%s model=%s", record.id, record.kind, record.model)
        return record

    def claim(self, job_id: str, worker: str, alone: bool) -> Record | None:
        now = self._store.now()
        lease = {"worker": worker, "lease": new_id(), "due_at": now + self._settings.lease_seconds}

        def start(record: Record) -> Changes | None:
            started_at = (record.shards and record.started_at) or now  # An evaluation began with its first shard.
            running = {"status": "running", "started_at": started_at, "alone": alone}
            return running | lease if record.status == "queued" else None

        return self.change(job_id, start)

    def tie(self, job_id: str, fingerprints: dict[str, str | None]) -> Record | None:
        """Ties a job to these models, unless another worker has tied it first. Returns its record either way."""

        def tied(record: Record) -> Changes:
            return {"models": fingerprints | {name: each for name, each in record.models.items() if each}}

        return self.change(job_id, tied)

    def renew(self, leased: Record, **changes: Any) -> bool:
        """Extends a lease. Returns False if the job has been cancelled, deleted or given to another worker."""
        changes["due_at"] = self._store.now() + self._settings.lease_seconds
        return self._change_leased(leased, lambda _: changes) is not None

    def finish(self, leased: Record, result: dict[str, Any], request: dict[str, Any], progress: Progress) -> bool:
        done = self.ending("done") | {"result": result, "request": request, "progress": progress}
        return self._change_leased(leased, lambda _: done) is not None

    def fail(self, leased: Record, problem: ProblemDetails) -> None:
        failed = self.ending("failed") | {"error": problem}
        self._change_leased(leased, lambda _: failed)

    def hand_back(self, leased: Record) -> None:
        self._change_leased(leased, _queued_again)
        self.backend.signals.wake_worker()

    def recover(self, leased: Record) -> None:
        """Takes a job back from a worker whose process has crashed."""
        self._take_back(leased, "crashes", MAX_CRASHES, float("inf"))

    def recover_if_due(self, leased: Record, now: float) -> None:
        """Takes a job back from a worker that has fallen silent, unless it has renewed the lease since."""
        self._take_back(leased, "lost_leases", MAX_LOST_LEASES, now)

    def _take_back(self, leased: Record, counter: str, limit: int, due_by: float) -> None:
        """The death counts against a job only if no other job was in its batch."""
        detail = f"The worker died {limit} times while running this job, perhaps for lack of memory."
        failed = self.ending("failed") | {"error": ProblemDetails.of(500, detail)}

        def after_death(record: Record) -> Changes | None:
            if (record.due_at or 0) > due_by:
                return None
            count = getattr(record, counter) + record.alone
            blamed = record.lease if record.alone else record.blamed
            outcome = failed if count >= limit else _queued_again(record)
            return outcome | {counter: count, "blamed": blamed, "batch_key": None}

        if self._change_leased(leased, after_death):
            log.warning("job=%s lost its worker", leased.id)
            self.backend.signals.wake_worker()

    def forgive(self, leased: Record) -> None:
        """Stops counting a lost lease against its job. The worker lives, and was only asleep or cut off."""

        def forgiven(record: Record) -> Changes | None:
            return {"lost_leases": record.lost_leases - 1, "blamed": None} if record.blamed == leased.lease else None

        self.change(leased.id, forgiven)

    def cancel(self, job_id: str) -> None:
        cancelled = self.ending("cancelled")
        self.change(job_id, lambda record: None if record.ended else cancelled)
        self.remove_shards(job_id)

    def remove_shards(self, evaluation_id: str) -> None:
        """Removes an evaluation's shards. A worker that holds one finds its lease gone, and stops."""
        for shard in self._store.scan(f"shards:{evaluation_id}"):
            self._store.remove(shard.id)
            if shard.lease:
                self.backend.files.remove(shard.output_folder)

    def delete(self, job_id: str) -> None:
        """Removes a job and its files. It expires the job first, so that the sweep completes an interrupted call."""
        cancelled, expired = self.ending("cancelled"), {"due_at": 0, "retry_key": None, "listed": False}
        with suppress(StorageFull):  # Removing it is how room is made.
            self.change(job_id, lambda record: expired if record.ended else cancelled | expired)
        self.remove_shards(job_id)
        self.backend.files.remove(job_id)
        self._store.remove(job_id)

    def ending(self, status: Status) -> Changes:
        now = self._store.now()
        return {"status": status, "ended_at": now, "due_at": now + self._settings.job_ttl_seconds}

    def change(self, job_id: str, decide: Callable[[Record], Changes | None]) -> Record | None:
        """Applies the changes that `decide` returns. Returns the new record, or None if nothing changed."""
        changes: Changes | None = None

        def edit(record: Record | None) -> Record | None:
            nonlocal changes
            changes = decide(record) if record else None
            return record.model_copy(update=changes) if record and changes else record

        record = self._store.transact(job_id, edit)
        if not changes:
            return None
        self.backend.signals.announce(job_id)
        if "status" in changes:
            log.info("job=%s %s", job_id, changes["status"])
        return record

    def _change_leased(self, leased: Record, decide: Callable[[Record], Changes | None]) -> Record | None:
        return self.change(
            leased.id,
            lambda record: decide(record) if (record.status, record.lease) == ("running", leased.lease) else None,
        )


def _queued_again(record: Record) -> Changes:
    progress = record.progress if record.shards else Progress(total=record.progress.total)
    return {"status": "queued", "worker": None, "lease": None, "due_at": None, "progress": progress}
