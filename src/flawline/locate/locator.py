"""Locating: edges vote for placements on a coarse level, and each is refined down the image pyramid."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from flawline.core.boxes import turned
from flawline.core.inspection import Pose
from flawline.core.types import Array, Image
from flawline.locate import kernels

LEAST_SCORE = 0.6
VOTERS = 64
_FINE_EDGES = 256
_SUPPLE = 0.2


def pyramid(grey: Image, top: int) -> list[Image]:
    """Return uint8 levels 0 to `top`. A pixel x of level 0 lies at x / 2**level."""
    levels = [np.require(grey if grey.dtype == np.uint8 else cv2.convertScaleAbs(grey), requirements=["C", "W"])]
    for _ in range(top):
        levels.append(cv2.pyrDown(levels[-1]))
    return levels


def pose_matrix(pose: Pose, anchor: Array) -> Array:
    """Return the (2, 3) map into the scene from a picture of the part in which the pose's point lies at `anchor`."""
    matrix = cv2.getRotationMatrix2D((float(anchor[0]), float(anchor[1])), pose.angle, 1)
    matrix[:, 2] += (pose.x - anchor[0], pose.y - anchor[1])
    return matrix


def at_level(placements: Array, steps_up: int) -> Array:
    return placements * np.array([2.0**-steps_up, 2.0**-steps_up, 1, 1])


@dataclass(frozen=True)
class Locator:
    """What `learn_locator` found out about a part. Placements here are rows of x, y, turn and score."""

    edges: tuple[Array, ...]
    """The edges on each level, about the part's middle, in an order that spreads any first few over the part."""
    anchor: Array
    """The point that poses report, from the part's middle."""
    full_vote: float
    lookalikes: Array
    """The placements of the part on itself in which it looks nearly the same, as a gear does after one tooth."""
    telltales: Array
    """The edges that tell those apart, on the level `telling_level`."""

    def arrays(self) -> dict[str, Array]:
        named = {f"edges{level}": edges for level, edges in enumerate(self.edges)}
        return named | {
            name: np.asarray(getattr(self, name)) for name in ("anchor", "full_vote", "lookalikes", "telltales")
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        def edge_rows(name: str) -> Array:
            rows = np.array(arrays[name], np.float32).reshape(-1, 5)
            if not np.isfinite(rows).all() or (name != "telltales" and not len(rows)):
                raise ValueError(f"{name} are not edges")
            return rows

        edges = tuple(edge_rows(f"edges{level}") for level in range(max(1, sum(n.startswith("edges") for n in arrays))))
        lookalikes = np.array(arrays["lookalikes"], float).reshape(-1, 4)
        return cls(edges, arrays["anchor"].reshape(2), float(arrays["full_vote"]), lookalikes, edge_rows("telltales"))

    @property
    def top(self) -> int:
        return len(self.edges) - 1

    @property
    def judging_level(self) -> int:
        return max(self.top - 1, 0)

    @property
    def telling_level(self) -> int:
        return max(self.top - 3, 0)

    def locate(self, levels: list[Image], least: float = LEAST_SCORE) -> list[Pose]:
        """Return the poses in a `pyramid` that meet at least that share of the part's edges, best first."""
        return self.settle(
            levels, at_level(self.vote(levels[self.top], 0.55 * least * self.full_vote), -self.top), least
        )

    def vote(self, coarse: Image, least: float) -> Array:
        model, margin = self.edges[self.top][:VOTERS], 4 * kernels.CELL
        if min(coarse.shape) < 4:
            return np.zeros((0, 4))
        scene = kernels.edge_pixels(coarse, max(0.2 * float(model[:, 4].mean()), 1.5))
        return kernels.peaks(
            kernels.votes(scene, model, coarse.shape[1], coarse.shape[0], margin), max(int(least), 2), margin
        )

    def settle(self, levels: list[Image], guesses: Array, least: float = LEAST_SCORE) -> list[Pose]:
        """Return the distinct poses that rough placements on level 0 lead to.

        An edge in the scene counts for one part only, so a shifted half match on a found part is no second part.
        """
        top, level = self.top, self.judging_level
        if not len(guesses) or min(levels[top].shape) < 4:
            return []
        rough = kernels.refine_all(levels[top], self.edges[top][:VOTERS], at_level(guesses, top), 2, 3, _SUPPLE)
        rough = at_level(rough[rough[:, 3] >= 0.9 * least], level - top)
        rows = kernels.refine_all(levels[level], self.edges[level][: 2 * VOTERS], rough, 2, 2, _SUPPLE)
        taken, poses, places = np.zeros(levels[level].shape, bool), [], np.zeros((0, 2))
        for row in rows[np.argsort(-rows[:, 3], kind="stable")]:
            if row[3] < 0.9 * least or (np.abs(places - row[:2]).max(1) < 3).any():
                continue
            if (score := kernels.claim(levels[level], self.edges[level], row, taken, least)) >= least:
                places = np.vstack([places, row[:2]])
                x, y, turn, _ = self._polished(levels, at_level(row, -level)).tolist()
                dx, dy = turned(self.anchor, turn).tolist()
                poses.append(Pose(x + dx, y + dy, 180 - (180 + math.degrees(turn)) % 360, min(score, 1.0)))
        return sorted(poses, key=lambda pose: -pose.score)

    def placement(self, pose: Pose) -> Array:
        turn = -math.radians(pose.angle)
        return np.array([*((pose.x, pose.y) - turned(self.anchor, turn)), turn, pose.score])

    def descend(self, levels: list[Image], row: Array, start: int, stop: int = 0, stiffness: float = _SUPPLE) -> Array:
        """Refine a placement on level 0 from level `start` down. A level too noisy to show the edges is passed over."""
        for level in range(start, stop - 1, -1):
            edges, guess = self.edges[level][: _FINE_EDGES if level == 0 else VOTERS * 2], at_level(row, level)[None]
            finer = kernels.refine_all(levels[level], edges, guess, 2 if level else 1, 2 if level else 4, stiffness)[0]
            row = at_level(finer, -level) if finer[3] > 0.3 else row
        return row

    def _polished(self, levels: list[Image], row: Array) -> Array:
        level = self.telling_level
        row = self.descend(levels, row, self.judging_level - 1, level)
        if len(self.lookalikes):
            turns = self.lookalikes[:, 2:] + (row[2], 0)
            rivals = np.vstack([row, np.hstack([row[:2] + turned(self.lookalikes[:, :2], row[2]), turns])])
            scores = kernels.refine_all(levels[level], self.telltales, at_level(rivals, level), 1, 0, _SUPPLE)[:, 3]
            row = rivals[scores.argmax()] if scores.max() > scores[0] + 0.05 else row
        return self.descend(levels, row, level if len(self.lookalikes) else max(level - 1, 0))

    def fit(self, levels: list[Image], pose: Pose) -> float:
        """Return the share of a found part's edges that lie in their places at full resolution."""
        return float(kernels.agreement(kernels.probe(levels[0], self.edges[0], self.placement(pose), 2)).mean())

    def edge_gain(self, levels: list[Image], pose: Pose, level: int) -> float:
        """Return how strong a found part's edges are on a level, as a share of the taught ones."""
        placement = at_level(self.placement(pose), level)
        return kernels.usual_gain(kernels.probe(levels[level], self.edges[level][:VOTERS], placement, 2))
