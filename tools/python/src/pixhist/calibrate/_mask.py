"""Hot and dead pixels, from their count rates beside those of their neighbours."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._control import Control
from ._outcome import IS_MASKED, Mask, Reals, Tally

DEFAULT_FACTOR = 5.0
_FALSE_ALARMS = 0.01  # The most that counting noise causes, on the whole detector.
_ROUNDS = 16  # Enough for a cluster of 10 x 10 pixels.


def _median_around(image: Reals) -> Reals:
    """Of the 5 x 5 pixels around each, or as many along a strip. Leaves out NaN, and the pixel."""
    reach = (2, 2) if min(image.shape) > 1 else (12, 0) if len(image) > 1 else (0, 12)
    padded = np.pad(image, [(r, r) for r in reach], constant_values=np.nan)
    around = sliding_window_view(padded, (2 * reach[0] + 1, 2 * reach[1] + 1))
    around = np.delete(around.reshape(image.size, 25), 12, axis=1)
    around.sort(axis=1)
    n = np.isfinite(around).sum(axis=1, keepdims=True)
    return np.take_along_axis(around, np.hstack([(n - 1) // 2, n // 2]), axis=1).mean(axis=1)


def _surprise(counts: Reals, expected: Reals) -> Reals:
    """By Chernoff's bound, Poisson counts stray so far with a chance below exp(-surprise)."""
    ratio = np.maximum(counts, 1e-9) / np.maximum(expected, 1e-9)
    return counts * np.log(ratio) - counts + expected


def mask(control: Control, *, factor: float = DEFAULT_FACTOR) -> Mask:
    """Finds the pixels that count `factor` times faster or slower than those around them.

    The difference must also be more than counting noise. The sum is of a flat field or of the dark.
    """
    if not 1 < factor < math.inf:
        raise ValueError(f"the factor is a number above 1, not {factor}")
    peaks = control.get("peaks")
    tally = Tally(peaks)
    kept = tally.failed.pop(IS_MASKED, np.empty(0, np.intp))
    counts = (peaks.valid + peaks.invalid).astype(np.float64)
    live = np.maximum(peaks.frames_present, 1)
    own = slice(peaks.first_pixel, peaks.first_pixel + peaks.pixel_count)
    rate = np.where(tally.left, counts / live, np.nan)
    expected = _median_around(peaks.image(rate))[own] * live
    tally.drop("no neighbour to compare it with", np.isnan(expected))

    limit = math.log(peaks.pixel_count / _FALSE_ALARMS)
    # A sound pixel among dead ones outdoes its neighbours, but not the detector's median pixel.
    floor = np.median(rate[tally.left]) * live / math.sqrt(factor) if tally.left.any() else 0
    hot, dead = np.zeros((2, peaks.pixel_count), bool)
    for _ in range(_ROUNDS):
        most = np.maximum(expected, floor) + 1  # A median of few counts is coarse, or 0.
        low = counts * factor <= expected
        unjudged = tally.left & ~hot & ~dead
        hot |= unjudged & (counts > factor * most) & (_surprise(counts, most) > limit)
        dead |= unjudged & low & (_surprise(counts, expected) > limit)
        found = unjudged & (hot | dead)
        if not found.any():
            break
        # These now stand in as sound neighbours, so a cluster is found from its corners inwards.
        rate[found] = (expected / live)[found]
        expected = _median_around(peaks.image(rate))[own] * live
    tally.drop("too few counts around it to tell whether it is dead", low & ~hot & ~dead)
    return Mask(
        frames=peaks.frames,
        done=tally.pixels(tally.left),
        failed=tally.failed,
        hot=tally.pixels(hot),
        dead=tally.pixels(dead),
        kept=kept,
    )
