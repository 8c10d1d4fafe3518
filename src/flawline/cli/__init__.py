"""The command line. Commands import what they need when they run, so that `--help` answers at once."""

import os
import sys
import traceback
from collections.abc import Sequence

import typer

from flawline.cli import data, demo, inspect, learn, serve, setup, train
from flawline.cli.terminal import ERROR, say
from flawline.core.errors import FlawlineError

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, no_args_is_help=True)
for _command in (
    demo.demo,
    data.check,
    train.train,
    learn.teach,
    inspect.inspect,
    inspect.evaluate,
    setup.calibrate,
    setup.recipe,
    serve.serve,
):
    app.command()(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("flawline"))
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_show_version, description="Show the version."),
) -> None:
    """Surface-defect inspection. Exit status: 0 all ok, 1 some ng, 2 some error or a wrong call."""


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Only an inspection that ran to its end gives 1."""
    try:
        app(arguments, prog_name="flawline")
    except SystemExit as end:
        if end.code == inspect.SOME_REJECTED:
            return inspect.NG
        return ERROR if end.code else 0
    except FlawlineError as error:
        say(f"Error: {error}")
    except MemoryError:
        say("Error: this machine ran out of memory. Close other programs, or use smaller images.")
    except Exception as error:
        if os.environ.get("FLAWLINE_DEBUG"):
            traceback.print_exc()
        say(f"Error: Flawline failed ({error!r}). Run it again with FLAWLINE_DEBUG=1, and report what that prints.")
    return ERROR


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # OpenCV would print its own complaint beside Flawline's about each damaged image.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    sys.exit(run())
