"""Long work is a generator that yields between steps. Progress, cancelling and shorter jobs all use that pause."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing, nullcontext
from time import perf_counter
from typing import Generic, TypeVar

Result = TypeVar("Result")
Steps = Generator[tuple[int, int], None, Result]
"""Yields the numbers of steps done and planned, and returns the result."""


class Run(Generic[Result]):
    """Work to loop over, each step inside `within()`. It then has the `result`, and the `seconds` of its steps."""

    result: Result

    def __init__(self, steps: Steps[Result], within: Callable[[], AbstractContextManager[object]] = nullcontext):
        self._steps, self._within, self.seconds = steps, within, 0.0

    def __iter__(self) -> Steps[None]:
        with closing(self._steps):
            while True:
                started = perf_counter()
                with self._within():
                    try:
                        step = next(self._steps)
                    except StopIteration as stop:
                        self.result = stop.value
                        return
                    finally:
                        self.seconds += perf_counter() - started
                yield step


def reporting(steps: Steps[Result], report: Callable[[int, int], tuple[int, int]]) -> Steps[Result]:
    """Runs `steps` as a part of larger work, whose own progress `report` gives."""
    for step in (run := Run(steps)):
        yield report(*step)
    return run.result


def run_to_end(steps: Steps[Result], watch: Callable[[int, int], object] = lambda done, total: None) -> Result:
    """Returns the result of `steps`, and calls `watch` with the progress after each."""
    for step in (run := Run(steps)):
        watch(*step)
    return run.result
