"""The scorecard's scenes, what is asked of each, and how a search's peaks are scored."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

Array = NDArray[Any]

BINS = 8192
FALLING = np.exp(-3 * np.arange(BINS) / BINS)
BACKGROUNDS = {
    "flat": np.full(BINS, 1000 / BINS),
    "slope": 1000 * FALLING / FALLING.sum(),
    "dense": 1e6 * FALLING / FALLING.sum(),
}

# The limits. False peaks are for 1000 histograms.
FALSE_ON_BACKGROUND = {"flat": 1, "slope": 1, "dense": 3}
FALSE_BESIDE_RETURNS = 10
ERROR_OVER_BOUND = 1.15
BIAS = 0.1  # Of the median counts and width, for returns of at least BRIGHT photons.
BRIGHT = 100


@dataclass(frozen=True)
class Row:
    background: str
    sigma: float
    photons: tuple[int, ...]
    gap: float  # Between returns, in sigmas.
    floor_given: float  # The least percentages to be found.
    floor_automatic: float

    @property
    def name(self) -> str:
        apart = f", {self.gap:g} sigma apart" if self.gap else ""
        photons = " + ".join(map(str, self.photons))
        return f"{self.background}, sigma {self.sigma:g}, {photons}{apart}"


ROWS = [
    Row("flat", 1, (10,), 0, 76, 72),
    Row("flat", 2, (15,), 0, 93, 90),
    Row("flat", 8, (20,), 0, 88, 80),
    Row("flat", 8, (300,), 0, 99, 99),
    Row("slope", 2, (15,), 0, 90, 87),
    Row("dense", 3, (300,), 0, 82, 76),
    Row("flat", 2, (100, 100), 4, 95, 45),
    Row("flat", 2, (100, 100), 5, 98, 95),
    Row("flat", 2, (300, 20), 8, 95, 65),
    Row("flat", 2, (200, 100, 50, 25), 25, 99, 99),
]


@dataclass(frozen=True)
class Peaks:
    """Each is [histogram, peak], with NaN where there is none or the search does not say."""

    position: Array
    counts: Array
    width: Array


@dataclass(frozen=True)
class Score:
    found: float  # Per cent of the scenes.
    false: float  # Other peaks, for 1000 scenes.
    # Of the first return, in the scenes that were found:
    error: float  # The rms error of position, over the Cramer-Rao bound.
    counts: float  # Medians, over the truth.
    width: float


def pulse(position: Array | float, sigma: float, bins: Array) -> Array:
    """The share of a Gaussian that falls in each bin."""
    return np.asarray(ndtr((bins + 0.5 - position) / sigma) - ndtr((bins - 0.5 - position) / sigma))


def draw_background(name: str, trials: int, rng: np.random.Generator) -> Array:
    return rng.poisson(BACKGROUNDS[name], (trials, BINS)).astype(np.uint32)


def draw(row: Row, trials: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Histograms, and the true positions of their returns."""
    histograms = draw_background(row.background, trials, rng)
    offsets = row.gap * row.sigma * np.arange(len(row.photons))
    truth = rng.uniform(300, 7500, (trials, 1)) + offsets
    for photons, positions in zip(row.photons, truth.T, strict=True):
        trial = np.repeat(np.arange(trials), rng.poisson(photons, trials))
        bins = np.rint(rng.normal(positions[trial], row.sigma)).astype(int)
        np.add.at(histograms, (trial, bins), 1)
    return histograms, truth


def cramer_rao(row: Row, positions: Array) -> float:
    """The least rms error in bins of an unbiased estimate of the first return's position."""
    reach = int(6 * row.sigma) + 1
    centres = positions[:, None]
    bins = np.rint(centres).astype(int) + np.arange(-reach, reach + 1)
    mean = BACKGROUNDS[row.background][bins] + row.photons[0] * pulse(centres, row.sigma, bins)
    step = 1e-3
    change = pulse(centres + step / 2, row.sigma, bins) - pulse(centres - step / 2, row.sigma, bins)
    information = ((row.photons[0] * change / step) ** 2 / mean).sum(axis=1)
    return float(np.sqrt(np.mean(1 / information)))


def score(row: Row, truth: Array, peaks: Peaks) -> Score:
    """A scene is found if each return has a peak within 3 sigma, or half the gap if less."""
    tolerance = row.sigma * min(3, row.gap / 2 or 3)
    distance = np.abs(peaks.position[:, :, None] - truth[:, None, :])
    matched = (distance <= tolerance).any(axis=1)
    found = np.flatnonzero(matched.all(axis=1))
    n_false = np.count_nonzero(~np.isnan(peaks.position)) - np.count_nonzero(matched)
    if len(found) == 0:
        return Score(0, 1000 * n_false / len(truth), np.nan, np.nan, np.nan)
    first = (found, np.nanargmin(distance[found, :, 0], axis=1))
    error = np.sqrt(np.mean((peaks.position[first] - truth[found, 0]) ** 2))
    return Score(
        found=100 * len(found) / len(truth),
        false=1000 * n_false / len(truth),
        error=float(error) / cramer_rao(row, truth[found, 0]),
        counts=float(np.median(peaks.counts[first])) / row.photons[0],
        width=float(np.median(peaks.width[first])) / row.sigma,
    )


def faults(row: Row, result: Score, given: bool) -> list[str]:
    """The limits that a score misses."""
    holds = {
        "found": result.found >= (row.floor_given if given else row.floor_automatic),
        "false peaks": result.false <= FALSE_BESIDE_RETURNS,
        "position error": len(row.photons) > 1 or result.error <= ERROR_OVER_BOUND,
        "counts": row.photons[0] < BRIGHT or abs(result.counts - 1) <= BIAS,
        "width": row.photons[0] < BRIGHT or abs(result.width - 1) <= BIAS,
    }
    return [name for name, held in holds.items() if not held]
