"""Follows the daemon's counters until it has dealt with the events that were sent to it."""

import time
from collections.abc import Callable

from ._control import Control

_POLL_S = 0.05
# Masked and ignored events were asked for, so they are not among these.
LOSSES = (
    "events_foreign",
    "events_late",
    "events_dropped",
    "events_duplicate",
    "events_out_of_range",
)


class Receipt:
    """Made before the first event is sent, by the daemon's only front end."""

    def __init__(self, control: Control) -> None:
        self._control = control
        self._before: dict[str, int] = control.status()["counters"]

    def collect(
        self, n_events: int, patience: float, show: Callable[[int], None]
    ) -> dict[str, int]:
        """What each counter rose by, once the daemon has received so many events and is idle.

        `show` is told the frames published. TimeoutError follows `patience` seconds of no progress.
        """
        rise: dict[str, int] = {}
        moved = time.monotonic()
        while True:
            status, earlier = self._control.status(), rise
            rise = {name: n - self._before.get(name, 0) for name, n in status["counters"].items()}
            received = rise["events_received"]
            # Beyond that number, another front end may keep the daemon busy for ever.
            if received > n_events or (received == n_events and status["state"] == "idle"):
                return rise
            if rise != earlier:
                moved = time.monotonic()
                show(rise["frames_published"])
            elif time.monotonic() > moved + patience:
                raise TimeoutError(
                    f"the daemon at {self._control.endpoint} has received {received:,} of "
                    f"{n_events:,} events, and done nothing for {patience:g} s"
                )
            time.sleep(_POLL_S)
