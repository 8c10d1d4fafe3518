"""Anchor shapes from K-means, k chosen by the between-within proportion (micro-defects paper, section 2.2.1)."""

import numpy as np

from flawline.core.boxes import box_areas, box_sides
from flawline.core.types import Array, Boxes

_MAX_ITERATIONS = 100
"""A bound on Lloyd's algorithm, which otherwise runs until its centres rest."""


def kmeans(values: Array, clusters: int) -> Array:
    """Return each value's cluster: the best of Lloyd's runs from three fixed starts, so it repeats exactly.

    >>> kmeans(np.array([1.0, 9.0, 1.2, 8.5]), 2).tolist()
    [0, 1, 0, 1]
    """
    middles = (np.arange(clusters) + 0.5) / clusters
    starts = (
        np.quantile(values, middles),
        np.quantile(np.unique(values), middles),
        values.min() + np.ptp(values) * middles,
    )
    runs = []
    for centres in starts:
        for _ in range(_MAX_ITERATIONS):
            labels = np.searchsorted((centres[1:] + centres[:-1]) / 2, values)
            counts = np.bincount(labels, minlength=clusters)
            moved = np.where(counts > 0, np.bincount(labels, values, clusters) / np.maximum(counts, 1), centres)
            if np.allclose(moved, centres):
                break
            centres = np.sort(moved)
        runs.append((np.square(values - centres[labels]).sum(), labels))
    return np.unique(min(runs, key=lambda run: run[0])[1], return_inverse=True)[1]


def mean_bwp(values: Array, labels: Array) -> float:
    """Return the mean between-within proportion of a clustering, from -1 to 1 (equations 2 to 5).

    The mean squared distance to a cluster is the squared distance to its mean plus its variance,
    which gives the paper's value in O(nk). A cluster of one, for which it is undefined, counts as 0.
    """
    counts = np.bincount(labels)
    if len(counts) < 2:
        return 0.0
    means = np.bincount(labels, values) / counts
    variances = np.bincount(labels, np.square(values - means[labels])) / counts
    distances = np.square(values[:, None] - means) + variances
    rows = np.arange(len(values))
    members = counts[labels]
    within = distances[rows, labels] * members / np.maximum(members - 1, 1)
    distances[rows, labels] = np.inf
    between = distances.min(1)
    return float(np.mean(np.where(members > 1, (between - within) / (between + within), 0)))


def bwp_by_clusters(values: Array, max_clusters: int) -> dict[int, float]:
    """Return the mean BWP of K-means for each k from 2 that the values can support."""
    most = min(max_clusters, len(np.unique(values)))
    return {clusters: mean_bwp(values, kmeans(values, clusters)) for clusters in range(2, most + 1)}


def _cluster_logarithms(values: Array, max_clusters: int) -> Array:
    logs = np.log(values).round(9)
    scores = bwp_by_clusters(logs, max_clusters)
    labels = kmeans(logs, max(scores, key=lambda clusters: round(scores[clusters], 9), default=1))
    return np.exp(np.bincount(labels, logs) / np.bincount(labels))


def cluster_aspect_ratios(boxes: Boxes, max_clusters: int = 5) -> Array:
    """Return the height/width ratios that best describe `boxes`, in rising order.

    Ratios are clustered as logarithms, so that 1:4 and 4:1 lie equally far from square.

    >>> cluster_aspect_ratios(np.array([(0, 0, 40, 10), (0, 0, 10, 40)] * 3)).round(2).tolist()
    [0.25, 4.0]
    """
    sides = box_sides(boxes)
    return _cluster_logarithms(sides[:, 1] / sides[:, 0], max_clusters)


def cluster_sizes(boxes: Boxes, max_clusters: int = 4) -> Array:
    """Return the sizes (square roots of areas) that best describe `boxes`, in rising order."""
    return _cluster_logarithms(np.sqrt(box_areas(boxes)), max_clusters)
