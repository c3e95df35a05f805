"""The daemon's commands."""

import json
import os
import time
from collections.abc import Mapping
from typing import Any, Literal, overload

import numpy as np
import zmq

from ._calibration import Calibration
from ._connection import Connection, Endpoints, Key, Socket, milliseconds
from ._join import join, join_calibrations, the_same
from ._maps import CountMap, MeanMap, PhasorMap, Points
from ._results import Exposure, Frame, build
from ._sender import Sender
from ._topics import look_up
from ._wire import Fields, ProtocolError, decode

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5712"
_POLL_S = 0.02

_MAP_SETTINGS = {
    "map/counts": ("windows", "unit"),
    "map/mean": ("windows", "unit"),
    "map/phasor": ("period", "harmonic", "phase", "modulation"),
}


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


def _joined(topic: str, shards: list[Fields]) -> Fields:
    return join(topic, shards, len(shards)) if len(shards) > 1 else shards[0]


class Control(Connection):
    """A client of the daemon's control.bind, and a context manager.

    Given the endpoints of several shards, it sends each command to all in turn and joins their
    results. A command raises CommandError if it is refused, and TimeoutError if no reply comes
    within `timeout` seconds; the client stays usable. The keys are as for Subscriber.
    """

    def __init__(
        self,
        endpoint: Endpoints = DEFAULT_ENDPOINT,
        *,
        timeout: float | None = 10.0,
        server_key: Key | None = None,
        key: Key | None = None,
    ) -> None:
        self.endpoints = [endpoint] if isinstance(endpoint, str) else list(endpoint)
        if not self.endpoints:
            raise ValueError("there is no endpoint to send commands to")
        super().__init__(server_key, key)
        self.endpoint = self.endpoints[0]
        self.timeout = timeout
        self._sockets_of = {endpoint: self._open(endpoint) for endpoint in self.endpoints}

    def status(self) -> dict[str, Any]:
        """The daemon's state, its `counters` and the `config` in force."""
        look_up("status", len(self.endpoints))
        return self.statuses()[0]

    def statuses(self) -> list[dict[str, Any]]:
        """The status of each shard, in the order of `endpoints`."""
        return [self._ask(endpoint, command="status")[0] for endpoint in self.endpoints]

    def reset(self) -> None:
        """Empties the sum."""
        for endpoint in self.endpoints:
            self._ask(endpoint, command="reset")

    def set(self, values: Mapping[str, object]) -> None:
        """Changes a daemon's live settings, all or none: set({"peaks.threshold": 6})."""
        for endpoint in self.endpoints:
            self._ask(endpoint, command="set", values=dict(values))

    def wait_for(self, sender: Sender) -> None:
        """Returns once the sum has the last frame that `sender` sent, or a later one of its run."""
        if sender.sent is None:
            raise ValueError("the sender has not sent a whole frame")
        run, frame = sender.sent
        began = time.monotonic()
        for endpoint, status in zip(self.endpoints, self.statuses(), strict=True):
            pixel = status["config"]["detector"]["first_pixel"]
            while not self._has_summed(endpoint, pixel, run, frame):
                if self.timeout is not None and time.monotonic() > began + self.timeout:
                    raise TimeoutError(
                        f"{endpoint} has not summed frame {frame} of run {run} in {self.timeout} s"
                    )
                time.sleep(_POLL_S)

    def snapshot(self) -> Exposure:
        """Every histogram of the sum, as of a recent frame."""
        shards = [self._fetch(endpoint, command="snapshot") for endpoint in self.endpoints]
        return build(Exposure, _joined("exposure", shards))

    @overload
    def get(self, topic: Literal["peaks"]) -> Frame: ...
    @overload
    def get(self, topic: Literal["points"]) -> Points: ...
    @overload
    def get(self, topic: Literal["map/counts"]) -> CountMap: ...
    @overload
    def get(self, topic: Literal["map/mean"]) -> MeanMap: ...
    @overload
    def get(self, topic: Literal["map/phasor"]) -> PhasorMap: ...
    @overload
    def get(self, topic: str) -> Any: ...

    def get(self, topic: str) -> Any:
        """A topic's result for the sum as it stands, under the settings now in force."""
        kind = look_up(topic, len(self.endpoints)).kind
        shards = [self._fetch(e, command="get", topic=topic) for e in self._sources(topic)]
        return build(kind, _joined(topic, shards)) if kind else shards[0]

    def calibration(self) -> Calibration | None:
        """The calibration in force, with the same rows as this client's results."""
        detectors = [status["config"]["detector"] for status in self.statuses()]
        shards = [
            detector | self._fetch(endpoint, command="get", topic="calibration")
            for endpoint, detector in zip(self.endpoints, detectors, strict=True)
        ]
        if not any(shard["calibration"] for shard in shards):
            return None
        if len(shards) == 1:
            return build(Calibration, shards[0]["calibration"])
        n_pixels = shards[0]["rows"] * shards[0]["columns"]
        return build(Calibration, join_calibrations(shards, n_pixels))

    def _sources(self, topic: str) -> list[str]:
        """The endpoints that have a part of a topic, once it is sure that the parts will fit."""
        if len(self.endpoints) == 1:
            return self.endpoints
        configs = [status["config"] for status in self.statuses()]
        # A map has only its windows' names, and nothing of the phasor's settings.
        for key in _MAP_SETTINGS.get(topic, ()):
            the_same(f"maps.{key}", [config["maps"][key] for config in configs])
        if not topic.startswith("hist/"):
            return self.endpoints
        pixel = int(topic.removeprefix("hist/"))
        for endpoint, config in zip(self.endpoints, configs, strict=True):
            if 0 <= pixel - config["detector"]["first_pixel"] < config["detector"]["pixel_count"]:
                return [endpoint]
        raise CommandError(f"{topic}: no shard has pixel {pixel}")

    def _has_summed(self, endpoint: str, pixel: int, run: int, frame: int) -> bool:
        try:
            newest = self._fetch(endpoint, command="get", topic=f"hist/{pixel}")
        except CommandError:  # There is no sum yet.
            return False
        return bool(newest["run"] == run and newest["frame"] >= frame)

    def _open(self, endpoint: str) -> Socket:
        return self._connect(zmq.REQ, endpoint, {})

    def _fetch(self, endpoint: str, **request: object) -> Fields:
        attached = self._ask(endpoint, **request)[1]
        if not attached:
            raise ProtocolError(f"no result follows the reply to {request['command']}")
        return decode(attached[0])

    def _ask(self, endpoint: str, **request: object) -> tuple[dict[str, Any], list[bytes]]:
        self._check_open()
        question = json.dumps(request, default=_plain, allow_nan=False)
        text, *attached = self._exchange(endpoint, question)
        try:
            reply = json.loads(text)
            ok = reply["ok"]
        except (ValueError, TypeError, KeyError) as error:
            raise ProtocolError(f"{endpoint} did not answer as pixhistd does") from error
        if not ok:
            who = f"{endpoint}: " if len(self.endpoints) > 1 else ""
            raise CommandError(f"{who}{reply.get('error')}")
        return reply, attached

    def _exchange(self, endpoint: str, request: str) -> list[bytes]:
        socket = self._sockets_of[endpoint]
        socket.rcvtimeo = socket.sndtimeo = milliseconds(self.timeout)
        try:
            socket.send_string(request)
            return socket.recv_multipart()
        except BaseException as error:
            # The old socket would deliver this command later, or take its reply for the next one's.
            self._disconnect(socket)
            self._sockets_of[endpoint] = self._open(endpoint)
            if isinstance(error, zmq.Again):
                raise TimeoutError(f"no reply from {endpoint} in {self.timeout} s") from None
            raise
