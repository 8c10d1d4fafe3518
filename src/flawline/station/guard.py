"""What a request must pass before its body is read."""

import secrets
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flawline.station.config import StationSettings, is_loopback

COOKIE = "flawline"
_UPLOADS = ("/api/inspect", "/api/teach", "/api/picture")
_JSON_BYTES = 1_000_000
_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class Guard:
    def __init__(self, app: ASGIApp, settings: StationSettings) -> None:
        self._app, self._settings, self._uploads = app, settings, 0

    def _refusal(self, request: Request, most_bytes: float) -> tuple[int, str] | None:
        headers, settings, path = request.headers, self._settings, request.scope["path"]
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
        left = self._settings.upload_mb * 1e6 if upload else _JSON_BYTES
        if refusal := self._refusal(Request(scope), left):
            return await JSONResponse({"detail": refusal[1]}, refusal[0])(scope, receive, send)

        async def counted() -> Message:
            nonlocal left
            message = await receive()
            if (left := left - len(message.get("body", b""))) < 0:
                raise HTTPException(413, "the request is over the station's limit")
            return message

        async def hardened(message: Message) -> None:
            await send({**message, "headers": [*message["headers"], *_HEADERS]} if "headers" in message else message)

        self._uploads += upload
        try:
            await self._app(scope, counted, hardened)
        finally:
            self._uploads -= upload
