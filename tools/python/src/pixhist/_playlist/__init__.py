"""Cuts a measurement into frames and bins, and works out the daemon settings that it needs.

The file is read once to choose these, and again as it is played. One frame is in memory at a time.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._readers import Events, FileError, Measurement
from .._sender import MESSAGE_BYTES
from .bins import MAX_BINS, MIN_BINS, Axis, Range, choose_axis
from .frames import DEFAULT_FRAME_MS, Cutter
from .pixels import MAX_PIXELS, Layout, choose_layout
from .survey import take_survey

__all__ = ["DEFAULT_FRAME_MS", "MAX_BINS", "MAX_PIXELS", "MIN_BINS", "Playlist", "arrange"]

Settings = dict[str, int | float | str]

_DEFAULT_SLOT_MIB = 32
_DEFAULT_QUEUE, _MAX_QUEUE = 32, 1_000_000
_MAX_QUEUED_BYTES = 256 << 20
_MAX_UNIT_BYTES = 64
_MANY_CELLS = 1 << 28


def _word_bytes(axis: Axis) -> int:
    return 2 if axis.bins <= 2**15 else 4


@dataclass
class Playlist:
    """Frame f has the file's events from edges[f] up to edges[f + 1], but for those left out."""

    measurement: Measurement
    layout: Layout
    axis: Axis
    edges: NDArray[Any]
    time_ns: NDArray[Any]  # Of each frame, from the start of the file.
    n_invalid: int
    settings: Settings
    notes: list[str]
    left_out: Counter[str] = field(default_factory=Counter)  # So far, by reason.

    @property
    def pixel_count(self) -> int:
        return self.layout.rows * self.layout.columns

    def _convert(self, events: Events) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """The pixels and words of the events that have them, and those events' places."""
        pixel, has_bin = self.layout.pixel_of(events.pixel), self.axis.holds(events.value)
        self.left_out["outside the pixels"] += int((pixel < 0).sum())
        self.left_out["outside the bins"] += int((~has_bin & (pixel >= 0)).sum())
        kept = np.flatnonzero(has_bin & (pixel >= 0))
        words = self.axis.bin_of(events.value[kept]).astype(f"<u{_word_bytes(self.axis)}")
        if events.invalid is not None:
            words[events.invalid[kept]] |= 1 << 8 * words.itemsize - 1
        return pixel[kept].astype(np.uint32), words, kept

    def frames(self) -> Iterator[tuple[NDArray[np.uint32], NDArray[Any], int]]:
        """Each frame's pixels, words and time."""
        self.left_out.clear()
        frame = first = 0
        pixels, words = [], []
        for events in self.measurement.blocks():
            pixel, word, kept = self._convert(events)
            begin, end = 0, first + len(events.pixel)
            while self.edges[frame + 1] <= end:
                stop = int(np.searchsorted(kept, self.edges[frame + 1] - first))
                pixels.append(pixel[begin:stop])
                words.append(word[begin:stop])
                whole = np.concatenate(pixels), np.concatenate(words), int(self.time_ns[frame])
                frame, begin, pixels, words = frame + 1, stop, [], []
                yield whole
                if frame == len(self.time_ns):
                    return
            pixels.append(pixel[begin:])
            words.append(word[begin:])
            first = end
        raise FileError("it has become shorter since it was opened")


def _calibration(measurement: Measurement, axis: Axis) -> Settings:
    scale, centre = measurement.scale or 1.0, axis.edge + axis.width / 2
    settings: Settings = {}
    if measurement.scale or axis.width != 1 or centre:
        settings["calibration.scale"] = float(f"{scale * axis.width:.9g}")
    if centre:
        settings["calibration.offset"] = float(f"{scale * centre:.9g}")
    if measurement.scale and measurement.unit:
        unit = measurement.unit.encode()[:_MAX_UNIT_BYTES]
        settings["calibration.unit"] = unit.decode(errors="ignore")
    if measurement.period:
        settings["maps.period"] = float(f"{measurement.period / axis.width:.9g}")
    return settings


def _room(edges: NDArray[Any], event_bytes: int) -> Settings:
    """The settings for the daemon's buffers, where their defaults would not do."""
    settings: Settings = {}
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
    limits: Range | None = None,
    columns: int | None = None,
    bank: bool = False,
) -> Playlist:
    cutter = Cutter(measurement, frame_ms)
    survey = take_survey(measurement, cutter)
    notes = measurement.notes + survey.notes
    edges, time_ns = cutter.finish(notes)
    layout = choose_layout(measurement, survey, columns, bank, notes)
    n_pixels = layout.rows * layout.columns
    axis = choose_axis(measurement, survey, n_pixels, bins, limits, notes)
    if bins is None and n_pixels * axis.bins > _MANY_CELLS:
        gib = 8 * n_pixels * axis.bins / 2**30
        notes.append(f"its sum takes {gib:.1f} GiB in the daemon; --bins makes it smaller")

    settings: Settings = {"detector.rows": layout.rows, "detector.columns": layout.columns}
    # One exposure of the whole file, which the daemon publishes at its end.
    settings |= {"detector.bins": axis.bins, "histogram.mode": "block", "histogram.window": 0}
    settings |= _room(edges, 4 + _word_bytes(axis))
    settings |= _calibration(measurement, axis)
    return Playlist(measurement, layout, axis, edges, time_ns, survey.n_invalid, settings, notes)
