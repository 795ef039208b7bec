"""Runs jobs until none is waiting. `Runner.work` is the Celery task, and the local worker calls it too."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

import torch

from greenfly.errors import GreenflyError, StorageFull, Unavailable
from greenfly.jobs.backend import Backend
from greenfly.jobs.lifecycle import Lifecycle
from greenfly.jobs.roster import READY
from greenfly.jobs.shards import gather
from greenfly.replies import Problem, Progress
from greenfly.store.record import PREDICTION, Record
from greenfly_models.devices import release_freed_memory
from greenfly_worker.claims import claim_batch
from greenfly_worker.keeper import Held, Keeper
from greenfly_worker.shelf import Shelf
from greenfly_worker.tasks import TASKS, Output

_LOOK_FOR_SHORTER_SECONDS = 0.05
_OUTAGE_PAUSE_SECONDS = 0.5
_RELEASE_MEMORY_SECONDS = 15

log = logging.getLogger(__name__)


class Runner:
    def __init__(self, worker: str, backend: Backend) -> None:
        self.stopping = threading.Event()
        self._worker, self._backend, self._jobs = worker, backend, Lifecycle(backend)
        self._shelf = Shelf(backend.settings)
        self._keeper = Keeper(worker, self._jobs, self._shelf)
        self._keeper.start()
        self._shelf.prepare_all(self._keeper.models_changed)
        self._next_look = self._next_release = 0.0

    def work(self) -> None:
        while not self.stopping.is_set() and (batch := self._claim()):
            self._run(batch)
            if len(batch) > 1 and time.monotonic() > self._next_release:
                release_freed_memory()
                self._next_release = time.monotonic() + _RELEASE_MEMORY_SECONDS

    def _claim(self, below_tier: int | None = None) -> list[Record]:
        try:
            return claim_batch(self._worker, self._jobs, self._shelf, below_tier)
        except GreenflyError as error:
            log.warning("Could not look for work: %s", error.detail)
            self._next_look = time.monotonic() + 10 * _OUTAGE_PAUSE_SECONDS
            return []

    def _run(self, records: list[Record]) -> None:
        batch = [Held(record, record.progress) for record in records]
        self._keeper.held.update(batch)
        try:
            self._attempt(batch)
        finally:
            self._keeper.held.difference_update(batch)
        for record in records:
            self._discard_files(record)
            if record.parent or record.shards:
                with suppress(GreenflyError):  # Then the sweep sees to it.
                    gather(self._jobs, record.folder)

    def _attempt(self, batch: list[Held]) -> None:
        """After an error each half is tried again, so that one bad job fails only itself."""
        try:
            outputs = self._compute(batch)
        except torch.AcceleratorError:
            log.exception("job=%s broke the device; the worker has to restart", batch[0].record.id)
            raise SystemExit(1) from None
        except Exception as error:
            first = batch[0].record
            # A shard makes its own batches.
            size = (
                self._shelf.batch_size(first.request["model"])
                if first.parent and _is_out_of_memory(error)
                else len(batch)
            )
            if size == 1:
                self._fail(batch[0], error)
                return
            log.warning("job=%s and its batch raised %s; halving the batch", first.id, type(error).__name__)
            if _is_out_of_memory(error):
                self._shelf.limit_batch_size(first.request["model"], size // 2)
        else:
            for held, output in zip(batch, outputs, strict=False):
                self._finish(held, output)
            return
        # Outside the handler, whose traceback holds on to the failed batch's tensors.
        for half in filter(None, (batch[: len(batch) // 2], batch[len(batch) // 2 :])):
            self._attempt(half)

    def _compute(self, batch: list[Held]) -> list[Output]:
        """Returns nothing if the batch was handed back, or is no longer wanted."""
        first, limit = batch[0].record, self._backend.settings.max_job_seconds
        if (state := self._shelf.states[first.request["model"]]) != READY:
            raise Unavailable(state, "model")
        spent = 0.0
        with closing(TASKS[first.kind](self._shelf, self._backend, [held.record for held in batch])) as task:
            while not all(held.lost for held in batch):
                if self.stopping.is_set():
                    for held in batch:
                        with suppress(GreenflyError):  # Then the lease runs out instead.
                            self._jobs.hand_back(held.record)
                    break
                if spent > limit * len(batch):
                    raise GreenflyError(f"The job ran past the time limit of {limit:g} s. Ask for fewer steps.")
                started = time.monotonic()
                try:
                    with self._shelf.in_use:
                        done, total = next(task)
                except StopIteration as stop:
                    outputs: list[Output] = stop.value
                    return outputs
                spent += time.monotonic() - started
                for held in batch:
                    held.progress = Progress(done=done, total=total)
                self._make_way(batch)
        return []

    def _make_way(self, batch: list[Held]) -> None:
        """Runs one batch of shorter jobs between two steps."""
        tier = batch[0].record.tier
        if tier == PREDICTION or time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _LOOK_FOR_SHORTER_SECONDS
        if shorter := self._claim(below_tier=tier):
            self._set_alone(batch, False)  # A crash in the meantime is not the paused job's doing.
            self._run(shorter)
            self._set_alone(batch, True)

    def _set_alone(self, batch: list[Held], alone: bool) -> None:
        if batch[0].record.alone:
            with suppress(GreenflyError):
                self._jobs.renew(batch[0].record, alone=alone)

    def _finish(self, held: Held, output: Output) -> None:
        record, files = held.record, self._backend.files
        progress = Progress(done=held.progress.total, total=held.progress.total)
        try:
            for name, content in output.files.items():
                files.write(f"{record.output_folder}/{name}", content)
            self._persist(lambda: self._jobs.finish(record, output.result, output.request, progress))
        except GreenflyError as error:
            self._fail(held, error)

    def _fail(self, held: Held, error: Exception) -> None:
        if isinstance(error, GreenflyError):
            problem = Problem.from_error(error)
        elif _is_out_of_memory(error):
            problem = Problem.of(507, "The worker has too little memory for this job, even by itself.")
        else:
            log.error("job=%s raised an error", held.record.id, exc_info=error)
            problem = Problem.of(500, f"The job raised {type(error).__name__}: {str(error)[:300]}")
        self._discard_files(held.record)
        self._persist(lambda: self._jobs.fail(held.record, problem), despite=(Unavailable, StorageFull))

    def _discard_files(self, record: Record) -> None:
        """Removes what this try wrote, unless the store accepted it as the result."""
        with suppress(GreenflyError):
            store = self._backend.store
            stored = store.get(record.id)
            if stored is None or (stored.status, stored.lease) != ("done", record.lease):
                self._backend.files.remove(record.output_folder if store.get(record.folder) else record.folder)

    def _persist(self, write: Callable[[], object], despite: tuple[type[GreenflyError], ...] = (Unavailable,)) -> None:
        """Waits out an outage of the store rather than throw finished work away."""
        while True:
            with suppress(*despite):
                write()
                return
            if self.stopping.wait(_OUTAGE_PAUSE_SECONDS):
                return


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
