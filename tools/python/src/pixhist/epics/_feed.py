"""Several topics of one daemon, frame by frame."""

import time
from collections.abc import Sequence

import zmq

from .._connection import Connection, Key, milliseconds
from .._wire import Fields, decode

# Each topic's result for one sum.
Results = dict[str, Fields]

_QUEUE = 64


def sum_of(result: Fields) -> tuple[int, ...]:
    """The same for all results that describe one sum."""
    return tuple(result[key] for key in ("instance", "run", "frame", "frames", "received_ns"))


class Feed(Connection):
    """Once `instance` is set, that daemon has the subscriptions and no later frame is missed."""

    def __init__(
        self, endpoint: str, topics: Sequence[str], *, server_key: Key | None, key: Key | None
    ) -> None:
        super().__init__(server_key, key)
        self.topics = topics
        self.instance: int | None = None
        self._socket = self._connect(zmq.SUB, endpoint, {zmq.RCVHWM: _QUEUE})
        self._results: Results = {}
        self._sum: tuple[int, ...] = ()
        # The daemon answers a subscription to `calibration` at once, and reads them in order.
        for topic in (*topics, "calibration"):
            self._socket.subscribe(topic.encode() + b"\0")

    def receive(self, deadline: float) -> Results | None:
        """The next frame for which every topic came, or None at that time.monotonic()."""
        while (left := deadline - time.monotonic()) > 0 and self._socket.poll(milliseconds(left)):
            message = self._socket.recv()
            end = message.index(0)
            topic, result = message[:end].decode(), decode(message, end + 1)
            if topic == "calibration":
                self.instance = result["instance"]
                continue
            if sum_of(result) != self._sum:
                self._sum, self._results = sum_of(result), {}
            self._results[topic] = result
            if len(self._results) == len(self.topics):
                return self._results
        return None
