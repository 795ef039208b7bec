"""Long work is a generator that yields between steps. Progress, cancelling and making way all use that pause."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import TypeVar

Result = TypeVar("Result")
Step = tuple[int, int]
"""How many are done, and how many are planned."""


def reporting(
    steps: Generator[Step, None, Result], report: Callable[[int, int], Step]
) -> Generator[Step, None, Result]:
    """Runs `steps` as a part of larger work, whose own progress `report` gives."""
    with closing(steps):
        while True:
            try:
                step = next(steps)
            except StopIteration as stop:
                result: Result = stop.value
                return result
            yield report(*step)


def run_to_end(steps: Generator[Step, None, Result], watch: Callable[[int, int], None] | None = None) -> Result:
    while True:
        try:
            step = next(steps)
        except StopIteration as stop:
            result: Result = stop.value
            return result
        if watch:
            watch(*step)
