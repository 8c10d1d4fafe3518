"""The golden-part model: its settings, and one inspection from pixels to findings."""

from collections.abc import Sequence
from copy import replace
from typing import Any, Literal, NamedTuple, Self, override

import cv2
import numpy as np
from pydantic import Field

from flawline.core.boxes import box_sides
from flawline.core.defects import Defects, score_of, strength_of
from flawline.core.inspection import Findings, Part, Pose
from flawline.core.masks import mask_box
from flawline.core.rules import Rules
from flawline.core.types import Array, Image, ImageSource
from flawline.imaging.decode import read_image
from flawline.imaging.frames import BLOWN_OUT, DARK, FrameSizes, frame_stats
from flawline.imaging.light import noise_level, to_grey
from flawline.locate.locator import LEAST_SCORE, pyramid
from flawline.modelfile.archive import ModelFile
from flawline.models.base import Model, ModelSettings, known_bad_in
from flawline.models.golden.contour_method import locate_by_contours, taught_shapes
from flawline.models.golden.marks import LABELS, STRAY
from flawline.models.golden.part import GoldenPart, Judgement, PartSettings
from flawline.models.golden.strays import Leftover, leftover

_NEAR_MISS = 0.7


class GoldenSettings(ModelSettings):
    method: Literal["aligned", "contour"] = "aligned"
    variants: tuple[PartSettings, ...] = Field(min_length=1)
    sensitivity: float = Field(1.0, ge=0.01, le=100)
    """Differences on a part count this many times."""
    min_size: float = Field(0.0, ge=0, le=10_000)
    """A difference whose box is shorter than this many pixels is no defect."""
    most_leftover: float | None = Field(None, gt=0)
    """How much may lie beside the parts, in parts; None allows anything."""
    sizes: FrameSizes | None = None
    """Those of the taught frames, if the whole frame is the part: a smaller one is then a scrap of it."""
    rules: Rules = Rules(min_parts=1)


class Found(NamedTuple):
    variant: GoldenPart
    pose: Pose
    outline: Array


