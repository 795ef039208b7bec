"""Runs the API under uvicorn and, without Redis, a worker beside it."""

import ipaddress
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe
from types import FrameType

import uvicorn
from fastapi import FastAPI

from greenfly.errors import InvalidInput
from greenfly.jobs.backend import Backend
from greenfly.jobs.signals import PipeSignals
from greenfly.schemas.model_list import read_model_list
from greenfly.settings import Settings
from greenfly_app.main import create_app
from greenfly_worker.supervisor import supervise

log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    def __init__(self, app: FastAPI, root_path: str) -> None:
        # The access log would record whatever a client puts in an address, a key included.
        config = uvicorn.Config(
            app, root_path=root_path, access_log=False, log_config=None, timeout_graceful_shutdown=5
        )
        super().__init__(config)
        self._app = app

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Stops without raising the signal again, as uvicorn would before the worker has handed its jobs back."""
        self.force_exit, self.should_exit = self.should_exit, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._app.state.service.waiters.close()
        await super().shutdown(sockets)


def run_server(settings: Settings, host: str, port: int) -> bool:
    """Serves until it is stopped. Returns False if that was because the worker's settings are wrong."""
    listener = _listen(settings, host, port)
    pipes = None if settings.redis_url else PipeSignals(Pipe(duplex=False), Pipe(duplex=False))
    if pipes:
        read_model_list(settings.models)  # To fail before anything starts.
    backend = Backend.open(settings, pipes)
    server, stop = _Server(create_app(backend), settings.root_path), threading.Event()
    with ThreadPoolExecutor(1) as thread:
        supervisor = thread.submit(supervise, backend, stop) if pipes else None
        if supervisor:
            supervisor.add_done_callback(lambda _: setattr(server, "should_exit", True))
        log.info("Greenfly is at http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        try:
            server.run([listener])
        finally:
            stop.set()
    return supervisor.result() if supervisor else True


def _listen(settings: Settings, host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        if not (ipaddress.ip_address(address[0]).is_loopback or settings.api_keys or settings.allow_no_keys):
            raise InvalidInput(
                f"On {host}, anyone who can reach this machine could use the service and read its jobs. "
                "Set GREENFLY_API_KEYS, or GREENFLY_ALLOW_NO_KEYS=true if something else keeps them out."
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise InvalidInput(f"Cannot listen on {host}:{port}: {error.strerror}. Try another --port or --host.") from None
    # Connections inherit this. Without it, small replies wait 40 ms for the client's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
