"""Running a batch on a Dask cluster. Images travel as their files' bytes, so the workers need share no disk."""

import pickle
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from copy import replace
from functools import partial
from typing import Any, override

import distributed

from flawline.batch.workers import Job, Workers
from flawline.core.decide import not_inspected
from flawline.core.errors import FlawlineError
from flawline.core.inspection import Inspection, Inspector
from flawline.imaging.decode import decode_image, read_encoded

_CONNECT_SECONDS = 10
"""How long to wait for the scheduler, and then for its first worker."""
PackedJob = list[tuple[bytes, str]] | str
"""The bytes and the name of an image and perhaps its twin, or else why they could not be read."""


class ModelPlugin(distributed.WorkerPlugin):
    """Holds the model on a worker. The scheduler hands a plugin to each worker once, also to a late one."""

    def __init__(self, model: Inspector) -> None:
        self._packed = pickle.dumps(model)

    @override
    def setup(self, worker: Any) -> None:
        self.model: Inspector = pickle.loads(self._packed)


def _pack(job: Job) -> PackedJob:
    try:
        return [(read_encoded(path), str(path)) for path in job if path is not None]
    except FlawlineError as error:
        return str(error)


def _work(plugin: str, packed: PackedJob) -> Inspection:
    if isinstance(packed, str):
        return not_inspected(packed)
    try:
        image, *twin = (decode_image(*file) for file in packed)
    except FlawlineError as error:
        return not_inspected(str(error))
    model_plugin: Any = distributed.get_worker().plugins[plugin]
    return replace(model_plugin.model.inspect(image, reference=twin[0] if twin else None), picture=None)


@contextmanager
def cluster_workers(model: Inspector, address: str) -> Iterator[Workers]:
    """Yield the workers of the Dask scheduler at `address`, each holding the model until the block ends.

    Raises FlawlineError if no scheduler answers, or if it has no worker that can load the model.
    """
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FlawlineError(address, "no Dask scheduler answers there", "Start one with `dask scheduler`") from error
    plugin = f"flawline-{uuid.uuid4().hex}"
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
            client.register_plugin(ModelPlugin(model), name=plugin)
        except (TimeoutError, ImportError) as error:
            remedy = "Start workers with `dask worker`, with this release of Flawline installed"
            raise FlawlineError(address, f"has no worker that can inspect ({error})", remedy) from error
        try:
            concurrency = sum(client.nthreads().values())
            yield Workers(client.get_executor(pure=False), concurrency, partial(_work, plugin), _pack)
        finally:
            client.unregister_worker_plugin(plugin)
