"""Basler cameras, through pypylon."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pypylon import genicam, pylon

from flawline.core.errors import FlawlineError
from flawline.core.types import Image
from flawline.station.cameras.camera import IDLE_SECONDS, FrameLost
from flawline.station.config import BaslerSettings

_TRANSPORTS = {"usb": "BaslerUsb", "gige": "BaslerGigE", "emulator": "BaslerCamEmu"}
_TIMEOUT_MS = 3000
"""A software trigger waits this long for the camera to be ready, and as long again for its frame."""
_POLL_MS = 200
"""A wait for a frame ends this soon, so that a stop is noticed."""
_CAUSE_CHARACTERS = 200
"""pylon's messages are cut to this length, to fit in an alarm."""
_INVALID_BLOCK_ID = 2**64 - 1
_LAST_GIGE_BLOCK_ID = 65535


class BlockIds:
    """Finds dropped frames from the numbers that a camera gives them.

    USB cameras count from 0. GigE cameras count from 1, start again after 65535 unless they use extended ids, and
    give 0 if they do not count at all.
    """

    def __init__(self, gige: bool) -> None:
        self._gige = gige
        self._last: int | None = None

    def gap_before(self, block_id: int) -> int:
        """Return how many frames are missing between the last id and this one.

        >>> block_ids = BlockIds(gige=True)
        >>> [block_ids.gap_before(block_id) for block_id in (65534, 65535, 2)]
        [0, 0, 1]
        """
        last = self._last
        if block_id == _INVALID_BLOCK_ID or (self._gige and block_id == 0):
            self._last = None if last is None else last + 1
            return 0
        self._last = block_id
        if last is None:
            return 0
        wrapped = self._gige and last - block_id > _LAST_GIGE_BLOCK_ID // 2
        return (block_id - last - 1) % _LAST_GIGE_BLOCK_ID if wrapped else max(0, block_id - last - 1)


class BaslerCamera:
    """A `Camera` that takes its triggers one at a time. Raises `FlawlineError` if it cannot be opened or set up."""

    live = True
    overlaps_triggers = False

    def __init__(self, settings: BaslerSettings) -> None:
        self._name = f"camera {settings.serial}"
        self._gige = settings.transport == "gige"
        self._lock = threading.Lock()
        self._frame_after_gap: Image | None = None
        with self._translating_errors():
            # With its transport named, pylon searches no other: a USB camera causes no network traffic.
            wanted = pylon.DeviceInfo()
            wanted.SetDeviceClass(_TRANSPORTS[settings.transport])
            wanted.SetSerialNumber(settings.serial)
            self.device = pylon.InstantCamera(pylon.TlFactory.GetInstance().CreateDevice(wanted))
            try:
                self._set_up(settings)
            except BaseException:
                self.close()
                raise

    def _set_up(self, settings: BaslerSettings) -> None:
        device = self.device
        device.Open()
        free_running = settings.trigger == "passing"
        features = {
            "PixelFormat": settings.pixel_format,
            "ExposureTime": settings.exposure_us,
            "Gain": settings.gain_db,
            "TriggerSelector": "FrameStart",
            "TriggerMode": "Off" if free_running else "On",
            "TriggerSource": None if free_running else settings.trigger.capitalize(),
        }
        for name, value in features.items():
            if value is not None:
                device.GetNodeMap().GetNode(name).SetValue(value)
        self._converter = _converter_for(device.PixelFormat.Value)
        self._start()

    def _start(self) -> None:
        self._block_ids = BlockIds(self._gige)
        self.device.StartGrabbing(pylon.GrabStrategy_OneByOne)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except genicam.GenericException as error:
            cause = str(error).partition(" : ")[0].strip().rstrip(".")[:_CAUSE_CHARACTERS]
            raise FlawlineError(
                self._name, f"failed ({cause})", "Check its cable, serial number and settings"
            ) from error

    def next_frame(self, timeout_ms: int = _POLL_MS) -> Image | None:
        """Return the next frame, or None after `timeout_ms`. Raises `FrameLost` in the place of lost ones."""
        kept = self._frame_after_gap
        self._frame_after_gap = None
        if kept is not None:
            return kept
        lost, frame = self._retrieve(timeout_ms)
        if lost:
            self._frame_after_gap = frame
            cause = "lost all or part of a frame" if lost == 1 else f"lost {lost} frames"
            raise FrameLost(self._name, cause, "Check its cable and bandwidth", lost)
        return frame

    def _retrieve(self, timeout_ms: int) -> tuple[int, Image | None]:
        """Return how many frames have been lost since the last call, and the frame that came, if it is complete."""
        self._require_connection()
        with self._translating_errors(), self.device.RetrieveResult(timeout_ms, pylon.TimeoutHandling_Return) as result:
            if not result.IsValid():
                return 0, None
            # Skipped images leave a gap in the ids too, but not every camera has ids.
            dropped = max(self._block_ids.gap_before(result.GetBlockID()), result.GetNumberOfSkippedImages())
            if not result.GrabSucceeded():
                return dropped + 1, None
            return dropped, self._converter.Convert(result).GetArray()

    def grab(self) -> Image:
        """Trigger the camera, and return that frame. Raises `FrameLost` if it does not come whole."""
        with self._lock:
            # Whatever came or was lost before this trigger belongs to an earlier one, which has had its error.
            lost, frame = self._retrieve(0)
            while lost or frame is not None:
                lost, frame = self._retrieve(0)
            with self._translating_errors():
                self.device.WaitForFrameTriggerReady(_TIMEOUT_MS, pylon.TimeoutHandling_ThrowException)
                self.device.ExecuteSoftwareTrigger()
            if (frame := self._retrieve(_TIMEOUT_MS)[1]) is None:
                with (
                    self._translating_errors()
                ):  # The frame may still be on its way, and must not answer the next trigger.
                    self.device.StopGrabbing()
                    self._start()
                raise FrameLost(self._name, "sent no whole frame for its trigger", "Check its cable and exposure time")
            return frame

    def _require_connection(self) -> None:
        if self.device.IsCameraDeviceRemoved() or not self.device.IsGrabbing():
            raise FlawlineError(self._name, "is lost", "Check its cable and power")

    def idle(self) -> None:
        """Pause, or raise `FlawlineError` if the camera is gone."""
        with self._lock:
            self._require_connection()
        time.sleep(IDLE_SECONDS)

    def close(self) -> None:
        """Let go of the device."""
        with self._lock, suppress(genicam.GenericException):
            self.device.DestroyDevice()


def _converter_for(pixel_format: str) -> pylon.ImageFormatConverter:
    """Return a converter to 8-bit grey, to 16-bit grey over the whole range, or to 8-bit RGB."""
    converter = pylon.ImageFormatConverter()
    if pixel_format == "Mono8":
        converter.OutputPixelFormat = pylon.PixelType_Mono8
    elif pixel_format.startswith("Mono"):
        converter.OutputPixelFormat = pylon.PixelType_Mono16
    else:
        converter.OutputPixelFormat = pylon.PixelType_RGB8packed
    converter.OutputBitAlignment.Value = pylon.OutputBitAlignment_MsbAligned
    return converter
