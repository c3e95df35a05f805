"""numpy with scipy, fast-histogram and boost-histogram, each on one core."""

from importlib.metadata import version
from typing import Any

import numpy as np
from large import Lists, Peer, Sum
from numpy.typing import NDArray
from scene import BINS, INVALID, RETURNS, SIGMA, Scene
from trial import Trial

BLOCK = 8  # Pixels at a time, so that their histograms stay in the cache.
MIN_HEIGHT = 1.0  # Smoothed counts; it keeps find_peaks from listing every stray event.


def _columns(words: NDArray[np.uint16]) -> NDArray[np.uint16]:
    """Each event's place in its pixel's row of valid, then invalid bins."""
    return np.asarray(words & np.uint16(INVALID - 1) | (words >> 15) * np.uint16(BINS))


def _cells(words: NDArray[np.uint16]) -> NDArray[np.intp]:
    return (_columns(words) + np.arange(len(words))[:, None] * (2 * BINS)).ravel()


def _bincount(words: NDArray[np.uint16]) -> NDArray[np.intp]:
    return np.bincount(_cells(words), minlength=len(words) * 2 * BINS).reshape(len(words), 2, BINS)


def with_numpy(scene: Scene) -> tuple[str, list[Trial]]:
    counts = np.zeros(scene.pixels * 2 * BINS, np.uint32)

    def add_at() -> NDArray[Any]:
        counts.fill(0)
        np.add.at(counts, _cells(scene.words), np.uint32(1))
        return counts

    return f"numpy {np.__version__}", [
        Trial("histograms", "one core", "bincount", lambda: _bincount(scene.words)),
        Trial("histograms", "one core", "add.at", add_at),
    ]


def with_scipy(scene: Scene) -> tuple[str, list[Trial]]:
    from scipy.ndimage import gaussian_filter1d
    from scipy.signal import find_peaks

    def peaks() -> NDArray[Any]:
        positions = np.full((scene.pixels, RETURNS), np.nan)
        for first in range(0, scene.pixels, BLOCK):
            valid = _bincount(scene.words[first : first + BLOCK])[:, 0]
            smooth = gaussian_filter1d(valid, SIGMA, output=np.float64, truncate=3)
            for pixel, row in enumerate(smooth, first):
                at = find_peaks(row, height=MIN_HEIGHT)[0]
                at = at[np.argsort(-row[at])[:RETURNS]]
                left, middle, right = row[at - 1], row[at], row[at + 1]
                bend = np.minimum(left - 2 * middle + right, -1e-9)
                positions[pixel, : len(at)] = at + 0.5 * (left - right) / bend
        return positions

    about = f"numpy {np.__version__}, scipy {version('scipy')}"
    return about, [Trial("peaks", "one core", "bincount, gaussian_filter1d, find_peaks", peaks)]


def with_fast_histogram(scene: Scene) -> tuple[str, list[Trial]]:
    from fast_histogram import histogram1d

    counts = np.zeros((scene.pixels, 2 * BINS), np.uint32)

    def by_pixel() -> NDArray[Any]:
        for pixel, columns in enumerate(_columns(scene.words)):
            counts[pixel] = histogram1d(columns, 2 * BINS, (0, 2 * BINS))
        return counts

    about = f"fast-histogram {version('fast-histogram')}"
    return about, [Trial("histograms", "one core", "histogram1d for each pixel", by_pixel)]


def with_boost_histogram(scene: Scene) -> tuple[str, list[Trial]]:
    import boost_histogram as bh

    axis = bh.axis.Integer(0, scene.pixels * 2 * BINS, underflow=False, overflow=False)
    histogram = bh.Histogram(axis, storage=bh.storage.Int64())

    def fill() -> Any:
        return histogram.reset().fill(_cells(scene.words)).view()

    about = f"boost-histogram {version('boost-histogram')}"
    return about, [Trial("histograms", "one core", "fill of an Integer axis", fill)]


class _AddAt(Sum):
    def __init__(self, lists: Lists) -> None:
        super().__init__(lists)
        # Unlike zeros(), full() takes its memory now, and not while it is timed.
        self.histograms = np.full(self.load.pixels * self.load.bins, 0, np.uint32)
        self.counts = np.zeros(self.load.pixels, np.uint32)

    def add(self, frame: int) -> NDArray[Any]:
        pixel, bins = self.lists.pixel[frame], self.lists.bin[frame]
        self._add_ones(self.histograms, pixel * self.load.bins + bins)
        self._add_ones(self.counts, pixel)
        return self.counts

    def _add_ones(self, counts: NDArray[np.uint32], places: NDArray[Any]) -> None:
        np.add.at(counts, places, np.uint32(1))

    def counts_at(self, cells: NDArray[np.intp]) -> NDArray[Any]:
        return self.histograms[cells]


class _Bincount(_AddAt):
    def _add_ones(self, counts: NDArray[np.uint32], places: NDArray[Any]) -> None:
        np.add(counts, np.bincount(places, minlength=len(counts)), out=counts, casting="unsafe")


def sums_with_numpy() -> Peer:
    about = f"numpy {np.__version__}"
    return Peer(about, False, {"add.at": _AddAt, "bincount, added to the sum": _Bincount})
