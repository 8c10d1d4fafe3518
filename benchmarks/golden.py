"""The `aligned` method: finding parts, and its verdicts on real, edited and rendered ones."""

import json
import sys

import cv2
import numpy as np
from common import Talk, arguments, least_ms

import flawline
from flawline.core.boxes import intersections
from flawline.samples.metal import FLAWS, render_bracket

RIGHT_WITHIN_PX = 5
RIGHT_WITHIN_DEGREES = 5


def angle_error(first, second, period=360):
    return abs((first - second + period / 2) % period - period / 2)


def is_right(pose, truth, symmetry_degrees):
    distance = np.hypot(pose.x - truth["x"], pose.y - truth["y"])
    return (
        distance < RIGHT_WITHIN_PX and angle_error(pose.angle, truth["angle"], symmetry_degrees) < RIGHT_WITHIN_DEGREES
    )


def poses(data):
    cases = json.loads((data / "poses/cases.json").read_text())
    speedups = []
    totals = np.zeros(3, int)
    for case in cases["cases"] if isinstance(cases, dict) else cases:
        template, scene = (cv2.imread(str(data / "poses" / case[key]), 0) for key in ("template", "scene"))
        model = flawline.teach([template])
        found = model.locate(scene)
        truths = case["instances"]
        hits = sum(any(is_right(pose, truth, case["symmetry_deg"]) for pose in found) for truth in truths)
        unlisted = len(found) - hits
        totals += hits, len(truths), unlisted
        locate_ms = least_ms(lambda: model.locate(scene))  # noqa: B023
        yardstick = least_ms(lambda: cv2.matchTemplate(scene, template, cv2.TM_CCOEFF_NORMED), 5)  # noqa: B023
        speedups.append(case["peers"]["line2d"]["ms"] * yardstick / case["yardstick_ms"] / locate_ms)
        print(
            f"{case['id']:15} found {hits} of {len(truths)}, {unlisted} unlisted,",
            f"{locate_ms:.1f} ms, {speedups[-1]:.1f}x line2d",
        )
        if case["id"] == "sick_plate/1":
            whole = least_ms(lambda: model.inspect(scene))  # noqa: B023
            print(f"{'':15} a whole inspection: {whole:.1f} ms, {whole / yardstick:.1f} yardsticks")
    print(
        f"Found {totals[0]} of {totals[1]}, {totals[2]} unlisted; {np.exp(np.log(speedups).mean()):.1f}x line2d's speed"
    )


def cartons(data):
    for roi in (None, (112, 108, 200, 140)):
        model = flawline.teach(data / "cartons/teach", roi=roi, progress=Talk())
        for kind in ("good", "bad"):
            results = [model.inspect(file) for file in sorted((data / "cartons" / kind).iterdir())]
            print(f"cartons, ROI {roi}, {kind}:", ", ".join(f"{r.verdict} {r.score:.2f}" for r in results))


def plate(data):
    good = cv2.imread(str(data / "poses/sick_plate/Teach.bmp"), 0)
    model = flawline.teach([good])
    bright, dark = int(np.median(good[:20])), int(good[240, 320])
    _, _, stats, centres = cv2.connectedComponentsWithStats((good > 128).astype(np.uint8))
    hole = centres[np.argsort(stats[:, 4])[3]].round().astype(int).tolist()
    scenes = {
        "as taught": good,
        "4 px hole": cv2.circle(good.copy(), (330, 250), 2, bright, -1),
        "hole blocked": cv2.circle(good.copy(), hole, 15, dark, -1),
        "slot added": cv2.line(good.copy(), (320, 220), (380, 220), bright, 10),
        "mirrored": good[:, ::-1],
        "6% larger": good,
    }
    for name, scene in scenes.items():
        turn = cv2.getRotationMatrix2D((320, 240), 168, 1.06 if name == "6% larger" else 1)
        turn[:, 2] += (40, 60)
        moved = cv2.warpAffine(scene, turn, (720, 600), borderMode=cv2.BORDER_REPLICATE)
        result = model.inspect((0.6 * moved).astype(np.uint8))
        print(f"plate, turned and dimmed, {name}: {result.verdict} {result.score:.2f} {'; '.join(result.reasons[:4])}")
    for number in range(1, 6):
        result = model.inspect(data / f"poses/sick_plate/{number}.bmp")
        print(f"plate, real scene {number}: {result.verdict} {result.score:.2f} {'; '.join(result.reasons[:4])}")


def brushed(_, seed=2027):
    random = np.random.default_rng(seed)
    model = flawline.teach([render_bracket(random).image for _ in range(10)], method="aligned", progress=Talk())
    results = [model.inspect(render_bracket(random).image) for _ in range(300)]
    scores = np.percentile([result.score for result in results], (50, 100)).round(2)
    print(
        f"rendered brushed metal: {sum(r.verdict != 'ok' for r in results)} of 300 good parts rejected; scores {scores}"
    )
    for contrast in (20, 30, 40):
        for flaw in FLAWS if contrast == 30 else FLAWS[:2]:
            parts = [render_bracket(random, flaw, contrast) for _ in range(100)]
            found = sum(intersections(model.inspect(part.image).defects.boxes, part.flaw[None]).any() for part in parts)
            print(f"  {flaw}{'' if flaw == 'burr' else f' of {contrast} grey levels'}: {found} of 100 found")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (poses, cartons, plate, brushed)}
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=jobs, default=jobs)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    for name in options.only:
        jobs[name](options.data)
        sys.stdout.flush()
