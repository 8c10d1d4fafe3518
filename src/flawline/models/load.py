"""Opening a model of any kind."""

import hashlib
from importlib import import_module

from flawline.core.errors import FlawlineError
from flawline.core.types import PathLike
from flawline.modelfile.archive import read_model_file, refusing_damage
from flawline.models.base import Model

# Each kind is imported only when it is needed: the first verdict does not wait for the others' libraries.
_KINDS = {"detector": "Detector", "segmenter": "Segmenter", "golden": "GoldenModel", "appearance": "AppearanceModel"}


def load_model(path: PathLike, threads: int | None = None) -> Model:
    """Return the model in a .flaw file. Its networks run on `threads` threads, by default on every core.

    Raises `FlawlineError` if the file is unreadable or damaged, or comes from a newer release.
    """
    file = read_model_file(path)
    if file.kind not in _KINDS:
        raise FlawlineError(path, f"holds a model of the unknown kind {file.kind!r}", "Upgrade Flawline")
    module = import_module(f"flawline.models.{file.kind}.model")
    model_class: type[Model] = getattr(module, _KINDS[file.kind])
    with refusing_damage(path), open(path, "rb") as content:
        model = model_class.from_file(file, threads)
        model.identity = hashlib.file_digest(content, "sha256").hexdigest()[:16]
    return model
