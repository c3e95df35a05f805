"""Works out where a measurement's frames begin, while its events go by."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._readers import FileError, Measurement

DEFAULT_FRAME_MS = 100.0
MAX_FRAMES = 10_000_000
UNTIMED_FRAMES = 100
MAX_FRAME_EVENTS = 1 << 24  # Both the player and each slot of the daemon's ring hold a whole frame.


class Cutter:
    def __init__(self, measurement: Measurement, frame_ms: float | None) -> None:
        self._frame_ns = (frame_ms or DEFAULT_FRAME_MS) * 1e6
        self._starts, self._start_ns = measurement.frame_clock, measurement.frame_ns
        self._grouped = frame_ms is not None
        if measurement.tick_ns and frame_ms is not None:
            self._starts = self._start_ns = None
        self._first: Any = None
        self._latest = 0
        self._most = MAX_FRAMES
        self._sizes = np.zeros(1, np.int64)
        self._frames_per_tick = (measurement.tick_ns or 0) / self._frame_ns
        if self._starts is None and not measurement.tick_ns:
            ends = [(e.clock[0], e.clock[-1]) for e in measurement.blocks() if len(e.clock)]
            span = float(ends[-1][1] - ends[0][0]) if ends else 0
            self._frames_per_tick, self._most = UNTIMED_FRAMES / (span or 1), UNTIMED_FRAMES

    def _count(self, n_frames: float) -> None:
        if n_frames >= MAX_FRAMES:
            raise FileError(f"it would make {n_frames:.3g} frames; give a longer --frame-ms")

    def _frame_of(self, clock: NDArray[Any]) -> NDArray[Any]:
        if self._starts is not None:
            return np.searchsorted(self._starts, clock, side="right") - 1
        self._first = clock[0] if self._first is None else self._first
        frame = (clock - self._first).astype(np.float64) * self._frames_per_tick
        self._count(frame.max())
        return frame.astype(np.int64).clip(max=self._most - 1)

    def add(self, clock: NDArray[Any]) -> None:
        """An event whose clock has gone back stays in the frame of the event before it."""
        if len(clock) == 0:
            return
        frame = np.maximum.accumulate(self._frame_of(clock).clip(min=self._latest))
        first, self._latest = int(frame[0]), int(frame[-1])
        if self._latest >= len(self._sizes):
            self._sizes = np.pad(self._sizes, (0, self._latest + 1))
        self._sizes[first : self._latest + 1] += np.bincount(frame - first)

    def _sizes_and_times(self) -> tuple[NDArray[Any], NDArray[Any]]:
        sizes = self._sizes[: self._latest + 1]
        if self._start_ns is not None:
            sizes = np.pad(sizes, (0, len(self._start_ns) - len(sizes)))
            if not self._grouped:
                return sizes, self._start_ns
            group = self._start_ns[: self._latest + 1] / self._frame_ns
            self._count(group[-1])
            sizes = np.bincount(group.astype(np.int64), sizes[: len(group)]).astype(np.int64)
        return sizes, np.arange(len(sizes)) * self._frame_ns

    def finish(self, notes: list[str]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The number of each frame's first event and then of all events, and each frame's time."""
        sizes, time_ns = self._sizes_and_times()
        edges = np.append(0, np.cumsum(sizes))
        large = np.flatnonzero(sizes > MAX_FRAME_EVENTS)
        if len(large):
            notes.append(f"{len(large):,} frames of over {MAX_FRAME_EVENTS:,} events are split")
            cuts = [np.arange(edges[f], edges[f + 1], MAX_FRAME_EVENTS)[1:] for f in large]
            after = np.repeat(large, [len(cut) for cut in cuts])
            edges = np.insert(edges, after + 1, np.concatenate(cuts))
            time_ns = np.insert(time_ns, after + 1, time_ns[after])
        return edges, time_ns
