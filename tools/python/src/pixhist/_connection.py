"""What the three clients share: sockets, CURVE keys and closing."""

import contextlib
import math
import os
import re
import sys
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import zmq

from ._handover import Handover

Endpoints = str | Sequence[str]
Key = str | os.PathLike[str]
Socket = zmq.Socket[bytes]

_Z85_KEY = re.compile(r"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")
_KEY_LINE = re.compile(rf"({_Z85_KEY.pattern})(?:\s+#.*)?|#.*")


def milliseconds(timeout: float | None) -> int:
    """A timeout in seconds as ZeroMQ wants it, where -1 has no limit."""
    if timeout is None:
        return -1
    if not timeout >= 0:
        raise ValueError(f"a timeout is None or a number of seconds from 0 up, not {timeout}")
    return math.ceil(min(timeout * 1000, 2**31 - 1))


def _read_key(path: Key) -> bytes:
    lines = [line.strip() for line in Path(path).read_text("utf-8-sig", "replace").splitlines()]
    # A key may itself start with #.
    found = [_KEY_LINE.fullmatch(line) for line in lines if line]
    keys = [match[1] for match in found if match and match[1]]
    if len(keys) != 1 or not all(found):
        raise ValueError(f"{path} does not hold a key: one line of 40 Z85 characters")
    return keys[0].encode()


def _public_key(key: Key) -> bytes:
    # A path of 40 characters can be valid Z85, so a file of that name wins.
    if isinstance(key, str) and _Z85_KEY.fullmatch(key) and not os.path.exists(key):
        return key.encode()
    return _read_key(key)


def _curve_options(server_key: Key | None, key: Key | None) -> dict[int, int | bytes]:
    if server_key is None:
        if key is not None:
            raise ValueError("key= needs server_key=, the daemon's public key")
        return {}
    secret = zmq.curve_keypair()[1] if key is None else _read_key(key)
    return {
        zmq.CURVE_SERVERKEY: _public_key(server_key),
        zmq.CURVE_PUBLICKEY: zmq.curve_public(secret),
        zmq.CURVE_SECRETKEY: secret,
    }


def _release(context: zmq.Context[Socket], sockets: list[Socket], held: list[Handover]) -> None:
    with contextlib.ExitStack() as stack:
        for handover in held:
            stack.enter_context(handover.around_closing())
        for socket in sockets:
            socket.close()
        context.term()


class Connection:
    """Owns a ZeroMQ context, so that closing can wait for this client's messages alone."""

    def __init__(self, server_key: Key | None, key: Key | None) -> None:
        self._options = _curve_options(server_key, key)
        self._options.update({zmq.LINGER: 0, zmq.TCP_KEEPALIVE: 1})
        self._context: zmq.Context[Socket] = zmq.Context()
        self._sockets: list[Socket] = []
        self._held: list[Handover] = []
        # Also runs when the client is collected, and at exit.
        self._release = weakref.finalize(self, _release, self._context, self._sockets, self._held)

    def _connect(self, kind: int, endpoint: str, options: dict[int, int | bytes]) -> Socket:
        socket = self._context.socket(kind)
        self._sockets.append(socket)
        try:
            socket.set(zmq.IPV6, "://[" in endpoint)
            for option, value in (self._options | options).items():
                socket.set(option, value)
            if kind == zmq.PUSH and endpoint.startswith("ipc://") and sys.platform == "linux":
                self._held.append(Handover(socket))
            socket.connect(endpoint)
        except zmq.ZMQError as error:
            self._release()
            raise ValueError(
                f"cannot connect to {endpoint!r}: {zmq.strerror(error.errno or 0)}; "
                "an endpoint is tcp://HOST:PORT or ipc://PATH"
            ) from error
        return socket

    def _disconnect(self, socket: Socket) -> None:
        self._sockets.remove(socket)
        socket.close()

    def _check_open(self) -> None:
        if not self._release.alive:
            raise ValueError(f"this {type(self).__name__} is closed")

    def close(self) -> None:
        """Closes the sockets. Closing again does nothing."""
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
