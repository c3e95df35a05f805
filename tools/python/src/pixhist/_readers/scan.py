"""Places a scanning microscope's photons in its image, by the same rules as ptufile.

A first pass over the markers lists the lines. Each photon then finds its line by its place in the
file, and its column by the time since that line began.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .measurement import Events, FileError, Measurement, library
from .t3 import Block

Tags = dict[str, Any]
Decode = Callable[[], Iterator[Block]]
_NEVER = np.iinfo(np.int64).max


@dataclass
class _Lines:
    """Each array has one entry for each line."""

    begin: NDArray[Any]  # The numbers of the records that begin and end it.
    end: NDArray[Any]
    sync: NDArray[Any]  # When it began.
    duration: NDArray[Any]  # Up to its stop marker; -1 without one.
    row: NDArray[Any]
    scan: NDArray[Any]


def is_image(tags: Tags) -> bool:
    sized = "ImgHdr_PixX" in tags and "ImgHdr_PixY" in tags
    return sized and tags.get("Measurement_SubMode") == 3 and tags.get("ImgHdr_Dimensions", 3) == 3


def _check(tags: Tags) -> None:
    if not is_image(tags):
        kind = "a line scan" if tags.get("Measurement_SubMode") == 2 else "no scanned image"
        raise FileError(f"its header says that it is {kind}; play it without --image")
    if tags.get("ReqHdr_ScanningPattern") == 1 and tags.get("ImgHdr_BiDirect"):
        raise FileError("it is bidirectional by frame (ReqHdr_ScanningPattern 1), not by line")
    for name in ("ImgHdr_LineStart", "ImgHdr_LineStop"):
        if name not in tags:
            raise FileError(f"it has no {name}: only scans with line markers make an image")
    if min(tags["ImgHdr_PixX"], tags["ImgHdr_PixY"]) < 1:
        raise FileError(f"its image has {tags['ImgHdr_PixX']} x {tags['ImgHdr_PixY']} pixels")
    if not 0 <= tags.get("ImgHdr_SinCorrection", 0) <= 100:
        raise FileError(f"ImgHdr_SinCorrection is {tags['ImgHdr_SinCorrection']}, no percentage")


def _find_lines(tags: Tags, decode: Decode) -> _Lines:
    numbers = [tags.get(f"ImgHdr_{name}", 0) for name in ("LineStart", "LineStop", "Frame")]
    masks = np.array([1 << n - 1 if 1 <= n <= 4 else 0 for n in numbers])
    found = [np.empty((3, 0), np.int64)]
    for block in decode():
        at = (block.markers & int(np.bitwise_or.reduce(masks))).nonzero()[0]
        found.append(np.stack([block.first + at, block.sync[at], block.markers[at]]))
    record, sync, bits = np.concatenate(found, axis=1)
    starts, stops, frames = bits & masks[:, None] != 0
    at = starts.nonzero()[0]
    if len(at) == 0:
        raise FileError(f"it has no line's start marker, which is said to be number {numbers[0]}")
    # Any of the three markers ends a line. In one record, the start takes effect last.
    end, stopped = np.append(record, _NEVER)[at + 1], np.append(stops, False)[at + 1]
    duration = np.where(stopped, np.append(sync, 0)[at + 1] - sync[at], -1)
    _, first, scan = np.unique(np.cumsum(frames)[at], return_index=True, return_inverse=True)
    return _Lines(record[at], end, sync[at], duration, np.arange(len(at)) - first[scan], scan)


def _whole_scans(lines: _Lines, rows: int) -> range:
    """Without a first and a last scan that lack more than one line, as long as one is left."""
    short = np.bincount(lines.scan) < rows - 1
    first = int(short[0] and len(short) > 1)
    return range(first, len(short) - int(short[-1] and len(short) - first > 1))


class _Columns:
    """Turns the time since a line's start into a column, or into -1 past the line's end."""

    def __init__(self, tags: Tags, lines: _Lines) -> None:
        self._count = tags["ImgHdr_PixX"]
        self._both_ways = tags.get("ImgHdr_BiDirect", 0) > 0
        pixel_s, sync_s = (
            tags.get("ImgHdr_TimePerPixel", 0) / 1e3,
            tags["MeasDesc_GlobalResolution"],
        )
        timed = lines.duration[(lines.duration >= 0) & (lines.row < tags["ImgHdr_PixY"])]
        if pixel_s > 0 and sync_s > 0:
            self._pixel_time = max(round(pixel_s / sync_s), 1)
            self._line_time = self._pixel_time * self._count
        elif len(timed):
            self._line_time = int(timed.mean() + 0.5)
            self._pixel_time = max(round(self._line_time / self._count), 1)
            if "ImgHdr_TimePerPixel" in tags:
                self._line_time = self._pixel_time * self._count
        else:
            raise FileError("it has neither ImgHdr_TimePerPixel nor a line's stop marker")
        self._sine = None
        if percent := tags.get("ImgHdr_SinCorrection", 0):
            table = library("ptufile.ptufile").sinusoidal_correction
            self._sine = table(percent, self._line_time, self._count).astype(np.int64)

    def at(self, elapsed: NDArray[Any], row: NDArray[Any]) -> NDArray[Any]:
        within = (elapsed >= 0) & (elapsed < self._line_time)
        if self._both_ways:
            elapsed = np.where(row & 1, self._line_time - 1 - elapsed, elapsed)
        if self._sine is None:
            column = elapsed // self._pixel_time
        else:
            column = self._sine.take(elapsed, mode="clip")
        return np.where(within & (column < self._count), column, -1)


def as_image(
    measurement: Measurement, tags: Tags, decode: Decode, channel: int | None
) -> Measurement:
    """The measurement with the image's pixels, and a frame for each scan."""
    _check(tags)
    rows, width = tags["ImgHdr_PixY"], tags["ImgHdr_PixX"]
    lines = _find_lines(tags, decode)
    columns, scans = _Columns(tags, lines), _whole_scans(lines, rows)
    whole = (lines.scan >= scans.start) & (lines.scan < scans.stop)

    def place(block: Block) -> Events:
        chosen = block.photon if channel is None else block.photon & (block.channel == channel)
        at = chosen.nonzero()[0]
        record, sync = block.first + at, block.sync[at]
        line = np.searchsorted(lines.begin, record) - 1
        row = lines.row[line]
        column = columns.at(sync - lines.sync[line], row)
        inside = (line >= 0) & (record < lines.end[line]) & (row < rows) & (column >= 0)
        kept = inside & whole[line]
        others = np.bincount(block.channel[block.photon & ~chosen]).tolist()
        skipped = {f"photons are of channel {other}": n for other, n in enumerate(others)} | {
            "photons came outside the image's lines": int((~inside).sum()),
            "photons are of an incomplete first or last scan": int((inside & ~kept).sum()),
        }
        pixel = row * width + column
        return Events(pixel[kept], block.dtime[at[kept]], sync[kept], skipped=skipped)

    began = lines.sync[whole & (lines.row == 0)]
    return replace(
        measurement,
        blocks=lambda: map(place, decode()),
        shape=(rows, width),
        frame_clock=began,
        frame_ns=(began - began[0]) * (measurement.tick_ns or 0),
    )
