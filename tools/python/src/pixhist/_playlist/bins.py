"""Chooses the histograms' axis, so that binning neither makes a peak nor hides one."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._readers import FileError, Measurement
from . import ticks
from .survey import Survey

MIN_BINS, MAX_BINS = 16, 65_536
_DEFAULT_REAL_BINS = 4096
_DEFAULT_CELLS = 1 << 25  # Pixels times bins: what the reference load has.
_SMOOTH_TICKS = 10_000  # In a bin of so many, one more or less does not show.

Range = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    """All in steps of the file's values. Those from `low` to `high` are played."""

    bins: int
    width: float
    edge: float  # Where the first bin begins.
    low: float
    high: float

    def bin_of(self, value: NDArray[Any]) -> NDArray[Any]:
        if (self.width, self.edge) == (1, -0.5) and value.dtype.kind != "f":
            return value.astype(np.uint32)
        position = (value.astype(np.float64) - self.edge) / self.width
        return position.clip(0, self.bins - 1).astype(np.uint32)

    def holds(self, value: NDArray[Any]) -> NDArray[np.bool_]:
        return (value >= self.low) & (value <= self.high)


def _power_of_two_from(number: int) -> int:
    return 1 << (number - 1).bit_length()


def default_bins(n_pixels: int) -> int:
    """The most that values get which are not bins already."""
    return min(_DEFAULT_REAL_BINS, _DEFAULT_CELLS // _power_of_two_from(n_pixels))


def _of_ticks(tick: ticks.Ticks, low: float, high: float, bins: int, exactly: bool) -> Axis:
    first, last = (round((end - tick.phase) / tick.length) for end in (low, high))
    per_bin = -(-(last + 1 - first) // bins)
    if not exactly:
        bins = max(-(-(last + 1 - first) // per_bin), MIN_BINS)
    return Axis(bins, per_bin * tick.length, tick.phase + (first - 0.5) * tick.length, low, high)


def _of_reals(low: float, high: float, bins: int) -> Axis:
    # Rounded up to three digits, so that the calibration reads well.
    width = (high - low) / bins or 1.0
    step = 10.0 ** (math.floor(math.log10(width)) - 2)
    return Axis(bins, (math.floor(width / step) + 1) * step, low, low, high)


def _range(measurement: Measurement, survey: Survey, notes: list[str]) -> Range:
    # Bins that a daemon has room for are never wild.
    least_span = MAX_BINS / 4 if measurement.binned else 0
    low, high, n_wild = survey.values.tame(least_span, from_zero=True)
    if n_wild:
        notes.append(
            f"{n_wild:,} wild values lie far outside {low:g}..{high:g}; --range sets other limits"
        )
    return min(low, 0), high


def _given_range(measurement: Measurement, survey: Survey, limits: Range) -> Range:
    scale = measurement.scale or 1
    # A limit that is a bin's own time must not miss it by a rounding error.
    low, high = (float(f"{limit / scale:.12g}") for limit in limits)
    lowest, highest = survey.values.ends()
    if high < lowest or low > highest:
        ends = f"{lowest * scale:g}..{highest * scale:g} {measurement.unit}".rstrip()
        raise FileError(f"--range holds none of its times, which lie in {ends}")
    return low, high


def _own_bins(measurement: Measurement, used: int) -> int:
    """A round number, so that other files from the same set-up fit the same daemon."""
    if measurement.shape is None:
        return max(measurement.bins, _power_of_two_from(used))
    period = math.ceil(round(measurement.period or 0, 6))
    return period if used <= period <= 2 * used else used  # An image can't afford empty bins.


def choose_axis(
    measurement: Measurement,
    survey: Survey,
    n_pixels: int,
    bins: int | None,
    limits: Range | None,
    notes: list[str],
) -> Axis:
    if limits:
        low, high = _given_range(measurement, survey, limits)
    else:
        low, high = _range(measurement, survey, notes)
    sample = survey.sample[(survey.sample >= low) & (survey.sample <= high)]
    if not measurement.binned:
        tick, most = ticks.find(sample) if len(sample) else None, bins or default_bins(n_pixels)
        if tick and (tick.length >= 1 or (high - low) / most < _SMOOTH_TICKS * tick.length):
            return _of_ticks(tick, low, high, most, exactly=bins is not None)
        return _of_reals(low, high, most)
    low = math.ceil(max(low, 0))
    high = max(math.floor(high), low)
    high = high if limits else _own_bins(measurement, high + 1) - 1
    bins = bins or min(max(high + 1 - low, MIN_BINS), MAX_BINS)
    merged = high + 1 - low > bins
    tick = ticks.find(sample) if merged else None
    return _of_ticks(tick or ticks.Ticks(1.0), low, high, bins, exactly=True)
