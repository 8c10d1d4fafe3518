import asyncio

import pytest
from starlette.exceptions import HTTPException

from flawline.server.guard import RequestGuard
from flawline.station.config import StationSettings

STALL_SECONDS = 0.5


def upload(chunks, pause_seconds):
    """Send chunks through a guard to an application that counts their bytes."""
    received = []

    async def receive():
        await asyncio.sleep(pause_seconds)
        return {"type": "http.request", "body": chunks[len(received)], "more_body": len(received) + 1 < len(chunks)}

    async def application(scope, receive, send):
        for _ in chunks:
            received.append(len((await receive())["body"]))

    scope = {"type": "http", "method": "POST", "path": "/api/inspect", "headers": [(b"host", b"localhost")]}
    asyncio.run(RequestGuard(application, StationSettings(timeout_seconds=STALL_SECONDS))(scope, receive, None))
    return sum(received)


def test_a_long_upload_that_keeps_coming_is_taken():
    assert upload([bytes(100_000)] * 40, STALL_SECONDS / 30) == 4_000_000


def test_an_upload_that_trickles_is_given_up_however_well_it_began():
    with pytest.raises(HTTPException, match="408"):
        upload([bytes(1_000_000), *[b"x"] * 60], STALL_SECONDS / 30)
