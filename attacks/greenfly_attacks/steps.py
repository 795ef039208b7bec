"""Long work is a generator that yields between steps. Progress, cancelling and making way all use that pause."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from time import perf_counter
from typing import Generic, TypeVar

Result = TypeVar("Result")
Step = tuple[int, int]
"""How many are done, and how many are planned."""


class Run(Generic[Result]):
    """Work to loop over. Afterwards it has the `result`, and the `seconds` spent outside the pauses."""

    result: Result

    def __init__(self, steps: Generator[Step, None, Result]) -> None:
        self._steps, self.seconds = steps, 0.0

    def __iter__(self) -> Iterator[Step]:
        with closing(self._steps):
            while True:
                started = perf_counter()
                try:
                    step = next(self._steps)
                except StopIteration as stop:
                    self.result = stop.value
                    return
                finally:
                    self.seconds += perf_counter() - started
                yield step


def reporting(
    steps: Generator[Step, None, Result], report: Callable[[int, int], Step]
) -> Generator[Step, None, Result]:
    """Runs `steps` as a part of larger work, whose own progress `report` gives."""
    for step in (run := Run(steps)):
        yield report(*step)
    return run.result


def run_to_end(steps: Generator[Step, None, Result], watch: Callable[[int, int], None] | None = None) -> Result:
    for step in (run := Run(steps)):
        if watch:
            watch(*step)
    return run.result
