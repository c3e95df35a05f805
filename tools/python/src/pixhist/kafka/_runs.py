"""The runs that pl72 and 6s4t messages describe. A pulse belongs to one by its time alone."""

import bisect
import collections
from dataclasses import dataclass
from typing import NamedTuple

from ._schemas import BadMessageError, unpack

NEVER = 2**63  # Later than any pulse.
_REMEMBERED = 100_000
_REMEMBERED_STOPS = 1000


@dataclass(eq=False)
class Run:
    start_ns: int
    stop_ns: int = NEVER  # The first time that is not in it.
    name: str = ""
    job_id: str = ""
    announced_ns: int = NEVER  # When its pl72 was sent.

    @property
    def id(self) -> int:
        """The daemon's `run`, which every bridge of a detector arrives at by itself."""
        return self.start_ns // 10**6

    def __str__(self) -> str:
        return f"run {self.name or self.job_id!r} ({self.id})" if self.id else "the stream"


class Stop(NamedTuple):
    stop_ns: int
    name: str
    job_id: str

    def is_of(self, run: Run) -> bool:
        return run.job_id == self.job_id if self.job_id else self.name in ("", run.name)


def _nanoseconds(time_ms: int, otherwise: int) -> int:
    if time_ms * 10**6 >= NEVER:
        raise BadMessageError(f"{time_ms} is no time in milliseconds")
    return time_ms * 10**6 or otherwise


def decode(value: bytes, sent_ns: int) -> Run | Stop | None:
    """A time of 0 means "now". That is when it was sent, so that every reading agrees."""
    message = unpack(value, "pl72", "6s4t")
    if message is None:
        return None
    name, job_id = message.run_name[:200], message.job_id[:200]
    if not hasattr(message, "start_time"):
        return Stop(_nanoseconds(message.stop_time, sent_ns), name, job_id)
    start_ns = _nanoseconds(message.start_time, sent_ns)
    stop_ns = max(_nanoseconds(message.stop_time, NEVER), start_ns)
    return Run(start_ns, stop_ns, name, job_id, sent_ns)


class Runs:
    """In the order of their starts, and without overlap, since the daemon has one sum.

    Messages in different partitions may be read in any order, above all after an outage.
    """

    def __init__(self, *runs: Run) -> None:
        self._runs = list(runs)
        self._early_stops: collections.deque[Stop] = collections.deque(maxlen=_REMEMBERED_STOPS)

    @property
    def latest(self) -> Run | None:
        return self._runs[-1] if self._runs else None

    def begun_by(self, time_ns: int) -> Run | None:
        """The last one to start at or before this time."""
        index = bisect.bisect_right(self._runs, time_ns, key=lambda run: run.start_ns)
        return self._runs[index - 1] if index else None

    def at(self, time_ns: int) -> Run | None:
        run = self.begun_by(time_ns)
        return run if run and time_ns < run.stop_ns else None

    def start(self, run: Run) -> bool:
        """Ends the run before it, and replaces later ones that were sent first. False if known."""
        known = self.begun_by(run.start_ns)
        if known and (known.start_ns, known.job_id) == (run.start_ns, run.job_id):
            return False
        following: list[Run] = []
        while self._runs and self._runs[-1].start_ns >= run.start_ns:
            later = self._runs.pop()
            if later.start_ns > run.start_ns and later.announced_ns > run.announced_ns:
                following.insert(0, later)
            else:
                later.stop_ns = later.start_ns
        if self._runs:
            self._runs[-1].stop_ns = min(self._runs[-1].stop_ns, run.start_ns)
        ends = [stop.stop_ns for stop in self._early_stops if stop.is_of(run)]
        ends += [later.start_ns for later in following]
        run.stop_ns = min([run.stop_ns, *(end for end in ends if end > run.start_ns)])
        self._runs += [run, *following]
        del self._runs[:-_REMEMBERED]
        return True

    def stop(self, stop: Stop) -> bool:
        """The earliest stop of a run holds. False if its start is yet to come, or gone."""
        for run in reversed(self._runs):
            if stop.is_of(run):
                run.stop_ns = max(min(run.stop_ns, stop.stop_ns), run.start_ns)
                return True
        self._early_stops.append(stop)
        return False
