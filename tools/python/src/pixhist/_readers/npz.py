"""numpy's .npz files. Their events may be in any order, so they are read whole."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._outliers import Extremes
from .measurement import BLOCK, FOR_HISTOGRAMS, Choice, Events, FileError, Measurement

_LONG_NS = 10e9


def _load(path: Path) -> tuple[list[NDArray[Any] | None], bool]:
    """The pixels, bins, clock and invalid flags, and whether the clock counts nanoseconds."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        if "pixel" in arrays and "bin" in arrays:
            names = ["pixel", "bin", "time_ns", "invalid"]
            return [arrays.get(name) for name in names], "time_ns" in arrays
        if "arr_0" in arrays and "arr_1" in arrays:
            return [arrays["arr_0"], arrays["arr_1"], arrays.get("arr_2"), None], False
        raise FileError(
            "it needs the arrays pixel and bin, or arr_0 and arr_1, "
            f"and has {', '.join(arrays) or 'none'}; {FOR_HISTOGRAMS}"
        )


def _check(arrays: list[NDArray[Any]]) -> None:
    if any(array.shape != (arrays[0].size,) for array in arrays):
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise FileError(f"its arrays must be lists of one length, and have the shapes {shapes}")
    if arrays[0].size == 0:
        raise FileError("it holds no events")
    if arrays[0].dtype.kind not in "iu":
        raise FileError("its pixel numbers must be integers from 0 up")
    if any(array.dtype.kind not in "biuf" for array in arrays):
        raise FileError("its bins and times must be finite numbers")


def _without_wild_times(clock: NDArray[Any], notes: list[str]) -> NDArray[Any]:
    """Moves them to the ends of the sorted clock."""
    if clock.dtype.kind == "b" or not np.isfinite(clock).all():
        raise FileError("its times must be finite numbers")
    extremes = Extremes()
    extremes.add(clock)
    low, high, n_wild = extremes.tame(_LONG_NS)
    if n_wild:
        notes.append(f"{n_wild:,} events with a wild time go in the first or the last frame")
    return np.clip(clock, low, high)


def read_npz(path: Path, _: Choice) -> Measurement:
    arrays, timed = _load(path)
    _check([array for array in arrays if array is not None])
    pixel, value, clock, invalid = arrays
    assert pixel is not None and value is not None
    binned = value.dtype.kind != "f"
    value = value.astype(np.promote_types(value.dtype, "u1" if binned else "f4"), copy=False)
    notes: list[str] = []
    order = None if clock is None else np.argsort(clock, kind="stable")
    clock = None if clock is None else _without_wild_times(clock[order], notes)

    def blocks() -> Iterator[Events]:
        for start in range(0, len(pixel), BLOCK):
            number = np.arange(start, min(start + BLOCK, len(pixel)))
            at = number if order is None else order[number]
            flags = None if invalid is None else invalid[at].astype(bool)
            yield Events(pixel[at], value[at], number if clock is None else clock[number], flags)

    return Measurement(blocks, binned, tick_ns=1.0 if timed else None, notes=notes)
