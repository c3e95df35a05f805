"""The bridge's counters, and a log that a flood of one fault cannot fill."""

import math
import time
from collections.abc import Callable

COUNTERS = (
    "messages_received",
    "messages_bad",
    "messages_ignored",
    "messages_expired",
    "events_received",
    "events_sent",
    "events_bad_pixel",
    "events_other_shard",
    "events_outside_run",
    "events_missed",
    "events_late",
    "frames_sent",
)
# These go on counting when the events are read again, and the others start from 0.
LASTING_COUNTERS = ("run_messages_bad", "results_failed", "replays")
_QUIET_S = 10.0


class Ledger:
    def __init__(self, write: Callable[[str], None]) -> None:
        self.counters = dict.fromkeys(COUNTERS + LASTING_COUNTERS, 0)
        self._write = write
        self._warned_at: dict[str, float] = {}

    def restart(self) -> None:
        self.counters.update(dict.fromkeys(COUNTERS, 0))

    def say(self, text: str) -> None:
        """Names in the text may be a stranger's, so it is made one printable line."""
        self._write("".join(c if c.isprintable() else "?" for c in text[:1000]))

    def warn(self, subject: str, text: str) -> None:
        """Says it, unless the subject came up lately."""
        if time.monotonic() >= self._warned_at.get(subject, -math.inf) + _QUIET_S:
            self._warned_at[subject] = time.monotonic()
            self.say(text)

    def count(self, counter: str, n: int, cause: str) -> None:
        """Counts something that the operator should hear of."""
        if n:
            self.counters[counter] += n
            self.warn(counter, f"{cause} ({counter} is {self.counters[counter]:,})")
