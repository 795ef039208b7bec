"""Keeps a worker's leases and its place on the roster alive, away from the thread that computes."""

import logging
import threading
import time
from dataclasses import dataclass, field

from greenfly.builtin import BUILTIN_MODELS
from greenfly.errors import GreenflyError
from greenfly.jobs.lifecycle import Lifecycle
from greenfly.jobs.roster import LOADING, Roster, WorkerNote
from greenfly.replies import Progress
from greenfly.store.record import Record
from greenfly_worker.shelf import Shelf

_PROGRESS_SECONDS = 0.25

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Held:
    record: Record
    progress: Progress
    lost: bool = False  # Cancelled, deleted or given to another worker.
    renewed_at: float = field(default_factory=time.monotonic)


class Keeper:
    def __init__(self, worker: str, jobs: Lifecycle, shelf: Shelf) -> None:
        self.held: set[Held] = set()
        self._worker, self._jobs, self._shelf = worker, jobs, shelf
        self._roster = Roster(jobs.backend)
        self._renewal_seconds = jobs.backend.settings.lease_seconds / 5
        self._checking_in = threading.Lock()
        self._published: set[str] = set(BUILTIN_MODELS)

    def start(self) -> None:
        threading.Thread(target=self._keep, daemon=True).start()

    def models_changed(self) -> None:
        try:
            self._check_in()
            self._jobs.backend.signals.wake_worker()
        except GreenflyError as error:
            log.warning("Could not check in: %s", error.detail)

    def _check_in(self) -> None:
        with self._checking_in:
            states = dict(self._shelf.states)
            for name in self._shelf.descriptions.keys() - self._published:
                self._roster.publish(self._shelf.descriptions[name])
                self._published.add(name)
            ready = LOADING not in states.values()
            note = WorkerNote(device=str(self._shelf.device), ready=ready, busy=bool(self.held), models=states)
            self._roster.check_in(self._worker, note)

    def _keep(self) -> None:
        checked_in_at = float("-inf")
        while True:
            try:
                for held in self.held.copy():
                    self._renew(held)
                if time.monotonic() - checked_in_at > self._renewal_seconds:
                    self._check_in()
                    checked_in_at = time.monotonic()
            except GreenflyError as error:
                log.warning("Could not renew: %s", error.detail)
                self._published = set(BUILTIN_MODELS)  # The store may come back empty.
                time.sleep(self._renewal_seconds / 4)
            time.sleep(_PROGRESS_SECONDS)

    def _renew(self, held: Held) -> None:
        waited, progress = time.monotonic() - held.renewed_at, held.progress
        moved = progress != held.record.progress and waited > _PROGRESS_SECONDS
        if not held.lost and (moved or waited > self._renewal_seconds):
            held.lost = not self._jobs.renew(held.record, progress=progress)
            held.record.progress, held.renewed_at = progress, time.monotonic()
