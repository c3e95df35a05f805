"""Measures one peer in a process of its own, and prints a line of JSON for each of its methods.

All workers start together, so that imports and compilation overlap; a lock lets one time at once.
"""

import fcntl
import json
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from large import LOADS, Lists, Peer, Sum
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
# The same for the large loads.
LARGE_PEERS = {
    "torch": ("PyTorch", "on_torch", "sums_with_torch"),
    "cupy": ("CuPy", "on_cupy", "sums_with_cupy"),
    "scipp": ("scipp", "on_scipp", "sums_with_scipp"),
    "numpy": ("numpy", "on_cpu", "sums_with_numpy"),
    "torch-cpu": ("PyTorch", "on_torch", "sums_with_torch_on_cpu"),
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


def _reference_rows(about: str, trials: list[Trial], scene: Scene) -> Iterator[Row]:
    for trial in trials:
        row = {"about": about, "job": trial.job, "scope": trial.scope, "method": trial.method}
        try:
            yield row | _measure(trial, scene)
        except Exception as error:
            yield row | _failure(error)


def _measure_sum(make: Callable[[Lists], Sum], lists: Lists, row: Row) -> Row:
    """It is checked last, so that every frame that was timed has to be in the sum."""
    kept = make(lists)
    kept.add_next()
    trial = Trial("sum", row["scope"], row["method"], kept.add_next, wait=kept.wait)
    seconds, n_samples = median_seconds(trial)
    note = kept.check()
    return {"state": "ok", "us_per_frame": seconds * 1e6, "samples": n_samples, "note": note}


def _large_rows(peer: Peer, loads: list[str]) -> Iterator[Row]:
    """One sum exists at a time, since it may take gigabytes."""
    scope = "with copies" if peer.on_gpu else "one core"
    for load in loads:
        if peer.on_gpu and not LOADS[load].for_gpu:
            continue
        lists = Lists.make(LOADS[load])
        for method, make in peer.methods.items():
            row = {"about": peer.about, "job": "sum", "load": load, "scope": scope}
            row["method"] = method
            try:
                yield row | _measure_sum(make, lists, row)
            except Exception as error:
                yield row | _failure(error)


def main(name: str, lock_path: str, pixels: str, *large_loads: str) -> None:
    peer, module, function = (LARGE_PEERS if large_loads else PEERS)[name]

    def emit(row: Row) -> None:
        print(json.dumps({"peer": peer} | row), flush=True)

    try:
        prepare = getattr(import_module(module), function)
        if large_loads:
            rows = _large_rows(prepare(), list(large_loads))
        else:
            scene = Scene.make(int(pixels))
            about, trials = prepare(scene)
            rows = _reference_rows(about, trials, scene)
    except Exception as error:
        emit(_failure(error))
        return
    with open(lock_path, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for row in rows:
            emit(row)


if __name__ == "__main__":
    main(*sys.argv[1:])
