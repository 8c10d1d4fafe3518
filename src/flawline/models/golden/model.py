"""The golden-part model: its settings, and one inspection from pixels to findings."""

from collections.abc import Sequence
from copy import replace
from typing import Any, Literal, NamedTuple, Self, override

import cv2
import numpy as np
from pydantic import Field

from flawline.core.boxes import box_sides
from flawline.core.defects import MISPLACED_PART, Defects, score_of, strength_of
from flawline.core.inspection import Findings, Part, Pose
from flawline.core.masks import mask_box
from flawline.core.rules import Rules
from flawline.core.types import Array, Image, ImageSource
from flawline.imaging.decode import read_image
from flawline.imaging.frame_checks import BLOWN_OUT, DARK, FrameSizes, frame_stats
from flawline.imaging.light import noise_level, to_grey
from flawline.locate.locator import LEAST_SCORE, pyramid
from flawline.metrology.gauges import TaughtPicture
from flawline.modelfile.archive import ModelFile
from flawline.models.base import Model, ModelSettings, known_bad_in
from flawline.models.golden.contour_method import locate_by_contours, taught_shapes
from flawline.models.golden.marks import LABELS, STRAY
from flawline.models.golden.part import Comparison, GoldenPart, PartSettings
from flawline.models.golden.strays import Leftover, leftover

_NEAR_MISS = 0.7
"""A difference of this share of its limit is kept as a candidate, so that a result can be judged again."""
_SAME_PLACE, _NEIGHBOURING = 0.3, 1.2
"""Two matches whose middles are nearer than these shares of their mean size are of one part, or may touch."""
_ANGLE_ERROR_DEGREES = 0.1
"""A part may exceed its greatest angle by this, the error of a pose, so that a limit of 0 can be met."""
_DARK_SHARE, _BLACK_GREY = 0.25, 0.5
"""An empty frame is too dark under this share of the taught background's grey, or under that grey level."""
_MAX_CLIPPED_SHARE, _WHITE_GREY = 0.9, 245
"""An empty frame is blown out if this share of it is clipped, unless the taught background was that white."""


class GoldenSettings(ModelSettings):
    """What a model file's manifest holds of a golden-part model."""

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
    distance_varies: bool = False
    """Whether the user has said that parts lie nearer or farther. Only then do gauges allow for a part's scale."""
    max_angle: float | None = Field(None, ge=0, le=180)
    """Degrees either way by which a part may be turned; None allows any turn."""
    rules: Rules = Rules(min_parts=1)

    def allows_angle(self, angle: float) -> bool:
        """Return whether a part may lie at this angle, in degrees."""
        return self.max_angle is None or abs(angle) <= self.max_angle + _ANGLE_ERROR_DEGREES


class Match(NamedTuple):
    """A variant that was found at a pose, and its outline in the scene."""

    variant: GoldenPart
    pose: Pose
    outline: Array


