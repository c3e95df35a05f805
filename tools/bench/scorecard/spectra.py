"""Crowded spectra, what is asked of them, and how a search's peaks are scored."""

from dataclasses import dataclass

import numpy as np
from rows import Array, Peaks, pulse
from scipy.signal import find_peaks

BINS = 2048
X = np.arange(BINS)
MAX_LINES = 8
GAINS = (1, 30)  # Each spectrum is tried at both.
PARTED = 6  # Sigmas to the nearest line, from which a line's counts are judged.
COUNTS_WITHIN = 0.15

# The limits, in per cent.
LEAST_FOUND, LEAST_COUNTED, MOST_FALSE = 99, 90, 2


@dataclass(frozen=True)
class Spectrum:
    mean: Array
    sigma: float
    places: Array
    counts: Array

    def clear_lines(self) -> Array:
        """Those with a top that is twice as high as its valley, and 10 sigmas above it."""
        tops, shape = find_peaks(self.mean, prominence=0)
        heights, prominences = self.mean[tops], shape["prominences"]
        clear = (2 * prominences > heights) & (prominences**2 * self.sigma > 100 * heights)
        return np.asarray((np.abs(self.places[:, None] - tops[clear]) <= self.sigma).any(axis=1))

    def parted_lines(self) -> Array:
        gaps = np.diff(self.places, prepend=-np.inf, append=np.inf)
        return np.asarray(np.minimum(gaps[:-1], gaps[1:]) >= PARTED * self.sigma)


@dataclass(frozen=True)
class Score:
    """In per cent."""

    found: float  # Of the clear lines.
    counted: float  # Of the clear and parted lines: those whose counts are right.
    false: float  # Of the spectra: those with a peak where there is no line.

    def faults(self) -> list[str]:
        holds = {
            "found": self.found >= LEAST_FOUND,
            "counts": self.counted >= LEAST_COUNTED,
            "false peaks": self.false <= MOST_FALSE,
        }
        return [name for name, held in holds.items() if not held]


def draw_spectrum(gain: float, rng: np.random.Generator) -> Spectrum:
    def spread(low: float, high: float, n: int = 1) -> Array:
        return np.asarray(np.exp(rng.uniform(np.log(low), np.log(high), n)))

    n_lines, sigma = int(rng.integers(3, MAX_LINES + 1)), float(spread(1.5, 16)[0])
    places = np.cumsum(rng.uniform(4.5, 10, n_lines) * sigma)
    places += rng.uniform(100 - places[0], BINS - 100 - places[-1])
    counts = gain * spread(1e3, 3e4, n_lines)
    shapes = (
        np.ones(BINS),
        np.exp(-X / rng.uniform(200, 1500)),
        np.where(rng.uniform(200, BINS - 200) > X, 1, rng.uniform(0.2, 0.6)),
    )
    continuum = gain * spread(1, 100) * shapes[rng.integers(len(shapes))]
    return Spectrum(continuum + counts @ pulse(places[:, None], sigma, X), sigma, places, counts)


def draw(gain: float, trials: int, rng: np.random.Generator) -> tuple[Array, list[Spectrum]]:
    truth = [draw_spectrum(gain, rng) for _ in range(trials)]
    return rng.poisson([spectrum.mean for spectrum in truth]), truth


def score(truth: list[Spectrum], peaks: Peaks, within: float = 0.5) -> Score:
    """A line is found if a peak lies `within` so many sigmas. A peak past 2 of any is false."""
    found, counted, false = [], [], []
    for spectrum, positions, counts in zip(truth, peaks.position, peaks.counts, strict=True):
        distance = np.abs(positions[:, None] - spectrum.places) / spectrum.sigma
        false.append((distance.min(axis=1) > 2).any())
        distance = np.nan_to_num(distance, nan=np.inf)
        hit = distance.min(axis=0) <= within
        right = np.abs(counts[distance.argmin(axis=0)] / spectrum.counts - 1) <= COUNTS_WITHIN
        clear = spectrum.clear_lines()
        found += list(hit[clear])
        counted += list((hit & right)[clear & spectrum.parted_lines()])
    return Score(*(100 * sum(own) / max(len(own), 1) for own in (found, counted, false)))
