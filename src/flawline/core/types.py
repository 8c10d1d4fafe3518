"""Short names for arrays and arguments."""

import os
from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type Image = NDArray[Any]
"""(H, W) grey or (H, W, 3) RGB."""
type Boxes = NDArray[Any]
"""(N, 4) half-open x0, y0, x1, y1 in pixels."""
type PathLike = str | os.PathLike[str]
type ImageSource = PathLike | Image
