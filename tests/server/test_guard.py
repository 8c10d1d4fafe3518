import asyncio
from contextlib import closing

import httpx
import pytest
from starlette.exceptions import HTTPException

from flawline.server.app import make_app
from flawline.server.guard import RequestGuard
from flawline.station.config import StationSettings
from flawline.station.line import Line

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


def test_the_status_tells_of_each_refused_part_but_not_of_strangers(plate_file, tmp_path):
    async def send_parts(line):
        receiving = asyncio.Event()

        async def stalling():
            receiving.set()
            yield b"--x\r\n"
            await asyncio.Event().wait()

        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(make_app(line)), base_url="http://localhost"
        ) as client:

            async def refusal_after(request, status):
                assert (await request).status_code == status
                return (await client.get("/api/status")).json()["refusal"]

            assert await refusal_after(client.post("/api/inspect", headers={"origin": "null"}), 403) is None
            assert await refusal_after(client.post("/api/picture", content=bytes(2000)), 413) is None
            assert "over the limit" in await refusal_after(client.post("/api/inspect", content=bytes(2000)), 413)
            assert "no camera" in await refusal_after(client.post("/api/trigger"), 409)
            multipart = {"content-type": "multipart/form-data; boundary=x"}
            stalled = asyncio.create_task(client.post("/api/inspect", content=stalling(), headers=multipart))
            await receiving.wait()
            assert (await client.post("/api/inspect")).status_code == 503 and "overloaded" in line.refusal
            assert "stalled" in await refusal_after(stalled, 408)

    settings = StationSettings(data_dir=str(tmp_path), upload_mb=0.001, queue=1, timeout_seconds=STALL_SECONDS)
    with closing(Line(plate_file, settings)) as line:
        asyncio.run(send_parts(line))
