"""Simulates a scanning lifetime microscope, and writes dye.ptu and cells.ptu."""

import numpy as np
import ptufile
from numpy.typing import NDArray

SIDE, BINS, BIN_NS, SCANS = 96, 125, 0.1, 3
PULSE_NS, PULSE_SIGMA_NS = 1.5, 0.1

rng = np.random.default_rng(1)


def measure(name: str, photons: NDArray[np.float64], lifetime_ns: NDArray[np.float64]) -> None:
    """Both are images. The first has the mean for one scan."""
    counts = rng.poisson(photons, (SCANS, SIDE, SIDE))
    place = np.repeat(np.arange(counts.size), counts.ravel())
    decay = rng.exponential(lifetime_ns.ravel()[place % SIDE**2])
    bins = np.rint(rng.normal(PULSE_NS + decay, PULSE_SIGMA_NS) / BIN_NS).astype(int) % BINS
    cube = np.bincount(place * BINS + bins, minlength=counts.size * BINS).astype(np.uint16)
    cube = cube.reshape(SCANS, SIDE, SIDE, 1, BINS)
    ptufile.imwrite(name, cube, BINS * BIN_NS * 1e-9, BIN_NS * 1e-9, pixel_time=10e-6)
    print(f"{name}: {len(place):,} photons")


measure("dye.ptu", np.full((SIDE, SIDE), 10.0), np.full((SIDE, SIDE), 4.0))

# Cells of 0.8 ns, each with a nucleus of 2.5 ns, on a dark ground.
row, column = np.mgrid[:SIDE, :SIDE]
cells = [(26, 28, 22), (36, 72, 18), (72, 44, 21)]
distance = np.min([np.hypot(row - y, column - x) / radius for y, x, radius in cells], axis=0)
measure("cells.ptu", np.where(distance < 1, 80.0, 0.5), np.where(distance < 0.45, 2.5, 0.8))
