"""The micro-defects paper's classical baseline: an SVM that names local binary patterns.

The paper does not say where its windows come from. Here they are the places that stand out from their surroundings.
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
from flawline.imaging.inspector import Judge


def windows(grey):
    """Return the boxes of what stands out, and each one's histograms of patterns at three radii."""
    apart = cv2.absdiff(cv2.GaussianBlur(grey, (0, 0), 1), cv2.medianBlur(grey, 41)) > 7
    joined = cv2.morphologyEx(apart.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    stats = cv2.connectedComponentsWithStats(joined)[2][1:]
    boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]])[stats[:, 4] > 12]
    features = []
    for x0, y0, x1, y1 in boxes:
        window = grey[max(y0 - 3, 0) : y1 + 3, max(x0 - 3, 0) : x1 + 3]
        codes = [local_binary_pattern(window, 8, radius, "uniform").astype(int).ravel() for radius in (1, 2, 4)]
        features.append(np.concatenate([np.bincount(own, minlength=10) / own.size for own in codes]))
    return boxes.astype(float), features


class LbpSvm(Judge):
    rules, scale = Rules(), None

    def __init__(self, samples):
        features, labels = [], []
        for sample in samples:
            boxes, own = windows(read_image(sample.image))
            features += own
            overlaps = np.column_stack([box_iou(boxes, sample.defects.boxes), np.full(len(boxes), MIN_IOU)])
            labels += np.array([*sample.defects.labels, ""])[overlaps.argmax(1)].tolist()
        self.svm = make_pipeline(StandardScaler(), SVC(C=10)).fit(features, labels)

    def find(self, image, reference=None):
        boxes, features = windows(image)
        labels = self.svm.predict(features) if features else np.array([], str)
        return Findings(Defects(boxes[labels != ""], labels[labels != ""].tolist()))
