"""Inspecting many images at once, on this machine's cores or on a cluster's."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from copy import replace
from functools import partial

from flawline.batch.journal import Journal
from flawline.batch.workers import Job, Workers, local_workers
from flawline.core.decide import not_inspected
from flawline.core.extras import require_extra
from flawline.core.inspection import Inspection, Inspector
from flawline.core.progress import SILENT, Progress
from flawline.core.types import PathLike
from flawline.imaging.decode import read_picture
from flawline.imaging.twins import Twins

_JOBS_AHEAD = 4
"""Jobs under way for each worker: enough to hide a slow image, few enough to keep memory flat."""


def _outcomes(workers: Workers, jobs: Iterable[Job]) -> Generator[Inspection | BaseException]:
    """Yield each job's result or exception, in order. `Executor.map` would end at the first exception."""
    waiting: deque[Future[Inspection]] = deque()

    def oldest() -> Inspection | BaseException:
        future = waiting.popleft()
        return future.exception() or future.result()

    try:
        for job in jobs:
            waiting.append(workers.executor.submit(workers.work, workers.pack(job)))
            if len(waiting) > _JOBS_AHEAD * workers.width:
                yield oldest()
        while waiting:
            yield oldest()
    finally:
        for future in waiting:
            future.cancel()


def failure(image: object, error: BaseException) -> Inspection:
    """Whatever goes wrong with one image, lack of memory included, is that image's `error`, and the batch goes on."""
    return not_inspected(f"{image}: inspection failed ({error!r})")


def inspect_images(
    model: Inspector,
    images: Sequence[PathLike],
    reference: PathLike | None = None,
    progress: Progress = SILENT,
    *,
    journal: Journal | None = None,
    scheduler: str | None = None,
) -> Iterator[Inspection]:
    """Yield one result for each image, in order, using every core. Load the model with `threads=1` for this.

    Results that a `journal` already holds are not made again. `scheduler` is the address of a Dask cluster.
    """
    twins = None if reference is None else Twins(reference)
    names = [os.fspath(image) for image in images]
    known = [bool(journal and journal.holds(name)) for name in names]
    with ExitStack() as stack:
        if scheduler:
            require_extra("cluster", "--scheduler")
            from flawline.batch.cluster import cluster_workers

            workers = stack.enter_context(cluster_workers(model, scheduler))
        else:
            workers = stack.enter_context(local_workers(model, known.count(False)))
        jobs = (
            Job(name, twins.of(name) if twins else None) for name, done in zip(names, known, strict=True) if not done
        )
        results = _outcomes(workers, jobs)
        stack.callback(results.close)
        for count, (name, done) in enumerate(zip(names, known, strict=True), 1):
            made = journal.result(name) if journal and done else next(results)
            result = failure(name, made) if isinstance(made, BaseException) else made
            result = replace(result, image=name, picture=partial(read_picture, name) if result.size else None)
            if journal and not done:
                journal.add(result)
            progress.advance("Inspecting", count / len(names))
            yield result
