"""The large loads: lists of events in random pixel order, summed, with a count map for each frame.

A peer's task is a little easier than pixhist's: no event is invalid, and its counts have 32 bits.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scene import RETURNS, SIGMA

# Different frames take turns, with so many events in all that their bins outgrow a cache.
CYCLE_EVENTS = 4_000_000


class Load(NamedTuple):
    side: int
    bins: int
    events: int  # In a frame.
    for_gpu: bool = True

    @property
    def pixels(self) -> int:
        return self.side**2

    def __str__(self) -> str:
        return f"{self.side} x {self.side} x {self.bins} bins, {self.events:,} events"


# By the names of their figures in `pixhist bench`.
LOADS = {
    "lifetime_256": Load(256, 1024, 400_000),
    "lifetime_512": Load(512, 1024, 1_000_000),
    "sparse_512": Load(512, 256, 100_000),
    "neutron_1024": Load(1024, 512, 100_000),
    "cpu_128": Load(128, 256, 1_000_000, for_gpu=False),
    "cpu_512": Load(512, 256, 1_000_000, for_gpu=False),
}


@dataclass
class Lists:
    load: Load
    pixel: NDArray[np.int32]  # [frames, events]
    bin: NDArray[np.int16]

    @classmethod
    def make(cls, load: Load, cycle_events: int = CYCLE_EVENTS) -> "Lists":
        """Three quarters of the events are in their pixel's four returns, and the rest flat."""
        rng = np.random.default_rng(1)
        shape = (cycle_events // load.events, load.events)
        returns = rng.uniform(0.05, 0.95, (load.pixels, RETURNS)) * load.bins
        pixel = rng.integers(0, load.pixels, shape, np.int32)
        echoes = np.rint(rng.normal(returns[pixel, rng.integers(0, RETURNS, shape)], SIGMA))
        bins = np.where(rng.random(shape) < 0.75, echoes, rng.integers(0, load.bins, shape))
        return cls(load, pixel, (bins % load.bins).astype(np.int16))


class Sum(ABC):
    """One way in which a peer keeps every pixel's histogram from frame to frame."""

    def __init__(self, lists: Lists) -> None:
        self.lists = lists
        self.load = lists.load
        self._n_frames = 0
        self._map: Any = None

    @abstractmethod
    def add(self, frame: int) -> NDArray[Any]:
        """Adds a frame of the lists. Returns each pixel's counts, which hold after wait()."""

    @abstractmethod
    def counts_at(self, cells: NDArray[np.intp]) -> NDArray[Any]:
        """Some entries of the flattened [pixels, bins]."""

    def wait(self) -> None:  # noqa: B027
        """Until the device has done what add() queued."""

    def add_next(self) -> None:
        self._map = self.add(self._n_frames % len(self.lists.pixel))
        self._n_frames += 1

    def check(self) -> str:
        self.wait()
        cycle = len(self.lists.pixel)
        times_added = np.bincount(np.arange(self._n_frames) % cycle, minlength=cycle)
        weights = np.repeat(times_added, self.load.events)
        pixel, bins = self.lists.pixel.ravel(), self.lists.bin.ravel()
        if not np.array_equal(self._map, np.bincount(pixel, weights, self.load.pixels)):
            raise ValueError("its count map is wrong")
        each = np.ravel_multi_index((pixel, bins), (self.load.pixels, self.load.bins))
        cells, places = np.unique(each, return_inverse=True)
        if not np.array_equal(self.counts_at(cells), np.bincount(places, weights)):
            raise ValueError("its histograms are wrong")
        return "exact"


@dataclass
class Peer:
    about: str
    on_gpu: bool
    methods: dict[str, Callable[[Lists], Sum]]
