"""Histograms from public measurements, which the manual's page on peaks names."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from rows import Array
from tops import tops_found


def spectrum(path: Path) -> Array:
    """The counts of an ORTEC .spe file."""
    lines = path.read_text().splitlines()
    at = lines.index("$DATA:") + 1
    first, last = map(int, lines[at].split())
    return np.array(lines[at + 1 : at + 2 + last - first], int)


def germanium(folder: Path) -> Array:
    return spectrum(folder / "Mendocino_07-10-13_Acq-10-10-13.Spe")


def sodium_iodide(folder: Path) -> Array:
    return spectrum(folder / "digibase_5min_30_1.spe")


def spad_response(folder: Path) -> Array:
    with h5py.File(folder / "capture_direct.mat") as file:
        return np.ravel(file["out"])[:8192].astype(int)


def fluorescence(folder: Path) -> Array:
    return np.bincount(np.load(folder / "bh_spc132.npz")["arr_1"], minlength=4096)


def lidar_chip(folder: Path) -> Array:
    """1080 histograms of 128 bins."""
    captures = json.loads((folder / "bust.json").read_text())
    return np.concatenate([capture["hists"] for capture in captures]).astype(int)


@dataclass(frozen=True)
class Measurement:
    name: str
    read: Callable[[Path], Array]
    n_peaks: int
    lines: tuple[float, ...] = ()  # Each must have a peak...
    within: float = 0  # ...this many bins away or less.

    def score(self, histograms: Array, positions: Array) -> tuple[int, int]:
        """How many of the lines have a peak, and how many there are; without lines, of the tops."""
        if not self.lines:
            return tops_found(histograms, positions)
        found = [(np.abs(positions - line) <= self.within).any() for line in self.lines]
        return int(sum(found)), len(found)


LEAST_FOUND = 0.98  # Of the known lines, or of the clear tops where none is known.
MEASUREMENTS = [
    Measurement("SPAD response", spad_response, 4, (3881.4, 4104.5, 5586.3), 1.5),
    Measurement("germanium spectrum", germanium, 4, (1350.2, 3860.1, 6908.7), 0.5),
    Measurement("sodium iodide spectrum", sodium_iodide, 8, (107, 185, 210, 228, 401), 3),
    Measurement("fluorescence decay", fluorescence, 1, (840,), 60),
    Measurement("lidar chip", lidar_chip, 8),
]
