"""Attacks a list of photos, in this process or on a server. A photo that fails yields its error."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from greenfly.artifacts import ORIGINAL
from greenfly.errors import GreenflyError, InvalidInput
from greenfly.example import Example
from greenfly.originals import read_original
from greenfly.pixels import Pixels, encode_png
from greenfly.replies import Job, Progress
from greenfly.requests import resolve_attack
from greenfly.settings import read_settings
from greenfly.store.record import new_id
from greenfly_cli.here import LazyShelf

Outcomes = Iterator[tuple[Path, Example | GreenflyError]]

_IN_FLIGHT = 32  # Enough for workers to fill their batches.


def attack_here(paths: list[Path], fields: dict[str, Any], watch: Callable[[float], None]) -> Outcomes:
    settings = read_settings()
    models = LazyShelf(settings)
    request = resolve_attack(fields, models.describe, settings.max_gradients)

    from greenfly_attacks.steps import run_to_end
    from greenfly_worker.attacking import attack_batch

    spec = models.shelf.get(request.model).description.input
    size = request.batch_size(models.shelf.batch_size(request.model))
    for start in range(0, len(paths), size):
        batch: dict[Path, Pixels] = {}
        for path in paths[start : start + size]:
            try:
                with path.open("rb") as file:
                    batch[path] = read_original(file, spec, settings, request.full_size)
            except (GreenflyError, OSError) as error:
                yield path, InvalidInput(str(error))
        if not batch:
            continue
        progress, created_at = Progress(), datetime.now(UTC)

        def note(
            done: int, total: int, start: int = start, count: int = len(batch), progress: Progress = progress
        ) -> None:
            progress.done = progress.total = total
            watch(start + count * done / total)

        attacked = run_to_end(attack_batch(models.shelf, [request] * len(batch), list(batch.values())), note)
        progress.done = progress.total
        for (path, pixels), each in zip(batch.items(), attacked, strict=True):
            job = Job(
                id=new_id(),
                status="done",
                progress=progress,
                created_at=created_at,
                expires_at=None,
                request=each.request.flat(),
                result=each.result,
            )
            yield path, Example(job, {ORIGINAL: encode_png(pixels)} | each.files)


def attack_on_server(url: str, paths: list[Path], fields: dict[str, Any], watch: Callable[[float], None]) -> Outcomes:
    from greenfly.client import Client

    shares: dict[Path, float] = {}
    finished, stopping = 0, False

    def send(path: Path) -> Example | GreenflyError:
        def note(job: Job) -> None:
            if stopping:
                raise KeyboardInterrupt  # The client then cancels its job.
            shares[path] = job.progress.done / job.progress.total
            watch(finished + sum(shares.copy().values()))

        try:
            return client.attack(path, watch=note, **fields)
        except OSError as error:
            return InvalidInput(str(error))
        except GreenflyError as error:
            if error.field == "image" or error.status == 500:
                return error
            raise  # It would be the same for every photo.

    pending: deque[tuple[Path, Future[Example | GreenflyError]]] = deque()
    with Client(url) as client, ThreadPoolExecutor(_IN_FLIGHT) as threads:
        try:
            for place, path in enumerate(paths, 1):
                pending.append((path, threads.submit(send, path)))
                while pending and (len(pending) >= _IN_FLIGHT or place == len(paths)):
                    oldest, outcome = pending.popleft()
                    yield oldest, outcome.result()
                    shares.pop(oldest, None)
                    finished += 1
                    watch(finished)
        finally:
            stopping = True
