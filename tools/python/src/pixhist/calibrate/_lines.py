"""Finds and measures the lines of one spectrum.

The daemon's own search keeps a pixel's few strongest peaks, and a known line may be none of them.
"""

import math
from typing import NamedTuple

import numpy as np

from ._outcome import Reals

THRESHOLD = 4.0  # The significance that a line needs, in sigmas.
_BOX_PER_SIGMA = 3.0  # The width of the box in which a Gaussian stands out most.
_FIT_SIGMAS = 4.0
_FIT_STEPS = 20


class Lines(NamedTuple):
    """A spectrum's lines, in falling significance."""

    position: Reals
    sigma: Reals
    significance: Reals


class Fit(NamedTuple):
    position: float
    error: float
    sigma: float
    significance: float


def find(counts: Reals, most: int) -> Lines:
    """A line is a box of bins that has more than the two boxes beside it, at its best width."""
    n_bins = len(counts)
    widths = np.unique(np.geomspace(1, n_bins / 8, round(2 * math.log2(n_bins / 4))) // 2 * 2 + 1)
    running = np.concatenate([[0], np.cumsum(counts)])
    excess, score = np.zeros((2, len(widths) + 2, n_bins))
    for row, width in enumerate(widths.astype(int), 1):
        box = running[width:] - running[:-width]
        left, middle, right = box[: -2 * width], box[width:-width], box[2 * width :]
        centres = slice(width + width // 2, width + width // 2 + len(middle))
        # A spectrum's threshold and its end are edges, with next to nothing on one side.
        is_edge = np.maximum(left, right) > 4 * np.minimum(left, right) + 10
        floor = np.where(is_edge, np.maximum(left, right), (left + right) / 2)
        excess[row, centres] = middle - floor
        score[row, centres] = (middle - floor) / np.sqrt(middle + floor / 2 + 1)

    level, at = np.nonzero(score > THRESHOLD)
    best = np.ones(len(at), bool)
    for up, along in np.ndindex(3, 3):
        best &= score[level, at] >= score[level + up - 1, at + along - 1]
    level, at = level[best], at[best]
    width, held, significance = widths[level - 1], excess[level, at], score[level, at]

    # From narrow to wide: a box is no line if one that lies in it explains much of its counts.
    taken = np.zeros(len(at), bool)
    for i in np.lexsort((-significance, width)):
        taken[i] = held[taken & (abs(at - at[i]) <= width[i])].sum() < held[i] / 3
    order = np.flatnonzero(taken)[np.argsort(-significance[taken])][:most]
    position = [_centroid(counts, at[i], int(width[i])) for i in order]
    return Lines(np.array(position), width[order] / _BOX_PER_SIGMA, significance[order])


def _centroid(counts: Reals, centre: int, reach: int) -> float:
    bins = np.arange(centre - reach, centre + reach + 1)
    above = np.maximum(counts[bins] - np.median(counts[bins]), 0) + 1e-9
    return float(above @ bins / above.sum())


def fit(counts: Reals, position: float, sigma: float, *, free_width: bool = False) -> Fit | None:
    """Fits a Gaussian on a straight background, by Poisson likelihood. None if no line is there."""
    start, reach = position, max(_FIT_SIGMAS * sigma, 4)
    bins = np.arange(max(round(start - reach), 0), min(round(start + reach) + 1, len(counts)))
    if len(bins) < 7 or not bins[0] + sigma < start < bins[-1] - sigma:
        return None
    seen, leeway, sigma = counts[bins], max(2 * sigma, 1.5), max(sigma, 0.5)
    variance = np.full(len(bins), seen.mean() + 1)
    for _ in range(_FIT_STEPS):
        x = (bins - position) / sigma
        shape = np.exp(-x * x / 2)
        terms = [shape, x * shape, np.ones_like(x), x, *([x * x * shape] if free_width else [])]
        basis = np.array(terms)
        covariance = np.linalg.pinv(basis / variance @ basis.T, hermitian=True)
        weights = covariance @ (basis / variance @ seen)
        height = weights[0]
        if height <= 0:
            return None
        variance = np.maximum(weights @ basis, 0.1 + 0.02 * seen.mean())
        step, growth = np.clip([weights[1] / height, weights[4:].sum() / height], -0.5, 0.5)
        position += step * sigma
        sigma = max(sigma * (1 + growth / 2), 0.4)
        if abs(position - start) > leeway or sigma > reach:
            return None
        if max(abs(step), abs(growth)) < 0.005:
            break
    if height**2 <= THRESHOLD**2 * covariance[0, 0] or covariance[1, 1] <= 0:
        return None
    error = sigma * math.sqrt(covariance[1, 1]) / height
    return Fit(position, error, sigma, height / math.sqrt(covariance[0, 0]))
