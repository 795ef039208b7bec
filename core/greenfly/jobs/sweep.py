"""Mends what crashes leave behind, and removes what has expired. Every API process runs it."""

import logging
import re
import threading
import time

from greenfly.errors import GreenflyError
from greenfly.jobs.lifecycle import Lifecycle
from greenfly.jobs.registry import WorkerRegistry
from greenfly.jobs.serving import UnservedWatch
from greenfly.jobs.shards import gather

_STRAY_CHECK_SECONDS = 3600

log = logging.getLogger(__name__)


def sweep_until(stop: threading.Event, jobs: Lifecycle) -> None:
    lease_seconds = jobs.backend.settings.lease_seconds
    reachable_since, strays_checked, unserved = time.monotonic(), float("-inf"), UnservedWatch(jobs)
    while True:
        paused_at = time.time()
        if stop.wait(lease_seconds / 10):
            return
        if time.time() - paused_at > lease_seconds / 2:  # The machine has slept, and perhaps its workers with it.
            reachable_since = time.monotonic()
        try:
            # After an outage, living workers get the chance to renew before they are judged.
            sweep(jobs, judge_leases=(settled := time.monotonic() - reachable_since > lease_seconds / 2))
            if settled:
                unserved.look()
            if time.monotonic() - strays_checked > _STRAY_CHECK_SECONDS:
                strays_checked = time.monotonic()
                remove_stray_files(jobs)
        except GreenflyError as error:
            reachable_since = time.monotonic()
            log.warning("The sweep has to wait: %s", error.detail)
        except Exception:
            log.exception("The sweep failed")


def sweep(jobs: Lifecycle, judge_leases: bool = True) -> None:
    store, registry = jobs.backend.store, WorkerRegistry(jobs.backend)
    now = store.now()
    due = store.scan("due", below=now)
    for record in due:  # First, since a full store takes no other change.
        if record.ended and not record.parent:
            jobs.delete(record.id)
    if judge_leases:
        registry.forget_dead()
        for record in due:
            if record.worker and not record.ended:
                jobs.recover_if_due(record, now)
    # The broker can lose a message. Busy workers look at the queue by themselves.
    if store.count("queued") and any(not worker.busy for worker in registry.workers()):
        jobs.backend.signals.wake_worker()
    for record in due:
        if record.ended and record.parent:  # A shard lasts as long as its evaluation needs it.
            jobs.change(record.id, lambda _: {"due_at": now + jobs.backend.settings.job_ttl_seconds})
            gather(jobs, record.parent)
        elif record.waiting and not record.ended:
            gather(jobs, record.id)


def remove_stray_files(jobs: Lifecycle) -> None:
    """Removes old files that belong to no job, as a crash between writing them and the record leaves."""
    store, files, settings = jobs.backend.store, jobs.backend.files, jobs.backend.settings
    oldest = store.now() - settings.job_ttl_seconds - settings.max_job_seconds
    for folder in files.folders():
        if re.fullmatch("[0-9a-f]{32}", folder) and not store.get(folder) and 0 < files.last_written(folder) < oldest:
            files.remove(folder)
