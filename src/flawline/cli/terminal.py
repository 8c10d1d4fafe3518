"""Talking to a person: messages and a progress bar on stderr, tables on stdout."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import override

from flawline.core.progress import Progress

ERROR = 2
"""The exit status for an image that was not inspected, a wrong call or a crash."""
_LOG_INTERVAL_SECONDS = 15
"""A log gets a line of progress this often: enough to show life, without filling the file."""
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(10), *range(11, 32), *range(127, 160))}


def plain(text: str) -> str:
    """Return text with no control characters, so that a file's or a class's name cannot drive the terminal."""
    return text.translate(_CONTROLS)


def say(message: str) -> None:
    """Print a message on stderr, apart from the results."""
    print(plain(message), file=sys.stderr, flush=True)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Print rows in columns, the first column to the left; a float has three decimals and None is a dash.

    >>> print_table([("class", "AP"), ("pit", 0.5), ("crack", None)])
    class     AP
    pit    0.500
    crack      -
    """
    cells = [[_cell_text(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        print(
            first.ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)), sep="  "
        )


def _cell_text(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else plain(str(value))


class Log(Progress):
    """Progress for a log file, as an occasional line."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    @override
    def say(self, message: str) -> None:
        say(message)

    @override
    def advance(self, stage: str, done: float) -> None:
        if time.monotonic() - self._last > _LOG_INTERVAL_SECONDS:
            self._last = time.monotonic()
            say(f"{min(done, 1):4.0%} {stage}")


@contextmanager
def progress_shown() -> Iterator[Progress]:
    """Yield a progress bar on a terminal, and otherwise a `Log`."""
    if not sys.stderr.isatty():
        yield Log()
        return
    from rich import progress
    from rich.console import Console

    columns = progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TaskProgressColumn()
    console = Console(stderr=True, soft_wrap=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task("Starting", total=1)

        class Bar(Log):
            @override
            def advance(self, stage: str, done: float) -> None:
                bar.update(task, description=stage, completed=done)

        yield Bar()
