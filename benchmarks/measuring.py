"""Sizes of rendered defects, masks on magnetic-tile's test images, and a gauge's repeatability on real scenes."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
from common import arguments

import flawline
from flawline.core.masks import mask_pixels
from flawline.datasets.read import read_dataset
from flawline.imaging.decode import read_image
from flawline.imaging.light import to_grey
from flawline.metrology.sizes import measured
from flawline.samples.drawing import circle, fill, photograph, stroke, wandering_line

SIZE = 240, 240


def rendered(random):
    """Print how often the sizes of rendered defects, given a loose box, are right."""
    for kind, wander in (("scratches", 0), ("curved cracks", 0.5), ("pits", None)):
        errors = []
        for _ in range(200):
            if wander is None:
                length = width = random.uniform(8, 40)
                cover = fill(SIZE, circle(*random.uniform(100, 140, 2), width / 2))
            else:
                length, width = random.uniform(40, 180), random.uniform(2, 7)
                cover = stroke(SIZE, wandering_line(random, random.uniform(115, 125, 2), length, wander), width)
                length += width
            contrast = random.choice([-1, 1]) * random.uniform(40, 80)
            slack = random.integers(0, 6)
            image = photograph(random, np.linspace(130, 160, SIZE[0]) + contrast * cover, 2)
            x, y, across, down = cv2.boundingRect((cover > 0.3).astype(np.uint8))
            box = x - slack, y - slack, x + across + slack, y + down + slack
            found = measured(image, flawline.Defects([box], ["mark"]))[0]
            errors.append((found.length_px / length - 1, found.width_px - width, found.area_px / cover.sum() - 1))
        within = (np.abs(errors) <= (0.05, 1, 0.1)).mean(0)
        print(
            f"rendered {kind}: length within 5% {within[0]:.1%},",
            f"width within 1 px {within[1]:.1%}, area within 10% {within[2]:.1%}",
        )


def masks(data):
    """Print how well masks found from the true boxes overlap those drawn by hand, beside Otsu's threshold."""
    overlaps = []
    for sample in read_dataset(data / "magnetic-tile/test.json").samples:
        truth = sample.defects[np.isin(sample.defects.labels, ["blowhole", "crack", "break"])]
        grey = to_grey(read_image(sample.image))
        for true, found in zip(truth, measured(grey, truth.replace(masks=None)), strict=True):
            drawn, segmented = (mask_pixels(defect.mask, 0, 0, *grey.shape[::-1]) for defect in (true, found))
            x0, y0, x1, y1 = map(int, true.box)
            otsu = np.zeros_like(segmented)
            otsu[y0:y1, x0:x1] = cv2.threshold(grey[y0:y1, x0:x1], 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)[1]
            overlaps.append([(drawn & pixels).sum() / (drawn | pixels).sum() for pixels in (segmented, otsu)])
    iou, otsu_iou = np.mean(overlaps, 0)
    print(f"magnetic-tile, mean IoU of {len(overlaps)} masks: {iou:.3f}; Otsu's threshold {otsu_iou:.3f}")


def gauges(data):
    """Print how much the diameters of a plate's holes vary from scene to scene."""
    folder = data / "poses/sick_plate"
    taught = read_image(folder / "Teach.bmp")
    _, _, stats, centres = cv2.connectedComponentsWithStats((to_grey(taught) > 128).astype(np.uint8))
    holes = centres[(np.abs(stats[:, 2] - stats[:, 3]) < 3) & (stats[:, 2] < 100) & (stats[:, 2] > 8)]
    with tempfile.TemporaryDirectory() as work:
        flawline.teach([taught]).save(Path(work, "plate.flaw"))
        text = "[[gauge]]\nname = 'hole'\nhole = [{}, {}]\nunit = 'px'\nnominal = 50\nminus = 50\nplus = 50\n"
        Path(work, "r.toml").write_text("models = ['plate.flaw']\n" + "".join(text.format(*hole) for hole in holes))
        recipe = flawline.load(Path(work, "r.toml"))
    results = [recipe.inspect(file) for file in sorted(folder.glob("*.bmp"))]
    values = np.array([[reading.value for reading in result.readings] for result in results if result.readings], float)
    spreads = values.std(0, ddof=1)
    print(
        f"sick_plate, {len(holes)} holes in {len(values)} whole scenes:",
        f"standard deviation {spreads.mean():.3f} px, at most {spreads.max():.3f}",
    )


if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    rendered(np.random.default_rng(2027))
    masks(options.data)
    gauges(options.data)
