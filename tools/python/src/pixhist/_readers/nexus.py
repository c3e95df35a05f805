"""NeXus event data (NXevent_data), with the flaws that facilities' files have."""

import re
import unicodedata
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._outliers import is_filler
from .measurement import BLOCK, Choice, Events, FileError, Measurement, library
from .nexus_groups import IDS, TIMES, EventGroup, choose, text

_NS_PER_PREFIX = {"": 1e9, "m": 1e6, "u": 1e3, "\N{GREEK SMALL LETTER MU}": 1e3, "n": 1, "p": 1e-3}
_NS_PER_PREFIX |= {"milli": 1e6, "micro": 1e3, "nano": 1, "pico": 1e-3}
_UNKNOWN_STEP_NS = 100e6
_LONG_PAUSE_NS, _LONGEST_STEP_NS = 10e9, 3600e9


def _list(events: EventGroup, names: tuple[str, ...], kinds: str) -> Any:
    """A field that must be a list of numbers if it is there."""
    field = events.member(*names)
    if field is not None and (getattr(field, "ndim", 0) != 1 or field.dtype.kind not in kinds):
        what = "numbers" if "f" in kinds else "integers"
        raise FileError(f"{events.paths[0]}/{names[0]} is not a list of {what}")
    return field


def _ns_per_unit(times: Any) -> float:
    unit = text(times, "units") or ("s" if times.dtype.kind == "f" else "ns")
    plain = unicodedata.normalize("NFKC", unit).lower()
    spelled = re.fullmatch(r"(.*?)[ _.-]?(?:s|secs?|seconds?)(?: since .*)?", plain)
    if not spelled or spelled[1] not in _NS_PER_PREFIX:
        raise FileError(f"event_time_zero has the unknown unit {unit!r}")
    return _NS_PER_PREFIX[spelled[1]]


def _pulse_starts(events: EventGroup, n_events: int) -> NDArray[Any]:
    field = _list(events, ("event_index",), "iu")
    if field is None or len(field) == 0:
        raise FileError("it has no event_index")
    index = field[()]
    # A pulse that got no events may be left at a filler, or at the end also at 0.
    start = np.where(is_filler(index), -1, index.astype(np.int64))
    unset = start < 0
    if (start > 0).any():
        unset[np.flatnonzero(start > 0)[-1] + 1 :] = True
    if start[0] > n_events or np.any(np.diff(start[~unset].clip(max=n_events)) < 0):
        raise FileError("event_index does not rise from 0 to at most the number of events")
    start[unset] = n_events
    start = np.minimum.accumulate(start.clip(max=n_events)[::-1])[::-1]
    start[0] = 0
    return start


def _steps_ns(events: EventGroup) -> NDArray[Any]:
    """From each pulse to the next, as the file has them."""
    times = _list(events, ("event_time_zero", "pulse_time"), "iuf")
    if times is None:
        raise FileError("it has no event_time_zero")
    values = times[()].astype(np.float64 if times.dtype.kind == "f" else np.int64)
    return np.diff(values) * float(_ns_per_unit(times))


def _pulse_ns(known: NDArray[Any], n_pulses: int, notes: list[str]) -> NDArray[Any]:
    """Rising times. A step that is missing or can't be true is replaced by the usual one."""
    steps = np.full(n_pulses - 1, np.nan)
    steps[: len(known)] = known[: len(steps)]
    likely = steps[(steps > 0) & (steps < _LONGEST_STEP_NS)]
    usual = float(np.median(likely)) if len(likely) else _UNKNOWN_STEP_NS
    wild = ~(np.abs(steps) <= max(1000 * usual, _LONG_PAUSE_NS))
    if wild.any():
        notes.append(
            f"{wild.sum():,} pulses have no time, or one far from the pulse before, "
            f"and follow that after {usual / 1e6:g} ms"
        )
    return np.maximum.accumulate(np.append(0, np.cumsum(np.where(wild, usual, steps))))


def _add_pulses(measurement: Measurement, events: EventGroup, n_events: int) -> None:
    """The histograms do not depend on the pulses, so no flaw in those keeps a file from playing."""
    try:
        start = _pulse_starts(events, n_events)
    except FileError as flaw:
        measurement.notes.append(f"{flaw}, so its frames are not pulses")
        return
    try:
        steps = _steps_ns(events)
    except FileError as flaw:
        measurement.notes.append(str(flaw))
        steps = np.empty(0)
    if len(start) == len(steps) + 2 and start[-1] == n_events:
        start = start[:-1]  # It was the last pulse's end.
    measurement.frame_clock = start
    measurement.frame_ns = _pulse_ns(steps, len(start), measurement.notes)


def _bank_ids(events: EventGroup) -> NDArray[Any] | None:
    field = events.beside("detector_number")
    if not getattr(field, "size", 0) or field.dtype.kind not in "iuf":
        return None
    return np.atleast_1d(field[()]).astype(np.int64)


def _blocks(path: Path, group: str, n_events: int) -> Iterator[Events]:
    with library("h5py").File(path, "r") as file:
        events = EventGroup(file[group], [group])
        ids, times = events.member(*IDS), events.member(*TIMES)
        has_ids = ids is not None and len(ids) > 0
        # Whole chunks, so that none is decompressed twice.
        chunk = (times.chunks or [1])[0]
        step = -(-BLOCK // chunk) * chunk
        for start in range(0, n_events, step):
            stop = min(start + step, n_events)
            pixel = ids[start:stop] if has_ids else np.zeros(stop - start, np.uint8)
            yield Events(pixel, times[start:stop], np.arange(start, stop))


def read_nexus(path: Path, choice: Choice) -> Measurement:
    with library("h5py").File(path, "r") as file:
        notes: list[str] = []
        events = choose(file, choice.group, notes)
        ids, times = _list(events, IDS, "iu"), _list(events, TIMES, "iuf")
        if times is None:
            raise FileError(f"{events.paths[0]} has no {TIMES[0]}")
        n_events, n_ids = len(times), 0 if ids is None else len(ids)
        if n_events == 0:
            raise FileError(f"{events.paths[0]} holds no events")
        if n_ids == 0:
            notes.append("it has no event_id, so all its events are of one pixel")
        elif n_ids != n_events:
            notes.append(f"it has {n_ids:,} ids for {n_events:,} times, and the excess is left out")
            n_events = min(n_ids, n_events)
        measurement = Measurement(
            partial(_blocks, path, events.paths[0], n_events),
            binned=False,
            scale=1.0,
            unit=text(times, "units"),
            is_bank=True,
            ids=_bank_ids(events) if n_ids else None,
            notes=notes,
        )
        _add_pulses(measurement, events, n_events)
        return measurement
