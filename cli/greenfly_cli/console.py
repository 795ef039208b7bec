"""Progress and messages, on standard error so that standard output holds only results."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_SECONDS_BETWEEN_LOG_LINES = 15

_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def printable(text: object) -> str:
    """A file or class name must not be able to drive the terminal."""
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in str(text))


def say(message: str) -> None:
    _console.print(printable(message))


@contextmanager
def progress_bar(first_words: str) -> Iterator[Callable[[float, float, str], None]]:
    """Yields a function of (done, total, words). In a log it writes a line now and then instead."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    animated, written_at = _console.is_terminal, time.monotonic()
    with Progress(*columns, console=_console, transient=True, refresh_per_second=4, disable=not animated) as progress:
        task = progress.add_task(first_words, total=None)

        def show(done: float, total: float, words: str) -> None:
            nonlocal written_at
            progress.update(task, completed=done, total=total, description=printable(words))
            if not animated and time.monotonic() - written_at > _SECONDS_BETWEEN_LOG_LINES:
                say(f"{done / total:.0%} {words}")
                written_at = time.monotonic()

        yield show
