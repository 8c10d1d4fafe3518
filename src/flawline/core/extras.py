"""The optional parts of an installation."""

from importlib.util import find_spec

from flawline.core.errors import FlawlineError

_MODULES = {
    "train": ("torch", "torchvision", "timm", "onnx"),
    "station": ("fastapi", "uvicorn", "pymodbus", "paho", "prometheus_client", "tomli_w", "python_multipart"),
    "basler": ("pypylon",),
    "cluster": ("distributed",),
}


def require_extra(extra: str, job: str) -> None:
    """Raise `FlawlineError`, naming the `job` that needs it, unless the optional `extra` is installed."""
    if not all(map(find_spec, _MODULES[extra])):
        raise FlawlineError(job, f"needs the `{extra}` extra", f'Run pip install "flawline[{extra}]"')
