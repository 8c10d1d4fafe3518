"""The `serve` command."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from flawline.cli import options
from flawline.cli.terminal import Log
from flawline.core.errors import FlawlineError

Port = Annotated[int | None, Option(metavar="N", help="The page's port; 8000 by default.")]


def require_station_extra() -> None:
    if not all(map(find_spec, ("fastapi", "uvicorn", "pymodbus", "paho", "prometheus_client", "tomli_w"))):
        raise FlawlineError(
            "the station", "needs the `station` extra", 'Run pip install ".[station]" in the Flawline folder'
        )


def serve(
    model: options.Model,
    port: Port = None,
    data_dir: Annotated[Path | None, Option(metavar="DIR", help="Where records and images are kept.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="A TOML file for cameras, the PLC and MQTT.")] = None,
) -> None:
    """Run an inspection station until it is stopped."""
    require_station_extra()
    from flawline.station import app
    from flawline.station.config import read_settings

    app.serve(model, read_settings(config, port=port, data_dir=data_dir and str(data_dir.resolve())), Log())
