"""`greenfly serve` and `greenfly worker`."""

import signal
import threading
from typing import Annotated

import typer

from greenfly.errors import InvalidInput


def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs GREENFLY_API_KEYS.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
) -> None:
    """Run the API. Without GREENFLY_REDIS_URL it runs its own worker too."""
    from greenfly.logs import start_logging
    from greenfly.settings import read_settings
    from greenfly_cli.server import run_server

    start_logging()
    if not run_server(read_settings(), host, port):
        raise typer.Exit(1)


def worker(
    check: Annotated[bool, typer.Option("--check", help="Only ask whether a worker on this host is ready.")] = False,
) -> None:
    """Run a Celery worker on GREENFLY_REDIS_URL, with the GPU if there is one."""
    from greenfly.jobs.backend import Backend
    from greenfly.logs import start_logging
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
