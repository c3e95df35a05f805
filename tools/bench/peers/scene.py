"""One frame of the reference load, and the checks of what a peer makes of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

PIXELS = 4096
EVENTS = 1000  # In each pixel.
BINS = 8192
RETURNS = 4
SIGMA = 2.0
INVALID = 0x8000
MIN_FOUND = 0.99


@dataclass
class Scene:
    words: NDArray[np.uint16]  # [pixels, EVENTS]
    returns: NDArray[np.float64]  # [pixels, RETURNS]

    @classmethod
    def make(cls, pixels: int) -> "Scene":
        """20% of the events invalid, 60% in four returns, and the rest flat."""
        rng = np.random.default_rng(1)
        span = BINS / RETURNS
        returns = span * (np.arange(RETURNS) + rng.uniform(0.05, 0.95, (pixels, RETURNS)))
        shape = (pixels, EVENTS)
        kind = rng.random(shape)
        centres = np.take_along_axis(returns, rng.integers(0, RETURNS, shape), axis=1)
        echoes = np.rint(rng.normal(centres, SIGMA))
        words = np.where(kind < 0.6, echoes, rng.integers(0, BINS, shape)).astype(np.uint16)
        words[kind >= 0.8] |= INVALID
        return cls(words, returns)

    @property
    def pixels(self) -> int:
        return len(self.words)

    @cached_property
    def _cells(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The occupied cells of [pixels, valid or invalid, BINS], and their counts."""
        where = (np.arange(self.pixels)[:, None], self.words // INVALID, self.words % INVALID)
        return np.unique(np.ravel_multi_index(where, (self.pixels, 2, BINS)), return_counts=True)

    def check_histograms(self, histograms: NDArray[Any]) -> str:
        cells, counts = self._cells
        flat = histograms.reshape(self.pixels * 2 * BINS)
        if np.count_nonzero(flat) != len(cells) or not np.array_equal(flat[cells], counts):
            raise ValueError("its histograms are wrong")
        return "exact"

    def check_peaks(self, positions: NDArray[Any]) -> str:
        distances = np.abs(positions.reshape(self.pixels, 1, RETURNS) - self.returns[:, :, None])
        found = np.mean(np.any(distances <= 1, axis=2))
        verdict = f"{found:.2%} of returns within a bin"
        if found < MIN_FOUND:
            raise ValueError(f"only {verdict}")
        return verdict
