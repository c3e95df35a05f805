"""The sender's connection to a shm:// endpoint, by the rules of the protocol page."""

import contextlib
import mmap
import os
import select
import socket
import struct
import time
import weakref
from collections.abc import Sequence

_MAGIC, _VERSION, _ALIGN = b"PXHM", 1, 64
_HELLO = struct.Struct("<4sIQ")
_WELCOME = struct.Struct("<4sIQQQQ212sI")
_NOTICE = struct.Struct("<QII")
_RING, _COPY_AREA = 0, 1
_REDIAL_S, _FIRST_NAP_S = 0.01, 0.002
_NOTICES_BUFFER_BYTES = 16 << 20


class _Deadline:
    def __init__(self, timeout: float | None, complaint: str) -> None:
        self._end = None if timeout is None else time.monotonic() + timeout
        self._complaint = f"{complaint} {timeout} s"

    def wait(self, own: socket.socket | None, event: int, longest: float = 1.0) -> bool:
        """Says whether the event came. Without a socket it only sleeps."""
        left = longest if self._end is None else min(longest, self._end - time.monotonic())
        poll = select.poll()
        if own:
            poll.register(own, event)
        has_come = bool(poll.poll(max(left, 0) * 1000))
        if left <= 0 and not has_come:
            raise TimeoutError(self._complaint)
        return has_come


def _release(receipt: memoryview, memory: mmap.mmap, own: socket.socket) -> None:
    receipt.release()
    memory.close()
    own.close()


class _Connection:
    """One daemon's memory. BrokenPipeError says that this daemon has gone."""

    def __init__(
        self, own: socket.socket, fd: int, extents: Sequence[int], patience_ms: int
    ) -> None:
        self._patience = patience_ms / 1000
        self._socket = own
        self._offsets, self._sizes = extents[::2], extents[1::2]
        self._memory = mmap.mmap(fd, self._offsets[_COPY_AREA] + self._sizes[_COPY_AREA])
        self._receipt = memoryview(self._memory)[:24].cast("Q")  # Read; freed in each area.
        self._heads = [0, 0]
        self._n_sent = self._n_sent_by_ring = 0
        self._stuck: tuple[int, float] | None = None  # Freed up to where, and since when.
        self.max_bytes = self._sizes[_COPY_AREA]
        # Also runs when the sender is collected, and at exit. The daemon still reads all it sent.
        self.close = weakref.finalize(self, _release, self._receipt, self._memory, own)

    @property
    def has_unread(self) -> bool:
        return self._receipt[0] < self._n_sent

    def listen(self, deadline: _Deadline, longest: float = 1.0) -> None:
        """Waits for a change of the receipt."""
        if deadline.wait(self._socket, select.POLLIN, longest):
            with contextlib.suppress(ConnectionResetError):
                if self._socket.recv(4096):
                    return
            raise BrokenPipeError

    def _fit(self, area: int, n_bytes: int) -> tuple[int, int] | None:
        size, head, freed = self._sizes[area], self._heads[area], self._receipt[1 + area]
        if n_bytes > size:
            return None
        position = head if head % size + n_bytes <= size else head + -head % size
        return (area, position) if freed == head or position + n_bytes - freed <= size else None

    def _ring_is_stuck(self) -> bool:
        freed, now = self._receipt[1 + _RING], time.monotonic()
        if not self._stuck or self._stuck[0] != freed:
            self._stuck = freed, now
        return self._receipt[0] >= self._n_sent_by_ring and now - self._stuck[1] >= self._patience

    def _claim(self, n_bytes: int, deadline: _Deadline) -> tuple[int, int]:
        longest = _FIRST_NAP_S
        while True:
            room = self._fit(_RING, n_bytes)
            if not room and (n_bytes > self._sizes[_RING] or self._ring_is_stuck()):
                room = self._fit(_COPY_AREA, n_bytes)
            if room:
                return room
            self.listen(deadline, longest)
            longest = min(2 * longest, 0.05)

    def send(self, parts: Sequence[memoryview], deadline: _Deadline) -> None:
        n_bytes = sum(part.nbytes for part in parts)
        area, position = self._claim(n_bytes, deadline)
        self._memory.seek(self._offsets[area] + position % self._sizes[area])
        for part in parts:
            self._memory.write(part)
        while True:
            try:
                self._socket.send(_NOTICE.pack(position, n_bytes, area), socket.MSG_NOSIGNAL)
                break
            except BlockingIOError:
                deadline.wait(self._socket, select.POLLOUT)
        self._heads[area] = position + n_bytes + -n_bytes % _ALIGN
        self._n_sent += 1
        if area == _RING:
            self._n_sent_by_ring, self._stuck = self._n_sent, None


