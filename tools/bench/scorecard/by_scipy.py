"""What a careful scipy user would write, for faint returns and for strong lines."""

from dataclasses import dataclass

import numpy as np
from rows import Array, Peaks
from scipy.ndimage import gaussian_filter1d, uniform_filter1d
from scipy.signal import find_peaks
from scipy.special import xlogy

MAX_PEAKS = 4
BACKGROUND_BINS = 501
LINE_SMOOTHING = 1.5  # The narrowest line's sigma.
LINE_PROMINENCE = 2.5  # In the root of the counts, whose noise is 0.5 before smoothing.


@dataclass
class Scipy:
    """For faint returns: Gaussian smoothing, Poisson deviance and find_peaks."""

    sigma: float
    background: Array | None = None  # If it is not told, it takes a running mean.
    threshold: float = np.inf

    def sigmas(self, histogram: Array) -> Array:
        """Each bin's significance."""
        counts = histogram.astype(float)
        level = self.background
        if level is None:
            level = np.maximum(uniform_filter1d(counts, BACKGROUND_BINS), 1 / BACKGROUND_BINS)
        bins = 2 * np.sqrt(np.pi) * self.sigma  # The box that is as noisy as the filter.
        seen = bins * gaussian_filter1d(counts, self.sigma, mode="constant")
        mean = bins * level
        deviance = 2 * (xlogy(seen, seen / mean) - (seen - mean))
        return np.asarray(np.sign(seen - mean) * np.sqrt(np.maximum(deviance, 0)))

    def calibrated(self, noise: Array) -> "Scipy":
        """With the threshold that 1 in 1000 of these histograms passes."""
        highest = [self.sigmas(histogram).max() for histogram in noise]
        return Scipy(self.sigma, self.background, float(np.quantile(highest, 0.999)))

    def search(self, histograms: Array) -> Peaks:
        position = np.full((len(histograms), MAX_PEAKS), np.nan)
        for found, histogram in zip(position, histograms, strict=True):
            z = self.sigmas(histogram)
            bins, _ = find_peaks(z, height=self.threshold, distance=max(2 * self.sigma, 1))
            bins = bins[np.argsort(-z[bins])][:MAX_PEAKS]
            before, top, after = z[bins - 1], z[bins], z[bins + 1]
            bend = np.maximum(2 * top - before - after, 1e-9)
            found[: len(bins)] = bins + 0.5 * (after - before) / bend
        unknown = np.full_like(position, np.nan)
        return Peaks(position, unknown, unknown)


def prominent(histograms: Array, n_peaks: int) -> Peaks:
    """For strong lines: the most prominent tops of the smoothed square root."""
    position = np.full((len(histograms), n_peaks), np.nan)
    for found, histogram in zip(position, histograms, strict=True):
        smooth = gaussian_filter1d(np.sqrt(histogram), LINE_SMOOTHING)
        bins, shape = find_peaks(smooth, prominence=LINE_PROMINENCE)
        bins = bins[np.argsort(-shape["prominences"])][:n_peaks]
        found[: len(bins)] = bins
    unknown = np.full_like(position, np.nan)
    return Peaks(position, unknown, unknown)
