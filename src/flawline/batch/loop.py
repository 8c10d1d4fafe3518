"""Inspecting many images at once, on this machine's cores or on a cluster's."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from copy import replace
from functools import partial

from flawline.batch.journal import Journal, Stamp, stamp_of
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
            if len(waiting) > _JOBS_AHEAD * workers.concurrency:
                yield oldest()
        while waiting:
            yield oldest()
    finally:
        for future in waiting:
            future.cancel()


def _workers(model: Inspector, image_count: int, scheduler: str | None) -> AbstractContextManager[Workers]:
    if not scheduler:
        return local_workers(model, image_count)
    require_extra("cluster", "--scheduler")
    from flawline.batch.cluster import cluster_workers

    return cluster_workers(model, scheduler)


def failure(image: object, error: BaseException) -> Inspection:
    """Return the `error` result of an image whose inspection raised.

    Whatever goes wrong with one image, lack of memory included, is that image's `error`, and the batch goes on.
    """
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

    `reference` is a folder of good twins or one golden image. Results that a `journal` already holds are not made
    again. `scheduler` is the address of a Dask cluster. A bad image gives an `error` result; FlawlineError is raised
    only if the reference, the journal or the cluster cannot be used.
    """
    twins = None if reference is None else Twins(reference)
    jobs = [Job(os.fspath(image), twins.of(image) if twins else None) for image in images]
    stored_stamps = [journal.find(job) if journal else None for job in jobs]
    stamps_before: deque[Stamp | None] = deque()

    def jobs_to_do() -> Iterator[Job]:
        for job, stamp in zip(jobs, stored_stamps, strict=True):
            if stamp is None:
                if journal:
                    stamps_before.append(stamp_of(job))
                yield job

    with ExitStack() as stack:
        workers = stack.enter_context(_workers(model, stored_stamps.count(None), scheduler))
        outcomes = _outcomes(workers, jobs_to_do())
        stack.callback(outcomes.close)
        for count, (job, stamp) in enumerate(zip(jobs, stored_stamps, strict=True), 1):
            outcome = journal.result(stamp) if journal and stamp else next(outcomes)
            result = failure(job.image, outcome) if isinstance(outcome, BaseException) else outcome
            result = replace(result, image=job.image, picture=partial(read_picture, job.image) if result.size else None)
            if journal and not stamp:
                journal.add(job, stamps_before.popleft(), result)
            progress.advance("Inspecting", count / len(jobs))
            yield result
