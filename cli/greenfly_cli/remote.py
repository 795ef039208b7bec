"""Runs `attack`, `evaluate` and `universal` on a server."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from greenfly.client.client import Client
from greenfly.client.example import Example
from greenfly.datasets.files import Folder
from greenfly.errors import GreenflyError, InvalidInput
from greenfly.schemas.evaluation_results import RESULT_FILES, RESULT_JSON, EvaluationResult
from greenfly.schemas.replies import Job
from greenfly.schemas.universal import UniversalResult

_IN_FLIGHT = 32  # Enough for workers to fill their batches.


def attack_on_server(
    url: str, paths: list[Path], fields: dict[str, Any], attached: dict[str, Any], watch: Callable[[float], None]
) -> Iterator[tuple[Path, Example | GreenflyError]]:
    """Yields each photo's example or error. `watch` gets the number of photos done."""
    shares: dict[Path, float] = {}
    finished, stopping = 0, False

    def send(path: Path) -> Example | GreenflyError:
        def note(job: Job) -> None:
            if stopping:
                raise KeyboardInterrupt  # The client then cancels its job.
            shares[path] = job.progress.done / job.progress.total
            watch(finished + sum(shares.copy().values()))

        try:
            return client.attack(path, watch=note, **fields | attached)
        except OSError as error:
            return InvalidInput(str(error))
        except GreenflyError as error:
            if error.field in ("image", "bit_depth", "mask", "region") or error.status == 500:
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


def evaluate_on_server(
    url: str, path: Path, labels: Path | None, fields: dict[str, Any], output: Path, watch: Callable[[int, int], None]
) -> EvaluationResult:
    with Client(url) as client:
        dataset = Folder(path, leave_out=output) if path.is_dir() else path
        result = client.evaluate(
            dataset, labels=labels, watch=lambda job: watch(job.progress.done, job.progress.total), **fields
        )
        output.mkdir(parents=True, exist_ok=True)
        for name in RESULT_FILES:
            client.download(result.files[name], output / name)
    result.files = {name: name for name in RESULT_FILES}
    (output / RESULT_JSON).write_text(result.model_dump_json(indent=2), "utf-8")
    return result


def universal_on_server(
    url: str, path: Path, labels: Path | None, fields: dict[str, Any], output: Path, watch: Callable[[int, int], None]
) -> UniversalResult:
    with Client(url) as client:
        dataset = Folder(path, leave_out=output) if path.is_dir() else path
        result = client.universal(
            dataset, labels=labels, watch=lambda job: watch(job.progress.done, job.progress.total), **fields
        )
        output.mkdir(parents=True, exist_ok=True)
        for name, link in result.files.items():
            client.download(link, output / name)
    return result
