"""What each peer's module provides, and how it is timed."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

_SAMPLE_S = 0.02  # Calls are queued back to back for this long, which hides the cost of waiting.
_TRIAL_S = 0.3
_MIN_SAMPLES = 3


class AbsentError(Exception):
    """This machine lacks what the peer needs."""


@dataclass
class Trial:
    """One way in which a peer does one frame."""

    job: Literal["histograms", "peaks", "sum"]
    scope: Literal["kernels alone", "with copies", "one core"]
    method: str
    run: Callable[[], Any]
    fetch: Callable[[Any], NDArray[Any]] = lambda result: result  # To numpy, outside the timing.
    wait: Callable[[], object] = lambda: None  # Until the device has done what run() queued.


def _sample(trial: Trial, calls: int) -> float:
    clock = time.thread_time if trial.scope == "one core" else time.perf_counter
    trial.wait()
    began = clock()
    for _ in range(calls):
        trial.run()
    trial.wait()
    return (clock() - began) / calls


def median_seconds(trial: Trial) -> tuple[float, int]:
    """The time for a frame, and the number of samples. The trial must have run once before."""
    once = max(_sample(trial, 1), 1e-5)
    calls = math.ceil(_SAMPLE_S / once)
    n_samples = max(_MIN_SAMPLES, int(_TRIAL_S / (calls * once)))
    return statistics.median(_sample(trial, calls) for _ in range(n_samples)), n_samples
