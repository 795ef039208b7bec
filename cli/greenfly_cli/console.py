"""Progress and messages, on standard error so that standard output holds only results."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column, Table

_SECONDS_BETWEEN_LOG_LINES = 15

_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def printable(text: object) -> str:
    """Replaces control characters, so that a file or class name cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in str(text))


def say(message: str) -> None:
    _console.print(printable(message))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Prints `rows`, of which the first is the heading. In a pipe, lines are never folded."""
    table = Table(*(Column(heading, overflow="fold") for heading in rows[0]), box=None, pad_edge=False)
    for row in rows[1:]:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000).print(table)


@contextmanager
def progress_bar(first_words: str) -> Iterator[Callable[[float, float, str], None]]:
    """Yields a function of (done, total, words). In a log it writes a line now and then instead."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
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
