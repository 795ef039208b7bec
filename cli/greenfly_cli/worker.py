"""`greenfly worker`."""

import signal
import threading
from typing import Annotated

import typer

from greenfly.errors import InvalidInput


def worker(
    check: Annotated[bool, typer.Option("--check", help="Only ask whether a worker on this host is ready.")] = False,
) -> None:
    """Run a Celery worker on GREENFLY_REDIS_URL, with the GPU if there is one."""
    from greenfly.jobs.backend import Backend
    from greenfly.process import start_logging
    from greenfly.settings import read_settings
    from greenfly_worker.supervisor import has_ready_worker, supervise

    start_logging()
    settings, stop = read_settings(), threading.Event()
    if not settings.redis_url:
        raise InvalidInput("A worker needs GREENFLY_REDIS_URL. Without Redis, `greenfly serve` runs its own worker.")
    if check:
        raise typer.Exit(0 if has_ready_worker(Backend.open(settings)) else 1)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    if not supervise(Backend.open(settings), stop):
        raise typer.Exit(1)
