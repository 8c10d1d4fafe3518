"""The station's state, for its page and for monitors, and signing in."""

import sqlite3
from contextlib import suppress
from typing import Any

from fastapi import APIRouter
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from flawline.server.guard import COOKIE
from flawline.station.line import Line


def status_router(line: Line) -> APIRouter:
    """Return the routes that tell how a line is doing."""
    router = APIRouter()

    @router.get("/api/status")
    def status() -> dict[str, Any]:
        """What the live view shows. While `refusal` is set, the latest part was turned away and `latest` is older."""
        refusal = line.refusal  # Read first: once it has ended, the result that ended it is in the records.
        latest = None
        with suppress(sqlite3.DatabaseError):  # The alarms matter most when the records fail.
            latest = next(iter(line.records.page(1)), None)
        return {
            "ready": not line.not_ready(),
            "alarms": line.alarms(),
            "can_trigger": line.grab is not None,
            "recipe": line.recipe.name,
            "latest": latest,
            "refusal": refusal,
        }

    @router.post("/api/login", status_code=204)
    def login(response: Response) -> None:
        """Turn the token into a cookie, which the page's pictures can carry."""
        response.set_cookie(COOKIE, line.settings.token or "", httponly=True, samesite="strict")

    @router.get("/health")
    async def health() -> dict[str, bool]:
        """Answers as long as the server runs."""
        return {"alive": True}

    @router.get("/ready")
    async def ready() -> JSONResponse:
        """200 while parts can be inspected, and otherwise 503."""
        return JSONResponse({"ready": not line.not_ready()}, 503 if line.not_ready() else 200)

    @router.get("/metrics")
    def metrics() -> Response:
        """Counts, times and alarms for Prometheus."""
        return Response(generate_latest(line.metrics), media_type=CONTENT_TYPE_LATEST)

    return router
