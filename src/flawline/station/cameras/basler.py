"""Basler cameras, through pypylon."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pypylon import genicam, pylon

from flawline.core.errors import FlawlineError
from flawline.core.types import Image
from flawline.station.cameras.camera import FrameLost
from flawline.station.config import BaslerSettings

_TRANSPORTS = {"usb": "BaslerUsb", "gige": "BaslerGigE", "emulator": "BaslerCamEmu"}
_TIMEOUT_MS = 3000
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
        """Return how many frames are missing between the last id and this one."""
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
    """A `Camera`. Its triggers are taken one at a time."""

    live = True
    overlaps_triggers = False

    def __init__(self, settings: BaslerSettings) -> None:
        self._name = f"camera {settings.serial}"
        self._gige = settings.transport == "gige"
        self._lock = threading.Lock()
        self._after_gap: Image | None = None
        with self._talking():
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
        values = {"PixelFormat": settings.pixel_format, "ExposureTime": settings.exposure_us, "Gain": settings.gain_db}
        values |= {"TriggerSelector": "FrameStart", "TriggerMode": "Off" if settings.trigger == "passing" else "On"}
        values |= {"TriggerSource": None if settings.trigger == "passing" else settings.trigger.capitalize()}
        for name, value in values.items():
            if value is not None:
                device.GetNodeMap().GetNode(name).SetValue(value)
        format = device.PixelFormat.Value
        self._converter = pylon.ImageFormatConverter()
        grey = pylon.PixelType_Mono8 if format == "Mono8" else pylon.PixelType_Mono16
        self._converter.OutputPixelFormat = grey if format.startswith("Mono") else pylon.PixelType_RGB8packed
        self._converter.OutputBitAlignment.Value = pylon.OutputBitAlignment_MsbAligned
        self._start()

    def _start(self) -> None:
        self._block_ids = BlockIds(self._gige)
        self.device.StartGrabbing(pylon.GrabStrategy_OneByOne)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except genicam.GenericException as error:
            cause = str(error).partition(" : ")[0].strip().rstrip(".")[:200]
            raise FlawlineError(
                self._name, f"failed ({cause})", "Check its cable, serial number and settings"
            ) from error

    def next_frame(self, timeout_ms: int = 200) -> Image | None:
        kept = self._after_gap
        self._after_gap = None
        if kept is not None:
            return kept
        lost, frame = self._retrieve(timeout_ms)
        if lost:
            self._after_gap = frame
            cause = "lost all or part of a frame" if lost == 1 else f"lost {lost} frames"
            raise FrameLost(self._name, cause, "Check its cable and bandwidth", lost)
        return frame

    def _retrieve(self, timeout_ms: int) -> tuple[int, Image | None]:
        """Return how many frames have been lost since the last call, and the frame that came, if it is complete."""
        self._check()
        with self._talking(), self.device.RetrieveResult(timeout_ms, pylon.TimeoutHandling_Return) as result:
            if not result.IsValid():
                return 0, None
            # Skipped images leave a gap in the ids too, but not every camera has ids.
            dropped = max(self._block_ids.gap_before(result.GetBlockID()), result.GetNumberOfSkippedImages())
            if not result.GrabSucceeded():
                return dropped + 1, None
            return dropped, self._converter.Convert(result).GetArray()

    def grab(self) -> Image:
        with self._lock:
            # Whatever came or was lost before this trigger belongs to an earlier one, which has had its error.
            lost, frame = self._retrieve(0)
            while lost or frame is not None:
                lost, frame = self._retrieve(0)
            with self._talking():
                self.device.WaitForFrameTriggerReady(_TIMEOUT_MS, pylon.TimeoutHandling_ThrowException)
                self.device.ExecuteSoftwareTrigger()
            if (frame := self._retrieve(_TIMEOUT_MS)[1]) is None:
                with self._talking():  # The frame may still be on its way, and must not answer the next trigger.
                    self.device.StopGrabbing()
                    self._start()
                raise FrameLost(self._name, "sent no whole frame for its trigger", "Check its cable and exposure time")
            return frame

    def _check(self) -> None:
        if self.device.IsCameraDeviceRemoved() or not self.device.IsGrabbing():
            raise FlawlineError(self._name, "is lost", "Check its cable and power")

    def idle(self) -> None:
        with self._lock:
            self._check()
        time.sleep(0.1)

    def close(self) -> None:
        with self._lock, suppress(genicam.GenericException):
            self.device.DestroyDevice()
