"""What a request must pass before and while its body is read. Every refusal is logged here."""

import asyncio
import logging
import secrets
import time
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flawline.station.config import StationSettings, is_loopback

_log = logging.getLogger(__name__)
COOKIE = "flawline"
_UPLOADS = ("/api/inspect", "/api/teach", "/api/picture")
_JSON_BYTES = 1_000_000
_SLOWEST_BYTES_PER_SECOND = 10_000
"""A body that trickles in more slowly counts as stalled. Any working network is far quicker."""
_LOGGED_CHARACTERS = 500
_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class _LimitedBody:
    """A request's `receive`, which raises `HTTPException` once the body is too large or has stalled."""

    def __init__(self, receive: Receive, most_bytes: float, stall_seconds: float) -> None:
        self._receive = receive
        self._bytes_left = most_bytes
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


class _Reply:
    """A request's `send`, which adds the security headers and logs a refusal with its reason."""

    def __init__(self, send: Send, request: Request) -> None:
        self._send = send
        self._request = request
        self._refused_with = 0

    async def __call__(self, message: Message) -> None:
        method = self._request.method
        path = self._request.scope["path"]
        client = self._request.client
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message["headers"], *_HEADERS]}
            # "Not ready" and "there is none" are answers to a question, and pages and monitors ask all day.
            is_answer = method == "GET" and (message["status"] == 404 or path == "/ready")
            if message["status"] >= 400 and not is_answer:
                self._refused_with = message["status"]
        elif self._refused_with:
            reason = message.get("body", b"")[:_LOGGED_CHARACTERS].decode(errors="replace")
            request = f"{method} {path}"[:_LOGGED_CHARACTERS]
            _log.warning("refused with %d for %s: %s %s", self._refused_with, client and client.host, request, reason)
            self._refused_with = 0
        await self._send(message)


class RequestGuard:
    """Middleware that keeps out other sites and callers with no token, and limits uploads' size, time and number."""

    def __init__(self, app: ASGIApp, settings: StationSettings) -> None:
        self._app = app
        self._settings = settings
        self._uploads = 0

    def _refusal(self, request: Request, most_bytes: float) -> tuple[int, str] | None:
        headers = request.headers
        settings = self._settings
        path = request.scope["path"]
        host = headers.get("host", "")
        try:
            # A foreign name that points at loopback is how another site's page gets past the browser.
            if is_loopback(settings.host) and not is_loopback(urlsplit(f"//{host}").hostname or ""):
                return 403, "this station answers only to localhost"
            if "origin" in headers and urlsplit(headers["origin"]).netloc != host:
                return 403, "another site's page may not use this station"
        except ValueError:
            return 400, "the Host or Origin header is malformed"
        if settings.token and (path.startswith("/api/") or path == "/metrics"):
            given = headers.get("authorization", "").removeprefix("Bearer ") or request.cookies.get(COOKIE, "")
            if not secrets.compare_digest(given.encode(), settings.token.encode()):
                return 401, "send the station's token as 'Authorization: Bearer TOKEN'"
        if int(headers.get("content-length", 0)) > most_bytes:
            return 413, f"the request is over the limit of {most_bytes / 1e6:g} MB"
        if path in _UPLOADS and self._uploads >= settings.queue:
            return 503, "the station is overloaded: send it again in a moment"
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        upload = scope["path"] in _UPLOADS
        most_bytes = self._settings.upload_mb * 1e6 if upload else _JSON_BYTES
        request = Request(scope)
        reply = _Reply(send, request)
        if refusal := self._refusal(request, most_bytes):
            status, reason = refusal
            return await JSONResponse({"detail": reason}, status)(scope, receive, reply)
        self._uploads += upload
        try:
            await self._app(scope, _LimitedBody(receive, most_bytes, self._settings.timeout_seconds), reply)
        finally:
            self._uploads -= upload
