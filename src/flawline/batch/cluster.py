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
Packed = list[tuple[bytes, str]] | str


class Holder(distributed.WorkerPlugin):
    """The scheduler hands a plugin to each worker once, also to one that joins later."""

    def __init__(self, model: Inspector) -> None:
        self._packed = pickle.dumps(model)

    @override
    def setup(self, worker: Any) -> None:
        self.model: Inspector = pickle.loads(self._packed)


def _pack(job: Job) -> Packed:
    try:
        return [(read_encoded(path), str(path)) for path in job if path is not None]
    except FlawlineError as error:
        return str(error)


def _work(plugin: str, packed: Packed) -> Inspection:
    if isinstance(packed, str):
        return not_inspected(packed)
    try:
        image, *twin = (decode_image(*file) for file in packed)
    except FlawlineError as error:
        return not_inspected(str(error))
    holder: Any = distributed.get_worker().plugins[plugin]
    return replace(holder.model.inspect(image, reference=twin[0] if twin else None), picture=None)


@contextmanager
def cluster_workers(model: Inspector, address: str) -> Iterator[Workers]:
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FlawlineError(address, "no Dask scheduler answers there", "Start one with `dask scheduler`") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
            client.register_plugin(Holder(model), name=(plugin := f"flawline-{uuid.uuid4().hex}"))
        except (TimeoutError, ImportError) as error:
            remedy = "Start workers with `dask worker`, with this release of Flawline installed"
            raise FlawlineError(address, f"has no worker that can inspect ({error})", remedy) from error
        try:
            yield Workers(
                client.get_executor(pure=False), sum(client.nthreads().values()), partial(_work, plugin), _pack
            )
        finally:
            client.unregister_worker_plugin(plugin)
