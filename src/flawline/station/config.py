"""The station's settings file."""

import ipaddress
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, ValidationError, model_validator

from flawline.core.errors import FlawlineError
from flawline.core.files import parse_toml, read_settings_text
from flawline.core.settings import Settings, first_complaint

Port = Annotated[int, Field(ge=1, le=65535)]


def is_loopback(host: str) -> bool:
    """Return whether a host name or address means this computer alone.

    >>> is_loopback("[::1]"), is_loopback("0.0.0.0")
    (True, False)
    """
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class FolderSettings(Settings):
    """The `[folder]` table: a folder whose new images are inspected."""

    path: str
    settle_seconds: PositiveFloat = 0.5
    """A file is taken once it has not changed for this long."""


class VideoSettings(Settings):
    """The `[video]` table: a camera or recording that OpenCV reads."""

    source: str | int
    """A file, an rtsp:// address, or a USB camera's number."""
    trigger: Literal["passing", "software"] = "passing"


class BaslerSettings(Settings):
    """The `[basler]` table. What is None stays as the camera has it."""

    serial: str
    transport: Literal["usb", "gige", "emulator"] = "usb"
    trigger: Literal["passing", "software", "Line1", "Line2", "Line3", "Line4"] = "software"
    exposure_us: PositiveFloat | None = None
    gain_db: float | None = None
    pixel_format: str | None = None


class PlcSettings(Settings):
    """The `[plc]` table: where the Modbus TCP server listens, and how long a result may take from its trigger."""

    host: str = "127.0.0.1"
    port: Port = 5020
    deadline_ms: PositiveFloat = 1000


class MqttSettings(Settings):
    """The `[mqtt]` table: the broker, and the prefix of the station's topics."""

    host: str
    port: Port = 1883
    topic: str = Field("flawline", pattern=r"^[^#+]+$")
    username: str | None = None
    password: str | None = None
    tls: bool = False


class StationSettings(Settings):
    """A whole settings file. docs/station.md explains each key."""

    host: str = "127.0.0.1"
    port: Port = 8000
    token: str | None = Field(None, min_length=16, pattern=r"^[\w.~-]+$")
    data_dir: str = "flawline-data"
    recipes: tuple[str, ...] = ()
    """Further models or recipes to switch to."""
    image_budget_mb: PositiveFloat = 10_000
    ok_images: int = Field(200, ge=1)
    upload_mb: PositiveFloat = 200
    queue: int = Field(16, ge=1, le=1000)
    timeout_seconds: PositiveFloat = 60
    reject_alarm: float = Field(0.25, gt=0, le=1)
    folder: FolderSettings | None = None
    video: VideoSettings | None = None
    basler: BaslerSettings | None = None
    plc: PlcSettings | None = None
    mqtt: MqttSettings | None = None

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if not is_loopback(self.host) and not self.token:
            raise ValueError("a host other than loopback needs a token of at least 16 characters")
        if self.video and self.basler:
            raise ValueError("a station has one camera: keep [video] or [basler]")
        camera = self.video or self.basler
        if self.plc and not (camera and camera.trigger == "software"):
            raise ValueError('[plc] needs a [video] or [basler] camera with trigger = "software"')
        return self


def read_settings(path: Path | None, **overrides: object) -> StationSettings:
    """Return a file's settings, or the defaults if `path` is None. Its paths are taken from its own folder.

    Each of the `overrides` that is not None replaces the file's value. Raises `FlawlineError` if the file cannot be
    read, or if a setting is unknown, out of range or unsafe.
    """
    try:
        document = parse_toml(read_settings_text(path), path) if path else {}
        settings = StationSettings.model_validate(
            document | {key: value for key, value in overrides.items() if value is not None}
        )
    except ValidationError as error:
        raise FlawlineError(path or "serve", first_complaint(error), "See docs/station.md") from error

    def resolved(name: str) -> str:
        folder = path.parent if path else Path()
        return str((folder / name.replace("\\", "/")).resolve())

    changes: dict[str, object] = {
        "data_dir": resolved(settings.data_dir),
        "recipes": tuple(map(resolved, settings.recipes)),
    }
    if settings.folder:
        watched = resolved(settings.folder.path)
        if Path(watched).is_relative_to(Path(resolved(settings.data_dir), "images")):
            cause = f"[folder] watches {watched}, where the station stores its own images"
            raise FlawlineError(path or "serve", cause, "Choose another path or another data_dir")
        changes["folder"] = settings.folder.model_copy(update={"path": watched})
    if settings.video and isinstance(source := settings.video.source, str) and "://" not in source:
        changes["video"] = settings.video.model_copy(
            update={"source": int(source) if source.isdigit() else resolved(source)}
        )
    return settings.model_copy(update=changes)
