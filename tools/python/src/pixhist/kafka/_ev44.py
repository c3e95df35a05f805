"""Turns an ev44 message into the daemon's pixel numbers and words, pulse by pulse."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._ledger import Ledger
from ._schemas import BadMessageError, unpack

_ABSENT = np.empty(0, np.int32)


@dataclass(frozen=True)
class Detector:
    n_pixels: int
    shard: range
    bins: int

    @property
    def word_type(self) -> np.dtype[Any]:
        """Wide enough for the bin past the last, below the bit that means invalid."""
        return np.dtype("<u2" if self.bins < 2**15 else "<u4")


class Piece(NamedTuple):
    """The shard's events of one pulse in one message. It does not keep the message alive."""

    time_ns: int
    pixels: NDArray[np.uint32]
    words: NDArray[Any]


def _vector(field: object) -> NDArray[Any]:
    return field if isinstance(field, np.ndarray) else _ABSENT  # The library gives 0 for none.


def _pulse_bounds(times: list[int], starts: list[int], n_events: int) -> list[int]:
    if len(times) != len(starts):
        raise BadMessageError(f"it has {len(times)} pulse times and {len(starts)} indices")
    bounds = [*starts, n_events]
    if bounds[0] != 0 or bounds != sorted(bounds):
        raise BadMessageError(f"its pulse indices do not rise from 0 within its {n_events} events")
    if min(times, default=0) < 0:
        raise BadMessageError("a pulse time is negative")
    return bounds


def first_pulse_ns(value: bytes) -> int | None:
    """None unless the message is an ev44 with a pulse, of whatever source."""
    try:
        message = unpack(value, "ev44")
    except BadMessageError:
        return None
    times = _vector(message and message.reference_time)
    return int(times[0]) if len(times) else None


class Decoder:
    def __init__(
        self, detector: Detector, ledger: Ledger, source: str | None, first_id: int, bin_ns: float
    ) -> None:
        self._detector = detector
        self._ledger = ledger
        self._source = source
        self._first_id = first_id
        self._bin_ns = bin_ns
        self._source_seen = False

    def __str__(self) -> str:
        shard, bins = self._detector.shard, self._detector.bins
        ids = f"{self._first_id + shard[0]} to {self._first_id + shard[-1]}"
        return f"ids {ids}, in {bins} bins of {self._bin_ns:.10g} ns"

    def decode(self, value: bytes) -> list[Piece] | None:
        """None for a message of another source or schema. Raises BadMessageError."""
        message = unpack(value, "ev44")
        if message is None or not self._is_wanted(message.source_name):
            return None
        flights, ids = _vector(message.time_of_flight), _vector(message.pixel_id)
        if len(ids) == 0 and self._detector.n_pixels == 1:  # A monitor.
            ids = np.full(len(flights), self._first_id, np.int32)
        if len(ids) != len(flights):
            raise BadMessageError(f"it has {len(flights)} flight times and {len(ids)} pixel ids")
        times = _vector(message.reference_time).tolist()
        bounds = _pulse_bounds(times, _vector(message.reference_time_index).tolist(), len(ids))
        self._ledger.counters["events_received"] += len(ids)
        return [
            self._piece(time_ns, ids[start:stop], flights[start:stop])
            for time_ns, start, stop in zip(times, bounds, bounds[1:], strict=False)
        ]

    def _is_wanted(self, source: str) -> bool:
        if self._source in (None, source):
            self._source_seen = True
            return True
        if not self._source_seen:
            text = f"nothing has come from the source {self._source!r} yet, but from {source!r}"
            self._ledger.warn("source", text)
        return False

    def _piece(self, time_ns: int, ids: NDArray[Any], flights: NDArray[Any]) -> Piece:
        # Read as unsigned, a number below 0 is one above every limit.
        pixels = (ids - np.int32(self._first_id)).view(np.uint32)
        shard = self._detector.shard
        if len(ids) and (
            pixels.max() >= shard.stop or (shard.start and pixels.min() < shard.start)
        ):
            own = np.flatnonzero(pixels - np.uint32(shard.start) < len(shard))
            self._count_others(ids, pixels, len(own))
            pixels, flights = pixels.take(own), flights.take(own)
        return Piece(time_ns, pixels, self._words(flights))

    def _count_others(self, ids: NDArray[Any], pixels: NDArray[Any], n_own: int) -> None:
        bad = pixels >= self._detector.n_pixels
        n_bad = int(np.count_nonzero(bad))
        self._ledger.counters["events_other_shard"] += len(ids) - n_own - n_bad
        if n_bad:
            known = f"{self._first_id} to {self._first_id + self._detector.n_pixels - 1}"
            cause = f"the pixel id {ids[bad.argmax()]} is not among the detector's {known}"
            self._ledger.count("events_bad_pixel", n_bad, cause)

    def _words(self, flights: NDArray[Any]) -> NDArray[Any]:
        """A time outside the histogram gets the bin past its end, for the daemon to count."""
        if self._bin_ns % 1:
            bins = np.floor(flights / self._bin_ns).astype(np.int32)
        else:
            bins = flights // np.int32(self._bin_ns)
        unsigned = bins.view(np.uint32)
        if len(bins) and unsigned.max() > self._detector.bins:
            np.minimum(unsigned, np.uint32(self._detector.bins), out=unsigned)
        return unsigned.astype(self._detector.word_type, copy=False)
