"""The station as a web application, and running it."""

import asyncio
import logging
import mimetypes
import os
import signal
import socket
import sqlite3
from collections.abc import Callable
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any, override

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles

from flawline.core.errors import FlawlineError
from flawline.core.progress import SILENT, Progress
from flawline.server.guard import RequestGuard
from flawline.server.routes.parts import parts_router
from flawline.server.routes.recipes import recipes_router
from flawline.server.routes.status import status_router
from flawline.station.cameras.camera import Camera
from flawline.station.config import StationSettings
from flawline.station.line import Line
from flawline.station.log import logging_to
from flawline.station.services import running
from flawline.station.storage.database import remedy_for

_log = logging.getLogger(__name__)
_SHUTDOWN_SECONDS = 10
"""A stopping server waits this long for the requests that are under way."""
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGBREAK")
"""The last exists only on Windows, where service wrappers send it."""


class _PageFiles(StaticFiles):
    """Typed by Python's own table. The Windows registry may call `.js` plain text, which no browser then runs."""

    _types = mimetypes.MimeTypes()

    @override
    def file_response(self, full_path: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(full_path, *args, **kwargs)
        media_type = self._types.guess_file_type(full_path)[0] or "application/octet-stream"
        charset = "; charset=utf-8" if media_type.startswith("text/") else ""
        response.headers["content-type"] = media_type + charset
        return response


def _add_error_handlers(app: FastAPI) -> None:
    """Answer each known error with a `detail` that names its cause and remedy."""

    @app.exception_handler(FlawlineError)
    def explain(_: Request, error: FlawlineError) -> JSONResponse:
        return JSONResponse({"detail": str(error).encode(errors="replace").decode()}, 422)

    @app.exception_handler(RequestValidationError)
    def complain(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        return explain(_, FlawlineError(" ".join(map(str, first["loc"])), first["msg"], "See /openapi.json"))

    @app.exception_handler(sqlite3.DatabaseError)
    def no_records(_: Request, error: sqlite3.DatabaseError) -> JSONResponse:
        return JSONResponse({"detail": f"the records cannot be used ({error}): {remedy_for(error)}"}, 507)


def make_app(line: Line) -> FastAPI:
    """Return the HTTP interface and the page of a line."""
    # FastAPI's own pages of documentation would load scripts from outside.
    app = FastAPI(title="Flawline station", version=version("flawline"), docs_url=None, redoc_url=None)
    app.add_middleware(RequestGuard, settings=line.settings, on_refused_part=line.note_refusal)
    app.include_router(parts_router(line))
    app.include_router(recipes_router(line))
    app.include_router(status_router(line))
    _add_error_handlers(app)
    app.mount("/", _PageFiles(directory=Path(__file__).parent / "web", html=True))
    return app


def _listen(settings: StationSettings) -> socket.socket:
    try:
        listener = socket.create_server(
            (settings.host, settings.port), family=socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        )
    except OSError as error:
        where = f"{settings.host}:{settings.port}"
        raise FlawlineError(where, f"cannot be listened on ({error.strerror})", "Choose another with --port") from error
    # Connections inherit this. asyncio sets it only on its own sockets; without it each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _run(line: Line, listener: socket.socket, progress: Progress, simulated: Callable[[], Camera] | None) -> None:
    settings = line.settings
    server = uvicorn.Server(
        uvicorn.Config(
            make_app(line), log_config=None, log_level="warning", timeout_graceful_shutdown=_SHUTDOWN_SECONDS, ws="none"
        )
    )

    async def run() -> None:
        async with running(line, simulated):
            progress.say(f"The station is at http://{settings.host}:{settings.port}/; records: {settings.data_dir}")
            await server.serve([listener])

    # Uvicorn raises the signal again when it has stopped, for whatever handler stood before its own.
    for name in _STOP_SIGNALS:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), server.handle_exit)
    asyncio.run(run())


def serve(
    model: Path, settings: StationSettings, progress: Progress = SILENT, simulated: Callable[[], Camera] | None = None
) -> None:
    """Run a station until SIGINT, SIGTERM or SIGBREAK, and then finish the parts that it has taken.

    `model` is a model or recipe file, `progress` is told the page's address, and `simulated` connects a camera to use
    in the place of a real one. Raises `FlawlineError` if its port, its data folder or a recipe cannot be used.
    """
    with _listen(settings) as listener, logging_to(Path(settings.data_dir)):
        _log.info("Flawline %s starts on %s:%d with %s", version("flawline"), settings.host, settings.port, model)
        try:
            with closing(Line(model, settings)) as line:
                _run(line, listener, progress, simulated)
        except Exception as error:
            _log.error("the station cannot run: %s", error, exc_info=not isinstance(error, FlawlineError))
            raise
        _log.info("the station has stopped")
