"""The FIFO files of Becker & Hickl's SPC-1xx and SPC-8xx cards.

Other cards write other records under the same suffix, and the header word hardly tells them apart.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .measurement import Choice, Events, FileError, Measurement, Records

_INVALID, _OVERFLOW, _MARKER = (np.uint32(1 << bit) for bit in (31, 30, 28))
_FEMTOSECONDS = 1 << 24  # In the header word; only the QC cards count their clock so.
_BINS = 4096
_GRAMS_VERSIONS = (0x4B, 0x4C, 0x4D)


def _falls(words: NDArray[Any], shift: int, bits: int) -> float:
    """How often a clock in these bits goes back from one photon to the next, with no overflow."""
    clock = words >> shift & (1 << bits) - 1
    pairs = (words[:-1] & _INVALID == 0) & (words[1:] & (_INVALID | _OVERFLOW) == 0)
    return float((pairs & (clock[1:] < clock[:-1])).sum() / (pairs.sum() + 10))


def _other_kind(words: NDArray[Any]) -> str | None:
    """What a file that begins with these words is, if not of an SPC-1xx or SPC-8xx card."""
    header, records = int(words[0]), words[1:]
    if not header & _INVALID:
        if header >> 8 & 0xFF in _GRAMS_VERSIONS:
            return "it is a GRAMS spectrum"
        if header & 0xFF00 == 0 and records[0] & 0xFFFF == 0:
            return "it has the 48-bit records of an SPC-600 or SPC-630 card"
        return "it does not begin with a card's header word"
    if _falls(records, 0, 12) > 0.1:
        if _falls(records, 8, 17) < 0.1:
            return "it has the 32-bit records of an SPC-600 or SPC-630 card"
        return "the times in its records do not rise, so it is of an unknown card"
    # There, the marker bit is part of a photon's channel.
    if header & _FEMTOSECONDS or np.mean(records & (_INVALID | _MARKER) == _MARKER) > 0.01:
        return "it has the records of an SPC-QC card"
    return None


def _blocks(records: Records) -> Iterator[Events]:
    wrapped = 0
    for words in records:
        flags = words & (_INVALID | _OVERFLOW | _MARKER)
        counted = flags == _INVALID | _OVERFLOW
        wraps = wrapped + np.cumsum(
            np.where(counted, words & 0xFFFFFFF, words >> 30 & 1), dtype="i8"
        )
        wrapped = int(wraps[-1])
        at = (flags <= _INVALID).nonzero()[0]
        photons = words[at]
        yield Events(
            pixel=photons >> 12 & 0xF,
            value=_BINS - 1 - (photons >> 16 & 0xFFF),  # The card times from photon to pulse.
            clock=wraps[at] * 4096 + (photons & 0xFFF),
            invalid=photons >= _INVALID,
            skipped={"overflow and marker records are not events": len(words) - len(at)},
        )


def read_spc(path: Path, _: Choice) -> Measurement:
    start = next(iter(Records(path, 0)), np.empty(0))
    if len(start) < 2:
        raise FileError("it holds no events")
    if kind := _other_kind(start):
        raise FileError(f"{kind}; only the files of SPC-1xx and SPC-8xx cards can be played")
    # The width of a bin is kept in the .set file.
    tick_ns = (int(start[0]) & 0xFFFFFF) / 10
    return Measurement(lambda: _blocks(Records(path, 4)), bins=_BINS, tick_ns=tick_ns or None)
