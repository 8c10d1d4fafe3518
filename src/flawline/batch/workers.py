"""Where a batch's jobs run on this machine."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import cv2

from flawline.core.inspection import Inspection, Inspector
from flawline.core.parallel import usable_cores
from flawline.core.types import PathLike

WORTH_PROCESSES = 500
"""Threads share Python's lock, and processes take a second to start: from this many images, processes win."""
_MOST_PROCESSES = 61
"""Windows allows no more."""
_WORKER_SETTINGS = {
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would hand each image's buffers back to the system, and fault them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": "30000000",
    "MALLOC_TRIM_THRESHOLD_": "100000000",
}
_process_model: list[Inspector] = []
"""In a worker process, the one model that it inspects with."""


class Job(NamedTuple):
    """An image to inspect, and its good twin if the model needs one."""

    image: str
    reference: PathLike | None


class Workers(NamedTuple):
    """An executor that runs `concurrency` jobs at once. `pack` turns a job into what `work` takes where it runs."""

    executor: Executor
    concurrency: int
    work: Callable[[Any], Inspection]
    pack: Callable[[Job], Any] = lambda job: job


def _start_process(model: Inspector) -> None:
    def exit_with(parent: Any) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with, args=[multiprocessing.parent_process()], daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    cv2.setNumThreads(1)
    _process_model.append(model)


def _work(job: Job) -> Inspection:
    return _process_model[0].inspect(job.image, reference=job.reference)


@contextmanager
def local_workers(model: Inspector, image_count: int) -> Iterator[Workers]:
    """Yield a worker for each core: threads for a few images, and spawned processes for many."""
    cores = usable_cores()
    if image_count < WORTH_PROCESSES or cores == 1:
        with ThreadPoolExecutor(cores) as threads:
            yield Workers(threads, cores, lambda job: model.inspect(job.image, reference=job.reference))
    else:
        for name, value in _WORKER_SETTINGS.items():
            os.environ.setdefault(name, value)
        with ProcessPoolExecutor(
            min(cores, _MOST_PROCESSES), multiprocessing.get_context("spawn"), _start_process, (model,)
        ) as processes:
            yield Workers(processes, cores, _work)
