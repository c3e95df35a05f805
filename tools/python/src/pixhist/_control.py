"""The daemon's commands."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import zmq

from ._connection import Connection, Key, Socket, milliseconds
from ._results import Exposure, build
from ._wire import ProtocolError, decode

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5712"


class CommandError(Exception):
    """The daemon refused a command. The text is the daemon's."""


def _plain(value: object) -> Any:
    """What JSON takes in place of numpy's numbers and arrays, and of ranges, sets and paths."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, range | set | frozenset):
        return sorted(value)
    if isinstance(value, os.PathLike):
        return os.path.abspath(value)  # The daemon has a working directory of its own.
    raise TypeError(f"a setting cannot be a {type(value).__name__}")


class Control(Connection):
    """A client of the daemon's control.bind, and a context manager.

    A command raises CommandError if it is refused, and TimeoutError if no reply comes within
    `timeout` seconds; the client stays usable. The keys are as for Subscriber.
    """

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        *,
        timeout: float | None = 10.0,
        server_key: Key | None = None,
        key: Key | None = None,
    ) -> None:
        super().__init__(server_key, key)
        self.endpoint = endpoint
        self.timeout = timeout
        self._socket = self._open()

    def status(self) -> dict[str, Any]:
        """The daemon's state, its `counters` and the `config` in force."""
        return self._ask({"command": "status"})[0]

    def reset(self) -> None:
        """Empties the sum."""
        self._ask({"command": "reset"})

    def set(self, values: Mapping[str, object]) -> None:
        """Changes live settings, all or none: set({"peaks.threshold": 6})."""
        self._ask({"command": "set", "values": dict(values)})

    def snapshot(self) -> Exposure:
        """Every histogram of the sum, as of a recent frame."""
        attached = self._ask({"command": "snapshot"})[1]
        if not attached:
            raise ProtocolError("no snapshot follows the reply")
        return build(Exposure, decode(attached[0]))

    def _open(self) -> Socket:
        return self._connect(zmq.REQ, self.endpoint, {})

    def _ask(self, request: dict[str, object]) -> tuple[dict[str, Any], list[bytes]]:
        self._check_open()
        text, *attached = self._exchange(json.dumps(request, default=_plain, allow_nan=False))
        try:
            reply = json.loads(text)
            ok = reply["ok"]
        except (ValueError, TypeError, KeyError) as error:
            raise ProtocolError(f"{self.endpoint} did not answer as pixhistd does") from error
        if not ok:
            raise CommandError(reply.get("error"))
        return reply, attached

    def _exchange(self, request: str) -> list[bytes]:
        self._socket.rcvtimeo = self._socket.sndtimeo = milliseconds(self.timeout)
        try:
            self._socket.send_string(request)
            return self._socket.recv_multipart()
        except BaseException as error:
            # The old socket would deliver this command later, or take its reply for the next one's.
            self._disconnect(self._socket)
            self._socket = self._open()
            if isinstance(error, zmq.Again):
                raise TimeoutError(f"no reply from {self.endpoint} in {self.timeout} s") from None
            raise
