"""Rendered inputs of every size for timing.py. Nothing was tuned on them."""

import json
import os
from functools import cache
from itertools import product
from math import ceil

import cv2
import numpy as np

from flawline.core.defects import Defects
from flawline.imaging.decode import write_image
from flawline.samples.ceramic import render_ceramic
from flawline.samples.drawing import circle, fill, photograph, smooth_noise

USUAL = 640, 480
SMALL = 200, 200
LARGE = 6000, 4000
FLANGE_PX = 150
MAX_DEFECTS_A_TILE = 12


def tinted(grey):
    """Return a grey image in a warm colour."""
    return cv2.merge([grey, cv2.convertScaleAbs(grey, alpha=0.85), cv2.convertScaleAbs(grey, alpha=0.6)])


def flanges(seed, size=USUAL, count=1, side=FLANGE_PX, specks=0):
    """Dark flanges of about `side` pixels, each at its flange turn; `specks` bright marks lie on them, in all."""
    random = np.random.default_rng([77, seed])
    cover = np.zeros(size[::-1], np.float32)
    columns = int(np.ceil(count**0.5))
    for number in range(count):
        turn = random.uniform(0, 360)
        radius = 0.4 * side * (1 + 0.15 * np.cos(3 * np.linspace(0, 2 * np.pi, 96)))
        rings = [circle(0, 0, radius), circle(0.2 * side, 0, 0.07 * side), circle(-0.1 * side, 0.1 * side, 0.1 * side)]
        matrix = cv2.getRotationMatrix2D((0, 0), turn, 1)[:, :2]
        shrink = max(1, side // 500)
        flange = fill((side // shrink,) * 2, *((ring @ matrix + side / 2) / shrink for ring in rings))
        flange = cv2.resize(flange, (side, side), interpolation=cv2.INTER_LINEAR)
        for x, y in side * random.uniform(0.28, 0.72, (specks // count, 2)):
            cv2.circle(flange, (int(x), int(y)), 3, 0.3, -1)
        x, y = ((np.array(divmod(number, columns)[::-1]) + 0.5) * size / columns - side / 2).astype(int)
        cover[y : y + side, x : x + side] = flange
    return photograph(random, 210 - 150 * cover, 1.5)


def cloth(seed, size=USUAL, stains=0):
    """Woven cloth with that many dark stains."""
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
    columns, rows = ceil(size[0] / USUAL[0]), ceil(size[1] / USUAL[1])
    per_tile = min(MAX_DEFECTS_A_TILE, ceil(defects / (columns * rows)))
    tiles = [[] for _ in range(rows)]
    tables = []
    for row, column in product(range(rows), range(columns)):
        image, truth = _glaze(seed, per_tile if sum(map(len, tables)) < defects else 0)
        corners = truth.boxes.reshape(-1, 2, 2)
        mirrored = np.sort(np.where((column % 2, row % 2), USUAL - corners, corners), 1)
        placed = mirrored + np.multiply((column, row), USUAL)
        tiles[row].append(image[:: -1 if row % 2 else 1, :: -1 if column % 2 else 1])
        tables.append(Defects(placed.reshape(-1, 4), truth.labels))
    truth = Defects.concatenate(tables)
    return np.ascontiguousarray(np.block(tiles)[: size[1], : size[0]]), truth[(truth.boxes[:, 2:] <= size).all(1)]


def saved(folder, images, count=None):
    """Write the images, link them until there are `count` files, and return the files. BMP costs least to decode."""
    files = [folder / f"{number}.bmp" for number in range(count or len(images))]
    for number, file in enumerate(files):
        if number < len(images):
            write_image(file, images[number], durable=False)
        else:
            os.link(files[number % len(images)], file)
    return files


def labelled(folder, pairs, count=None):
    """Write (image, defects) pairs as a COCO data set of `count` images, and return its label file."""
    files = saved(folder, [image for image, _ in pairs], count)
    names = sorted({label for _, truth in pairs for label in truth.labels})
    boxes = [
        {
            "image_id": number,
            "category_id": names.index(defect.label),
            "bbox": [*defect.box[:2], *np.subtract(defect.box[2:], defect.box[:2])],
        }
        for number in range(len(files))
        for defect in pairs[number % len(pairs)][1]
    ]
    images = [{"id": number, "file_name": file.name, "group": number} for number, file in enumerate(files)]
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    (path := folder / "labels.json").write_text(
        json.dumps({"images": images, "annotations": boxes, "categories": categories})
    )
    return path
