"""Keeps a worker's leases and its entry in the registry alive, away from the thread that computes."""

import logging
import threading
import time
from dataclasses import dataclass, field

from greenfly.errors import GreenflyError
from greenfly.jobs.lifecycle import Lifecycle
from greenfly.jobs.record import Record
from greenfly.jobs.registry import LOADING, READY, WorkerRegistry, WorkerStatus
from greenfly.schemas.builtin import BUILTIN_MODELS
from greenfly.schemas.replies import Progress
from greenfly_models.cache import ModelCache

_PROGRESS_SECONDS = 0.25

log = logging.getLogger(__name__)


@dataclass(eq=False)
class LeasedJob:
    record: Record
    progress: Progress
    lost: bool = False  # Cancelled, deleted or given to another worker.
    renewed_at: float = field(default_factory=time.monotonic)


class Heartbeat:
    def __init__(self, worker: str, jobs: Lifecycle, models: ModelCache) -> None:
        self.leased: set[LeasedJob] = set()
        self._worker, self._jobs, self._models = worker, jobs, models
        self.states = dict.fromkeys(models.entries, LOADING)
        self._registry = WorkerRegistry(jobs.backend)
        self._renewal_seconds = jobs.backend.settings.lease_seconds / 5
        self._checking_in = threading.Lock()
        self._published: set[str | None] = set()

    def start(self) -> None:
        threading.Thread(target=self._keep, daemon=True).start()

    def report_model(self, name: str, state: str) -> None:
        self.states[name] = state
        try:
            self._check_in()
            self._jobs.backend.signals.wake_worker()
        except GreenflyError as error:
            log.warning("Could not check in: %s", error.detail)

    def _check_in(self) -> None:
        with self._checking_in:
            status = self.status()
            for name, fingerprint in status.fingerprints.items():
                if name not in BUILTIN_MODELS and fingerprint not in self._published:
                    self._registry.publish(self._models.descriptions[name])
                    self._published.add(fingerprint)
            self._registry.check_in(self._worker, status)

    def status(self) -> WorkerStatus:
        states = dict(self.states)
        return WorkerStatus(
            device=str(self._models.device),
            ready=LOADING not in states.values() and READY in states.values(),
            busy=bool(self.leased),
            models=states,
            speed_ups=dict(self._models.speed_ups),
            fingerprints={name: each.fingerprint for name, each in dict(self._models.descriptions).items()},
        )

    def _keep(self) -> None:
        checked_in_at = float("-inf")
        while True:
            try:
                for leased in self.leased.copy():
                    self._renew(leased)
                if time.monotonic() - checked_in_at > self._renewal_seconds:
                    self._check_in()
                    checked_in_at = time.monotonic()
            except GreenflyError as error:
                log.warning("Could not renew: %s", error.detail)
                self._published = set()  # The store may come back empty.
                time.sleep(self._renewal_seconds / 4)
            time.sleep(_PROGRESS_SECONDS)

    def _renew(self, leased: LeasedJob) -> None:
        waited, progress = time.monotonic() - leased.renewed_at, leased.progress
        moved = progress != leased.record.progress and waited > _PROGRESS_SECONDS
        if not leased.lost and (moved or waited > self._renewal_seconds):
            leased.lost = not self._jobs.renew(leased.record, progress=progress)
            if leased.lost:
                self._jobs.forgive(leased.record)
            leased.record.progress, leased.renewed_at = progress, time.monotonic()
