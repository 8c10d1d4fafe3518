"""Setting a new detector's limits, by running the very graph that will be saved."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from flawline.core.decide import Rules, decide
from flawline.core.defects import Defects
from flawline.core.errors import FlawlineError
from flawline.core.progress import Progress
from flawline.core.sample import Sample
from flawline.datasets.splits import group_of
from flawline.detector.likeness import likeness_limit
from flawline.detector.model import Detector, DetectorSettings
from flawline.evaluation.metrics import measure
from flawline.evaluation.thresholds import choose_threshold
from flawline.imaging.decode import read_image
from flawline.imaging.light import exposure

KNOWN_FRAMES = 40
"""How many training frames join the held-out ones in showing what this model's frames look like."""


def calibrate(
    graph: bytes,
    settings: DetectorSettings,
    facts: dict[str, Any],
    held_out: Sequence[Sample],
    others: Sequence[Sample],
    deadline: float,
    progress: Progress,
) -> Detector:
    """Return the detector with its threshold set on `held_out`, and the frames it knows taken from `others` too."""
    draft = Detector(settings, graph, np.zeros((0, 0)), facts)
    scanned: list[tuple[Sample, Defects]] = []
    signatures, groups = [], []
    for index, sample in enumerate([*held_out, *others[:KNOWN_FRAMES]]):
        if scanned and time.monotonic() > deadline:
            break
        try:
            working = settings.grey_map.apply(read_image(sample.image))
        except FlawlineError as error:
            progress.say(f"Left out: {error}")
            continue
        candidates, signature = draft.scan(working, exposure(working))
        signatures.append(signature)
        groups.append(group_of(sample))
        if index < len(held_out):
            scanned.append((sample, candidates))

    samples, found = [sample for sample, _ in scanned], [candidates for _, candidates in scanned]
    if any(sample.status == "defective" for sample in samples):
        rules = Rules(min_score=choose_threshold(samples, found))
        validation = measure(samples, [decide(candidates, (), rules) for candidates in found])
        progress.say(f"Threshold {rules.min_score:.2f}, set on {len(samples)} held-out images. On those:")
        if validation.f is not None:
            progress.say(f"  mAP {validation.map:.3f}, F {validation.f:.3f}")
        progress.say(f"  escapes {validation.escapes}\n  false rejects {validation.false_rejects}")
        facts = facts | {"validation": validation.to_dict()}
    else:
        rules = Rules(min_score=0.3)
        progress.say("No defective part could be held out, so the threshold is a cautious 0.30. Label more parts.")
    known = np.array(signatures, np.float32)
    limits = {"rules": rules, "likeness_limit": likeness_limit(known, np.array(groups))}
    return Detector(settings.model_copy(update=limits), graph, known, facts)
