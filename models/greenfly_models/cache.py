"""The served models: loaded when needed, and kept while they fit the memory budget."""

import gc
import logging
import threading

from greenfly.descriptions import ModelDescription
from greenfly.errors import GreenflyError, InvalidInput, Unavailable
from greenfly.schemas.builtin import BUILTIN_MODELS
from greenfly.schemas.model_list import read_model_list
from greenfly.settings import MEGABYTE, Settings
from greenfly_models.classifier import Classifier
from greenfly_models.devices import choose_device, keep_freed_memory, make_current, release_freed_memory
from greenfly_models.loading import load

log = logging.getLogger(__name__)


class NotLoaded(Unavailable):
    def __init__(self, name: str, cause: Exception) -> None:
        reason = cause.detail if isinstance(cause, GreenflyError) else f"{type(cause).__name__}: {str(cause)[:400]}"
        super().__init__(f"{name} cannot be loaded: {reason.rstrip('.')}.", "model")


class ModelCache:
    def __init__(self, settings: Settings) -> None:
        self._settings, self.device = settings, choose_device(settings.device)
        self.entries = dict.fromkeys(BUILTIN_MODELS) | read_model_list(settings.models)
        self._loaded: dict[str, tuple[Classifier, int]] = {}  # With their bytes. The least recently used comes first.
        self.descriptions: dict[str, ModelDescription] = {}  # These three outlast the unloading of a model.
        self.batch_sizes: dict[str, int] = {}
        self.speed_ups: dict[str, list[str]] = {}
        # Loading a model switches the process's precision and may capture CUDA graphs, so none may run meanwhile.
        self.in_use = threading.RLock()
        make_current(self.device)
        keep_freed_memory()

    def get(self, name: str) -> Classifier:
        """Returns the model of that `name`, and loads it if need be."""
        if name not in self.entries:
            raise InvalidInput(f"There is no model {name[:80]!r}. Choose from {', '.join(self.entries)}.", "model")
        with self.in_use:
            classifier, size = self._loaded.pop(name) if name in self._loaded else self._load(name)
            budget = self._settings.model_memory_mb * MEGABYTE - size
            while self._loaded and sum(other for _, other in self._loaded.values()) > budget:
                log.info("Unloaded %s to make room", self._loaded.pop(next(iter(self._loaded)))[0].name)
            self._loaded[name], classifier.batch_size = (classifier, size), self.batch_sizes[name]
            return classifier

    def describe(self, name: str) -> ModelDescription:
        return self.descriptions[self.get(name).name]

    def _load(self, name: str) -> tuple[Classifier, int]:
        try:
            make_current(self.device)
            classifier, self.descriptions[name], size = load(name, self.entries[name], self.device)
        except Exception as error:
            raise NotLoaded(name, error) from error
        gc.collect()  # Traced graphs hold the stock weights in cycles.
        release_freed_memory()
        self.speed_ups[name] = list(classifier.speed_ups)
        self.batch_sizes.setdefault(name, self._settings.batch_size or classifier.batch_size)
        log.info("Loaded %s on %s, for batches of up to %d", name, self.device, self.batch_sizes[name])
        return classifier, size
