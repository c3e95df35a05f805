"""Gathers the pieces of each pulse into a frame, and the frames into runs.

A pulse has no end mark, so it is held for a while. It is given to a run only as it leaves, which
gives the run's start and stop the same while to arrive. This file reads no clock and no socket.
"""

import collections
import heapq
from dataclasses import dataclass, field
from typing import Protocol

from ._ev44 import Piece
from ._ledger import Ledger
from ._runs import Run, Runs

_PIECE_OVERHEAD_BYTES = 800  # Python's own objects, so that empty pulses fill the room too.
_REMEMBERED_PULSES = 2**16
_CLOCK_JUMP_NS = 3600 * 10**9  # A pulse further back than this is of another clock, and not late.


class Sink(Protocol):
    def begin(self, run: Run) -> None: ...
    def send(self, time_ns: int, pieces: list[Piece]) -> None: ...
    def end(self, run: Run, pieces: list[Piece]) -> None: ...


@dataclass
class _Pile:
    since: float
    pieces: list[Piece] = field(default_factory=list)


def _n_events(pieces: list[Piece]) -> int:
    return sum(len(piece.words) for piece in pieces)


def _n_bytes(piece: Piece) -> int:
    return piece.pixels.nbytes + piece.words.nbytes + _PIECE_OVERHEAD_BYTES


class Framer:
    """Serves one reading of the topic, for the runs that start at `since_ns` or later."""

    def __init__(
        self, runs: Runs, sink: Sink, ledger: Ledger, since_ns: int, hold_s: float, room_bytes: int
    ) -> None:
        self.since_ns = since_ns
        self.run: Run | None = None  # The one in the daemon's sum.
        self.is_open = False
        self.newest_ns = -1  # The latest pulse in that sum.
        self.passed_ns = -1  # The latest pulse that has left, for a run or not.
        self.missed: Run | None = None  # A run for which events came after it was ended.
        self.held_bytes = 0
        self._runs, self._sink, self._ledger = runs, sink, ledger
        self._hold_s, self._room_bytes = hold_s, room_bytes
        self._pulses: dict[int, _Pile] = {}
        self._times: list[int] = []  # The keys of _pulses, as a heap.
        self._late: _Pile | None = None
        self._sent: collections.OrderedDict[int, None] = collections.OrderedDict()
        self._front_ns = -1  # Like newest_ns, but it recovers from a wild time.

    @property
    def is_full(self) -> bool:
        return self.held_bytes > self._room_bytes

    @property
    def unfinished_ns(self) -> int:
        """The runs that start before this have been ended, or were not wanted."""
        if self.run is None:
            return self.since_ns
        return self.run.start_ns if self.is_open else self.run.stop_ns

    def add(self, piece: Piece, now: float, is_live: bool) -> None:
        """A piece is live unless it was on the broker when this reading began."""
        if piece.time_ns < self.since_ns:
            self._pass_over(self._runs.at(piece.time_ns) if is_live else None, [piece])
            return
        if piece.time_ns in self._sent:
            if not len(piece.words):
                return
            self._count_late([piece])
            pile = self._late = self._late or _Pile(now)
        elif piece.time_ns in self._pulses:
            pile = self._pulses[piece.time_ns]
        else:
            pile = self._pulses[piece.time_ns] = _Pile(now)
            heapq.heappush(self._times, piece.time_ns)
        pile.pieces.append(piece)
        self.held_bytes += _n_bytes(piece)

    def release(self, now: float, horizon_ns: float) -> None:
        """Sends what has been held long enough, or does not fit.

        Pulses from `horizon_ns` on may have pieces on the broker, and go only to make room.
        """
        due = now - self._hold_s
        while self._times and (
            self.is_full
            or (self._times[0] < horizon_ns and self._pulses[self._times[0]].since <= due)
        ):
            time_ns = heapq.heappop(self._times)
            self._place(time_ns, self._take(self._pulses.pop(time_ns)))
        # Late events wait for the next pulse and its hold. If none comes, they make a frame.
        if self._late and (self.is_full or self._late.since <= due - self._hold_s):
            self._sink.send(self._front_ns, self._take_late())

    def holds_pulses_before(self, time_ns: int) -> bool:
        return bool(self._times) and self._times[0] < time_ns

    def begin(self, run: Run) -> None:
        self.end()
        self.run, self.is_open, self.newest_ns, self._front_ns = run, True, -1, -1
        self._sink.begin(run)

    def end(self) -> None:
        """A frame of its own ends the run, so that the frames do not depend on the stop's delay."""
        if self.run and self.is_open:
            self._sink.end(self.run, self._take_late())
            self.is_open = False
            self._sent.clear()

    def _take(self, pile: _Pile) -> list[Piece]:
        self.held_bytes -= sum(map(_n_bytes, pile.pieces))
        return pile.pieces

    def _take_late(self) -> list[Piece]:
        late, self._late = self._late, None
        return self._take(late) if late else []

    def _count_late(self, pieces: list[Piece]) -> None:
        cause = "events came too late for their pulse and join a later frame; see --hold-ms"
        self._ledger.count("events_late", _n_events(pieces), cause)

    def _place(self, time_ns: int, pieces: list[Piece]) -> None:
        self.passed_ns = max(self.passed_ns, time_ns)
        run = self._runs.at(time_ns)
        if run and run is not self.run and (not self.run or run.start_ns >= self.run.start_ns):
            self.begin(run)
        if run is self.run and self.is_open:
            self._send_pulse(time_ns, pieces)
        else:
            self._pass_over(run, pieces)

    def _pass_over(self, run: Run | None, pieces: list[Piece]) -> None:
        if run is None:
            self._ledger.counters["events_outside_run"] += _n_events(pieces)
        elif n_events := _n_events(pieces):
            self._ledger.count("events_missed", n_events, f"events came after the end of {run}")
            self.missed = run

    def _send_pulse(self, time_ns: int, pieces: list[Piece]) -> None:
        # A pulse that is late as a whole still gets a frame, so that the count of frames agrees
        # with that of a bridge which had it in time.
        if 0 < self._front_ns - time_ns < _CLOCK_JUMP_NS:
            self._count_late(pieces)
        else:
            self._front_ns = time_ns
        self.newest_ns = max(self.newest_ns, time_ns)
        self._sent[time_ns] = None
        if len(self._sent) > _REMEMBERED_PULSES:
            self._sent.popitem(last=False)
        self._sink.send(time_ns, pieces + self._take_late())
