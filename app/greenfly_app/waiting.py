"""Lets requests sleep until their job changes."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from starlette.concurrency import run_in_threadpool

from greenfly.errors import Unavailable
from greenfly.jobs.record import Record
from greenfly.jobs.stores.base import Store

WAIT_SECONDS = 60
_MAX_WAIT_SECONDS = 3600
_LOST_SIGNAL_SECONDS = 2  # A signal can be lost, say while Redis restarts.


def preferred_wait(prefer: str, default: float) -> float:
    """RFC 7240's `wait` and `respond-async`."""
    if match := re.search(r'\bwait\s*=\s*"?([0-9]{1,9})', prefer, re.IGNORECASE):
        return min(int(match[1]), _MAX_WAIT_SECONDS)
    return 0 if "respond-async" in prefer.lower() else default


class Waiters:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._events: defaultdict[str, set[asyncio.Event]] = defaultdict(set)
        self._closing = False

    def notify(self, job_id: str) -> None:
        for event in self._events.get(job_id, ()):
            event.set()

    def close(self) -> None:
        """Lets every waiting request answer now, so that the server can stop."""
        self._closing = True
        for job_id in self._events:
            self.notify(job_id)

    async def follow(self, record: Record, seconds: float) -> AsyncGenerator[Record]:
        """The job now and after each change, until it ends or the time is up."""
        deadline, changed = time.monotonic() + seconds, asyncio.Event()
        self._events[record.id].add(changed)
        changed.set()  # It may have changed since it was read.
        try:
            yield record
            while not (record.ended or self._closing) and (left := deadline - time.monotonic()) > 0:
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), min(left, _LOST_SIGNAL_SECONDS))
                changed.clear()
                with suppress(Unavailable):  # The job was accepted, and will outlast the outage.
                    stored = await run_in_threadpool(self._store.get, record.id)
                    record = stored or record.model_copy(update={"status": "cancelled"})
                yield record
        finally:
            self._events[record.id].discard(changed)
            if not self._events[record.id]:
                del self._events[record.id]

    async def until_ended(self, record: Record, seconds: float) -> Record:
        async with aclosing(self.follow(record, seconds)) as states:
            async for state in states:
                record = state
        return record
