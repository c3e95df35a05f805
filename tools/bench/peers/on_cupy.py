"""CuPy, with the decoding of the words fused into one kernel."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from scene import BINS, EVENTS, INVALID, Scene
from trial import AbsentError, Trial

cupy: Any = import_module("cupy")


def with_cupy(scene: Scene) -> tuple[str, list[Trial]]:
    try:
        name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise AbsentError(f"CuPy finds no GPU: {error}") from error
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
    return f"cupy {cupy.__version__}, {name}", [
        trial("histograms", "kernels alone", "bincount", bincount),
        trial("histograms", "kernels alone", "add.at", add_at),
    ]
