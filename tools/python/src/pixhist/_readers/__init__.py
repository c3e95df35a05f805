"""Tells a measurement file's format, and opens it with that format's reader."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .measurement import FOR_HISTOGRAMS, Choice, Events, FileError, Measurement
from .nexus import read_nexus
from .npz import read_npz
from .picoquant import read_ht3, read_ptu
from .spc import read_spc

__all__ = ["FORMATS", "Choice", "Events", "FileError", "Measurement", "read"]


@dataclass(frozen=True)
class _Format:
    read: Callable[[Path, Choice], Measurement]
    magic: bytes | None
    suffixes: tuple[str, ...]
    option: str | None = None  # The one that applies to this format alone.


FORMATS = {
    "ptu": _Format(read_ptu, b"PQTTTR", (".ptu",), "image"),
    "ht3": _Format(read_ht3, b"HydraHarp", (".ht3",)),
    "spc": _Format(read_spc, None, (".spc",)),
    "nexus": _Format(read_nexus, b"\x89HDF", (".nxs", ".nx5", ".h5", ".hdf", ".hdf5"), "bank"),
    "npz": _Format(read_npz, b"PK\x03\x04", (".npz",)),
}

_BINNED = f"which holds no events; {FOR_HISTOGRAMS}"
_ARRAYS = f"save events as the arrays pixel and bin of an .npz file; {FOR_HISTOGRAMS}"
_CONVERT = "which cannot be played; PicoQuant's software converts it to PTU"
# What a file is, by its first bytes or else by its suffix.
_OTHERS: dict[bytes | str, str] = {
    b"TPX3": "Timepix3 data, which `pixhist feed tpx3` sends",
    b"PXHC": "a capture, which `pixhist replay` sends",
    b"PQHISTO": f"a PicoQuant histogram file, {_BINNED}",
    b"PicoHarp 300": f"in the PicoHarp's old format, {_CONVERT}",
    b"TimeHarp": f"in the TimeHarp's old format, {_CONVERT}",
    b"\x0e\x03\x13\x01": "an HDF4 file, and only NeXus files in HDF5 can be played",
    b"MATLAB": f"a MATLAB file; {_ARRAYS}",
    b"\x93NUMPY": f"a single array; {_ARRAYS}",
    b"\x1f\x8b\x08": "compressed with gzip; unpack it first",
    ".sdt": f"a Becker & Hickl histogram file, {_BINNED}",
    ".set": "a Becker & Hickl setup file; the events are in the .spc file",
    ".spe": f"a spectrum, {_BINNED}",
}


def _identify(path: Path, name: str | None) -> str:
    if path.exists() and not path.is_file():
        raise FileError("it is not a regular file, and the player reads its file more than once")
    with path.open("rb") as file:
        start = file.read(16)
    if not start:
        raise FileError("it is empty")
    for magic, what in _OTHERS.items():
        if isinstance(magic, bytes) and start.startswith(magic):
            raise FileError(f"it is {what}")
    suffix = path.suffix.lower()
    names = [name] if name else []
    names += [n for n, known in FORMATS.items() if known.magic and start.startswith(known.magic)]
    names += [n for n, known in FORMATS.items() if suffix in known.suffixes]
    if names:
        return names[0]
    unknown = "in none of the formats that can be played: PTU, HT3, SPC, NeXus events and .npz"
    raise FileError(f"it is {_OTHERS.get(suffix, unknown)}")


@contextlib.contextmanager
def _as_file_error(name: str) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except Exception as error:  # Each library has its own.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FileError(f"it cannot be read as {name}: {cause}") from error


def read(path: Path, name: str | None = None, choice: Choice | None = None) -> Measurement:
    """Opens a file in the named format, or else in the one that its start or its suffix shows."""
    name, choice = _identify(path, name), choice or Choice()
    for option in ("image", "bank"):
        if getattr(choice, option) and option != FORMATS[name].option:
            raise FileError(f"--{option} does not apply to a file in the format {name}")
    with _as_file_error(name):
        measurement = FORMATS[name].read(path, choice)

    def blocks() -> Iterator[Events]:
        with _as_file_error(name):
            yield from measurement.blocks()

    return replace(measurement, blocks=blocks)
