"""Which workers are alive, and the models that they serve."""

import socket
from functools import lru_cache

from pydantic import BaseModel, Field

from greenfly.descriptions import ModelDescription
from greenfly.errors import InvalidInput, Unavailable
from greenfly.jobs.backend import Backend
from greenfly.schemas.builtin import BUILTIN_MODELS

LOADING, READY = "loading", "ready"


class WorkerStatus(BaseModel):
    seen_at: float = 0
    host: str = Field(default_factory=socket.gethostname)
    device: str = ""
    ready: bool = False
    busy: bool = False
    models: dict[str, str] = {}  # LOADING, READY, or why the model cannot be loaded.
    speed_ups: dict[str, list[str]] = {}  # These two are for each model that has loaded.
    fingerprints: dict[str, str | None] = {}


class ModelStillLoading(Unavailable):
    pass


class WorkerRegistry:
    def __init__(self, backend: Backend) -> None:
        self._store, self._lease_seconds = backend.store, backend.settings.lease_seconds

    def check_in(self, worker: str, note: WorkerStatus, silent_for: float = 0) -> None:
        """Records that a worker is alive. `silent_for` covers a new one's import of torch, which can take a minute."""
        dated = note.model_copy(update={"seen_at": self._store.now() + silent_for})
        self._store.put_note("workers", worker, dated.model_dump_json())

    def check_out(self, worker: str) -> None:
        self._store.put_note("workers", worker, None)

    def publish(self, model: ModelDescription) -> None:
        for topic, name in (("versions", str(model.fingerprint)), ("models", model.name)):
            self._store.put_note(topic, name, model.model_dump_json())

    def workers(self) -> list[WorkerStatus]:
        return list(self._split()[0].values())

    def forget_dead(self) -> None:
        for worker in self._split()[1]:
            self.check_out(worker)

    def model_states(self) -> dict[str, str]:
        """Returns each model's best state on any worker. With no worker, jobs may still be queued."""
        workers = self.workers()
        states = dict.fromkeys([*BUILTIN_MODELS, *([] if workers else self._store.notes("models"))], LOADING)
        reports = [report for worker in workers for report in worker.models.items()]
        return states | dict(sorted(reports, key=lambda report: (report[1] == READY, report[1] == LOADING)))

    def speed_ups(self) -> dict[str, list[str]]:
        """Returns each loaded model's speed-ups, on the worker that has the fewest."""
        reports = [report for worker in self.workers() for report in worker.speed_ups.items()]
        return dict(sorted(reports, key=lambda report: -len(report[1])))

    def describe(self, name: str) -> ModelDescription:
        """Returns a model's description, and raises if jobs cannot be queued for it."""
        states = self.model_states()
        if name not in states:
            raise InvalidInput(f"There is no model {name[:80]!r}. Choose from {', '.join(states)}.", "model")
        if states[name] not in (READY, LOADING):
            raise Unavailable(states[name], "model")
        if name in BUILTIN_MODELS:
            return BUILTIN_MODELS[name]
        # While a worker loads a model, the stored description may be of an earlier version.
        description = None if states[name] == LOADING and self.workers() else self.last_description(name)
        if description is None:
            raise ModelStillLoading(f"{name} is still loading. Try again shortly.", "model")
        return description

    def last_description(self, name: str) -> ModelDescription | None:
        if name in BUILTIN_MODELS:
            return BUILTIN_MODELS[name]
        latest = _parse_description(self._store.notes("models").get(name))
        served = {worker.fingerprints.get(name) for worker in self.workers()} - {None}
        if latest and served and latest.fingerprint not in served:  # The worker that published it has gone.
            return _parse_description(self._store.notes("versions").get(str(served.pop())))
        return latest

    def _split(self) -> tuple[dict[str, WorkerStatus], list[str]]:
        notes = {name: WorkerStatus.model_validate_json(text) for name, text in self._store.notes("workers").items()}
        oldest = self._store.now() - self._lease_seconds
        alive = {name: note for name, note in notes.items() if note.seen_at >= oldest}
        return alive, [name for name in notes if name not in alive]


@lru_cache(maxsize=64)
def _parse_description(text: str | None) -> ModelDescription | None:
    return ModelDescription.model_validate_json(text) if text else None
