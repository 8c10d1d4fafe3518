"""An image with what is known to be true of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from flawline.core.defects import Defects

type Status = Literal["good", "defective", "unlabelled"]
type Split = Literal["train", "val", "test"]


@dataclass(frozen=True, slots=True)
class Sample:
    """A labelled image. A defective one may have no boxes: its defects' places are then unknown."""

    image: Path
    status: Status
    defects: Defects
    group: str = ""
    """The physical part; empty where the labels do not say."""
    size: tuple[int, int] | None = None
    """Width and height as the label file states them."""
    split: Split | None = None

    @property
    def fully_labelled(self) -> bool:
        """Whether everything outside the boxes is known to be good."""
        return self.status == "good" or len(self.defects) > 0
