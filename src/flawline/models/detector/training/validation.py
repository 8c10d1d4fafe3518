"""Setting a new detector's limits, by running the very graph that will be saved."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flawline.core.decide import decide
from flawline.core.progress import Progress
from flawline.core.rules import Rules
from flawline.core.sample import Sample
from flawline.core.types import Array
from flawline.datasets.splits import group_of
from flawline.evaluation.metrics import measure
from flawline.evaluation.thresholds import ThresholdTarget
from flawline.imaging.frame_likeness import likeness_limit
from flawline.models.detector.model import Detector
from flawline.models.detector.training.loader import ImageLoader

KNOWN_FRAMES = 40
"""How many training frames join the held-out ones in showing what this model's frames look like."""


def calibrate(
    graph: bytes,
    loader: ImageLoader,
    arrays: Mapping[str, Array],
    facts: dict[str, Any],
    held_out: Sequence[Sample],
    training: Sequence[Sample],
    target: ThresholdTarget,
    deadline: float,
    progress: Progress,
) -> Detector:
    """Return the detector with its threshold set on `held_out`, and the frames it knows taken from `training` too.

    `facts` is its provenance. Images are scanned until the `time.monotonic()` of `deadline`.
    Raises FlawlineError if too few held-out parts can be read for the `target`'s rate.
    """
    draft = Detector(loader.settings, graph, arrays, facts)
    held_out_paths = {sample.image for sample in held_out}
    samples, found, signatures, groups = [], [], [], []
    for sample, stacked, frame in loader.load([*held_out, *training[:KNOWN_FRAMES]]):
        candidates, signature = draft.scan(stacked, frame.exposure)
        signatures.append(signature)
        groups.append(group_of(sample))
        if sample.image in held_out_paths:
            samples.append(sample)
            found.append(candidates)
        # A rate that the user asked for needs every held-out part, even if that takes longer.
        if time.monotonic() > deadline and not (target.is_a_rate and sample.image in held_out_paths):
            break

    rules = Rules(min_score=target.threshold(samples, found))
    if any(sample.status == "defective" for sample in samples):
        validation = measure(samples, [decide(candidates, (), rules) for candidates in found])
        progress.say(f"Threshold {rules.min_score:.2f}, set on {len(samples)} held-out images. On those:")
        if validation.f is not None:
            progress.say(f"  mAP {validation.map:.3f}, F {validation.f:.3f}")
        progress.say(f"  escapes {validation.escapes}\n  false rejects {validation.false_rejects}")
        facts = facts | {"validation": validation.to_dict()}
    else:
        progress.say(f"No defective part could be held out, so the threshold of {rules.min_score:.2f} is untested.")
    known = np.array(signatures, np.float32)
    limits = {"rules": rules, "likeness_limit": likeness_limit(known, np.array(groups))}
    return Detector(loader.settings.model_copy(update=limits), graph, {**arrays, "signatures": known}, facts)
