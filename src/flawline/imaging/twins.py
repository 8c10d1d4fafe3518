"""Pairing images with their good twins."""

import os
from pathlib import Path

from flawline.core.errors import FlawlineError
from flawline.core.types import PathLike
from flawline.imaging.decode import list_images


class Twins:
    """A folder that holds each image's good twin under the same name, or one golden image for all."""

    def __init__(self, reference: PathLike) -> None:
        self.path = Path(reference)
        if not self.path.exists():
            raise FlawlineError(reference, "does not exist", "Name a folder of good twins, or one golden image")
        self.golden = not self.path.is_dir()
        self._by_stem: dict[str, list[Path]] = {}
        for twin in map(Path, () if self.golden else list_images([reference])):
            self._by_stem.setdefault(twin.stem.casefold(), []).append(twin)

    def of(self, image: PathLike) -> Path:
        """Return an image's twin, or where a missing one should lie. Of namesakes, the one in like folders wins."""
        if self.golden:
            return self.path
        own = Path(image)
        namesakes = self._by_stem.get(own.stem.casefold(), [self.path / own.name])
        return max(
            namesakes, key=lambda twin: len(os.path.commonprefix([twin.parent.parts[::-1], own.parent.parts[::-1]]))
        )
