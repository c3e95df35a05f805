"""The daemon's calibration from bins to the user's unit, evaluated as the daemon does."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, kw_only=True, eq=False)
class Calibration:
    """Either `scale` and `offset`, or knots.

    Row p of a result has `knot_count[p]` knots, from index `knot_start[p]` of `knot_bin` and
    `knot_value` on.
    """

    unit: str = ""
    scale: float | None = None
    offset: float = 0.0
    knot_start: NDArray[np.uint32] | None = None
    knot_count: NDArray[np.uint32] | None = None
    knot_bin: NDArray[np.floating] | None = None
    knot_value: NDArray[np.floating] | None = None

    def apply(self, position: ArrayLike, row: int = 0) -> NDArray[np.float64]:
        """The values of positions in bins: linear between knots and on past the ends.

        `row` is the pixel's number less the result's `first_pixel`. Without knots it gets NaN.
        """
        position = np.asarray(position, np.float64)
        if self.scale is not None:
            return np.asarray(self.offset + self.scale * position)
        bins, values = self.knots(row)
        if len(bins) < 2:
            return np.full_like(position, np.nan)
        low = np.clip(np.searchsorted(bins, position, side="right") - 1, 0, len(bins) - 2)
        slope = np.diff(values) / np.diff(bins)
        return np.asarray(values[low] + slope[low] * (position - bins[low]))

    def knots(self, row: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The bins and the values of a row's knots. A scale and an offset have none."""
        if self.knot_start is None or self.knot_count is None:
            return np.empty(0), np.empty(0)
        start = int(self.knot_start[row])
        knots = slice(start, start + int(self.knot_count[row]))
        return (
            np.asarray(self.knot_bin)[knots].astype(np.float64),
            np.asarray(self.knot_value)[knots].astype(np.float64),
        )
