"""Downloads and loads each model when a worker starts, and keeps trying those that fail."""

import logging
import threading
import time
from collections.abc import Callable
from importlib import import_module

from greenfly.jobs.registry import READY
from greenfly_models.cache import ModelCache, NotLoaded
from greenfly_models.sources.listed import download

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 10, 300

log = logging.getLogger(__name__)


def warm_up(models: ModelCache, report: Callable[[str, str], None]) -> None:
    """Calls `report` with each model's name and new state. Each has a thread, so a slow download holds up no other."""
    # Importing these from two threads at once can deadlock.
    entries = [entry for entry in models.entries.values() if entry]
    import_module("timm" if any(entry.timm or entry.huggingface for entry in entries) else "torchvision")
    for name in models.entries:
        threading.Thread(target=_load, args=(models, name, report), daemon=True).start()


def _load(models: ModelCache, name: str, report: Callable[[str, str], None]) -> None:
    delay = _FIRST_RETRY_SECONDS
    while True:
        try:
            download(name, models.entries[name])
            models.get(name)
            return report(name, READY)
        except Exception as error:
            log.error("%s", cause := (error if isinstance(error, NotLoaded) else NotLoaded(name, error)).detail)
            report(name, cause)
        time.sleep(delay)
        delay = min(2 * delay, _LAST_RETRY_SECONDS)