class SharedMemory:
    """Writes each message into the daemon's memory. If that goes away, it waits for the next."""

    def __init__(self, endpoint: str, ring_bytes: int | None, timeout: float | None) -> None:
        self._path = os.fsencode(endpoint.removeprefix("shm://"))
        if not 0 < len(self._path) <= 107 or b"\0" in self._path:
            raise ValueError(f"cannot send to {endpoint!r}: it has no path of 1 to 107 bytes")
        if not 0 <= (ring_bytes or 0) < 2**64:
            raise ValueError(f"shared_bytes is a size in bytes, not {ring_bytes}")
        self._endpoint, self._timeout = endpoint, timeout
        self._hello = _HELLO.pack(_MAGIC, _VERSION, ring_bytes or 0)
        self._connection: _Connection | None = None
        self._has_lost = self._gave_up = False

    def _greet(self, own: socket.socket, deadline: _Deadline) -> _Connection | None:
        with contextlib.suppress(ConnectionError):  # The answer says why.
            own.send(self._hello, socket.MSG_NOSIGNAL)
        while not deadline.wait(own, select.POLLIN):
            pass
        welcome, fds, _, _ = socket.recv_fds(own, _WELCOME.size, 1)
        with contextlib.ExitStack() as stack:
            for fd in fds:
                stack.callback(os.close, fd)
            if not welcome:
                return None
            if len(welcome) != _WELCOME.size or not welcome.startswith(_MAGIC):
                raise ConnectionError(
                    f"what listens at {self._endpoint} does not speak shm://; "
                    "is it an ipc:// endpoint?"
                )
            _, refusal, *extents, cause, patience_ms = _WELCOME.unpack(welcome)
            if refusal or not fds:
                text = cause.partition(b"\0")[0].decode(errors="replace")
                raise ConnectionError(f"{self._endpoint} refuses this sender: {text}")
            return _Connection(own, fds[0], extents, patience_ms)

    def _connect(self, deadline: _Deadline) -> _Connection:
        absent = FileNotFoundError, ConnectionRefusedError, ConnectionResetError, BlockingIOError
        while True:
            with contextlib.ExitStack() as stack, contextlib.suppress(*absent):
                own = stack.enter_context(socket.socket(socket.AF_UNIX))
                own.setblocking(False)
                own.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _NOTICES_BUFFER_BYTES)
                try:
                    own.connect(self._path)
                except PermissionError as error:
                    raise PermissionError(error.errno, error.strerror, self._endpoint) from None
                if connection := self._greet(own, deadline):
                    stack.pop_all()
                    return connection
            deadline.wait(None, 0, _REDIAL_S)

    def _hang_up(self) -> None:
        if self._connection:
            self._has_lost |= self._connection.has_unread
            self._connection.close()
            self._connection = None

    def send(self, parts: Sequence[memoryview]) -> None:
        """Sends the parts as one message."""
        deadline = _Deadline(self._timeout, f"{self._endpoint} took no events for")
        n_bytes = sum(part.nbytes for part in parts)
        self._gave_up = False
        try:
            while True:
                self._connection = self._connection or self._connect(deadline)
                if n_bytes > self._connection.max_bytes:
                    raise ValueError(
                        f"a message of {n_bytes} bytes is larger than the frames.slot_mib of "
                        f"{self._endpoint}"
                    )
                with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                    return self._connection.send(parts, deadline)
                self._hang_up()
        except TimeoutError:
            self._gave_up = True  # The loss is reported here; close() need not wait again.
            raise

    def close(self) -> None:
        """Waits until the daemon has read all. Closing again does nothing."""
        deadline = _Deadline(self._timeout, f"{self._endpoint} did not take the last events in")
        gave_up, self._gave_up = self._gave_up, True
        try:
            with contextlib.suppress(BrokenPipeError):
                while self._connection and self._connection.has_unread and not gave_up:
                    self._connection.listen(deadline)
        finally:
            self._hang_up()
        if self._has_lost and not gave_up:
            raise ConnectionError(
                f"the connection to {self._endpoint} broke, so messages may be lost: "
                "did the daemon stop?"
            )
