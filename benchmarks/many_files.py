"""Many files: reading labels for 100,000 images, and a batch of 10,000 with its report."""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from common import arguments, flawline_command
from playwright.sync_api import sync_playwright

import flawline
from flawline.core.parallel import usable_cores
from flawline.datasets.read import read_dataset
from flawline.imaging.decode import write_image
from flawline.samples.metal import render_bracket


def linked(originals, folder, count):
    """Fill a new folder with `count` hard links to the originals, and return it."""
    folder.mkdir(parents=True)
    for number in range(count):
        original = originals[number % len(originals)]
        os.link(original, folder / f"{number}{original.suffix}")
    return folder


def labels(work, count=100_000):
    """Time the reading of COCO and YOLO labels."""
    originals = [work / f"{number}.jpg" for number in range(10)]
    for original in originals:
        write_image(original, np.zeros((480, 640), np.uint8))
    linked(originals, work / "images", count)
    images = [{"id": n, "file_name": f"images/{n}.jpg", "width": 640, "height": 480} for n in range(count)]
    boxes = [{"image_id": n // 3, "category_id": 0, "bbox": [10, 20, 30, 40]} for n in range(3 * count)]
    (work / "coco.json").write_text(
        json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 0, "name": "pit"}]})
    )
    (work / "labels").mkdir()
    for number in range(count):
        (work / f"labels/{number}.txt").write_text("0 0.5 0.5 0.1 0.1\n" * 3)
    (work / "data.yaml").write_text("train: images\nnames: [pit]")
    for name in ("coco.json", "data.yaml"):
        start = time.perf_counter()
        read = len(read_dataset(work / name).samples)
        print(f"{name}: {read} images with three boxes each in {time.perf_counter() - start:.1f} s", flush=True)


def batch(work):
    """Time batches against one thread's speed, and the opening of the largest one's report."""
    random = np.random.default_rng(0)
    flawline.teach([render_bracket(random).image for _ in range(10)]).save(model := work / "m.flaw")
    originals = [work / f"{number}.png" for number in range(100)]
    for number, original in enumerate(originals):
        write_image(original, render_bracket(random, "dent" if number % 20 == 0 else None).image, durable=False)
    cv2.setNumThreads(1)
    single_thread = flawline.load(model, threads=1)
    image_ms = min(sum(single_thread.inspect(original).ms for original in originals) for _ in range(3)) / len(originals)
    for count in (1000, 10_000):
        _, seconds, memory = flawline_command("inspect", model, linked(originals, work / str(count), count), "--json")
        share = count * image_ms / 1000 / usable_cores() / seconds
        print(
            f"{count} images: {seconds:.1f} s, {memory:.0f} MB, {share:.0%} of cores x one thread at {image_ms:.1f} ms",
            flush=True,
        )
    flawline_command("inspect", model, work / "10000", "--report", work / "report")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        ).new_page()
        start = time.perf_counter()
        page.goto((work / "report/index.html").as_uri())
        print(f"its report opens in {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    jobs = {"labels": labels, "batch": batch}
    parser = arguments(__doc__, data=False)
    parser.add_argument("--only", nargs="+", choices=jobs, default=jobs)
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            jobs[name](Path(folder))
