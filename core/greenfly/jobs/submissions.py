"""Turns a new record and its files into a queued job."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from typing import IO

from greenfly.digest import digest
from greenfly.errors import GreenflyError
from greenfly.jobs.lifecycle import Lifecycle
from greenfly.jobs.record import Record
from greenfly.jobs.shards import gather
from greenfly.settings import MEGABYTE


def submit(jobs: Lifecycle, record: Record, inputs: Mapping[str, IO[bytes]], retry_key: str | None = None) -> Record:
    """Stores the `inputs` by name and queues the job. A known `retry_key` returns the earlier job instead."""
    files, contents = jobs.backend.files, hashlib.sha256()
    try:
        for name, source in inputs.items():
            source.seek(0)
            with files.create(f"{record.id}/{name}") as stored:
                while chunk := source.read(MEGABYTE):
                    stored.write(chunk)
                    contents.update(chunk)
    except GreenflyError:
        files.remove(record.id)
        raise
    if retry_key:
        record.retry_key = digest(record.owner, retry_key)
        record.fingerprint = digest(record.request, contents.hexdigest())
    record = jobs.submit(record)
    if record.shards:
        with suppress(GreenflyError):  # Then the sweep makes the shards.
            gather(jobs, record.id)
    return record
