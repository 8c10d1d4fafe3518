"""Basler cameras, through pypylon."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pypylon import genicam, pylon

from flawline.core.errors import FlawlineError
from flawline.core.types import Image
from flawline.station.config import BaslerSettings
from flawline.station.sources.camera import FrameLost

_TRANSPORTS = {"usb": "BaslerUsb", "gige": "BaslerGigE", "emulator": "BaslerCamEmu"}
_TIMEOUT_MS = 3000


class BaslerCamera:
    live = True

    def __init__(self, settings: BaslerSettings) -> None:
        self._name = f"camera {settings.serial}"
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
        device.StartGrabbing(pylon.GrabStrategy_OneByOne)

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
        self._check()
        with self._talking(), self.device.RetrieveResult(timeout_ms, pylon.TimeoutHandling_Return) as result:
            if not result.IsValid():
                return None
            if not result.GrabSucceeded() or result.GetNumberOfSkippedImages():
                raise FrameLost(self._name, "lost all or part of a frame", "Check its cable and bandwidth")
            return self._converter.Convert(result).GetArray()

    def grab(self) -> Image:
        # A frame that came too late for the last trigger must not answer this one.
        while self.next_frame(0) is not None:
            pass
        with self._talking():
            self.device.WaitForFrameTriggerReady(_TIMEOUT_MS, pylon.TimeoutHandling_ThrowException)
            self.device.ExecuteSoftwareTrigger()
        if (frame := self.next_frame(_TIMEOUT_MS)) is None:
            raise FrameLost(self._name, "sent no frame for its trigger", "Check its cable and exposure time")
        return frame

    def _check(self) -> None:
        if self.device.IsCameraDeviceRemoved() or not self.device.IsGrabbing():
            raise FlawlineError(self._name, "is lost", "Check its cable and power")

    def idle(self) -> None:
        self._check()
        time.sleep(0.1)

    def close(self) -> None:
        with suppress(genicam.GenericException):
            self.device.DestroyDevice()
