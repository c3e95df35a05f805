"""Finds the clock that a file's times were counted in.

Bins that hold unequal numbers of its ticks make a comb, whose teeth look like peaks. The tick need
not be 1: files have tenths of a microsecond as reals, or ticks of 11.357 ns rounded to integers.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FEWEST = 5  # Fewer distinct times may be evenly spaced lines, not ticks.
_MANY = 32  # So many do not line up by chance. Fewer must do so exactly, and each come often.
_SLACK = 0.05  # Of a tick.


@dataclass(frozen=True)
class Ticks:
    """All times are close to phase + n x length."""

    length: float
    phase: float = 0.0


def _estimate(gaps: NDArray[Any]) -> float:
    # Not the very smallest gap, which a stray time may have made.
    smallest = np.sort(gaps)[min(len(gaps) // 16, 20)]
    length = float(gaps[(gaps > smallest / 1.5) & (gaps <= smallest * 1.5)].mean())
    for most in (4, 32, 256, np.inf):  # Each estimate is good enough to count longer gaps.
        steps = np.rint(gaps / length)
        length = float(gaps[steps <= most].sum() / steps[steps <= most].sum())
    return length


def find(times: NDArray[Any]) -> Ticks | None:
    """The ticks of a sample of times, or None if they may have any value."""
    whole = Ticks(1.0) if np.array_equal(times, np.rint(times)) else None
    distinct = np.unique(times).astype(np.float64)
    few = len(distinct) < _MANY
    if len(distinct) < _FEWEST or (few and len(times) < 10 * len(distinct)):
        return whole
    length = _estimate(np.diff(distinct))
    # As few digits as make no difference over the whole range.
    tolerance = _SLACK * length * length / float(np.ptp(distinct))
    rounded = (float(f"{length:.{digits}g}") for digits in range(1, 18))
    length = next(short for short in rounded if abs(short - length) <= tolerance)
    alignment = np.exp(2j * np.pi * (distinct / length % 1)).mean()
    if abs(alignment) < (0.99 if few else 0.6):
        return whole
    turn = float(np.angle(alignment)) / (2 * np.pi)
    return Ticks(length, round(turn, 2) * length if abs(turn) > _SLACK else 0.0)
