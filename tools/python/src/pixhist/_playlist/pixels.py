"""Chooses the detector's shape, and numbers the file's pixels in it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._readers import FileError, Measurement
from .bins import default_bins
from .survey import Survey

MAX_PIXELS = 1 << 20
# Ids within four times such a span are never wild: without --bank, those that cost no bins.
_LEAST_SPAN, _LEAST_BANK_SPAN = 2048, 64


@dataclass(frozen=True)
class Layout:
    """The file's ids from `low` to `high` are played."""

    rows: int
    columns: int
    low: int
    high: int
    # With a list of ids: those in rising order, and the pixel of each.
    listed: tuple[NDArray[Any], NDArray[Any]] | None = None

    def pixel_of(self, ids: NDArray[Any]) -> NDArray[np.int64]:
        """-1 for an id that has no pixel."""
        ids = ids.astype(np.int64)
        if self.listed is None:
            return np.where((ids >= self.low) & (ids <= self.high), ids - self.low, -1)
        known, pixel = self.listed
        at = np.searchsorted(known, ids).clip(max=len(known) - 1)
        return np.where(known[at] == ids, pixel[at], -1)


def _shape(n_pixels: int, columns: int | None) -> tuple[int, int]:
    columns = columns or (n_pixels if n_pixels <= 64 else math.isqrt(n_pixels - 1) + 1)
    rows = -(-n_pixels // columns)
    if rows * columns > MAX_PIXELS:
        raise FileError(f"it needs {rows * columns:,} pixels, and a daemon has {MAX_PIXELS:,}")
    return rows, columns


def _of_list(ids: NDArray[Any], columns: int | None) -> Layout:
    shape = _shape(ids.size, columns or (ids.shape[-1] if ids.ndim > 1 else None))
    known, pixel = np.unique(ids, return_index=True)
    return Layout(*shape, int(known[0]), int(known[-1]), (known, pixel))


def _hint(measurement: Measurement, survey: Survey, n_pixels: int) -> list[str]:
    low, high, _ = survey.ids.tame(_LEAST_BANK_SPAN)
    in_bank = high + 1 - low if measurement.ids is None else measurement.ids.size
    if default_bins(in_bank) > default_bins(n_pixels):
        return [
            f"its ids take {n_pixels:,} pixels of up to {default_bins(n_pixels)} bins; "
            f"--bank makes that {in_bank:,} pixels of up to {default_bins(in_bank)}"
        ]
    if measurement.ids is not None and measurement.ids.ndim > 1:
        shape = " x ".join(map(str, measurement.ids.shape))
        return [f"--bank plays it as an image, in the {shape} pixels of its detector_number"]
    return []


def choose_layout(
    measurement: Measurement, survey: Survey, columns: int | None, bank: bool, notes: list[str]
) -> Layout:
    if measurement.shape:
        n_pixels = math.prod(measurement.shape)
        return Layout(*_shape(n_pixels, columns or measurement.shape[1]), 0, n_pixels - 1)
    if bank and measurement.ids is not None:
        layout = _of_list(measurement.ids, columns)
        low, high, _ = survey.ids.tame(_LEAST_BANK_SPAN)
        if high < layout.low or low > layout.high:
            raise FileError(
                f"its events have the ids {low} to {high}, but detector_number has {layout.low} "
                f"to {layout.high}; play it without --bank"
            )
        return layout
    low, high, n_wild = survey.ids.tame(_LEAST_SPAN, from_zero=True)
    from_lowest = bank or high >= MAX_PIXELS
    if from_lowest:
        low, high, n_wild = survey.ids.tame(_LEAST_BANK_SPAN)
        notes.append(f"pixel 0 is the file's {low}")
    if n_wild:
        notes.append(f"{n_wild:,} wild ids lie far outside {low}..{high}")
    low = low if from_lowest else 0
    if measurement.is_bank and not bank:
        notes += _hint(measurement, survey, high + 1 - low)
    return Layout(*_shape(high + 1 - low, columns), low, high)
