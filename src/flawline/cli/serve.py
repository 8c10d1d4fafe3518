"""The `serve` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from flawline.cli import options
from flawline.cli.terminal import Log
from flawline.core.extras import require_extra

Port = Annotated[int | None, Option(metavar="N", description="The page's port; 8000 by default.")]


def serve(
    model: options.Model,
    port: Port = None,
    data_dir: Annotated[Path | None, Option(metavar="DIR", description="Where records and images are kept.")] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", description="A TOML file for cameras, the PLC and MQTT.")
    ] = None,
) -> None:
    """Run an inspection station until it is stopped."""
    require_extra("station", "serve")
    from flawline.server import app
    from flawline.station.config import read_settings

    settings = read_settings(config, port=port, data_dir=str(data_dir.resolve()) if data_dir else None)
    app.serve(model, settings, Log())
