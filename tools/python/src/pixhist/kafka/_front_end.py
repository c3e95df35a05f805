"""The ways into the daemon. A frame is one message, which no pause of the bridge can split.

`offer` takes a message's parts, and returns False after a short wait if the daemon has no room.
"""

import contextlib
from collections.abc import Sequence

import zmq

from .._connection import Connection, Key
from .._shared_memory import SharedMemory

_QUEUED_FRAMES = 8
_WAIT_MS = 100
_SHARED_WAIT_S = 1.0  # Within it, the daemon must also make the memory.


class _Socket(Connection):
    def __init__(self, endpoint: str, server_key: Key | None, key: Key | None) -> None:
        super().__init__(server_key, key)
        options: dict[int, int | bytes] = {zmq.IMMEDIATE: 1, zmq.SNDHWM: _QUEUED_FRAMES}
        self._socket = self._connect(zmq.PUSH, endpoint, options)

    def offer(self, parts: Sequence[memoryview]) -> bool:
        if self._socket.poll(_WAIT_MS, zmq.POLLOUT):
            with contextlib.suppress(zmq.Again):
                self._socket.send(b"".join(parts), zmq.NOBLOCK, copy=False)
                return True
        return False


class _Shared:
    def __init__(self, endpoint: str) -> None:
        self._memory = SharedMemory(endpoint, None, _SHARED_WAIT_S)

    def offer(self, parts: Sequence[memoryview]) -> bool:
        try:
            self._memory.send(parts)
        except TimeoutError:
            return False
        return True

    def close(self) -> None:
        with contextlib.suppress(TimeoutError, ConnectionError):  # A replay brings what is unread.
            self._memory.close()


def connect(endpoint: str, server_key: Key | None, key: Key | None) -> _Socket | _Shared:
    if endpoint.startswith("udp://"):
        raise ValueError("UDP can lose events; give --to a tcp://, ipc:// or shm:// endpoint")
    return (
        _Shared(endpoint) if endpoint.startswith("shm://") else _Socket(endpoint, server_key, key)
    )
