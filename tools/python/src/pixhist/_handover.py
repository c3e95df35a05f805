"""Holds an ipc connection open until the daemon has read all that was sent on it.

When an ipc peer hangs up, a receiving libzmq whose queue is full discards what is still unread.
"""

import contextlib
import math
import os
import struct
import time
from collections.abc import Iterator

import zmq
from zmq.utils.monitor import recv_monitor_message

_ADDRESS = "inproc://monitor"
_POLL_S = 0.001


def _unread_bytes(descriptor: int) -> int:
    # Imported here because Windows has neither.
    import fcntl
    import termios

    return int(struct.unpack("i", fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))[0])


class Handover:
    """Made before the socket connects, so that it learns the connection's descriptor."""

    def __init__(self, socket: zmq.Socket[bytes]) -> None:
        self._socket = socket
        socket.monitor(_ADDRESS, zmq.EVENT_CONNECTED | zmq.EVENT_DISCONNECTED)
        self._monitor = socket.context.socket(zmq.PAIR)
        self._monitor.rcvhwm = 0  # A full monitor would stop the I/O thread.
        self._monitor.connect(_ADDRESS)

    def _duplicate(self) -> int | None:
        """libzmq may close its descriptor at any moment, but tells the monitor first.

        So a copy is of the connection if the monitor is still silent after it was made.
        """
        copy = None
        with self._monitor:
            while self._monitor.poll(0):
                if copy is not None:
                    os.close(copy)
                    copy = None
                event = recv_monitor_message(self._monitor)
                if event["event"] == zmq.EVENT_CONNECTED and not self._monitor.poll(0):
                    with contextlib.suppress(OSError):  # The daemon has just hung up.
                        copy = os.dup(event["value"])
            self._socket.disable_monitor()
        return copy

    @contextlib.contextmanager
    def around_closing(self) -> Iterator[None]:
        """Closing and the wait that follows share the socket's linger time."""
        linger_ms = int(self._socket.linger)
        deadline = math.inf if linger_ms < 0 else time.monotonic() + linger_ms / 1000
        descriptor = self._duplicate()
        if descriptor is None:
            yield
            return
        try:
            yield
            while _unread_bytes(descriptor) and time.monotonic() < deadline:
                time.sleep(_POLL_S)
        finally:
            os.close(descriptor)
