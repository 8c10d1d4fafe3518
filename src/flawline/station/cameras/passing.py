"""Picking from a stream of frames one for each part that passes."""

from collections import Counter
from copy import replace
from dataclasses import dataclass

import cv2
import numpy as np

from flawline.core.types import Array, Image
from flawline.station.cameras.belt import FRAGMENT_SHARE, BeltBackground, borders
from flawline.station.cameras.motion import belt_shift, shifted

Sighting = Image | str
"""A part's picture, or in words why something that passed has none."""

_MIN_PART_CELLS = 100
"""Anything smaller is dirt."""
_MIN_TRACK_OVERLAP = 0.3
"""A blob continues a track if they share this much of the smaller one."""
_MAX_GROWTH = 1.4
"""A whole part's blob that grows to more than this many times its area has met something else."""
_CLOSER_CELLS = 0.25
"""A step towards the centre that is more than noise."""
_MOVED_CELLS = 3
"""A move that is more than a flickering outline."""
_STILL_FRAMES = 12
"""A whole part that comes no closer to the centre for this long has stopped."""
_FIXTURE_FRAMES = 300
"""What appears in its place, as a change of light does, and stays this long, becomes belt."""
_TRAVEL_AXIS_SHARE = 0.3
"""Parts come and go through the borders of an axis that has this share of the belt's speed."""
_ROW_VIEWS = 2
"""A row of touching parts may never end, so it is an `error` each time it has travelled this many views."""

_NEVER_WHOLE = "something passed that was never wholly in view: parts touch, are too long, or move too fast"
_TOO_FAST = "parts move too far between frames to be told apart, so some may have passed unseen"
_TANGLED = "parts ran into each other and cannot be told apart"
_NOT_EMPTY = "the belt was not empty at the start, so a part may have passed unseen"


@dataclass(frozen=True)
class _View:
    """A frame that shows a part whole."""

    frame: Image
    number: int
    blob: Array
    others: Array
    off_centre: float


@dataclass
class _Track:
    """One object, followed from frame to frame."""

    cells: Array
    first_cells: Array
    age: int = 0
    peak_area: int = 0
    whole_area: int = 0
    """Its area when it was last seen whole before its report, or 0."""
    best: _View | None = None
    reported: bool = False
    tangled: bool = False
    """It holds a part that has been reported, and something else."""
    travelled: float = 0.0
    """Cells that the belt has moved while it was not whole."""

    @property
    def has_moved(self) -> bool:
        first, latest = (cv2.boundingRect(cells.astype(np.uint8)) for cells in (self.first_cells, self.cells))
        return bool(np.abs(np.subtract(first, latest)).max() > _MOVED_CELLS)

    @property
    def withdrew(self) -> bool:
        """Whether it went back the way it came, as a hand or a gripper does."""
        return borders(self.cells) == borders(self.first_cells) and self.cells.sum() < self.peak_area / 2


