"""Tells a few wild numbers from the range of all the others, without keeping them all."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_WILD = 10_000
_FAR = 4  # A wild number would stretch the range by more than this factor.
_PEAK_COUNT, _PEAK_FAR = 10, 64


def is_filler(numbers: NDArray[Any]) -> NDArray[np.bool_]:
    """Where a writer has put its type's largest integer for "none". Short types use all values."""
    if numbers.dtype.kind in "iu" and numbers.itemsize >= 4:
        return np.asarray(numbers == np.iinfo(numbers.dtype).max)
    return np.zeros(numbers.shape, bool)


def _reach(distance: NDArray[Any], span: float) -> int:
    """How many of these rising distances from the range's other end belong to the range."""
    far = distance[(distance > _FAR * span) & (distance <= _PEAK_FAR * span)]
    # Many that lie close together are a faint peak, unless they are one and the same filler.
    first, last = far[: max(len(far) - _PEAK_COUNT + 1, 0)], far[_PEAK_COUNT - 1 :]
    peaks = last[(last > first) & (last - first < span / 16)]
    limit = peaks[-1] + span if len(peaks) else _FAR * span
    return int(np.searchsorted(distance, limit, side="right"))


class Extremes:
    """The lowest and the highest of the numbers that it has been given."""

    def __init__(self) -> None:
        self.count = 0
        self._lowest: NDArray[Any] = np.empty(0)
        self._highest: NDArray[Any] = np.empty(0)

    def add(self, numbers: NDArray[Any]) -> None:
        low = high = numbers
        if self.count > _MOST_WILD:
            low, high = numbers[numbers < self._lowest[-1]], numbers[numbers > self._highest[0]]
        if self.count:
            low, high = np.append(self._lowest, low), np.append(self._highest, high)
        self._lowest, self._highest = (
            np.sort(low)[: _MOST_WILD + 1],
            np.sort(high)[-_MOST_WILD - 1 :],
        )
        self.count += len(numbers)

    def ends(self) -> tuple[Any, Any]:
        return self._lowest[0].item(), self._highest[-1].item()

    def tame(self, least_span: float = 0, *, from_zero: bool = False) -> tuple[Any, Any, int]:
        """The lowest and the highest number that are not wild, and how many are.

        At each end, 10 numbers or one in 1000 can be wild, but never more than one in 100.
        The range counts as `least_span` long at least, and if `from_zero` as including 0.
        """
        few = min(max(10, self.count // 1000), self.count // 100, _MOST_WILD)
        below, above = self._lowest[few::-1], self._highest[-few - 1 :]
        low, high = float(below[0]), float(above[0])
        if from_zero:
            low, high = min(low, 0), max(high, 0)
        span = max(high - low, least_span) or np.inf
        n_below = _reach(high - below.astype(np.float64), span)
        n_above = _reach(above.astype(np.float64) - low, span)
        n_wild = len(below) - n_below + len(above) - n_above
        return below[n_below - 1].item(), above[n_above - 1].item(), n_wild
