"""The two kinds of worker process. Both only call `Runner.work` when woken."""

import signal

from celery.signals import setup_logging, worker_shutting_down

from greenfly.jobs.backend import Backend
from greenfly.jobs.broker import WORK_TASK, celery_app
from greenfly.jobs.signals import PipeSignals
from greenfly.settings import Settings
from greenfly_worker.runner import Runner

_STOP_CHECK_SECONDS = 0.25


def run_local(worker: str, settings: Settings, signals: PipeSignals) -> None:
    runner = Runner(worker, Backend.open(settings, signals))
    signal.signal(signal.SIGTERM, lambda *_: runner.stopping.set())
    while not runner.stopping.is_set():
        if signals.wait_for_work(_STOP_CHECK_SECONDS):
            runner.work()


def run_celery(worker: str, settings: Settings) -> None:
    """Runs a Celery worker. Its solo pool runs tasks in this spawned process, so there is no fork to break CUDA."""
    assert settings.redis_url
    runner = Runner(worker, Backend.open(settings))
    app = celery_app(settings.redis_url)
    app.task(name=WORK_TASK)(runner.work)
    setup_logging.connect(lambda **_: None, weak=False)  # Celery then leaves our logging alone.
    worker_shutting_down.connect(lambda **_: runner.stopping.set(), weak=False)
    app.Worker(
        hostname=worker,
        pool="solo",
        concurrency=1,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()
