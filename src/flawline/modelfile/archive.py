"""The .flaw file: one zip with a versioned JSON manifest, and ONNX and NPZ members. It holds no pickle."""

import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from flawline.core.errors import FlawlineError
from flawline.core.files import atomic_file, check_writable
from flawline.core.settings import first_complaint
from flawline.core.types import Array, PathLike

FORMAT = 2
"""Format 2 adds what a model covers and its known bad parts. A file of format 1 gets those settings' defaults."""
MAX_UNPACKED_BYTES = 2_000_000_000
MAX_MANIFEST_BYTES = 20_000_000
_MANIFEST = "manifest.json"
_ARRAYS = "arrays.npz"


@dataclass(frozen=True)
class ModelFile:
    """The contents of a .flaw file. Nothing in it is ever unpacked to disk."""

    kind: str
    settings: dict[str, Any]
    provenance: dict[str, Any]
    graphs: Mapping[str, bytes] = field(default_factory=dict)
    arrays: Mapping[str, Array] = field(default_factory=dict)


def provenance(**facts: Any) -> dict[str, Any]:
    """Return `facts` about how a model was made, with the time and Flawline's version."""
    from datetime import UTC, datetime
    from importlib.metadata import version

    return {"flawline": version("flawline"), "created": datetime.now(UTC).isoformat(timespec="seconds"), **facts}


def check_replaceable(path: PathLike) -> None:
    """Raise now, before minutes of work, if a model could not be saved there, or would replace another kind of file."""
    check_writable(path)
    if Path(path).suffix.lower() != ".flaw" and os.path.exists(path) and os.path.getsize(path):
        raise FlawlineError(path, "exists and is not a .flaw file", "Name a new file or an earlier model")


def write_model_file(path: PathLike, model: ModelFile) -> None:
    """Write a .flaw file of today's `FORMAT`, atomically. Raises `FlawlineError` if it cannot be written."""
    manifest = {"format": FORMAT, "kind": model.kind, "settings": model.settings, "provenance": model.provenance}
    with atomic_file(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest, indent=1))
        for name, graph in model.graphs.items():
            archive.writestr(f"{name}.onnx", graph)
        arrays = io.BytesIO()
        np.savez(arrays, allow_pickle=False, **model.arrays)
        archive.writestr(_ARRAYS, arrays.getvalue())


@contextmanager
def refusing_damage(path: PathLike) -> Iterator[None]:
    """Turn whatever a damaged model raises while it is opened into one error that names it."""
    remedy = "Copy the file again, or make a new model with `flawline train` or `flawline teach`"
    try:
        yield
    except ValidationError as error:
        raise FlawlineError(path, f"is a damaged model ({first_complaint(error)})", remedy) from error
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise FlawlineError(path, f"is damaged or is not a Flawline model ({error})", remedy) from error
    except OSError as error:
        raise FlawlineError(path, f"cannot be read ({error.strerror})", "Check the path of the model") from error


def read_model_file(path: PathLike) -> ModelFile:
    """Return a .flaw file's contents. Raises `FlawlineError` if it is unreadable, damaged, too large or too new."""
    with refusing_damage(path), zipfile.ZipFile(path) as archive:
        _check_size(archive)
        manifest = json.loads(_read_member(archive, _MANIFEST, MAX_MANIFEST_BYTES))
        if manifest["format"] > FORMAT:
            cause = f"has format {manifest['format']}, newer than this release's format {FORMAT}"
            raise FlawlineError(path, cause, "Upgrade Flawline")
        names = [name for name in archive.namelist() if name.endswith(".onnx")]
        graphs = {name.removesuffix(".onnx"): _read_member(archive, name) for name in names}
        arrays = _read_arrays(_read_member(archive, _ARRAYS))
        return ModelFile(str(manifest["kind"]), manifest["settings"], manifest["provenance"], graphs, arrays)


def _check_size(archive: zipfile.ZipFile) -> None:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES // 10**9} GB")


def _read_member(archive: zipfile.ZipFile, name: str, limit: int = MAX_UNPACKED_BYTES) -> bytes:
    member = archive.getinfo(name)
    if member.file_size > limit or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is too large or is packed in an unknown way")
    with archive.open(member) as file:
        # Reading a stated number of bytes bounds the memory even if the member unpacks to more than it says.
        return file.read(member.file_size + 1)


def _read_arrays(data: bytes) -> dict[str, Array]:
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        _check_size(archive)
        for name in archive.namelist():
            content = _read_member(archive, name)
            file = io.BytesIO(content)
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            if math.prod(shape) * dtype.itemsize > len(content):
                raise ValueError(f"{name} holds less than it says")
            array = np.load(io.BytesIO(content), allow_pickle=False)
            if np.isnan(array).any():
                raise ValueError(f"{name} holds what is not a number")
            arrays[name.removesuffix(".npy")] = array
    return arrays
