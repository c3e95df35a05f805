"""CuPy. At the reference load, the decoding of the words is fused into one kernel."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from large import Lists, Peer, Sum
from numpy.typing import NDArray
from scene import BINS, EVENTS, INVALID, Scene
from trial import AbsentError, Trial

cupy: Any = import_module("cupy")
cupyx: Any = import_module("cupyx")


def _about() -> str:
    try:
        name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise AbsentError(f"CuPy finds no GPU: {error}") from error
    return f"cupy {cupy.__version__}, {name}"


def with_cupy(scene: Scene) -> tuple[str, list[Trial]]:
    about = _about()
    words = cupy.asarray(scene.words.ravel())
    counts = cupy.zeros(scene.pixels * 2 * BINS, np.int32)
    cells = cupy.ElementwiseKernel(
        "uint16 word",
        "int32 cell",
        f"cell = ((int)(i / {EVENTS}) * 2 + (word >> 15)) * {BINS} + (word & {INVALID - 1})",
        "cells",
    )

    def bincount() -> Any:
        return cupy.bincount(cells(words), minlength=counts.size)

    def add_at() -> Any:
        counts.fill(0)
        cupy.add.at(counts, cells(words), 1)
        return counts

    trial = partial(Trial, fetch=cupy.asnumpy, wait=cupy.cuda.runtime.deviceSynchronize)
    return about, [
        trial("histograms", "kernels alone", "bincount", bincount),
        trial("histograms", "kernels alone", "add.at", add_at),
    ]


def _pinned(array: NDArray[Any]) -> NDArray[Any]:
    copy = cupyx.empty_pinned(array.shape, array.dtype)
    copy[...] = array
    return copy


class _AddAt(Sum):
    """The lists and the map are in pinned memory, and nothing waits for a frame."""

    def __init__(self, lists: Lists) -> None:
        super().__init__(lists)
        self.host_pixel, self.host_bin = _pinned(lists.pixel), _pinned(lists.bin)
        self.host_counts = _pinned(np.zeros(self.load.pixels, np.int32))
        self.pixel = cupy.empty(self.load.events, np.int32)
        self.bin = cupy.empty(self.load.events, np.int16)
        self.histograms = cupy.zeros(self.load.pixels * self.load.bins, np.int32)
        self.counts = cupy.zeros(self.load.pixels, np.int32)
        self.stream = cupy.cuda.get_current_stream()

    def add(self, frame: int) -> NDArray[Any]:
        self.pixel.set(self.host_pixel[frame], stream=self.stream)
        self.bin.set(self.host_bin[frame], stream=self.stream)
        self._add_events()
        self.counts.get(stream=self.stream, out=self.host_counts, blocking=False)
        return self.host_counts

    def _add_events(self) -> None:
        cupy.add.at(self.histograms, self.pixel * self.load.bins + self.bin, 1)
        cupy.add.at(self.counts, self.pixel, 1)

    def counts_at(self, cells: NDArray[np.intp]) -> NDArray[Any]:
        return self.histograms[cupy.asarray(cells)].get()

    def wait(self) -> None:
        self.stream.synchronize()


class _OwnKernel(_AddAt):
    def __init__(self, lists: Lists) -> None:
        super().__init__(lists)
        self.kernel = cupy.ElementwiseKernel(
            "int32 pixel, int16 bin",
            "raw int32 sums, raw int32 counts",
            f"atomicAdd(&sums[pixel * {self.load.bins} + bin], 1); atomicAdd(&counts[pixel], 1)",
            "add_events",
        )

    def _add_events(self) -> None:
        self.kernel(self.pixel, self.bin, self.histograms, self.counts)


def sums_with_cupy() -> Peer:
    return Peer(_about(), True, {"add.at": _AddAt, "atomicAdd in a kernel": _OwnKernel})
