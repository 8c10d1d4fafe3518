"""Doing many jobs at once, in order and in flat memory."""

import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return os.process_cpu_count() or 1


def map_in_order[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None, ahead: int = 4
) -> Generator[Result]:
    """Yield `work` of each item, with `ahead` jobs a thread under way. By default a thread runs on each core."""
    workers = workers or usable_cores()
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(work, items, buffersize=ahead * workers)
