"""Rendered inputs of every size for timing.py. Nothing was tuned on them."""

import json
import os
from functools import cache

import cv2
import numpy as np

from flawline.core.defects import Defects
from flawline.imaging.decode import write_image
from flawline.samples.ceramic import render_ceramic
from flawline.samples.drawing import circle, fill, photograph, smooth_noise

USUAL, SMALL, LARGE = (640, 480), (200, 200), (6000, 4000)
FLANGE = 150


def tinted(grey):
    return cv2.merge([grey, cv2.convertScaleAbs(grey, alpha=0.85), cv2.convertScaleAbs(grey, alpha=0.6)])


def flanges(seed, size=USUAL, count=1, side=FLANGE, specks=0):
    """Dark flanges of about `side` pixels, each at its own turn; `specks` bright marks lie on them, in all."""
    random, cover = np.random.default_rng([77, seed]), np.zeros(size[::-1], np.float32)
    columns = int(np.ceil(count**0.5))
    for number in range(count):
        turn, radius = random.uniform(0, 360), 0.4 * side * (1 + 0.15 * np.cos(3 * np.linspace(0, 2 * np.pi, 96)))
        rings = [circle(0, 0, radius), circle(0.2 * side, 0, 0.07 * side), circle(-0.1 * side, 0.1 * side, 0.1 * side)]
        matrix = cv2.getRotationMatrix2D((0, 0), turn, 1)[:, :2]
        shrink = max(1, side // 500)
        own = fill((side // shrink,) * 2, *((ring @ matrix + side / 2) / shrink for ring in rings))
        own = cv2.resize(own, (side, side), interpolation=cv2.INTER_LINEAR)
        for x, y in side * random.uniform(0.28, 0.72, (specks // count, 2)):
            cv2.circle(own, (int(x), int(y)), 3, 0.3, -1)
        x, y = ((np.array(divmod(number, columns)[::-1]) + 0.5) * size / columns - side / 2).astype(int)
        cover[y : y + side, x : x + side] = own
    return photograph(random, 210 - 150 * cover, 1.5)


def cloth(seed, size=USUAL, stains=0):
    random = np.random.default_rng([78, seed])
    x, y = (np.arange(side, dtype=np.float32) + random.uniform(0, 9) for side in size)
    wobble = 1.5 * smooth_noise(random, size, 50)
    light = 130 + 14 * np.sin(0.9 * x + wobble) * np.sin(0.8 * y[:, None] - wobble) + 7 * smooth_noise(random, size, 4)
    for x, y in random.uniform(0.03, 0.97, (stains, 2)) * size:
        cv2.circle(light, (int(x), int(y)), 6, 30, -1)
    return photograph(random, light, 2)


@cache
def _glaze(seed, defects):
    return render_ceramic(np.random.default_rng([79, seed]), defects)


def glaze(seed, size=USUAL, defects=4):
    """One glaze, mirrored to fill the size, with about that many defects in all; and their boxes."""
    across, down = -(-size[0] // USUAL[0]), -(-size[1] // USUAL[1])
    each, rows, found = min(12, -(-defects // (across * down))), [], []
    for row in range(down):
        rows.append([])
        for column in range(across):
            image, own = _glaze(seed, each if sum(map(len, found)) < defects else 0)
            corners = own.boxes.reshape(-1, 2, 2)
            corners = np.sort(np.where((column % 2, row % 2), USUAL - corners, corners), 1) + np.multiply(
                (column, row), USUAL
            )
            rows[-1].append(image[:: -1 if row % 2 else 1, :: -1 if column % 2 else 1])
            found.append(Defects(corners.reshape(-1, 4), own.labels))
    found = Defects.concatenate(found)
    return np.ascontiguousarray(np.block(rows)[: size[1], : size[0]]), found[(found.boxes[:, 2:] <= size).all(1)]


def saved(folder, images, count=None):
    """Write the images, link them until there are `count` files, and return the files. BMP costs least to decode."""
    files = [folder / f"{number}.bmp" for number in range(count or len(images))]
    for number, file in enumerate(files):
        write_image(file, images[number], False) if number < len(images) else os.link(files[number % len(images)], file)
    return files


def labelled(folder, pairs, count=None):
    """Write (image, defects) pairs as a COCO data set of `count` images, and return its label file."""
    files, names = (
        saved(folder, [image for image, _ in pairs], count),
        sorted({label for _, own in pairs for label in own.labels}),
    )
    boxes = [
        {
            "image_id": number,
            "category_id": names.index(own.label),
            "bbox": [*own.box[:2], *np.subtract(own.box[2:], own.box[:2])],
        }
        for number in range(len(files))
        for own in pairs[number % len(pairs)][1]
    ]
    images = [{"id": number, "file_name": file.name, "group": number} for number, file in enumerate(files)]
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    (path := folder / "labels.json").write_text(
        json.dumps({"images": images, "annotations": boxes, "categories": categories})
    )
    return path