class GoldenModel(Model):
    """Finds each rigid part in an image, and compares it with the good ones that it was taught."""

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
        for index, variant_settings in enumerate(settings.variants):
            prefix = f"{index}."
            arrays = {
                name.removeprefix(prefix): array for name, array in file.arrays.items() if name.startswith(prefix)
            }
            variants.append(GoldenPart.from_arrays(variant_settings, arrays))
        model = cls(settings, variants, file.provenance)
        model.known_bad = known_bad_in(file)
        return model

    @override
    def _members(self) -> tuple[dict[str, bytes], dict[str, Any]]:
        return {}, {
            f"{index}.{name}": array
            for index, variant in enumerate(self.variants)
            for name, array in variant.arrays().items()
        }

    def locate(self, scene: ImageSource, *, min_score: float = LEAST_SCORE) -> list[Pose]:
        """Return the pose of every part in a file or array that scores at least `min_score`, best first.

        A score is the share of the part's edges that were met, and falls quickly as the part leaves the frame.
        Raises FlawlineError if the scene cannot be read.

        >>> import flawline
        >>> picture = np.full((120, 160), 220, np.uint8)
        >>> picture[30:90, 40:70] = picture[70:90, 40:120] = 50
        >>> (pose,) = flawline.teach([picture]).locate(np.roll(picture, 10, axis=1))
        >>> round(pose.x, 1), round(pose.y, 1), round(pose.angle)
        (89.5, 59.5, 0)
        """
        levels = self.pyramid(self.settings.grey_map.apply(read_image(scene)))
        size = levels[0].shape[1], levels[0].shape[0]
        poses = []
        for rivals in self.places(levels, min_score):
            variant, pose, _ = max(rivals, key=lambda match: match.pose.score)
            poses.append(replace(pose, score=pose.score * (1 - variant.hidden_share(pose, size)) ** 3))
        return sorted((pose for pose in poses if pose.score >= min_score), key=lambda pose: -pose.score)

    def pyramid(self, working: Image) -> list[Image]:
        """Return the grey pyramid of a working image, as high as any variant needs it."""
        return pyramid(to_grey(working), max(variant.locator.top for variant in self.variants))

    def places(self, levels: list[Image], min_score: float = LEAST_SCORE) -> list[list[Match]]:
        """Return for each place in a pyramid where a part lies the variants that fit there."""
        if self.settings.method == "contour":
            poses_by_variant = locate_by_contours(self.variants, self._shapes, levels, min_score)
        else:
            poses_by_variant = [variant.locator.locate(levels, min_score) for variant in self.variants]
        places: list[list[Match]] = []
        for variant, poses in zip(self.variants, poses_by_variant, strict=True):
            earlier = list(places)
            for pose in poses:
                match = Match(variant, pose, variant.placed(variant.outline, pose))
                if rivals := next((rivals for rivals in earlier if _are_near(rivals[0], match, _SAME_PLACE)), None):
                    rivals.append(match)
                else:
                    places.append([match])
        return places

    @override
    def find(self, image: Image, reference: Image | None = None, least_score: float | None = None) -> Findings:
        size = image.shape[1], image.shape[0]
        if self.settings.sizes and (size_faults := self.settings.sizes.faults(size, may_be_larger=True)):
            return Findings(faults=tuple(size_faults))
        working = self.settings.grey_map.apply(image)
        levels = self.pyramid(working)
        places = self.places(levels)
        if not places:
            return Findings(faults=self._faults_of_empty(levels[0]))
        min_strength = min(_NEAR_MISS, strength_of(self.rules.min_score if least_score is None else least_score))
        parts, comparisons = self._compare_parts(working, levels, places, min_strength)
        tables = [self._large_enough(comparison.candidates, index) for index, comparison in enumerate(comparisons)]
        tables.append(self._misplaced(parts, size))
        tables.append(self._strays(levels, places, float(np.median([comparison.gain for comparison in comparisons]))))
        faults = dict.fromkeys(fault for comparison in comparisons for fault in comparison.faults)
        colour_faults = self.settings.grey_map.colour_faults(image, lambda: self._pixels_of(parts, size))
        return Findings(Defects.concatenate(tables), tuple(parts), (*faults, *colour_faults))

    def _compare_parts(
        self, working: Image, levels: list[Image], places: list[list[Match]], min_strength: float
    ) -> tuple[list[Part], list[Comparison]]:
        """Return the part at each place, as the variant that it differs least from, and that comparison."""
        noise = noise_level(levels[0])
        parts, comparisons = [], []
        for rivals in places:
            others = [place[0] for place in places if place is not rivals]
            neighbours = [other.outline for other in others if _are_near(other, rivals[0], _NEIGHBOURING)]
            trials = [
                variant.compare(working, levels, pose, noise, neighbours, min_strength, self.settings.sensitivity)
                for variant, pose, _ in rivals
            ]
            best = int(np.argmin([_badness(trial) for trial in trials]))
            parts.append(self._part(rivals[best], trials[best].whole))
            comparisons.append(trials[best])
        return parts, comparisons

    def _large_enough(self, candidates: Defects, part_index: int) -> Defects:
        on_part = candidates.replace(parts=[part_index] * len(candidates))
        return on_part[box_sides(candidates.boxes).max(1) >= self.settings.min_size]

    def _misplaced(self, parts: Sequence[Part], size: tuple[int, int]) -> Defects:
        """The user has set the angle, so a part beyond it scores 1 and no threshold lets it pass."""
        return Defects.concatenate(
            [
                self.variants[part.variant].whole_part_defect(MISPLACED_PART, 1.0, part, size).replace(parts=[index])
                for index, part in enumerate(parts)
                if not self.settings.allows_angle(part.angle)
            ]
        )

    def _strays(self, levels: list[Image], places: list[list[Match]], gain: float) -> Defects:
        limit = self.settings.most_leftover
        if limit is None:
            return Defects()
        amount, hull, count = self.leftover(levels, places, gain)
        if amount <= _NEAR_MISS * limit:
            return Defects()
        return Defects([mask_box(hull)], [STRAY], [score_of(amount / limit)], [hull], counts=[count])

    def inspected_pixels(self, working: Image) -> Array:
        """Return the boolean pixels of a working image that the parts found in it cover and that are compared.

        Holes and the background around a part are left out. With no part in view, no pixel is set.
        """
        best_matches = [
            max(rivals, key=lambda match: match.pose.score) for rivals in self.places(self.pyramid(working))
        ]
        return self._pixels_of([self._part(match) for match in best_matches], (working.shape[1], working.shape[0]))

    def picture(self, variant: int) -> TaughtPicture:
        """Return what gauges need to know of a variant's good part."""
        return self.variants[variant].picture()._replace(distance_varies=self.settings.distance_varies)

    def _part(self, match: Match, whole: bool = True) -> Part:
        variant, pose, outline = match
        number = next(number for number, taught in enumerate(self.variants) if taught is variant)
        return Part(pose.x, pose.y, pose.angle, pose.score, whole, variant=number, outline=outline, scale=pose.scale)

    def _pixels_of(self, parts: Sequence[Part], size: tuple[int, int]) -> Array:
        """Return which pixels of a scene are the parts' own and are compared. The belt may have any colour."""
        pixels = np.zeros(size[::-1], np.uint8)
        for part in parts:
            variant = self.variants[part.variant]
            template = variant.template
            material = template.solid & template.zone if template.solid.any() else template.zone
            pixels |= cv2.warpAffine(material.view(np.uint8), variant.to_scene(part), size, flags=cv2.INTER_NEAREST)
        return pixels > 0

    def leftover(self, levels: list[Image], places: list[list[Match]], gain: float) -> Leftover:
        """Measure what lies beside one or more `places`, in a scene lit `gain` times as brightly as the template."""
        return leftover(places[0][0].variant, levels, [match.outline for rivals in places for match in rivals], gain)

    def _faults_of_empty(self, grey: Image) -> tuple[str, ...]:
        """With no part in view, the scene is empty if it is lit like the background, and otherwise at fault."""
        frame = frame_stats(grey)
        template = self.variants[0].template
        background = template.tones[1] if template.solid.any() else template.level
        if frame.exposure <= max(_DARK_SHARE * min(background, template.level), _BLACK_GREY):
            return (DARK,)
        if frame.clipped > _MAX_CLIPPED_SHARE and background < _WHITE_GREY:
            return (BLOWN_OUT,)
        return ()


def _badness(comparison: Comparison) -> float:
    return float(comparison.candidates.scores.max(initial=0)) + len(comparison.faults)


def _are_near(first: Match, second: Match, share: float) -> bool:
    """Return whether two parts' middles are nearer than a share of their mean size."""
    middles = [(match.outline.min(0) + match.outline.max(0)) / 2 for match in (first, second)]
    mean_size = (np.ptp(first.outline, axis=0) + np.ptp(second.outline, axis=0)) / 2
    return bool((np.abs(middles[0] - middles[1]) < share * mean_size).all())