class PartTracker:
    """Gives one sighting for each part, at any speed and in any direction. The first frame must show the empty belt.

    A part's picture is the frame in which it lies whole and nearest the centre, with other parts painted over.
    """

    def __init__(self) -> None:
        self._belt: BeltBackground | None = None
        self._tracks: list[_Track] = []
        self._speed: Array | None = None
        """The belt's, in cells a frame."""
        self._shift: Array | None = None
        """The belt's, in cells since the last frame."""
        self._heading = np.zeros(2)
        self._frames = 0
        self._has_fixtures = False
        self._due: list[_View] = []
        self._errors: list[str] = []

    def update(self, frame: Image, elapsed: int = 1) -> list[Sighting]:
        """Return the parts that have now passed the centre, stopped, or left, in the order of their passing.

        `elapsed` is the number of frame intervals since the last frame: more than 1 if frames were lost.
        """
        if self._belt is None or self._belt.shape != frame.shape:
            unfinished = self.finish()
            self._belt = BeltBackground(frame)
            self._speed = None
            return unfinished
        self._frames += 1
        blobs = self._belt.find_blobs(frame)
        covered = np.logical_or.reduce(blobs)
        self._estimate_motion(blobs, covered, elapsed)
        self._tracks = self._associate(blobs, covered)
        self._tracks = [track for track in self._tracks if not self._becomes_belt(self._belt, track, frame)]
        for track in self._tracks:
            self._follow(track, frame, covered)
        return self._sightings()

    def finish(self) -> list[Sighting]:
        """Return the parts that are still in view when the stream ends."""
        for track in self._tracks:
            self._end(track)
        self._tracks = []
        return self._sightings()

    def _estimate_motion(self, blobs: list[Array], covered: Array, elapsed: int) -> None:
        """Update the belt's shift, speed and heading. With nothing to compare, it keeps its speed."""
        self._shift = None if self._speed is None else self._speed * elapsed
        if blobs and self._tracks:
            before = np.logical_or.reduce([track.cells for track in self._tracks])
            self._shift = belt_shift(before, covered, self._shift, any(map(self._is_leaving, self._tracks)))
            self._speed = self._shift / elapsed
        if self._shift is not None and self._shift.any():
            self._heading = self._shift

    def _is_leaving(self, track: _Track) -> bool:
        """Return whether the belt is taking a part that has been whole over the border of the view."""
        if self._shift is None or not track.whole_area:
            return False
        return bool(
            shifted(track.cells, self._shift).sum() < track.cells.sum() or borders(track.cells) & self._travel_borders()
        )

    def _associate(self, blobs: list[Array], covered: Array) -> list[_Track]:
        """Return a track for each blob, and end the tracks that no blob continues."""
        places = [self._expected_place(track, covered) for track in self._tracks]
        parents = [[number for number, place in enumerate(places) if _overlap(place, blob)] for blob in blobs]
        children = Counter(number for numbers in parents for number in numbers)
        for number, track in enumerate(self._tracks):
            if not children[number]:
                self._end(track)
            elif children[number] > 1 and self._is_leaving(track):
                self._report(track)  # The border has cut it into pieces.
            elif children[number] > 1 and not track.reported:
                track.best = None
                track.whole_area = 0
        return [
            self._continued([self._tracks[number] for number in numbers], blob)
            for numbers, blob in zip(parents, blobs, strict=True)
        ]

    def _expected_place(self, track: _Track, covered: Array) -> Array:
        """Return where the belt has taken a track, unless it has plainly stayed behind."""
        if self._shift is None:
            return track.cells
        carried = shifted(track.cells, self._shift)
        stayed = carried.any() and (carried & covered).sum() < _MIN_TRACK_OVERLAP * carried.sum()
        return track.cells if stayed else carried

    def _continued(self, parents: list[_Track], blob: Array) -> _Track:
        """Return the track of a blob that these tracks have run into."""
        area = blob.sum()
        parts = [track for track in parents if track.whole_area > (0 if track.reported else FRAGMENT_SHARE * area)]
        pieces = [track for track in parents if not track.whole_area]
        unidentified = replace(max(pieces, key=lambda track: track.age), cells=blob) if pieces else _Track(blob, blob)
        if not parts:
            return replace(unidentified, tangled=any(track.tangled for track in parents))
        known_area = sum(track.whole_area for track in parts)
        if len(parts) == 1 and area <= _MAX_GROWTH * known_area:
            return replace(parts[0], cells=blob)
        for track in parts:
            self._report(track)
        if area <= _MAX_GROWTH * known_area:
            return replace(parts[0], cells=blob, whole_area=known_area)
        return replace(unidentified, tangled=True)

    def _becomes_belt(self, belt: BeltBackground, track: _Track, frame: Image) -> bool:
        """Take a fixture, or the ghost of something that has left, into the background; return whether it was one."""
        if track.age > _FIXTURE_FRAMES and not track.has_moved:
            self._has_fixtures = True
            self._end(track)
        elif track.reported or track.cells.sum() < _MIN_PART_CELLS or not belt.is_ghost(track.cells):
            return False
        elif not self._has_fixtures:
            self._errors.append(_NOT_EMPTY)
        belt.absorb(track.cells, frame)
        return True

    def _follow(self, track: _Track, frame: Image, covered: Array) -> None:
        """Keep a track's best view, and report it once the part has passed the centre or stopped."""
        area = int(track.cells.sum())
        track.age = track.age + 1
        track.peak_area = max(track.peak_area, area)
        if track.reported or area < _MIN_PART_CELLS:
            return
        if track.age == 2 and self._came_from_nowhere(track):
            self._errors.append(_TOO_FAST)
        off_centre = float(np.linalg.norm(_from_centre(track.cells)))
        if track.best and off_centre > track.best.off_centre + _MOVED_CELLS:
            self._report(track)
        elif borders(track.cells) & self._travel_borders():
            track.travelled += 0.0 if self._shift is None else float(np.linalg.norm(self._shift))
            if track.travelled > _ROW_VIEWS * max(track.cells.shape):
                track.travelled = 0.0
                self._errors.append(_NEVER_WHOLE)
        else:
            track.whole_area = area
            if track.best is None or off_centre < track.best.off_centre - _CLOSER_CELLS:
                track.best = _View(frame, self._frames, track.cells, covered & ~track.cells, off_centre)
            elif self._frames - track.best.number >= _STILL_FRAMES:
                self._report(track)

    def _came_from_nowhere(self, track: _Track) -> bool:
        """Return whether a part seems to leap at a speed at which it would have been seen a frame sooner.

        Then the belt is faster than it looks, and one part has been taken for the next.
        """
        if self._speed is None or borders(track.first_cells) or _overlap(track.first_cells, track.cells):
            return False
        return bool(shifted(track.first_cells, -self._speed).sum() > track.first_cells.sum() / 2)

    def _travel_borders(self) -> set[str]:
        """Return the borders through which parts come and go. A part may overhang the others."""
        across, down = np.abs(self._heading) >= _TRAVEL_AXIS_SHARE * np.linalg.norm(self._heading)
        crossed = set()
        if across:
            crossed |= {"left", "right"}
        if down:
            crossed |= {"top", "bottom"}
        return crossed

    def _report(self, track: _Track) -> None:
        if track.best and track.tangled:
            self._errors.append(_TANGLED)
        elif track.best:
            self._due.append(track.best)
        track.best = None
        track.reported = True

    def _end(self, track: _Track) -> None:
        if track.best:
            self._report(track)
        elif not track.reported and track.peak_area >= _MIN_PART_CELLS and not track.withdrew:
            self._errors.append(_NEVER_WHOLE)

    def _sightings(self) -> list[Sighting]:
        views = sorted(self._due, key=lambda view: (view.number, -_from_centre(view.blob) @ self._heading))
        errors = self._errors
        self._due = []
        self._errors = []
        pictures = [self._belt.isolate(view.frame, view.blob, view.others) for view in views] if self._belt else []
        return [*pictures, *errors]


def _overlap(place: Array, blob: Array) -> bool:
    shared = np.count_nonzero(place & blob)
    return bool(shared > _MIN_TRACK_OVERLAP * min(np.count_nonzero(place), np.count_nonzero(blob)))


def _from_centre(blob: Array) -> Array:
    """Return (x, y) in cells from the view's centre to the blob's."""
    moments = cv2.moments(blob.astype(np.uint8))
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"] - (np.array(blob.shape[::-1]) - 1) / 2
