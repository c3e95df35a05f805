"""Reads measurement files, each with the library that its field uses."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NS_PER_UNIT = {"s": 1e9, "ms": 1e6, "us": 1e3, "µs": 1e3, "ns": 1.0}
_NS_PER_UNIT |= {"second": 1e9, "millisecond": 1e6, "microsecond": 1e3, "nanosecond": 1.0}


class FileError(Exception):
    """A file cannot be played. The text names the cause."""


@dataclass
class Measurement:
    """A file's events. Each array has one entry for each event, but for the pulses'."""

    pixel: NDArray[Any]
    value: NDArray[Any]  # What is histogrammed: integers are bins already, reals are not.
    invalid: NDArray[np.bool_] | None = None
    bins: int = 0  # The hardware's, if it is known.
    scale: float | None = None  # One step of `value`, in `unit`.
    unit: str = ""
    ticks: NDArray[Any] | None = None  # When each event came.
    tick_ns: float | None = None
    pulse_start: NDArray[Any] | None = None  # The index of each pulse's first event.
    pulse_ns: NDArray[Any] | None = None
    notes: list[str] = field(default_factory=list)


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise FileError(f"reading this format needs {name}: pip install {name}") from error


def read_ptu(path: Path, _: str | None) -> Measurement:
    with _library("ptufile").PtuFile(path) as ptu:
        if not ptu.is_t3:
            raise FileError("it was taken in T2 mode, which has no start-stop times")
        records = ptu.decode_records()
        photons = records[records["channel"] >= 0]
        return Measurement(
            pixel=photons["channel"],
            value=photons["dtime"],
            scale=ptu.tcspc_resolution * 1e9,
            unit="ns",
            ticks=photons["time"],
            tick_ns=ptu.global_resolution * 1e9,
            notes=_left_out(len(records) - len(photons)),
        )


def _left_out(n_records: int) -> list[str]:
    return [f"{n_records:,} overflow and marker records are not events"] if n_records else []


def _read_tttr(path: Path, container: str) -> Measurement:
    tttr = _library("tttrlib").TTTR(str(path), container)
    photons = tttr.event_types == 0
    return Measurement(
        pixel=tttr.routing_channels[photons],
        value=tttr.micro_times[photons],
        scale=tttr.header.micro_time_resolution * 1e9,
        unit="ns",
        ticks=tttr.macro_times[photons],
        tick_ns=tttr.header.macro_time_resolution * 1e9,
    )


def read_ht3(path: Path, _: str | None) -> Measurement:
    # tttrlib takes any bytes for a header.
    with path.open("rb") as file:
        start = file.read(800)
    if len(start) < 800 or not start.startswith(b"HydraHarp"):
        raise FileError("it does not begin with a HydraHarp header")
    return _read_tttr(path, "HT3")


def read_spc(path: Path, _: str | None) -> Measurement:
    """The 32-bit records of the SPC-1xx and SPC-8xx cards."""
    invalid_bit, overflow_bit, marker_bit = (np.uint32(1 << bit) for bit in (31, 30, 28))
    words = np.fromfile(path, "<u4")
    if len(words) < 2 or not words[0] & invalid_bit:
        raise FileError("it does not begin with the header word of an SPC-1xx or SPC-8xx card")
    records = words[1:]
    flagged = (records & invalid_bit) != 0
    photons = ~(flagged & ((records & (overflow_bit | marker_bit)) != 0))
    # The libraries drop invalid photons, so tttrlib gets a copy in which they pass for valid.
    records[photons] &= ~invalid_bit
    with tempfile.NamedTemporaryFile(suffix=".spc") as copy:
        words.tofile(copy.name)
        measurement = _read_tttr(Path(copy.name), "SPC-130")
    measurement.invalid = flagged[photons]
    measurement.bins = 4096
    measurement.scale = None  # The width of a bin is kept in the .set file.
    measurement.notes = _left_out(int(np.sum(~photons)))
    return measurement


def _text_attribute(item: Any, name: str) -> str:
    value = np.ravel(item.attrs.get(name, ""))[0]
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _event_group(file: Any, wanted: str | None) -> Any:
    found: list[str] = []

    def note(name: str, item: Any) -> None:
        if _text_attribute(item, "NX_class") == "NXevent_data":
            found.append(name)

    file.visititems(note)
    if not found:
        raise FileError("it has no NXevent_data group")
    if wanted is None and len(found) == 1:
        return file[found[0]]
    if wanted is None or wanted.strip("/") not in found:
        raise FileError(f"--group must name one of its NXevent_data groups: {', '.join(found)}")
    return file[wanted]


def _pulse_ns(times: Any) -> NDArray[Any]:
    unit = _text_attribute(times, "units") or ("s" if times.dtype.kind == "f" else "ns")
    factor = _NS_PER_UNIT.get(unit) or _NS_PER_UNIT.get(unit.removesuffix("s"))
    if factor is None:
        raise FileError(f"event_time_zero has the unknown unit {unit!r}")
    values = times[()]
    return np.asarray((values - values.min()) * factor if len(values) else values)


def read_nexus(path: Path, group: str | None) -> Measurement:
    with _library("h5py").File(path, "r") as file:
        events = _event_group(file, group)
        for name in ("event_id", "event_time_offset", "event_index", "event_time_zero"):
            if name not in events:
                raise FileError(f"{events.name} has no {name}")
        offsets = events["event_time_offset"]
        return Measurement(
            pixel=events["event_id"][()],
            value=offsets[()].astype(np.float64),
            scale=1.0,
            unit=_text_attribute(offsets, "units"),
            pulse_start=events["event_index"][()].astype(np.int64),
            pulse_ns=_pulse_ns(events["event_time_zero"]),
        )


def read_npz(path: Path, _: str | None) -> Measurement:
    with np.lib.npyio.NpzFile(path.open("rb"), own_fid=True) as arrays:
        if "pixel" in arrays and "bin" in arrays:
            invalid = arrays["invalid"].astype(bool) if "invalid" in arrays else None
            ticks = arrays.get("time_ns")
            tick_ns = None if ticks is None else 1.0
            return Measurement(
                arrays["pixel"], arrays["bin"], invalid, ticks=ticks, tick_ns=tick_ns
            )
        if "arr_0" in arrays and "arr_1" in arrays:
            return Measurement(arrays["arr_0"], arrays["arr_1"], ticks=arrays.get("arr_2"))
        raise FileError(
            "it needs the arrays pixel and bin, or arr_0 and arr_1, "
            f"and has {', '.join(arrays) or 'none'}"
        )


FORMATS: dict[str, tuple[Callable[[Path, str | None], Measurement], list[str]]] = {
    "ptu": (read_ptu, [".ptu"]),
    "ht3": (read_ht3, [".ht3"]),
    "spc": (read_spc, [".spc"]),
    "nexus": (read_nexus, [".nxs", ".nx5", ".h5", ".hdf", ".hdf5"]),
    "npz": (read_npz, [".npz"]),
}


def _check(measurement: Measurement) -> None:
    pixel, value = measurement.pixel, measurement.value
    arrays = [a for a in (pixel, value, measurement.invalid, measurement.ticks) if a is not None]
    if any(array.shape != (pixel.size,) for array in arrays):
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise FileError(f"its arrays must be lists of one length, and have the shapes {shapes}")
    if pixel.size == 0:
        raise FileError("it holds no events")
    if pixel.dtype.kind not in "iu" or pixel.min() < 0:
        raise FileError("its pixel numbers must be integers from 0 up")
    if any(array.dtype.kind not in "biuf" or not np.isfinite(array).all() for array in arrays):
        raise FileError("its bins and times must be finite numbers")
    if value.dtype.kind != "f" and value.min() < 0:
        raise FileError("it has a negative bin")
    _check_pulses(measurement)


def _check_pulses(measurement: Measurement) -> None:
    start, times = measurement.pulse_start, measurement.pulse_ns
    if start is None or times is None:
        return
    if start.ndim != 1 or start.shape != times.shape or not np.isfinite(times).all():
        raise FileError("event_index and event_time_zero must have one number for each pulse")
    edges = np.append(start, len(measurement.pixel))
    if edges[0] != 0 or np.any(np.diff(edges) < 0):
        raise FileError("event_index must rise from 0 to at most the number of events")


def read(path: Path, name: str | None = None, group: str | None = None) -> Measurement:
    """Reads a file in the named format, or else in the one that its suffix stands for."""
    name = name or next((n for n, (_, s) in FORMATS.items() if path.suffix.lower() in s), None)
    if name is None:
        raise FileError(f"its suffix names no format; give --format {{{','.join(FORMATS)}}}")
    try:
        measurement = FORMATS[name][0](path, group)
    except FileError:
        raise
    except Exception as error:  # Each library has its own.
        raise FileError(f"it cannot be read as {name}: {error}") from error
    _check(measurement)
    return measurement
