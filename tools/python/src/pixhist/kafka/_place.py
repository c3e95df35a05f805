"""Finds where a run begins in the events' topic, and keeps track of which sums are not exact."""

import time
from typing import NamedTuple

from ._ev44 import first_pulse_ns
from ._runs import NEVER, Run, Runs
from ._topic import Offsets, Span, Topic

_CLOCK_SKEW_NS = 60 * 10**9  # By how much a producer's clock may lag the pulses'.
_REMEMBERED_DOUBTS = 1000


class Doubt(NamedTuple):
    """It concerns every run that overlaps these pulse times, ends included."""

    first_ns: int
    last_ns: int
    why: str


class Doubts:
    def __init__(self, doubts: list[Doubt]) -> None:
        self._doubts = doubts

    def add(self, doubt: Doubt) -> None:
        self._doubts = [*self._doubts[-_REMEMBERED_DOUBTS:], doubt]

    def about(self, run: Run) -> list[str]:
        last_ns = max(run.stop_ns - 1, run.start_ns)
        found = (d.why for d in self._doubts if d.first_ns <= last_ns and run.start_ns <= d.last_ns)
        return list(dict.fromkeys(found))


class Place(NamedTuple):
    """Where to read from, to get the pulses from `since_ns` on."""

    since_ns: int
    offsets: Offsets
    spans: dict[int, Span]
    deleted: list[Doubt]  # One for each partition that may have lost some of those pulses.


def find_end(topic: Topic, since_ns: int) -> Place:
    spans = topic.spans()
    return Place(since_ns, {number: span.high for number, span in spans.items()}, spans, [])


def find(topic: Topic, runs: Runs, since_ns: int, floor: Offsets) -> Place:
    """Nothing before the offsets `floor` is wanted."""
    spans = topic.spans()
    run = runs.begun_by(since_ns)
    # The pl72's own stamp serves where pulses have a clock that is far ahead of the producers'.
    sent_ns = min(since_ns, run.announced_ns if run else NEVER) - _CLOCK_SKEW_NS
    offsets, deleted = topic.offsets_at(sent_ns, spans), []
    for number, span in spans.items():
        offsets[number] = max(offsets[number], floor.get(number, 0))
        if offsets[number] > span.low or floor.get(number, 0) >= span.low:
            continue
        offsets[number] = span.low
        oldest_ns = topic.first_time(number, span, first_pulse_ns)
        if oldest_ns is None or oldest_ns >= since_ns:
            why = f"the broker no longer has partition {number} before offset {span.low}"
            deleted.append(Doubt(since_ns, oldest_ns or max(time.time_ns(), since_ns), why))
    return Place(since_ns, offsets, spans, deleted)
