"""Measures one peer in a process of its own, and prints a line of JSON for each of its methods.

All workers start together, so that imports and compilation overlap; a lock lets one time at once.
"""

import fcntl
import json
import sys
from importlib import import_module
from typing import Any

from scene import Scene
from trial import AbsentError, Trial, median_seconds

Row = dict[str, Any]

# The name on the command line: the name in the table, the module, and its function.
PEERS = {
    "torch": ("PyTorch", "on_torch", "with_torch"),
    "cupy": ("CuPy", "on_cupy", "with_cupy"),
    "cub": ("CUB", "on_cub", "with_cub"),
    "scipy": ("numpy + scipy", "on_cpu", "with_scipy"),
    "numpy": ("numpy", "on_cpu", "with_numpy"),
    "fast-histogram": ("fast-histogram", "on_cpu", "with_fast_histogram"),
    "boost-histogram": ("boost-histogram", "on_cpu", "with_boost_histogram"),
    "torch-cpu": ("PyTorch", "on_torch", "with_torch_on_cpu"),
}


def _failure(error: Exception) -> Row:
    if isinstance(error, ModuleNotFoundError):
        return {"state": "absent", "note": f"{error.name} is not installed"}
    if isinstance(error, AbsentError):
        return {"state": "absent", "note": str(error)}
    return {"state": "failed", "note": " ".join(f"{type(error).__name__}: {error}".split())[:600]}


def _measure(trial: Trial, scene: Scene) -> Row:
    check = scene.check_histograms if trial.job == "histograms" else scene.check_peaks
    trial.run()  # The warm-up, which also leaves behind what a second frame must clear.
    result = trial.run()
    trial.wait()
    note = check(trial.fetch(result))
    del result
    seconds, n_samples = median_seconds(trial)
    return {"state": "ok", "us_per_frame": seconds * 1e6, "samples": n_samples, "note": note}


def main(name: str, pixels: str, lock_path: str) -> None:
    peer, module, function = PEERS[name]

    def emit(row: Row) -> None:
        print(json.dumps({"peer": peer} | row), flush=True)

    try:
        prepare = getattr(import_module(module), function)
        scene = Scene.make(int(pixels))
        about, trials = prepare(scene)
    except Exception as error:
        emit(_failure(error))
        return
    with open(lock_path, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for trial in trials:
            row = {"about": about, "job": trial.job, "scope": trial.scope, "method": trial.method}
            try:
                emit(row | _measure(trial, scene))
            except Exception as error:
                emit(row | _failure(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
