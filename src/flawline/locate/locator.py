"""Shape-based matching: edges vote for placements on a coarse level, and each is refined down the image pyramid.

A placement is a row of x, y, a turn in radians clockwise on screen, and a score. It places the part's middle.
"""

import math
from collections.abc import Mapping
from copy import replace
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from flawline.core.boxes import turned
from flawline.core.inspection import Pose
from flawline.core.types import Array, Image
from flawline.locate import kernels
from flawline.locate.scale import (
    AS_TAUGHT,
    ScaleRange,
    refine_with_scale,
    scaled_edges,
    trial_scales,
)
from flawline.locate.symmetry import is_round, least_turned, shows_its_turn

LEAST_SCORE = 0.6
"""The share of a part's edges that must be met for it to be found, so that a damaged or half-covered one still is."""
VOTERS = 64
"""How many of the part's edges vote. Finer levels use more, for precision."""
_MIDDLE_LEVEL_EDGES, _FINEST_LEVEL_EDGES = 128, 256
_TURN_STIFFNESS = 0.2
"""Resists turning as this many edges would: enough to steady a round part, and too little to hold another back."""
_VOTE_ALLOWANCE = 0.55
"""A part between two Hough cells splits its votes, so a peak needs only this share of what its score would give."""
_ROUGH_ALLOWANCE = 0.9
"""A rough placement needs only this share of the least score."""
_MIN_SCENE_EDGE_SHARE, _MIN_SCENE_EDGE_STRENGTH = 0.2, 1.5
"""A scene's edge votes if it has this share of the taught edges' mean strength, and this many grey levels."""
_MIN_LEVEL_SIDE_PX = 4
"""A smaller level has no room for a gradient."""
_SAME_PLACE_PX = 3
"""Placements that are nearer on the scoring level are of one part."""
_MIN_LEVEL_SCORE = 0.3
"""A level on which less of the edges is met is too noisy to refine on."""
_MIN_SCALE = 0.5
"""No teaching gives a scale beyond this or its inverse, so a file that holds one is damaged."""
NO_TURNING = 1e9
"""A stiffness that keeps a placement's turn."""


def pyramid(grey: Image, top: int) -> list[Image]:
    """Return uint8 levels 0 to `top`. A pixel x of level 0 lies at x / 2**level.

    >>> [level.shape for level in pyramid(np.zeros((48, 64), np.uint8), 2)]
    [(48, 64), (24, 32), (12, 16)]
    """
    levels = [np.require(grey if grey.dtype == np.uint8 else cv2.convertScaleAbs(grey), requirements=["C", "W"])]
    for _ in range(top):
        levels.append(cv2.pyrDown(levels[-1]))
    return levels


def pose_matrix(pose: Pose, anchor: Array) -> Array:
    """Return the (2, 3) map into the scene from a picture of the part in which the pose's point lies at `anchor`.

    >>> (pose_matrix(Pose(100, 50, angle=90, score=1), np.array([10, 10])) @ (15, 10, 1)).round().tolist()
    [100.0, 45.0]
    """
    matrix = cv2.getRotationMatrix2D((float(anchor[0]), float(anchor[1])), pose.angle, pose.scale)
    matrix[:, 2] += (pose.x - anchor[0], pose.y - anchor[1])
    return matrix


def at_level(placements: Array, steps_up: int) -> Array:
    """Return placements as they lie that many pyramid levels higher, or lower if `steps_up` is negative."""
    return placements * np.array([2.0**-steps_up, 2.0**-steps_up, 1, 1])


