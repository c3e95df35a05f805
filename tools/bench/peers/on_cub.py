"""CUB, through with_cub.cu, which is compiled for the GPU at hand."""

import ctypes
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scene import BINS, EVENTS, Scene
from trial import AbsentError, Trial

BATCHES = (1, 64)  # Pixels in a call of DeviceHistogram.


def _compile() -> ctypes.CDLL:
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        raise AbsentError("there is no nvcc")
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise AbsentError("there is no NVIDIA driver") from error
    flags = ["-O3", "-std=c++17", "-arch=native", "-shared", "-Xcompiler=-fPIC"]
    flags += [f"-DN_BINS={BINS}", f"-DN_EVENTS={EVENTS}"]
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/with_cub.so"
        command = [nvcc, *flags, "-o", library, str(Path(__file__).with_name("with_cub.cu"))]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"nvcc failed: {done.stderr[-500:]}")
        return ctypes.CDLL(library)


def with_cub(scene: Scene) -> tuple[str, list[Trial]]:
    library = _compile()

    def call(name: str, *arguments: Any) -> None:
        function = getattr(library, name)
        function.restype = ctypes.c_char_p
        if failure := function(*arguments):
            raise RuntimeError(f"{name}: {failure.decode()}")

    def fetch(_: None) -> NDArray[Any]:
        counts = np.empty(scene.pixels * 2 * BINS, np.uint32)
        call("peer_take_counts", ctypes.c_void_p(counts.ctypes.data))
        return counts

    call("peer_load", ctypes.c_void_p(scene.words.ctypes.data), scene.pixels)
    methods = {"BlockHistogram in a kernel of one's own": partial(call, "peer_block_histogram")}
    for batch in BATCHES:
        method = f"DeviceHistogram, {batch} of the pixels a call"
        methods[method] = partial(call, "peer_device_histogram", batch)
    version = library.peer_version()
    return f"CUB {version // 100_000}.{version // 100 % 1000}", [
        Trial("histograms", "kernels alone", method, run, fetch, partial(call, "peer_wait"))
        for method, run in methods.items()
    ]
