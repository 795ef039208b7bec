"""Runs jobs until none is waiting. `Runner.work` is the Celery task, and the local worker calls it too."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing, suppress

from greenfly.errors import GreenflyError, StorageFull, Unavailable
from greenfly.jobs.backend import Backend
from greenfly.jobs.kinds import KINDS, models_of
from greenfly.jobs.lifecycle import Lifecycle
from greenfly.jobs.record import PREDICTION, Record
from greenfly.jobs.serving import lost_cause, serves
from greenfly.jobs.shards import gather
from greenfly.schemas.replies import ProblemDetails, Progress
from greenfly_attacks.steps import Run
from greenfly_models.cache import ModelCache
from greenfly_models.devices import is_device_fault, is_out_of_memory, release_freed_memory
from greenfly_worker import tasks
from greenfly_worker.claims import claim_batch
from greenfly_worker.heartbeat import Heartbeat, LeasedJob
from greenfly_worker.warm_up import warm_up

_LOOK_FOR_SHORTER_SECONDS = 0.05
_TURN_SECONDS, _MOST_TURNS = 2, 4  # Each paused batch keeps its memory.
_OUTAGE_PAUSE_SECONDS = 0.5
_RELEASE_MEMORY_SECONDS = 15
_STORE_PAUSES_SECONDS = (0.5, 1, 2, 4, 8, 15)  # Before each new try of a job whose store has failed.

log = logging.getLogger(__name__)


class _OutOfTime(GreenflyError):
    pass


class Runner:
    def __init__(self, worker: str, backend: Backend) -> None:
        self.stopping = threading.Event()
        self._worker, self._backend, self._jobs = worker, backend, Lifecycle(backend)
        self._models = ModelCache(backend.settings)
        self._heartbeat = Heartbeat(worker, self._jobs, self._models)
        self._heartbeat.start()
        warm_up(self._models, self._heartbeat.report_model)
        self._next_look = self._next_release = 0.0

    def work(self) -> None:
        """Long batches take turns, with at most one for each key, so that no key can hold up the others."""
        turns: deque[tuple[list[Record], Iterator[None]]] = deque()
        while True:
            owners = {record.owner for batch, _ in turns for record in batch}
            if not self.stopping.is_set() and len(turns) < _MOST_TURNS and (batch := self._claim(not_of=owners)):
                turns.appendleft((batch, self._run(batch)))
            elif not turns:
                return
            else:
                self._set_alone(turns[0][0], True)
            (batch, steps), until = turns.popleft(), time.monotonic() + _TURN_SECONDS
            if any(time.monotonic() > until for _ in steps):
                self._set_alone(batch, False)
                turns.append((batch, steps))
            elif len(batch) > 1 and time.monotonic() > self._next_release:
                release_freed_memory()
                self._next_release = time.monotonic() + _RELEASE_MEMORY_SECONDS

    def _claim(self, below_tier: int | None = None, not_of: Collection[str] = ()) -> list[Record]:
        try:
            status = self._heartbeat.status()
            return claim_batch(self._worker, self._jobs, status, self._models.batch_sizes, below_tier, not_of)
        except GreenflyError as error:
            log.warning("Could not look for work: %s", error.detail)
            self._next_look = time.monotonic() + 10 * _OUTAGE_PAUSE_SECONDS
            return []

    def _run(self, records: list[Record]) -> Iterator[None]:
        batch = [LeasedJob(record, record.progress) for record in records]
        self._heartbeat.leased.update(batch)
        try:
            yield from self._attempt(batch)
        finally:
            self._heartbeat.leased.difference_update(batch)
        for record in records:
            self._discard_files(record)
            if record.parent or record.shards:
                with suppress(GreenflyError):  # Then the sweep sees to it.
                    gather(self._jobs, record.folder)

    def _attempt(self, batch: list[LeasedJob], faults: int = 0) -> Iterator[None]:
        """Runs a batch and stores its results. After an error it retries each half, so that a bad job fails alone."""
        try:
            outputs = yield from self._compute(batch)
        except _OutOfTime as error:  # Each half would take as long again for each of its jobs.
            for leased in batch:
                self._fail(leased, error)
            return
        except Exception as error:
            first, sizes, out_of_memory = batch[0].record, self._models.batch_sizes, is_out_of_memory(error)
            if is_device_fault(error):
                log.exception("job=%s broke the device; the worker has to restart", first.id)
                os._exit(1)  # Celery would catch an exception, and go on with a device that cannot be used.
            passing = isinstance(error, Unavailable | OSError) and getattr(error, "field", None) != "model"
            if passing and faults < len(_STORE_PAUSES_SECONDS):
                log.warning("job=%s has to wait for its store: %s", first.id, error)
                self.stopping.wait(_STORE_PAUSES_SECONDS[faults])
                yield from self._attempt(batch, faults + 1)
                return
            size = sizes[first.model] if first.parent and out_of_memory else len(batch)  # A shard batches by itself.
            if size == 1:
                self._fail(batch[0], error)
                return
            log.warning("job=%s and its batch raised %s; halving the batch", first.id, type(error).__name__)
            if out_of_memory:
                sizes[first.model] = min(sizes[first.model], size // 2)
        else:
            for leased, output in zip(batch, outputs, strict=False):
                self._finish(leased, output)
            return
        # Outside the handler, whose traceback holds on to the failed batch's tensors.
        for half in filter(None, (batch[: len(batch) // 2], batch[len(batch) // 2 :])):
            yield from self._attempt(half, faults)

    def _compute(self, batch: list[LeasedJob]) -> Generator[None, None, list[tasks.Output]]:
        """Returns the batch's outputs, or none if it was handed back or is no longer wanted."""
        first, limit = batch[0].record, self._backend.settings.max_job_seconds
        needs = models_of((first.parent and self._backend.store.get(first.parent)) or first)
        if cause := lost_cause(self._heartbeat.status(), needs, ()):
            raise Unavailable(cause, "model")
        for name in reversed(needs):  # One that was unloaded is read again, and its file may have changed.
            self._models.get(name)
        if not serves(self._heartbeat.status(), needs):
            self._hand_back(batch)
            return []
        task = getattr(tasks, KINDS[first.kind].task)(self._models, self._backend, [each.record for each in batch])
        run: Run[list[tasks.Output]] = Run(task, within=lambda: self._models.in_use)
        with closing(iter(run)) as steps:
            for done, total in steps:
                for leased in batch:
                    leased.progress = Progress(done=done, total=total)
                self._run_shorter_jobs(batch)
                if self.stopping.is_set():
                    self._hand_back(batch)
                if self.stopping.is_set() or all(leased.lost for leased in batch):
                    return []
                if run.seconds > limit * len(batch):
                    raise _OutOfTime(f"The job ran past the time limit of {limit:g} s. Ask for fewer steps.")
                yield
        return run.result

    def _hand_back(self, batch: list[LeasedJob]) -> None:
        for leased in batch:
            with suppress(GreenflyError):  # Then the lease runs out instead.
                self._jobs.hand_back(leased.record)

    def _run_shorter_jobs(self, batch: list[LeasedJob]) -> None:
        """Runs one batch of shorter jobs between two steps."""
        tier = batch[0].record.tier
        if tier == PREDICTION or time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _LOOK_FOR_SHORTER_SECONDS
        if shorter := self._claim(below_tier=tier):
            self._set_alone([batch[0].record], False)
            for _ in self._run(shorter):
                pass
            self._set_alone([batch[0].record], True)

    def _set_alone(self, batch: list[Record], alone: bool) -> None:
        """A crash while a job is paused is not that job's doing."""
        if batch[0].alone:
            with suppress(GreenflyError):
                self._jobs.renew(batch[0], alone=alone)

    def _finish(self, leased: LeasedJob, output: tasks.Output) -> None:
        record, files = leased.record, self._backend.files
        progress = Progress(done=leased.progress.total, total=leased.progress.total)
        request = output.request.model_dump(exclude_none=True)
        result = output.result.model_dump() if output.result else {}
        try:
            for name, content in output.files.items():
                files.write(f"{record.output_folder}/{name}", content)
            self._persist(lambda: self._jobs.finish(record, result, request, progress))
        except GreenflyError as error:
            self._fail(leased, error)

    def _fail(self, leased: LeasedJob, error: Exception) -> None:
        if isinstance(error, GreenflyError):
            problem = ProblemDetails.from_error(error)
        elif is_out_of_memory(error):
            problem = ProblemDetails.of(507, "The worker has too little memory for this job, even by itself.")
        else:
            log.error("job=%s raised an error", leased.record.id, exc_info=error)
            problem = ProblemDetails.of(500, f"The job raised {type(error).__name__}: {str(error)[:300]}")
        self._discard_files(leased.record)
        self._persist(lambda: self._jobs.fail(leased.record, problem))

    def _discard_files(self, record: Record) -> None:
        """Removes what this try wrote, unless the store accepted it as the result."""
        with suppress(GreenflyError):
            store = self._backend.store
            stored = store.get(record.id)
            if stored is None or (stored.status, stored.lease) != ("done", record.lease):
                self._backend.files.remove(record.output_folder if store.get(record.folder) else record.folder)

    def _persist(self, write: Callable[[], object]) -> None:
        """Waits until the store is back, or has room, rather than throw finished work away."""
        while True:
            with suppress(Unavailable, StorageFull):
                write()
                return
            if self.stopping.wait(_OUTAGE_PAUSE_SECONDS):
                return
