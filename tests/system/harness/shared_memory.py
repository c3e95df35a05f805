"""A sender at a shm:// endpoint that does only what it is told, right or wrong."""

import contextlib
import mmap
import os
import socket
import struct
from pathlib import Path

from .process import PATIENCE_S, wait_until

RING, COPY_AREA = 0, 1


def hello(ring_bytes=0, version=1):
    return struct.pack("<4sIQ", b"PXHM", version, ring_bytes)


def shared_mappings(pid):
    """How many senders' memories a daemon has mapped."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return sum("memfd:pixhist-events" in line and not int(line.split()[2], 16) for line in lines)


class SharedFrontEnd:
    """`refusal` is the daemon's cause, or None. It fills each area once, and never wraps."""

    def __init__(self, endpoint, ring_bytes=1 << 16, greeting=None):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE_S)
        self.socket.connect(endpoint.removeprefix("shm://"))
        with contextlib.suppress(BrokenPipeError):
            self.socket.send(greeting or hello(ring_bytes))
        welcome, self.fds, _, _ = socket.recv_fds(self.socket, 256, 1)
        magic, errno, *extents, cause, self.patience_ms = struct.unpack("<4sIQQQQ212sI", welcome)
        assert magic == b"PXHM"
        self.refusal = cause.rstrip(b"\0").decode() if errno else None
        self.offsets, self.sizes = extents[::2], extents[1::2]
        self.memory = None if errno else mmap.mmap(self.fds[0], 0)
        self.heads, self.n_sent = [0, 0], 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()
        while self.fds:
            os.close(self.fds.pop())

    def write(self, message, area=RING):
        """Returns the message's position."""
        position = self.heads[area]
        self.heads[area] += len(message) + -len(message) % 64
        assert self.heads[area] <= self.sizes[area]
        start = self.offsets[area] + position
        self.memory[start : start + len(message)] = message
        return position

    def notify(self, position, n_bytes, area=RING):
        self.socket.sendall(struct.pack("<QII", position, n_bytes, area))
        self.n_sent += 1

    def send(self, message, area=RING):
        self.notify(self.write(message, area), len(message), area)

    @property
    def receipt(self):
        """The notices read, and the positions up to which the two areas are free."""
        return struct.unpack_from("<QQQ", self.memory)

    def wait_until_read(self):
        wait_until(lambda: self.receipt[0] == self.n_sent, "the daemon to read the notices")

    def wait_until_free(self):
        wait_until(lambda: list(self.receipt[1:]) == self.heads, "the room to come back")