@dataclass(frozen=True)
class Locator:
    """A part's shape model, from `learn_locator`. Its methods take `levels`, a `pyramid` of the scene up to `top`."""

    edges: tuple[Array, ...]
    """The edges on each level, about the part's middle, in an order that spreads any first few over the part."""
    anchor: Array
    """The point that poses report, from the part's middle."""
    full_vote: float
    """The votes that the taught picture itself gets."""
    symmetries: Array
    """The placements of the part on itself in which it looks nearly the same, as a gear does after one tooth."""
    distinguishing_edges: Array
    """The edges that tell those apart, on the level `symmetry_level`."""
    scale_range: ScaleRange = AS_TAUGHT
    """The sizes in which the part is sought."""

    def arrays(self) -> dict[str, Array]:
        """Return the arrays that a model file stores, by name."""
        return {f"edges{level}": edges for level, edges in enumerate(self.edges)} | {
            "anchor": np.asarray(self.anchor),
            "full_vote": np.asarray(self.full_vote),
            "lookalikes": self.symmetries,
            "telltales": self.distinguishing_edges,
            "scale_range": np.array(self.scale_range),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Return the locator that `arrays()` stored. Raise KeyError or ValueError if they are damaged."""

        def edge_rows(name: str, may_be_empty: bool = False) -> Array:
            rows = np.array(arrays[name], np.float32).reshape(-1, 5)
            if not np.isfinite(rows).all() or not (len(rows) or may_be_empty):
                raise ValueError(f"{name} are not edges")
            return rows

        low, high = map(float, arrays.get("scale_range", AS_TAUGHT))
        if not _MIN_SCALE <= low <= high <= 1 / _MIN_SCALE:
            raise ValueError("scale_range is no range of scales")
        level_count = max(1, sum(name.startswith("edges") for name in arrays))
        return cls(
            edges=tuple(edge_rows(f"edges{level}") for level in range(level_count)),
            anchor=arrays["anchor"].reshape(2),
            full_vote=float(arrays["full_vote"]),
            symmetries=np.array(arrays["lookalikes"], float).reshape(-1, 4),
            distinguishing_edges=edge_rows("telltales", may_be_empty=True),
            scale_range=(low, high),
        )

    @property
    def top(self) -> int:
        """The coarsest level, on which edges vote."""
        return len(self.edges) - 1

    @property
    def scoring_level(self) -> int:
        """The level on which a pose gets its score."""
        return max(self.top - 1, 0)

    @property
    def symmetry_level(self) -> int:
        """The level on which the turns of a nearly symmetric part are told apart."""
        return max(self.top - 3, 0)

    def _scaled(self, scale: float) -> Locator:
        """Return the locator of a part that is `scale` times as large."""
        if scale == 1:
            return self
        return replace(
            self,
            edges=tuple(scaled_edges(edges, scale) for edges in self.edges),
            anchor=self.anchor * scale,
            symmetries=self.symmetries * (scale, scale, 1, 1),
            distinguishing_edges=scaled_edges(self.distinguishing_edges, scale),
        )

    def _trials(self) -> dict[float, Locator]:
        return {scale: self._scaled(scale) for scale in trial_scales(self.scale_range)}

    def locate(self, levels: list[Image], min_score: float = LEAST_SCORE) -> list[Pose]:
        """Return the poses that meet at least the share `min_score` of the part's edges, best first."""
        min_votes = _VOTE_ALLOWANCE * min_score * self.full_vote
        guesses = np.vstack([trial.vote(levels[self.top], min_votes) for trial in self._trials().values()])
        return self.settle(levels, at_level(guesses, -self.top), min_score)

    def vote(self, top_level: Image, min_votes: float) -> Array:
        """Return the placements on the top level that get at least `min_votes`, with their votes as the score."""
        height, width = top_level.shape
        if min(height, width) < _MIN_LEVEL_SIDE_PX:
            return np.zeros((0, 4))
        voters = self.edges[self.top][:VOTERS]
        min_strength = max(_MIN_SCENE_EDGE_SHARE * float(voters[:, 4].mean()), _MIN_SCENE_EDGE_STRENGTH)
        margin = 4 * kernels.CELL
        accumulator = kernels.votes(kernels.edge_pixels(top_level, min_strength), voters, width, height, margin)
        return kernels.peaks(accumulator, max(int(min_votes), 2), margin)

    def settle(self, levels: list[Image], guesses: Array, min_score: float = LEAST_SCORE) -> list[Pose]:
        """Return the distinct poses that rough placements on level 0 lead to, best first.

        An edge in the scene counts for one part only, so a shifted half match on a found part is no second part.
        """
        if not len(guesses) or min(levels[self.top].shape) < _MIN_LEVEL_SIDE_PX:
            return []
        level = self.scoring_level
        taken = np.zeros(levels[level].shape, bool)
        middles = np.zeros((0, 2))
        poses = []
        candidates = [
            (candidate, scale)
            for scale, trial in self._trials().items()
            for candidate in trial._candidates(levels, guesses, _ROUGH_ALLOWANCE * min_score)
        ]
        for candidate, scale in sorted(candidates, key=lambda pair: -pair[0][3]):
            if (np.abs(middles - candidate[:2]).max(1) < _SAME_PLACE_PX).any():
                continue
            candidate, scale = self._fitted_scale(levels, candidate, scale)
            scaled = self._scaled(scale)
            score = kernels.claim(levels[level], scaled.edges[level], candidate, taken, min_score)
            if score >= min_score:
                middles = np.vstack([middles, candidate[:2]])
                placement = scaled._polished(levels, at_level(candidate, -level))
                poses.append(self._pose(placement, min(score, 1.0), scale))
        return sorted(poses, key=lambda pose: -pose.score)

    def _candidates(self, levels: list[Image], guesses: Array, min_score: float) -> Array:
        """Return the guesses that hold up, refined, on the scoring level."""
        top, level = self.top, self.scoring_level
        rough = kernels.refine_all(levels[top], self.edges[top][:VOTERS], at_level(guesses, top), 2, 3, _TURN_STIFFNESS)
        rough = at_level(rough[rough[:, 3] >= min_score], level - top)
        finer = kernels.refine_all(levels[level], self.edges[level][:_MIDDLE_LEVEL_EDGES], rough, 2, 2, _TURN_STIFFNESS)
        return finer[finer[:, 3] >= min_score]

    def _fitted_scale(self, levels: list[Image], candidate: Array, scale: float) -> tuple[Array, float]:
        """Return a candidate of the scoring level and its scale within the range, after fitting both on every level."""
        if self.scale_range == AS_TAUGHT:
            return candidate, scale
        placement = at_level(candidate, -self.scoring_level)
        for level in (*range(self.scoring_level, -1, -1), 0):
            refined, scale = refine_with_scale(levels[level], self.edges[level], at_level(placement, level), scale)
            placement = at_level(refined, -level)
        return at_level(placement, self.scoring_level), float(np.clip(scale, *self.scale_range))

    def _pose(self, placement: Array, score: float, scale: float) -> Pose:
        x, y, turn, _ = placement.tolist()
        dx, dy = turned(scale * self.anchor, turn).tolist()
        angle = 180 - (180 + math.degrees(turn)) % 360
        return Pose(x + dx, y + dy, angle, score, scale=scale)

    def placement(self, pose: Pose) -> Array:
        """Return a pose as a placement on level 0."""
        turn = -math.radians(pose.angle)
        return np.array([*((pose.x, pose.y) - turned(pose.scale * self.anchor, turn)), turn, pose.score])

    def descend(
        self, levels: list[Image], placement: Array, start: int, stop: int = 0, stiffness: float = _TURN_STIFFNESS
    ) -> Array:
        """Return a placement on level 0, refined on the levels from `start` down to `stop`.

        A level too noisy to show the edges is passed over. `stiffness` resists turning, as in `kernels.refine`.
        """
        for level in range(start, stop - 1, -1):
            guess = at_level(placement, level)[None]
            if level == 0:
                edges = self.edges[0][:_FINEST_LEVEL_EDGES]
                (refined,) = kernels.refine_all(levels[0], edges, guess, 1, 4, stiffness)
            else:
                edges = self.edges[level][:_MIDDLE_LEVEL_EDGES]
                (refined,) = kernels.refine_all(levels[level], edges, guess, 2, 2, stiffness)
            if refined[3] > _MIN_LEVEL_SCORE:
                placement = at_level(refined, -level)
        return placement

    def _polished(self, levels: list[Image], placement: Array) -> Array:
        """Refine a placement to the finest level. Of turns that look alike, take the one nearest 0."""
        level = self.symmetry_level
        placement = self.descend(levels, placement, self.scoring_level - 1, level)
        if not len(self.symmetries):
            return self.descend(levels, placement, max(level - 1, 0))
        middles = placement[:2] + turned(self.symmetries[:, :2], placement[2])
        rivals = np.vstack([placement, np.hstack([middles, self.symmetries[:, 2:] + (placement[2], 0)])])
        turns = rivals[:, 2]
        edges = self.distinguishing_edges
        scores = np.zeros(len(rivals))
        if len(edges):
            scores = kernels.refine_all(levels[level], edges, at_level(rivals, level), 1, 0, _TURN_STIFFNESS)[:, 3]
        if self._is_round and not shows_its_turn(scores, edges):
            x, y, _, score = rivals[np.cos(turns).argmax()]
            x, y, _, score = self.descend(levels, np.array([x, y, 0, score]), level, stiffness=NO_TURNING)
            return np.array([x, y, 0, score])
        return self.descend(levels, rivals[least_turned(turns, scores)], level)

    @cached_property
    def _is_round(self) -> bool:
        return is_round(self.symmetries, self.edges[self.symmetry_level])

    def fit(self, levels: list[Image], pose: Pose) -> float:
        """Return the share of a found part's edges that lie in their places at full resolution."""
        edges = scaled_edges(self.edges[0], pose.scale)
        return float(kernels.agreement(kernels.probe(levels[0], edges, self.placement(pose), 2)).mean())

    def edge_gain(self, levels: list[Image], pose: Pose, level: int) -> float:
        """Return how strong a found part's edges are on a level, as a share of the taught ones."""
        placement = at_level(self.placement(pose), level)
        edges = scaled_edges(self.edges[level][:VOTERS], pose.scale)
        return kernels.usual_gain(kernels.probe(levels[level], edges, placement, 2))
