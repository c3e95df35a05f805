"""Calibration curves, maps and spectra, worked out plainly with numpy."""

from dataclasses import dataclass

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from .events import BINS, COLUMNS, PIXELS, ROWS

# These say when, or by which daemon, a message was made.
CIRCUMSTANCES = {"instance", "sequence", "received_ns", "latency_ns"}


@dataclass
class Curves:
    """Each pixel's knots as (bins, values), or None if it has none."""

    knots: list

    @classmethod
    def line(cls, scale=1.0, offset=0.0, pixels=PIXELS):
        return cls([([0, 1], [offset, offset + scale])] * pixels)

    @classmethod
    def random(cls, rng):
        """Bent curves over about 0 to 20. Every third falls, and pixel 7 has none."""
        knots = []
        for pixel in range(PIXELS):
            bins = np.linspace(10, BINS - 10, 2 + pixel % 4) + rng.uniform(-9, 9, 2 + pixel % 4)
            values = np.linspace(1, 19, len(bins)) + rng.uniform(-1, 1, len(bins))
            values = values[::-1] if pixel % 3 == 0 else values
            knots.append(np.float32([bins, values]).astype(float) if pixel != 7 else None)
        return cls(knots)

    def write(self, path):
        rows = [
            f"{pixel},{bin_:.9e},{value:.9e}\n"
            for pixel, own in enumerate(self.knots)
            if own is not None
            for bin_, value in zip(*own, strict=True)
        ]
        path.write_text("pixel,bin,value\n" + "".join(rows))
        return str(path)

    def at(self, positions):
        """The values at positions that are the same for all pixels, or have a row for each."""
        positions = np.broadcast_to(positions, (len(self.knots), np.shape(positions)[-1]))
        values = np.full(positions.shape, np.nan)
        for pixel, own in enumerate(self.knots):
            if own is not None:
                x, y = np.asarray(own, float)
                i = np.clip(np.searchsorted(x, positions[pixel]) - 1, 0, len(x) - 2)
                values[pixel] = y[i] + (positions[pixel] - x[i]) * (np.diff(y) / np.diff(x))[i]
        return values


@dataclass
class Windows:
    """Ranges as {name: (low, high)}: in bins, or with `curves` in their values."""

    ranges: dict
    curves: Curves | None = None

    @property
    def settings(self):
        texts = [f"{name}:{low}..{high}" for name, (low, high) in self.ranges.items()]
        return {"maps.windows": texts, "maps.unit": "value" if self.curves else "bin"}

    def _counts_inside(self, valid):
        """As [pixel, window, bin]."""
        bins = np.arange(valid.shape[1])
        centres = np.float32(self.curves.at(bins) if self.curves else [bins])[:, None]
        low, high = np.float32(list(self.ranges.values())).T[:, :, None]
        return valid[:, None] * ((centres >= low) & (centres <= high))

    def assert_counts(self, result, valid):
        counts = self._counts_inside(valid).sum(axis=2)
        assert result.names == list(self.ranges)
        assert result.counts.dtype == np.min_scalar_type(counts.max())
        assert_array_equal(result.counts.astype(np.int64), counts, strict=True)

    def assert_mean(self, result, valid, calibration=None):
        counts, bins = self._counts_inside(valid), np.arange(valid.shape[1])
        with np.errstate(invalid="ignore"):
            weights = counts / counts.sum(axis=2, keepdims=True)
        mean = weights @ bins
        spread = np.sqrt(np.sum(weights * (bins - mean[:, :, None]) ** 2, axis=2))
        assert result.names == list(self.ranges)
        assert result.mean.dtype == result.spread.dtype == np.float32
        assert_allclose(result.mean, mean, rtol=1e-7)
        assert_allclose(result.spread, spread, rtol=1e-6, atol=1e-6)
        assert ("value" in result) == ("unit" in result) == bool(calibration)
        if calibration:
            assert_allclose(result.value, calibration.at(mean), rtol=1e-6, atol=1e-5)


def assert_phasor(result, valid, settings=None):
    setting, bins = (settings or {}).get, np.arange(valid.shape[1])
    turns = setting("maps.harmonic", 1) * bins / setting("maps.period", len(bins))
    factor = setting("maps.modulation", 1) * np.exp(1j * setting("maps.phase", 0))
    with np.errstate(invalid="ignore"):
        phasor = factor * np.sum(valid * np.exp(2j * np.pi * turns), axis=1) / valid.sum(axis=1)
    assert_array_equal(result.counts, np.float32(valid.sum(axis=1)), strict=True)
    assert_allclose([result.g, result.s], [phasor.real, phasor.imag], 0, 2e-7 * abs(factor))


def region_of(topic):
    """The pixels of a topic such as spectrum/0-1,2-3."""
    pixels, name = np.arange(PIXELS).reshape(ROWS, COLUMNS), topic.partition("/")[2]
    if name == "all":
        return pixels.ravel()
    top, bottom, left, right = map(int, name.replace(",", "-").split("-"))
    return pixels[top : bottom + 1, left : right + 1].ravel()


def assert_spectrum(result, histograms, curves, pixels=slice(None)):
    """Checks it on the axis that it states, by the counts below each step's edge."""
    edges = curves.at(np.arange(result.bins + 1) - 0.5)[pixels]
    steps = result.start + result.step * np.arange(len(result.valid) + 1)
    for key in ("valid", "invalid"):
        below = np.zeros(len(steps))
        for own, counts in zip(edges, getattr(histograms, key)[pixels], strict=True):
            order = slice(None, None, 1 if own[0] < own[-1] else -1)
            if not np.isnan(own[0]):
                below += np.interp(steps, own[order], np.append(0, np.cumsum(counts[order])))
        assert result[key].dtype == np.float64
        assert_allclose(result[key], np.diff(below), rtol=1e-9, atol=1e-7, err_msg=key)


def assert_same_bits(result, expected):
    def plain(message):
        return {
            key: (value.dtype, value.shape, value.tobytes()) if hasattr(value, "dtype") else value
            for key, value in message.items()
            if key not in CIRCUMSTANCES
        }

    assert plain(result) == plain(expected)
