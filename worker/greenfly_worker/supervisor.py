"""Keeps one worker process running. This module stays free of torch, as the API process imports it."""

import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from contextlib import suppress

from greenfly.errors import GreenflyError, InvalidInput
from greenfly.jobs.backend import Backend
from greenfly.jobs.lifecycle import Lifecycle
from greenfly.jobs.record import new_id
from greenfly.jobs.registry import LOADING, WorkerRegistry, WorkerStatus
from greenfly.jobs.signals import PipeSignals
from greenfly.process import lift_pillow_limit, start_logging
from greenfly.schemas.builtin import BUILTIN_MODELS
from greenfly.schemas.model_list import read_model_list
from greenfly.settings import Settings

MISCONFIGURED = 78  # EX_CONFIG: starting again would not help.
_HAND_BACK_SECONDS = 8
_STARTING_SECONDS = 50

log = logging.getLogger(__name__)


def supervise(backend: Backend, stop: threading.Event) -> bool:
    """Restarts the worker until `stop` is set, and then returns True. Returns False if its settings are wrong."""
    jobs, registry = Lifecycle(backend), WorkerRegistry(backend)
    models = dict.fromkeys([*BUILTIN_MODELS, *read_model_list(backend.settings.models)], LOADING)
    pipes = backend.signals if isinstance(backend.signals, PipeSignals) else None
    while not stop.is_set():
        worker = f"{socket.gethostname()}-{new_id()[:8]}"
        with suppress(GreenflyError):  # So that requests for its models wait instead of being refused.
            registry.check_in(worker, WorkerStatus(models=models), silent_for=_STARTING_SECONDS)
        process = multiprocessing.get_context("spawn").Process(target=_work, args=(worker, backend.settings, pipes))
        process.start()
        while process.is_alive() and not stop.is_set():
            process.join(0.1)
        if stop.is_set():
            process.terminate()
            process.join(_HAND_BACK_SECONDS)
            process.kill()
            process.join()
        with suppress(GreenflyError):  # Then their leases run out instead.
            for record in backend.store.scan(f"held:{worker}"):
                jobs.hand_back(record) if stop.is_set() else jobs.recover(record)
            registry.check_out(worker)
        if process.exitcode == MISCONFIGURED:
            return False
        if not stop.is_set():
            log.error("The worker ended with status %s; starting another", process.exitcode)
            time.sleep(0.2)
    return True


def has_ready_worker(backend: Backend) -> bool:
    return any(note.ready and note.host == socket.gethostname() for note in WorkerRegistry(backend).workers())


def _work(worker: str, settings: Settings, pipes: PipeSignals | None) -> None:
    start_logging()
    lift_pillow_limit()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # Only the supervisor should hear Ctrl-C, so that jobs are handed back and not interrupted.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if not pipes:  # Idle OpenMP threads spin for milliseconds, taking cores from other workers on the machine.
        os.environ.setdefault("GOMP_SPINCOUNT", "20000")
    from tqdm import tqdm

    from greenfly_worker.processes import run_celery, run_local

    tqdm.set_lock(threading.RLock())  # Its own is a system semaphore, which a killed worker would leak.
    status = 0
    try:
        run_local(worker, settings, pipes) if pipes else run_celery(worker, settings)
    except InvalidInput as error:
        log.error("%s", error.detail)
        status = MISCONFIGURED
    except BaseException:
        log.exception("The worker cannot go on")
        status = 1
    os._exit(status)  # A thread may be in the middle of a download, and nothing is left to flush.


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
