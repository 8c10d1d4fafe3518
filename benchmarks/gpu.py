"""One model on a GPU and on the same machine's CPU: times, and whether they agree. Needs onnxruntime-gpu."""

import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import arguments, flawline_command

import flawline
from flawline.imaging.decode import list_images, read_image


def median_ms(model, images):
    inspect = flawline.load(model).inspect
    return np.median([inspect(read_image(image)).ms for image in list_images([images])[:100]])


if __name__ == "__main__":
    parser = arguments(__doc__, data=False)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    options = parser.parse_args()
    results = []
    for name, visible in (("GPU", "0"), ("CPU", "")):
        os.environ["CUDA_VISIBLE_DEVICES"] = visible
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            ms = pool.submit(median_ms, options.model, options.images).result()
        output, seconds, _ = flawline_command("inspect", options.model, options.images, "--json")
        results.append([json.loads(line) for line in output.splitlines()])
        print(
            f"{name}: {ms:.1f} ms an image; all {len(results[-1])} on the command line in {seconds:.1f} s", flush=True
        )
    changed = sum(on_gpu["verdict"] != on_cpu["verdict"] for on_gpu, on_cpu in zip(*results, strict=True))
    apart = max(abs(on_gpu["score"] - on_cpu["score"]) for on_gpu, on_cpu in zip(*results, strict=True))
    print(f"{changed} verdicts differ, and scores by {apart:.4f} at most")
