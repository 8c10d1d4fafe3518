"""The centroid-distance paper's experiments on rendered objects, its bare rule beside Flawline's methods."""

import time

import cv2
import numpy as np
from common import arguments, least_ms

import flawline
from flawline.imaging.bm3d import bm3d
from flawline.locate.descriptors import best_window, code_distance, texture_codes, two_way_matches
from flawline.models.golden.contour_method import ContourMatch, shapes_in
from flawline.samples.drawing import circle, fill, stroke
from flawline.samples.silhouettes import CENTRE, CONTOURS, LIGHTS, SIZE, backlit, placed, upright

NOISE = 255 * 0.01**0.5
"""The paper's Gaussian noise of variance 0.01, in grey levels."""
RIGHT_WITHIN_PX = 5


def published_matches(taught, seen):
    """Pairs of outlines by the ratio test and the rings. Codes may differ in two bits: equality is too fragile."""
    pairs = two_way_matches(taught.descriptors, seen.descriptors)
    matches = [ContourMatch(taught.outlines[i], seen.outlines[j]) for i, j in pairs]
    return [
        match
        for match in matches
        if code_distance(texture_codes(taught.segmented, match.taught), texture_codes(seen.segmented, match.seen)) <= 2
    ]


def published_rule(taught, scene):
    """The part is good when one window holds a match for every contour of the template."""
    pairs = published_matches(taught, shapes_in(scene))
    if len(pairs) < len(taught.outlines):
        return False
    side = 2 * max(np.hypot(*(outline.centroid + outline.points - CENTRE).T).max() for outline in taught.outlines)
    return best_window(np.array([seen.centroid for _, seen in pairs]), np.arange(len(pairs)), (side, side)).all()


def right_share(taught, scene, angle):
    """The share of the taught contours that are matched to the right ones in a scene turned by `angle` degrees."""
    turn = cv2.getRotationMatrix2D(CENTRE, angle, 1)
    matches = published_matches(taught, shapes_in(scene))
    errors = [np.linalg.norm(turn @ (*match.taught.centroid, 1) - match.seen.centroid) for match in matches]
    return sum(error < RIGHT_WITHIN_PX for error in errors) / len(taught.outlines)


def trial(random, name, good):
    """A shifted, turned and noisy scene. Half have clutter nearby; a bad part is broken or partly covered."""
    cover = upright(name)
    outline = np.argwhere((cover > 0.3) & (cover < 0.7))[:, ::-1].astype(float)
    if not good:
        spot, heading = outline[random.integers(len(outline))], random.normal(size=2)
        if random.random() < 0.5:
            cover = cover * (
                1 - stroke(SIZE, spot + np.outer((-14, 14), heading / np.linalg.norm(heading)), random.uniform(6, 10))
            )
        else:
            cover = np.maximum(cover, fill(SIZE, circle(*spot, random.uniform(10, 30), 5)))
    if random.random() < 0.5:
        hull = cv2.convexHull(outline.astype(np.float32))
        spots = random.uniform((100, 60), (540, 420), (400, 2))
        near = [spot for spot in spots if 22 < -cv2.pointPolygonTest(hull, spot.tolist(), True) < 45]
        for spot in near[: random.integers(1, 4)]:
            cover = np.maximum(cover, fill(SIZE, circle(*spot, random.uniform(6, 12), random.integers(3, 9))))
    return backlit(
        random,
        placed(cover, random.uniform(0, 360), random.uniform(-1, 1, 2) * (100, 50)),
        random.choice(LIGHTS),
        NOISE,
    )


def protocol(seed):
    random = np.random.default_rng(seed)
    for name, expected in CONTOURS.items():
        template = backlit(random, upright(name), LIGHTS[0])
        taught = shapes_in(template)
        lit = [backlit(random, upright(name), light, NOISE) for light in LIGHTS]
        print(f"{name}: {expected} contours; at five lights, with noise: {[len(shapes_in(i).outlines) for i in lit]}")
        turned = [
            right_share(taught, backlit(random, placed(upright(name), angle)), angle) for angle in range(0, 360, 10)
        ]
        print(
            f"  matched at every 10 degrees {np.mean(turned):.1%},",
            f"and with noise {np.mean([right_share(taught, image, 0) for image in lit]):.1%}",
        )
        models = {method: flawline.teach([template], method=method) for method in ("contour", "aligned")}
        inspectors = {"published rule": lambda scene: published_rule(taught, scene)}  # noqa: B023
        inspectors |= {
            method: lambda scene, model=model: model.inspect(scene).verdict == "ok" for method, model in models.items()
        }
        truths = np.arange(100) % 2 == 0
        scenes = [trial(random, name, good) for good in truths]
        for method, passes in inspectors.items():
            start = time.perf_counter()
            passed = np.array([passes(scene) for scene in scenes])
            ms = 1000 * (time.perf_counter() - start) / len(scenes)
            good_passed = (passed & truths).sum()
            figures = f"accuracy {(passed == truths).mean():.0%}, precision {good_passed / max(passed.sum(), 1):.0%}"
            print(f"  {method:15} {figures}, recall {good_passed / truths.sum():.0%}, {ms:.0f} ms", flush=True)


def denoising(picture):
    clean = cv2.resize(cv2.imread(picture, 0), SIZE, interpolation=cv2.INTER_AREA)
    noisy = np.clip(clean + np.random.default_rng(0).normal(0, 25, clean.shape), 0, 255).round().astype(np.uint8)
    strength = max(range(15, 36, 2), key=lambda h: cv2.PSNR(cv2.fastNlMeansDenoising(noisy, h=h), clean))
    methods = {
        f"non-local means at its best h, {strength}": lambda: cv2.fastNlMeansDenoising(noisy, h=strength),
        "BM3D": lambda: bm3d(noisy, 25),
        "BM3D, quick": lambda: bm3d(noisy, 25, quick=True),
    }
    for name, method in methods.items():
        print(
            f"{name}: {cv2.PSNR(np.clip(method(), 0, 255).astype(float), clean.astype(float)):.2f} dB,",
            f"{least_ms(method, 5):.0f} ms",
        )


if __name__ == "__main__":
    parser = arguments(__doc__, data=False)
    parser.add_argument("--picture", nargs="*", default=[], help="photographs on which to compare the denoisers")
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_args()
    for picture in options.picture:
        denoising(picture)
    protocol(options.seed)
