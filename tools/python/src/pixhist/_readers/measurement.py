"""What every reader gives: a description of the file, and its events block by block."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK = 1 << 18  # Records or events in memory at a time.
FOR_HISTOGRAMS = "Sender.send_histograms sends histograms from Python"


class FileError(Exception):
    """A file cannot be played. The text names the cause."""


@dataclass(frozen=True)
class Choice:
    """The part of a file that the user asks for."""

    group: str | None = None
    image: bool = False
    channel: int | None = None
    bank: bool = False


@dataclass
class Events:
    """Consecutive events. Each array has one entry for each."""

    pixel: NDArray[Any]
    value: NDArray[Any]  # What is histogrammed.
    clock: NDArray[Any]  # Rises through the file: a time in ticks, or else the event's number.
    invalid: NDArray[np.bool_] | None = None
    skipped: dict[str, int] = field(default_factory=dict)  # Other records, by what to say of them.


@dataclass
class Measurement:
    blocks: Callable[[], Iterator[Events]]  # Each call reads the file from its start.
    binned: bool = True  # Whether the values are bins already.
    bins: int = 0  # The hardware's, if it is known.
    scale: float | None = None  # One step of the values, in `unit`.
    unit: str = ""
    period: float | None = None  # Of the laser, in steps of the values.
    tick_ns: float | None = None  # Of the clock.
    frame_clock: NDArray[Any] | None = None  # Where the file's own frames begin: pulses or scans.
    frame_ns: NDArray[Any] | None = None  # Their times, rising from 0.
    shape: tuple[int, int] | None = None  # Of an image, whose pixels are numbered already.
    is_bank: bool = False  # Whether the pixel numbers are a facility's ids.
    ids: NDArray[Any] | None = None  # Those of the bank, in its shape.
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Records:
    """A file's 32-bit records."""

    path: Path
    offset: int
    promised: int = 0  # By the header. Software that was interrupted leaves 0.

    def _present(self) -> int:
        return max(self.path.stat().st_size - self.offset, 0) // 4

    def notes(self) -> list[str]:
        if self._present() >= self.promised:
            return []
        return [f"it is cut short, after {self._present():,} of {self.promised:,} records"]

    def __iter__(self) -> Iterator[NDArray[np.uint32]]:
        left = self.promised if self.promised > 0 else self._present()
        with self.path.open("rb") as file:
            file.seek(self.offset)
            while len(block := np.fromfile(file, "<u4", min(left, BLOCK))):
                left -= len(block)
                yield block


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise FileError(f"reading this format needs {name}: pip install {name}") from error
