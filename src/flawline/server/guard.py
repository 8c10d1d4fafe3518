"""What a request must pass before and while its body is read. Every refusal is logged here."""

import asyncio
import json
import logging
import secrets
import time
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flawline.station.config import StationSettings, is_loopback

_log = logging.getLogger(__name__)
COOKIE = "flawline"
_UPLOADS = ("/api/inspect", "/api/teach", "/api/picture")
_PART_REQUESTS = ("/api/inspect", "/api/trigger")
_JSON_BYTES = 1_000_000
"""The limit for a request that is no upload: that of a recipe file."""
_SLOWEST_BYTES_PER_SECOND = 10_000
"""A body that trickles in more slowly counts as stalled. Any working network is far quicker."""
_LOGGED_CHARACTERS = 500
"""A request's path and a refusal's reason are cut to this length, so that no caller can flood the log."""
_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class _LimitedBody:
    """A request's `receive`, which raises `HTTPException` once the body is too large or has stalled."""

    def __init__(self, receive: Receive, max_bytes: float, stall_seconds: float) -> None:
        self._receive = receive
        self._bytes_left = max_bytes
        self._stall_seconds = stall_seconds
        self._seconds_left = stall_seconds
        self._complete = False

    async def __call__(self) -> Message:
        if self._complete:  # All that can still come is word that the client has left.
            return await self._receive()
        asked_at = time.monotonic()
        try:
            async with asyncio.timeout(self._seconds_left):
                message = await self._receive()
        except TimeoutError:
            raise HTTPException(408, "the request stalled half-way: send it again", {"connection": "close"}) from None
        size = len(message.get("body", b""))
        self._complete = not message.get("more_body", False)
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise HTTPException(413, "the request is over the station's limit")
        earned_seconds = size / _SLOWEST_BYTES_PER_SECOND - (time.monotonic() - asked_at)
        self._seconds_left = min(self._seconds_left + earned_seconds, self._stall_seconds)
        return message


class _Refusal(NamedTuple):
    status: int
    reason: str


class _Reply:
    """A request's `send`, which adds the security headers and logs a refusal. `on_refusal` is told its reason."""

    def __init__(self, send: Send, request: Request, on_refusal: Callable[[str], None] | None) -> None:
        self._send = send
        self._request = request
        self._on_refusal = on_refusal
        self._refused_with: int | None = None

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message["headers"], *_HEADERS]}
            if self._is_refusal(message["status"]):
                self._refused_with = message["status"]
        elif self._refused_with:
            self._report(self._refused_with, message.get("body", b""))
            self._refused_with = None
        await self._send(message)

    def _is_refusal(self, status: int) -> bool:
        # "Not ready" and "there is none" are answers to a question, and pages and monitors ask all day.
        is_answer = self._request.method == "GET" and (status == 404 or self._request.scope["path"] == "/ready")
        return status >= 400 and not is_answer

    def _report(self, status: int, body: bytes) -> None:
        client = self._request.client
        request = f"{self._request.method} {self._request.scope['path']}"[:_LOGGED_CHARACTERS]
        reason = body[:_LOGGED_CHARACTERS].decode(errors="replace")
        _log.warning("refused with %d for %s: %s %s", status, client and client.host, request, reason)
        # A result that could not be stored has no `detail`, and the line knows of it already.
        if self._on_refusal and (detail := json.loads(body).get("detail")):
            self._on_refusal(detail[:_LOGGED_CHARACTERS])


class RequestGuard:
    """Middleware that keeps out other sites and callers with no token, and limits uploads' size, time and number.

    `on_refused_part` is told the reason whenever a caller who has access sends or triggers a part and is refused.
    """

    def __init__(
        self, app: ASGIApp, settings: StationSettings, on_refused_part: Callable[[str], None] | None = None
    ) -> None:
        self._app = app
        self._settings = settings
        self._on_refused_part = on_refused_part
        self._open_uploads = 0

    def _check_access(self, request: Request) -> _Refusal | None:
        headers = request.headers
        host = headers.get("host", "")
        try:
            # A foreign name that points at loopback is how another site's page gets past the browser.
            if is_loopback(self._settings.host) and not is_loopback(urlsplit(f"//{host}").hostname or ""):
                return _Refusal(403, "this station answers only to localhost")
            if "origin" in headers and urlsplit(headers["origin"]).netloc != host:
                return _Refusal(403, "another site's page may not use this station")
        except ValueError:
            return _Refusal(400, "the Host or Origin header is malformed")
        path = request.scope["path"]
        if self._settings.token and (path.startswith("/api/") or path == "/metrics"):
            given = headers.get("authorization", "").removeprefix("Bearer ") or request.cookies.get(COOKIE, "")
            if not secrets.compare_digest(given.encode(), self._settings.token.encode()):
                return _Refusal(401, "send the station's token as 'Authorization: Bearer TOKEN'")
        return None

    def _check_limits(self, request: Request, max_bytes: float, is_upload: bool) -> _Refusal | None:
        if int(request.headers.get("content-length", 0)) > max_bytes:
            return _Refusal(413, f"the request is over the limit of {max_bytes / 1e6:g} MB")
        if is_upload and self._open_uploads >= self._settings.queue:
            return _Refusal(503, "the station is overloaded: send it again in a moment")
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope)
        is_upload = scope["path"] in _UPLOADS
        max_bytes = self._settings.upload_mb * 1e6 if is_upload else _JSON_BYTES
        denial = self._check_access(request)
        # A caller without access must not be able to change what the operator sees.
        is_part = denial is None and request.method == "POST" and scope["path"] in _PART_REQUESTS
        reply = _Reply(send, request, self._on_refused_part if is_part else None)
        if refusal := denial or self._check_limits(request, max_bytes, is_upload):
            return await JSONResponse({"detail": refusal.reason}, refusal.status)(scope, receive, reply)
        self._open_uploads += is_upload
        try:
            await self._app(scope, _LimitedBody(receive, max_bytes, self._settings.timeout_seconds), reply)
        finally:
            self._open_uploads -= is_upload
