"""Doing many jobs at once, in order and in flat memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_order(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    executor: Executor | None = None,
    workers: int | None = None,
    ahead: int = 4,
    on_error: Callable[[Exception], Any] | None = None,
) -> Generator[Result, None, None]:
    """Yield `work` of each item, with `ahead` jobs a worker under way. By default a thread runs on each core.

    A job's exception is raised, unless `on_error` gives something to yield in its place.
    """
    workers = workers or usable_cores()
    waiting: deque[Future[Result]] = deque()

    def next_result() -> Result:
        try:
            return waiting.popleft().result()
        except Exception as error:
            if on_error is None:
                raise
            return on_error(error)

    with nullcontext(executor) if executor else ThreadPoolExecutor(workers) as pool:
        try:
            for item in items:
                waiting.append(pool.submit(work, item))
                if len(waiting) > ahead * workers:
                    yield next_result()
            while waiting:
                yield next_result()
        finally:
            for job in waiting:
                job.cancel()
