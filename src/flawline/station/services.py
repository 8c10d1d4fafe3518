"""Running the sources and links that the settings name: folder, camera, PLC and MQTT."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from flawline.core.extras import require_extra
from flawline.station.cameras.camera import Camera
from flawline.station.cameras.feed import run_camera
from flawline.station.cameras.folder import watch_folder
from flawline.station.cameras.video import VideoCamera
from flawline.station.line import Line
from flawline.station.mqtt import publish_results
from flawline.station.plc.modbus import ModbusServer

Service = Callable[[threading.Event], None]
"""Runs on a thread of its own until the event is set."""
_STOP_SECONDS = 10
"""A stopping station waits this long for each service, which outlasts a camera's timeouts."""
_log = logging.getLogger(__name__)


def _services(line: Line, simulated: Callable[[], Camera] | None) -> dict[str, Service]:
    settings = line.settings
    services: dict[str, Service] = {}
    if settings.folder:
        services["folder"] = partial(watch_folder, line, settings.folder)
    if settings.video:
        services["camera"] = partial(
            run_camera, line, partial(VideoCamera, settings.video.source), settings.video.trigger, "video"
        )
    if settings.basler:
        require_extra("basler", "[basler]")
        from flawline.station.cameras.basler import BaslerCamera

        services["camera"] = partial(
            run_camera, line, partial(BaslerCamera, settings.basler), settings.basler.trigger, "basler"
        )
    if simulated:
        services["camera"] = partial(run_camera, line, simulated, "Line1", "conveyor")
    if settings.mqtt:
        services["mqtt"] = partial(publish_results, line, settings.mqtt)
    if "camera" in services:
        line.faults["camera"] = "the camera is not connected yet"
    return services


@asynccontextmanager
async def running(line: Line, simulated: Callable[[], Camera] | None = None) -> AsyncIterator[None]:
    """Run the line's sources and links for the length of the block. One that breaks takes Ready down with it.

    `simulated` connects a camera to use in the place of the settings' own. Raises `FlawlineError` if the PLC's port is
    taken or a camera's extra is not installed.
    """
    stop = threading.Event()

    def supervise(name: str, service: Service) -> None:
        try:
            service(stop)
        except Exception as error:
            _log.exception("the %s service has failed", name)
            line.faults[name] = f"the {name} service has failed ({error!r}): restart the station"

    threads = [
        threading.Thread(target=supervise, args=(name, service), name=name, daemon=True)
        for name, service in _services(line, simulated).items()
    ]
    async with AsyncExitStack() as stack:
        if line.settings.plc:
            plc = ModbusServer(line, line.settings.plc)
            await plc.start()
            stack.push_async_callback(plc.stop)
        for thread in threads:
            thread.start()
            stack.push_async_callback(asyncio.to_thread, thread.join, _STOP_SECONDS)
        stack.callback(stop.set)
        yield
