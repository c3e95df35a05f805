"""Draws histograms of any shape, for the property test of the peak search."""

import numpy as np
from scipy.special import expit, log_ndtr, ndtr


def spread(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def gaussian(z, rng):
    return np.exp(-0.5 * z**2)


def skewed(z, rng):
    return np.exp(-0.5 * z**2) * ndtr(rng.uniform(-8, 8) * z)


def tailed(z, rng):
    length = spread(rng, 1, 20)
    return np.exp(log_ndtr(z - 1 / length) - z / length)


def flat_topped(z, rng):
    return expit((1.5 - np.abs(z)) / spread(rng, 0.02, 0.4))


def continuum(x, rng):
    along = x / len(x)
    shapes = (
        0 * along,
        0 * along + 1,
        along,
        np.exp(-along * rng.uniform(1, 10)),
        np.where(along < rng.random(), 1, rng.uniform(0.1, 3)),
        1 + 0.1 * np.sin(along * rng.uniform(2, 12)),
    )
    return spread(rng, 0.01, 1e4) * shapes[rng.integers(len(shapes))]


def draw_histogram(n_bins, rng):
    """1 to 8 pulses of 100 to a billion counts, often close together, on any continuum."""
    x = np.arange(n_bins)
    mean = continuum(x, rng)
    sigma, counts, place = spread(rng, 0.5, n_bins / 40), spread(rng, 1e2, 1e9), 0
    for _ in range(rng.integers(1, 9)):
        sigma = np.clip(sigma * spread(rng, 0.4, 2.5), 0.5, n_bins / 30)
        counts = np.clip(counts * spread(rng, 0.05, 20), 1e2, 1e9)
        close = place and rng.random() < 0.6
        place = (place + sigma * rng.uniform(2, 12)) % n_bins if close else rng.uniform(1, n_bins)
        shape = (gaussian, skewed, tailed, flat_topped)[rng.integers(4)]((x - place) / sigma, rng)
        mean = mean + counts * shape / max(shape.sum(), 1)
    return rng.poisson(mean)
