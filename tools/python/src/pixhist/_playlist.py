"""Cuts a measurement into frames and bins, and works out the daemon settings that it needs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._readers import FileError, Measurement
from ._sender import MESSAGE_BYTES, make_words

MIN_BINS, MAX_BINS = 16, 65_536
MAX_PIXELS = 1 << 20
MAX_FRAMES = 10_000_000
DEFAULT_FRAME_MS = 100.0
UNTIMED_FRAMES = 100
_DEFAULT_SLOT_MIB = 32
_DEFAULT_QUEUE, _MAX_QUEUE = 32, 1_000_000
_MAX_QUEUED_BYTES = 256 << 20
_DEFAULT_REAL_BINS = 4096
_DEFAULT_CELLS = 1 << 25  # Pixels times bins: what the reference load has.


@dataclass
class Playlist:
    """Events in order of frame: frame f has those from edges[f] up to edges[f + 1]."""

    pixel: NDArray[np.uint32]
    words: NDArray[Any]
    edges: NDArray[Any]
    time_ns: NDArray[Any]  # Of each frame, from the start of the file.
    pixel_count: int
    settings: dict[str, int | float | str]
    notes: list[str]

    def frames(self) -> Iterator[tuple[NDArray[np.uint32], NDArray[Any], int]]:
        for start, end, time_ns in zip(self.edges[:-1], self.edges[1:], self.time_ns, strict=True):
            yield self.pixel[start:end], self.words[start:end], int(time_ns)


@dataclass
class _Binning:
    bin: NDArray[Any]
    bins: int
    width: float  # Of a bin, and the centre of the first, in steps of the file's values.
    centre: float


def _power_of_two_from(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _bin_integers(measurement: Measurement, bins: int | None) -> _Binning:
    own = max(measurement.bins, _power_of_two_from(int(measurement.value.max()) + 1))
    bins = bins or min(max(own, MIN_BINS), MAX_BINS)
    merged = -(-own // bins)
    value = measurement.value.astype(np.uint64) // merged if merged > 1 else measurement.value
    return _Binning(value, bins, merged, (merged - 1) / 2)


def _bin_reals(value: NDArray[Any], bins: int | None, n_pixels: int) -> _Binning:
    bins = bins or min(_DEFAULT_REAL_BINS, _DEFAULT_CELLS // _power_of_two_from(n_pixels))
    low = min(float(value.min()), 0.0)
    # Rounded up to three digits, so that the calibration reads well.
    width = (float(value.max()) - low) / bins or 1.0
    step = 10.0 ** (math.floor(math.log10(width)) - 2)
    width = (math.floor(width / step) + 1) * step
    index = np.minimum((value.astype(np.float64) - low) / width, bins - 1).astype(np.uint32)
    return _Binning(index, bins, width, low + width / 2)


def _number_frames(ticks: NDArray[Any], frames_per_tick: float) -> NDArray[np.int64]:
    elapsed = ticks - ticks.min()
    n_frames = float(elapsed.max()) * frames_per_tick
    if n_frames >= MAX_FRAMES:
        raise FileError(f"it would make {n_frames:.3g} frames; give a longer --frame-ms")
    return np.asarray(elapsed * frames_per_tick).astype(np.int64)


def _cut(
    measurement: Measurement, frame_ms: float | None
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Each event's frame, and each frame's time."""
    ticks, tick_ns = measurement.ticks, measurement.tick_ns
    n_events = len(measurement.pixel)
    if measurement.pulse_start is not None and measurement.pulse_ns is not None:
        lengths = np.diff(measurement.pulse_start, append=n_events)
        if frame_ms is None:
            return np.repeat(np.arange(len(lengths)), lengths), measurement.pulse_ns
        ticks, tick_ns = np.repeat(measurement.pulse_ns, lengths), 1.0
    frame_ns = (frame_ms or DEFAULT_FRAME_MS) * 1e6
    if ticks is not None and tick_ns:
        frame = _number_frames(ticks, tick_ns / frame_ns)
    else:
        ticks = np.arange(n_events) if ticks is None else ticks
        frame = _number_frames(ticks, UNTIMED_FRAMES / (float(np.ptp(ticks)) or 1.0))
        frame = np.minimum(frame, UNTIMED_FRAMES - 1)
    return frame, np.arange(frame.max() + 1) * frame_ns


def _shape(n_pixels: int, columns: int | None) -> tuple[int, int]:
    columns = columns or (n_pixels if n_pixels <= 64 else math.isqrt(n_pixels - 1) + 1)
    rows = -(-n_pixels // columns)
    if rows * columns > MAX_PIXELS:
        raise FileError(f"it needs {rows * columns:,} pixels, and a daemon has {MAX_PIXELS:,}")
    return rows, columns


def _calibration(measurement: Measurement, binning: _Binning) -> dict[str, float | str]:
    if not measurement.scale and binning.width == 1 and binning.centre == 0:
        return {}
    scale = measurement.scale or 1.0
    settings: dict[str, float | str] = {"calibration.scale": float(f"{scale * binning.width:.9g}")}
    if binning.centre:
        settings["calibration.offset"] = float(f"{scale * binning.centre:.9g}")
    if measurement.scale and measurement.unit:
        settings["calibration.unit"] = measurement.unit
    return settings


def _room(edges: NDArray[Any], event_bytes: int) -> dict[str, int]:
    """The settings for the daemon's buffers, where their defaults would not do."""
    settings = {}
    # A tenth more leaves room for the messages' headers and padding.
    slot_mib = math.ceil(1.1 * int(np.diff(edges).max()) * event_bytes / 2**20)
    if slot_mib > _DEFAULT_SLOT_MIB:
        settings["frames.slot_mib"] = slot_mib
    # A small file fits in the kernel's buffers, where it would not outlast a sender that has left.
    n_bytes = int(edges[-1]) * event_bytes
    n_messages = len(edges) + math.ceil(1.1 * n_bytes / MESSAGE_BYTES)
    if n_bytes <= _MAX_QUEUED_BYTES and _DEFAULT_QUEUE < n_messages <= _MAX_QUEUE:
        settings["ingest.queue"] = n_messages
    return settings


def arrange(
    measurement: Measurement,
    *,
    frame_ms: float | None = None,
    bins: int | None = None,
    columns: int | None = None,
) -> Playlist:
    pixel, notes = measurement.pixel, list(measurement.notes)
    if int(pixel.max()) >= MAX_PIXELS:
        notes.append(f"pixel 0 is the file's {int(pixel.min())}")
        pixel = pixel - pixel.min()
    rows, columns = _shape(int(pixel.max()) + 1, columns)
    if measurement.value.dtype.kind == "f":
        binning = _bin_reals(measurement.value, bins, rows * columns)
    else:
        binning = _bin_integers(measurement, bins)
    words = make_words(binning.bin, False if measurement.invalid is None else measurement.invalid)

    frame, time_ns = _cut(measurement, frame_ms)
    order = np.argsort(frame, kind="stable")
    edges = np.searchsorted(frame[order], np.arange(len(time_ns) + 1))

    settings: dict[str, int | float | str] = {"detector.rows": rows, "detector.columns": columns}
    settings |= {"detector.bins": binning.bins, "histogram.window": 0}
    settings |= _room(edges, 4 + words.itemsize)
    settings |= _calibration(measurement, binning)
    pixel = pixel[order].astype(np.uint32)
    return Playlist(pixel, words[order], edges, time_ns, rows * columns, settings, notes)
