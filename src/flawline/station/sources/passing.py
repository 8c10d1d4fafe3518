"""Picking from a stream of frames one for each part that passes."""

from dataclasses import dataclass

import cv2
import numpy as np

from flawline.core.types import Array, Image
from flawline.imaging.light import exposure

_CELLS = 80
_LEAST_CELLS = 12
_STANDS_OUT = 0.2
"""A part differs from the empty belt by this share of the belt's light, or of mid grey if the belt is dark."""
_STILL_FRAMES = 8
_FIXTURE_FRAMES = 300


@dataclass
class _Track:
    cells: Array
    off_centre: float = np.inf
    best: tuple[Image, Array] | None = None
    """The frame in which it lay nearest the centre, and the other parts' cells then; None once it is reported."""
    whole: bool = False
    waited: int = 0
    age: int = 0


class Passing:
    """The first frame must show the empty belt. Between frames a part must move less than its own length."""

    def __init__(self) -> None:
        self._belt: Image | None = None
        self._tracks: list[_Track] = []

    def see(self, frame: Image) -> list[Image]:
        """Return the frames of the parts that have now passed the centre, stopped, or left."""
        step = max(frame.shape[:2]) / _CELLS
        size = max(3, round(frame.shape[1] / step)), max(3, round(frame.shape[0] / step))
        small = cv2.blur(cv2.resize(frame, size, interpolation=cv2.INTER_AREA).astype(np.float32), (3, 3)).reshape(
            *size[::-1], -1
        )
        if self._belt is None or self._belt.shape != frame.shape:
            self._belt, self._small, self._held, self._tracks = frame, small, np.zeros(size[::-1]), []
        level = max(exposure(self._small), 100.0 if frame.dtype == np.uint8 else 0.0)
        apart = np.abs(small - self._small).max(2) > _STANDS_OUT * level
        # What never moves becomes belt; so does a slow change of light.
        self._held = (self._held + 1) * apart
        self._small = (
            self._small
            + (small - self._small) * np.where(self._held > _FIXTURE_FRAMES, 1, 0.02 * ~_grown(apart))[..., None]
        )
        count, numbers = cv2.connectedComponents(
            cv2.morphologyEx(apart.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        )
        blobs = [own for number in range(1, count) if (own := numbers == number).sum() >= _LEAST_CELLS]
        self._belt = self._belt if blobs else frame
        earlier, self._tracks, due = self._tracks, [], []
        for blob in blobs:
            shared = [int((track.cells & blob).sum()) for track in earlier]
            track = earlier.pop(int(np.argmax(shared))) if any(shared) else _Track(blob)
            others = np.any([own for own in blobs if own is not blob] or [blob & False], axis=0)
            self._tracks.append(track)
            due += [track] if self._follow(track, blob, frame, others) else []
        return self._pictures([*(track for track in earlier if track.age > 1), *due])

    def finish(self) -> list[Image]:
        """Return the frames of the parts that are still in view when the stream ends."""
        return self._pictures(self._tracks)

    @staticmethod
    def _follow(track: _Track, blob: Array, frame: Image, others: Array) -> bool:
        off_centre = float(np.linalg.norm(np.argwhere(blob).mean(0) - (np.array(blob.shape) - 1) / 2))
        track.cells, track.age, track.waited = blob, track.age + 1, track.waited + 1
        if off_centre < track.off_centre - 0.3 and (track.best or track.age == 1):
            track.off_centre, track.best, track.waited = off_centre, (frame, others), 0
            track.whole = blob[1:-1, 1:-1].sum() == blob.sum()
        return off_centre > track.off_centre + 2 or (track.whole and track.waited >= _STILL_FRAMES)

    def _pictures(self, tracks: list[_Track]) -> list[Image]:
        """Other parts are painted over with the belt: each gets a verdict of its own."""
        pictures = []
        for track in tracks:
            if track.best and self._belt is not None:
                (frame, others), track.best = track.best, None
                hidden = cv2.resize(
                    _grown(others).astype(np.uint8), frame.shape[1::-1], interpolation=cv2.INTER_NEAREST
                )
                pictures.append(cv2.copyTo(self._belt, hidden, frame.copy()))
        return pictures


def _grown(cells: Array) -> Array:
    return cv2.dilate(cells.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
