"""Wake-up calls between the API and its workers. Losing one costs a moment, never a job."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from multiprocessing.connection import Connection


class Signals(ABC):
    @abstractmethod
    def wake_worker(self) -> None: ...

    @abstractmethod
    def announce(self, job_id: str) -> None:
        """Tells waiting requests that the job changed."""

    @abstractmethod
    def listen(self, on_change: Callable[[str], None]) -> None:
        """Calls back with each announced id, for ever."""


class PipeSignals(Signals):
    """Between `greenfly serve` and its own worker. Both hold both pipes, so a restarted worker just carries on."""

    def __init__(self, work: tuple[Connection, Connection], changes: tuple[Connection, Connection]) -> None:
        self._work_reader, self._work_writer = work
        self._changes_reader, self._changes_writer = changes
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return PipeSignals, ((self._work_reader, self._work_writer), (self._changes_reader, self._changes_writer))

    def wake_worker(self) -> None:
        with self._lock:
            if not self._work_reader.poll():  # One unread call is enough, and the pipe can never fill.
                self._work_writer.send_bytes(b"")

    def wait_for_work(self, timeout: float) -> bool:
        if woken := self._work_reader.poll(timeout):
            self._work_reader.recv_bytes()
        return woken

    def announce(self, job_id: str) -> None:
        with self._lock:
            self._changes_writer.send_bytes(job_id.encode())

    def listen(self, on_change: Callable[[str], None]) -> None:
        while True:
            on_change(self._changes_reader.recv_bytes().decode())
