"""Several topics of one daemon, frame by frame."""

import time
from collections.abc import Sequence

import zmq

from .._connection import Connection, Key, milliseconds
from .._control import CommandError, Control
from .._wire import Fields, decode

# Each topic's result for one sum.
Results = dict[str, Fields]

_QUEUE = 64


def sum_of(result: Fields) -> tuple[int, ...]:
    """The same for all results that describe one sum."""
    return tuple(result[key] for key in ("instance", "run", "frame", "frames", "received_ns"))


def fetch(control: Control, topics: Sequence[str]) -> Results | None:
    """The daemon's sum as it stands; None if it has none, or if it changes meanwhile."""
    try:
        results = {topic: vars(control.get(topic)) for topic in topics}
    except CommandError:
        return None
    return results if len(set(map(sum_of, results.values()))) == 1 else None


class Feed(Connection):
    """One socket, so that the topics of a frame come together. Deadlines are monotonic times."""

    def __init__(
        self, endpoint: str, topics: Sequence[str], *, server_key: Key | None, key: Key | None
    ) -> None:
        super().__init__(server_key, key)
        self._n_topics = len(topics)
        self._socket = self._connect(zmq.SUB, endpoint, {zmq.RCVHWM: _QUEUE})
        self._results: Results = {}
        self._sum: tuple[int, ...] = ()
        # The daemon answers a subscription to `calibration` at once, and reads them in order.
        for topic in (*topics, "calibration"):
            self._socket.subscribe(topic.encode() + b"\0")

    def await_daemon(self, deadline: float) -> int | None:
        """The daemon's instance, once it has the subscriptions; or None at the deadline."""
        while message := self._read(deadline):
            if message[0] == "calibration":
                return message[1]["instance"]
        return None

    def receive(self, deadline: float) -> Results | None:
        """The next frame for which every topic came, or None at the deadline."""
        while message := self._read(deadline):
            topic, result = message
            if topic == "calibration":
                continue
            if sum_of(result) != self._sum:
                self._sum, self._results = sum_of(result), {}
            self._results[topic] = result
            if len(self._results) == self._n_topics:
                return self._results
        return None

    def _read(self, deadline: float) -> tuple[str, Fields] | None:
        left = deadline - time.monotonic()
        if left <= 0 or not self._socket.poll(milliseconds(left)):
            return None
        message = self._socket.recv()
        end = message.index(0)
        return message[:end].decode(), decode(message, end + 1)
