"""Short names for arrays and arguments."""

import os
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Image: TypeAlias = NDArray[Any]
"""(H, W) grey or (H, W, 3) RGB."""
Boxes: TypeAlias = NDArray[Any]
"""(N, 4) half-open x0, y0, x1, y1 in pixels."""
PathLike: TypeAlias = str | os.PathLike[str]
ImageSource: TypeAlias = PathLike | Image
