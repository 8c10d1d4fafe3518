"""The micro-defects paper's classical baseline: an SVM that names local binary patterns.

The paper does not say where its windows come from. Here they are where an image differs from its good twin,
which is a help that no other method in the table gets.
"""

import cv2
import numpy as np
from skimage.feature import local_binary_pattern
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from flawline.core.boxes import box_iou
from flawline.core.defects import Defects
from flawline.core.inspection import Findings
from flawline.core.rules import Rules
from flawline.evaluation.matching import MIN_IOU
from flawline.imaging.decode import read_image
from flawline.models.base import BaseInspector

MIN_DIFFERENCE = 100
"""Grey levels. DeepPCB is black and white, so a true difference is far larger."""
BOX_ROOM = 21
"""Differences are dilated by this side in pixels, since the labels' boxes leave about this much room."""


def windows(grey, twin):
    """Return the boxes of what differs, and each one's histograms of patterns at three radii."""
    differs = (cv2.absdiff(grey, twin) > MIN_DIFFERENCE).view(np.uint8)
    opened = cv2.morphologyEx(differs, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    joined = cv2.dilate(opened, np.ones((BOX_ROOM, BOX_ROOM), np.uint8))
    stats = cv2.connectedComponentsWithStats(joined)[2][1:]
    boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]])
    features = []
    for x0, y0, x1, y1 in boxes:
        window = grey[y0:y1, x0:x1]
        codes = [local_binary_pattern(window, 8, radius, "uniform").astype(int).ravel() for radius in (1, 2, 4)]
        features.append(np.concatenate([np.bincount(patterns, minlength=10) / patterns.size for patterns in codes]))
    return boxes.astype(float), features


class LbpSvm(BaseInspector):
    """Learns from samples and the folder of their twins."""

    rules = Rules()
    scale = None

    def __init__(self, samples, twins):
        features, labels = [], []
        for sample in samples:
            boxes, histograms = windows(read_image(sample.image), read_image(twins / sample.image.name))
            features += histograms
            overlaps = np.column_stack([box_iou(boxes, sample.defects.boxes), np.full(len(boxes), MIN_IOU)])
            labels += np.array([*sample.defects.labels, ""])[overlaps.argmax(1)].tolist()
        self.svm = make_pipeline(StandardScaler(), SVC(C=10)).fit(features, labels)

    def find(self, image, reference=None):
        boxes, features = windows(image, reference)
        labels = self.svm.predict(features) if features else np.array([], str)
        return Findings(Defects(boxes[labels != ""], labels[labels != ""].tolist()))