class GoldenModel(Model):
    KIND = "golden"
    labels = LABELS
    settings: GoldenSettings

    def __init__(self, settings: GoldenSettings, variants: Sequence[GoldenPart], provenance: dict[str, Any]) -> None:
        super().__init__(settings, provenance)
        self.variants = tuple(variants)
        self._shapes = [taught_shapes(variant) for variant in variants] if settings.method == "contour" else []

    @classmethod
    @override
    def from_file(cls, file: ModelFile, threads: int | None = None) -> Self:
        settings = GoldenSettings.model_validate(file.settings)
        variants = []
        for index, own in enumerate(settings.variants):
            prefix = f"{index}."
            arrays = {name.removeprefix(prefix): a for name, a in file.arrays.items() if name.startswith(prefix)}
            variants.append(GoldenPart.from_arrays(own, arrays))
        model = cls(settings, variants, file.provenance)
        model.known_bad = known_bad_in(file)
        return model

    @override
    def _members(self) -> tuple[dict[str, bytes], dict[str, Any]]:
        return {}, {f"{index}.{name}": a for index, own in enumerate(self.variants) for name, a in own.arrays().items()}

    def locate(self, scene: ImageSource, *, min_score: float = LEAST_SCORE) -> list[Pose]:
        """Return the pose of every part, best first.

        A score is the share of the part's edges that were met, and falls quickly as the part leaves the frame.
        """
        levels = self.pyramid(self.settings.grey_map.apply(read_image(scene)))
        size = levels[0].shape[1], levels[0].shape[0]
        best = [max(rivals, key=lambda found: found.pose.score) for rivals in self.places(levels, min_score)]
        poses = [replace(pose, score=pose.score * (1 - own.hidden_share(pose, size)) ** 3) for own, pose, _ in best]
        return sorted((pose for pose in poses if pose.score >= min_score), key=lambda pose: -pose.score)

    def pyramid(self, working: Image) -> list[Image]:
        return pyramid(to_grey(working), max(variant.locator.top for variant in self.variants))

    def places(self, levels: list[Image], least: float = LEAST_SCORE) -> list[list[Found]]:
        """Return for each place where a part lies the variants that fit there."""
        if self.settings.method == "contour":
            poses = locate_by_contours(self.variants, self._shapes, levels, least)
        else:
            poses = [variant.locator.locate(levels, least) for variant in self.variants]
        places: list[list[Found]] = []
        for variant, own in zip(self.variants, poses, strict=True):
            earlier = list(places)
            for pose in own:
                found = Found(variant, pose, variant.placed(variant.outline, pose))
                if rivals := next((rivals for rivals in earlier if _overlap(rivals[0], found, 0.3)), None):
                    rivals.append(found)
                else:
                    places.append([found])
        return places

    @override
    def find(self, image: Image, reference: Image | None = None, least_score: float | None = None) -> Findings:
        size = image.shape[1], image.shape[0]
        if self.settings.sizes and (scrap := self.settings.sizes.faults(size, may_be_larger=True)):
            return Findings(faults=tuple(scrap))
        working = self.settings.grey_map.apply(image)
        levels = self.pyramid(working)
        if not (places := self.places(levels)):
            return Findings(faults=self._faults_of_empty(levels[0]))
        noise = noise_level(levels[0])
        least = min(_NEAR_MISS, strength_of(self.rules.min_score if least_score is None else least_score))
        tables, parts, gains = [], [], []
        faults: dict[str, None] = {}
        for index, rivals in enumerate(places):
            near = [other[0].outline for other in places if other is not rivals and _overlap(other[0], rivals[0], 1.2)]
            judged = [
                own.judge(working, levels, pose, noise, near, least, self.settings.sensitivity)
                for own, pose, _ in rivals
            ]
            judgement, (variant, pose, outline) = min(
                zip(judged, rivals, strict=True), key=lambda pair: _badness(pair[0])
            )
            found = judgement.candidates
            tables.append(
                found.replace(parts=[index] * len(found))[box_sides(found.boxes).max(1) >= self.settings.min_size]
            )
            number = next(number for number, own in enumerate(self.variants) if own is variant)
            parts.append(Part(pose.x, pose.y, pose.angle, pose.score, judgement.whole, variant=number, outline=outline))
            faults |= dict.fromkeys(judgement.faults)
            gains.append(judgement.gain)
        if most := self.settings.most_leftover:
            amount, hull = self.leftover(levels, places, float(np.median(gains)))
            tables += (
                [Defects([mask_box(hull)], [STRAY], [score_of(amount / most)], [hull])]
                if amount > _NEAR_MISS * most
                else []
            )
        unseen = self.settings.grey_map.colour_faults(image, lambda: self._pixels_of(parts, size))
        return Findings(Defects.concatenate(tables), tuple(parts), (*faults, *unseen))

    def _pixels_of(self, parts: Sequence[Part], size: tuple[int, int]) -> Array:
        """Return which pixels of a scene are the parts' own and are compared. The belt may have any colour."""
        pixels = np.zeros(size[::-1], np.uint8)
        for part in parts:
            variant = self.variants[part.variant]
            template = variant.template
            material = template.solid & template.zone if template.solid.any() else template.zone
            pixels |= cv2.warpAffine(material.view(np.uint8), variant.to_scene(part), size, flags=cv2.INTER_NEAREST)
        return pixels > 0

    def leftover(self, levels: list[Image], places: list[list[Found]], gain: float) -> Leftover:
        return leftover(places[0][0].variant, levels, [found.outline for rivals in places for found in rivals], gain)

    def _faults_of_empty(self, grey: Image) -> tuple[str, ...]:
        """With no part in view, the scene is empty if it is lit like the background, and otherwise at fault."""
        frame, template = frame_stats(grey), self.variants[0].template
        ground = template.tones[1] if template.solid.any() else template.level
        if frame.exposure <= max(0.25 * min(ground, template.level), 0.5):
            return (DARK,)
        if frame.clipped > 0.9 and ground < 245:
            return (BLOWN_OUT,)
        return ()


def _badness(judgement: Judgement) -> float:
    return float(judgement.candidates.scores.max(initial=0)) + len(judgement.faults)


def _overlap(one: Found, other: Found, share: float) -> bool:
    """Return whether two parts' middles are nearer than a share of their mean size."""
    (low, high), (other_low, other_high) = ((found.outline.min(0), found.outline.max(0)) for found in (one, other))
    return bool((np.abs(low + high - other_low - other_high) < share * (high - low + other_high - other_low)).all())
