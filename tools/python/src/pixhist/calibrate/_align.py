"""Lays the pixels' spectra over each other by the pattern of all their lines, known or not."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ._lines import Lines
from ._outcome import Indices, Reals

_MAX_STRETCH = 1.6  # Between two pixels, as when their gains are 23% above and below the usual.
_MAX_SHIFT = 0.15  # Between two pixels, as a share of all bins.
_ANCHORS = 8  # A pixel's strongest lines, of which any two may fix its axis.
_CANDIDATES = 9  # For the pixel with which all are compared.


class Match(NamedTuple):
    """A pixel has at `shift` + `stretch` x p what the model has at p."""

    stretch: float
    shift: float
    score: float


def rising_pairs(position: Reals) -> tuple[Indices, Indices]:
    """The indices of every two lines, the lower one first."""
    low, high = np.nonzero(position[:, None] < position)
    return low, high


def match(own: Lines, model: Lines, n_bins: int) -> Match | None:
    """Tries each pair of a pixel's lines as each pair of the model's. None if no pattern fits."""
    own_low, own_high = (own.position[i, None] for i in rising_pairs(own.position[:_ANCHORS]))
    low, high = (model.position[i] for i in rising_pairs(model.position))
    stretch = (own_high - own_low) / (high - low)
    shift = own_low - stretch * low
    allowed = (abs(np.log(stretch)) < np.log(_MAX_STRETCH)) & (abs(shift) < _MAX_SHIFT * n_bins)
    if not allowed.any():
        return None
    stretch, shift = stretch[allowed], shift[allowed]

    # [trial, own line, model's line]. Two lines count for as much as the weaker of them.
    placed = shift[:, None, None] + stretch[:, None, None] * model.position
    tolerance = 1 + np.minimum(own.sigma[:, None], model.sigma)
    closeness = np.maximum(1 - ((placed - own.position[:, None]) / (2 * tolerance)) ** 2, 0)
    own_weight = np.sqrt(own.significance / own.significance[0])
    weight = np.minimum(own_weight[:, None], np.sqrt(model.significance / model.significance[0]))
    worth = closeness * weight
    # Where little else tells trials apart, the one that moves bin 0 least is the likeliest.
    scores = worth.max(axis=2).sum(axis=1) - abs(shift) / n_bins
    best = scores.argmax()
    found = worth[best].max(axis=1)
    if found.sum() < own_weight.sum() / 3:
        return None

    paired = found > 0
    partner = model.position[worth[best].argmax(axis=1)]
    precision = own.significance / own.sigma
    line = np.polyfit(partner[paired], own.position[paired], 1, w=np.sqrt(precision[paired]))
    return Match(line[0], line[1], scores[best] / own_weight.sum())


def choose_model(pixels: Sequence[Lines], n_bins: int) -> Lines:
    """A pixel with many lines that others have too, so that a faulty one is not taken."""
    by_lines = sorted(pixels, key=lambda lines: len(lines.position))
    upper_half = by_lines[len(by_lines) // 2 :]
    candidates = upper_half[:: -(-len(upper_half) // _CANDIDATES)]
    jury = by_lines[:: -(-len(by_lines) // _CANDIDATES)]

    def agreement(model: Lines) -> float:
        matches = (match(own, model, n_bins) for own in jury if own is not model)
        return float(np.mean([each.score if each else 0 for each in matches] or [0]))

    return max(candidates, key=agreement)


def onto_model(counts: Reals, stretch: float, shift: float) -> Reals:
    """A pixel's spectrum, shared out among the model's bins."""
    edges = np.arange(len(counts) + 1) - 0.5
    running = np.concatenate([[0], np.cumsum(counts)])
    return np.diff(np.interp(shift + stretch * edges, edges, running))
