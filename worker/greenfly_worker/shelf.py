"""A worker's models: loaded when needed, and kept while they fit its memory budget."""

import gc
import logging
import threading
import time
from collections.abc import Callable
from importlib import import_module

from greenfly.builtin import BUILTIN_MODELS
from greenfly.descriptions import ModelDescription
from greenfly.errors import GreenflyError, InvalidInput, Unavailable
from greenfly.jobs.roster import LOADING, READY
from greenfly.model_list import read_model_list
from greenfly.settings import MEGABYTE, Settings
from greenfly_models.devices import (
    choose_device,
    keep_freed_memory,
    make_current,
    release_freed_memory,
    use_exact_float32,
)
from greenfly_models.served import Served, download, load

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 10, 300

log = logging.getLogger(__name__)


class Shelf:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._entries = dict.fromkeys(BUILTIN_MODELS) | read_model_list(settings.models)
        self._loaded: dict[str, Served] = {}  # The least recently used comes first.
        self._batch_sizes: dict[str, int] = {}
        self.device = choose_device(settings.device)
        self.states = dict.fromkeys(self._entries, LOADING)
        self.descriptions: dict[str, ModelDescription] = {}
        # Tracing a model patches every module in the process, so no model may run meanwhile.
        self.in_use = threading.RLock()
        make_current(self.device)
        use_exact_float32()
        keep_freed_memory()

    def get(self, name: str) -> Served:
        if name not in self._entries:
            raise InvalidInput(f"There is no model {name[:80]!r}. Choose from {', '.join(self._entries)}.", "model")
        with self.in_use:
            served = self._loaded.pop(name, None) or self._load(name)
            budget = self._settings.model_memory_mb * MEGABYTE - served.bytes
            while self._loaded and sum(other.bytes for other in self._loaded.values()) > budget:
                log.info("Unloaded %s to make room", self._loaded.pop(next(iter(self._loaded))).description.name)
            self._loaded[name] = served
            return served

    def batch_size(self, name: str) -> int:
        return self._batch_sizes.get(name, 1)

    def limit_batch_size(self, name: str, limit: int) -> None:
        self._batch_sizes[name] = min(self.batch_size(name), limit)

    def prepare_all(self, on_change: Callable[[], None]) -> None:
        """A thread for each, so that a slow download holds up neither the other models nor their jobs."""
        # Importing these from two threads at once can deadlock.
        import_module("timm" if any(entry and entry.timm for entry in self._entries.values()) else "torchvision")
        for name in self._entries:
            threading.Thread(target=self._prepare, args=(name, on_change), daemon=True).start()

    def _prepare(self, name: str, on_change: Callable[[], None]) -> None:
        delay = _FIRST_RETRY_SECONDS
        while self.states[name] != READY:
            try:
                download(name, self._entries[name])
                self.get(name)
                self.states[name] = READY
                on_change()
            except Exception as error:
                self.states[name] = _explain(name, error)
                log.error("%s", self.states[name])
                on_change()
                time.sleep(delay)
                delay = min(2 * delay, _LAST_RETRY_SECONDS)

    def _load(self, name: str) -> Served:
        try:
            make_current(self.device)
            served = load(name, self._entries[name], self.device)
        except Exception as error:
            raise _NotLoaded(_explain(name, error), "model") from error
        gc.collect()  # Traced graphs hold the stock weights in cycles.
        release_freed_memory()
        self._batch_sizes.setdefault(name, self._settings.batch_size or served.batch_size)
        self.descriptions[name] = served.description
        log.info("Loaded %s on %s, for batches of up to %d", name, self.device, self.batch_size(name))
        return served


class _NotLoaded(Unavailable):
    pass


def _explain(name: str, error: Exception) -> str:
    if isinstance(error, _NotLoaded):
        return error.detail
    reason = error.detail if isinstance(error, GreenflyError) else f"{type(error).__name__}: {str(error)[:400]}"
    return f"{name} cannot be loaded: {reason.rstrip('.')}."
