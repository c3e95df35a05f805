"""Clear tops, the peaks that anyone sees in a plot, as scipy finds them."""

from dataclasses import dataclass

import numpy as np
from rows import Array
from scipy.signal import find_peaks, peak_prominences, peak_widths

VALLEY = 0.7  # Of the top's height.
FALL = 10  # In the square root of the counts.


@dataclass(frozen=True)
class Top:
    place: int
    height: float
    base: float  # The higher of its two valleys.
    left: float  # The ends of its width at half prominence.
    right: float

    def holds(self, positions: Array) -> bool:
        return bool(((positions >= self.left - 1e-2) & (positions <= self.right + 1e-2)).any())


def clear_tops(histogram: Array) -> list[Top]:
    """In order of position. Equal maxima with no clear valley between them are one top."""
    counts = histogram.astype(float)
    places, _ = find_peaks(counts, prominence=FALL**2)
    prominences = peak_prominences(counts, places)
    _, _, lefts, rights = peak_widths(counts, places, prominence_data=prominences)
    tops: list[Top] = []
    for place, prominence, left, right in zip(places, prominences[0], lefts, rights, strict=True):
        top = Top(int(place), counts[place], counts[place] - prominence, left, right)
        if not is_clear(top.height, top.base):
            continue
        last = tops[-1] if tops else None
        if last and not is_clear(top.height, counts[last.place : place].min()):
            tops[-1] = Top(last.place, last.height, last.base, last.left, right)
        else:
            tops.append(top)
    return tops


def is_clear(height: float, valley: float) -> bool:
    return bool(valley < VALLEY * height and np.sqrt(height) - np.sqrt(valley) > FALL)


def tops_found(histograms: Array, positions: Array) -> tuple[int, int]:
    """How many clear tops have a peak within their width, and how many there are."""
    pairs = zip(histograms, positions, strict=True)
    held = [top.holds(own) for histogram, own in pairs for top in clear_tops(histogram)]
    return sum(held), len(held)
