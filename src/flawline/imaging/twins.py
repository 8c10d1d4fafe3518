"""Pairing images with their good twins."""

import os
from pathlib import Path

from flawline.core.errors import FlawlineError
from flawline.core.types import PathLike
from flawline.imaging.decode import list_images


class Twins:
    """A folder that holds each image's good twin under the same name, or one golden image for all.

    Raises `FlawlineError` if `reference` does not exist, or is a folder without images.
    """

    def __init__(self, reference: PathLike) -> None:
        self.path = Path(reference)
        if not self.path.exists():
            raise FlawlineError(reference, "does not exist", "Name a folder of good twins, or one golden image")
        self.golden = not self.path.is_dir()
        self._by_stem: dict[str, list[Path]] = {}
        if not self.golden:
            for twin in map(Path, list_images([reference])):
                self._by_stem.setdefault(twin.stem.casefold(), []).append(twin)

    def of(self, image: PathLike) -> Path:
        """Return an image's twin, or where a missing one should lie. Of namesakes, the one in like folders wins."""
        if self.golden:
            return self.path
        path = Path(image)

        def shared_folder_names(twin: Path) -> int:
            return len(os.path.commonprefix([twin.parent.parts[::-1], path.parent.parts[::-1]]))

        namesakes = self._by_stem.get(path.stem.casefold(), [self.path / path.name])
        return max(namesakes, key=shared_folder_names)
