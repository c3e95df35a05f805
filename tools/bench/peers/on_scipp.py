"""scipp on one core, with each frame as a table of events."""

import os
from importlib import import_module
from typing import Any

import numpy as np
from large import Lists, Peer, Sum
from numpy.typing import NDArray

# scipp starts a thread for each core that the process may use.
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
sc: Any = import_module("scipp")


class _Hist(Sum):
    """Single floats count exactly up to 2^24, in half the memory of scipp's default."""

    def __init__(self, lists: Lists) -> None:
        super().__init__(lists)
        ones = sc.ones(sizes={"event": self.load.events}, dtype="float32", unit="counts")
        self.frames = [
            sc.DataArray(ones, coords={"pixel": self._column(pixel), "bin": self._column(bins)})
            for pixel, bins in zip(lists.pixel, lists.bin, strict=True)
        ]
        self.pixel_edges = sc.arange("pixel", self.load.pixels + 1, dtype="int32", unit=None)
        self.bin_edges = sc.arange("bin", self.load.bins + 1, dtype="int32", unit=None)
        sizes = {"pixel": self.load.pixels, "bin": self.load.bins}
        self.histograms = sc.zeros(sizes=sizes, dtype="float32", unit="counts")
        self.counts = self.histograms.sum("bin")

    @staticmethod
    def _column(values: NDArray[Any]) -> Any:
        return sc.array(dims=["event"], values=values.astype(np.int32), unit=None)

    def add(self, frame: int) -> NDArray[Any]:
        by_pixel = self.frames[frame].bin(pixel=self.pixel_edges)
        self.histograms += by_pixel.hist(bin=self.bin_edges).data
        self.counts += by_pixel.bins.sum().data
        return self.counts.values

    def counts_at(self, cells: NDArray[np.intp]) -> NDArray[Any]:
        return self.histograms.values.ravel()[cells]


def sums_with_scipp() -> Peer:
    return Peer(f"scipp {sc.__version__}", False, {"bin, hist, added to the sum": _Hist})
