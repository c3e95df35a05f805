"""Simulates a single-photon lidar with a real one's faults, and writes wall.npz and scene.npz."""

import numpy as np
from numpy.typing import NDArray

SIDE, BINS, METRES_PER_BIN, FIELD_OF_VIEW = 64, 512, 0.0375, np.radians(10)
PIXELS, PULSE_SIGMA, SECONDS = SIDE * SIDE, 1.5, 0.5

rng = np.random.default_rng(1)
row, column = np.divmod(np.arange(PIXELS), SIDE)
# In bins. The clock reaches the far rows and the outer columns late.
delay = 10 + 0.3 * row + 0.4 * np.abs(column - SIDE / 2) + rng.normal(0, 0.4, PIXELS)
hot, dead = np.split(rng.choice(PIXELS - 1, 60, replace=False), [40])

# A pinhole camera that looks along z, with y up.
focal_length = SIDE / 2 / np.tan(FIELD_OF_VIEW / 2)
rays = np.column_stack([column - (SIDE - 1) / 2, (SIDE - 1) / 2 - row, [focal_length] * PIXELS])
rays /= np.linalg.norm(rays, axis=1)[:, None]


def ball(centre: list[float], radius: float) -> NDArray[np.float64]:
    along = rays @ centre
    depth = radius**2 - np.dot(centre, centre) + along**2
    return np.where(depth > 0, along - np.sqrt(np.abs(depth)), np.inf)


def measure(name: str, metres: NDArray[np.float64], photons: float, background: float) -> None:
    """The last two are the means for a pixel."""
    lit = np.repeat(np.arange(PIXELS), rng.poisson(photons, PIXELS))
    returns = rng.normal(metres[lit] / METRES_PER_BIN + delay[lit], PULSE_SIGMA)
    noise = np.full(PIXELS, background)
    noise[hot] = 2000
    dark = np.repeat(np.arange(PIXELS), rng.poisson(noise))
    pixel = np.append(lit, dark)
    bins = np.append(np.rint(returns), rng.integers(0, BINS, len(dark))).astype(np.uint16)
    alive = ~np.isin(pixel, dead)
    time_ns = rng.integers(0, int(SECONDS * 1e9), alive.sum())
    np.savez(name, pixel=pixel[alive], bin=bins[alive], time_ns=time_ns)
    print(f"{name}: {alive.sum():,} photons")


measure("wall.npz", 2 / rays[:, 2], photons=100, background=10)
floor = np.where(rays[:, 1] < 0, -0.8 / rays[:, 1], np.inf)
shapes = [14 / rays[:, 2], floor, ball([-0.35, -0.3, 10], 0.5), ball([0.5, 0.3, 12], 0.4)]
measure("scene.npz", np.min(shapes, axis=0), photons=3, background=5)
