"""Reads one topic from one daemon, or from the shards of one detector."""

import time
from collections.abc import Sequence
from typing import Any, Generic, Literal, Self, TypedDict, TypeVar, Unpack, cast, overload

import zmq

from ._connection import Connection, Endpoints, Key, Socket, milliseconds
from ._join import join
from ._maps import CountMap, MeanMap, PhasorMap, Points
from ._results import Cube, Exposure, Frame, build
from ._shards import Matcher
from ._topics import look_up
from ._wire import Fields, ProtocolError, decode

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5711"

Item = TypeVar("Item")


class _Options(TypedDict, total=False):
    timeout: float | None
    latest: bool
    queue: int | None
    join_timeout: float
    server_key: Key | None
    key: Key | None


class _Stream:
    """One daemon's messages, with the holes in their numbering."""

    def __init__(self, socket: Socket) -> None:
        self.socket = socket
        self.gaps = 0
        self.restarts = 0
        self._instance: int | None = None
        self._sequence = 0

    def read(self) -> Fields:
        message = self.socket.recv()
        fields = decode(message, message.index(0) + 1)
        instance, sequence = fields.get("instance"), fields.get("sequence")
        if not isinstance(instance, int) or not isinstance(sequence, int):
            raise ProtocolError("a result lacks its instance or sequence")
        if instance == self._instance:
            self.gaps += max(sequence - self._sequence - 1, 0)
        elif self._instance is not None:
            self.restarts += 1
        self._instance, self._sequence = instance, sequence
        return fields


class Subscriber(Connection, Generic[Item]):
    """An iterator of one topic's results, and a context manager. It reconnects by itself.

    endpoint:     the daemon's publish.bind, or its publish.bulk_bind for exposures and cubes.
                  Given several, it joins their results by run and frame.
    timeout:      seconds to wait for each result before TimeoutError; None has no limit.
    latest:       always give the newest result, and skip those that came in the meantime.
    queue:        messages held for each endpoint while the caller is busy.
    join_timeout: seconds to wait for a shard before its pixels go out flagged as missing.
    server_key:   for CURVE, the daemon's public key in Z85, or its NAME.pub file.
    key:          this client's NAME.key file; without it a throwaway key is made.
    """

    @overload
    def __init__(
        self: "Subscriber[Frame]",
        endpoint: Endpoints = ...,
        topic: Literal["peaks"] = ...,
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: "Subscriber[Exposure]",
        endpoint: Endpoints,
        topic: Literal["exposure"],
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: "Subscriber[Cube]",
        endpoint: Endpoints,
        topic: Literal["cube"],
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: "Subscriber[Points]",
        endpoint: Endpoints,
        topic: Literal["points"],
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: "Subscriber[CountMap]",
        endpoint: Endpoints,
        topic: Literal["map/counts"],
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: "Subscriber[MeanMap]",
        endpoint: Endpoints,
        topic: Literal["map/mean"],
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: "Subscriber[PhasorMap]",
        endpoint: Endpoints,
        topic: Literal["map/phasor"],
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: "Subscriber[Any]",
        endpoint: Endpoints = ...,
        topic: str = ...,
        **options: Unpack[_Options],
    ) -> None: ...

    def __init__(
        self,
        endpoint: Endpoints = DEFAULT_ENDPOINT,
        topic: str = "peaks",
        *,
        timeout: float | None = None,
        latest: bool = False,
        queue: int | None = None,
        join_timeout: float = 1.0,
        server_key: Key | None = None,
        key: Key | None = None,
    ) -> None:
        self.endpoints = [endpoint] if isinstance(endpoint, str) else list(endpoint)
        self.topic = topic
        self.timeout = timeout
        self._kind, default_queue = look_up(topic, len(self.endpoints))
        queue = default_queue if queue is None else queue
        self._check_arguments(queue)
        super().__init__(server_key, key)
        options: dict[int, int | bytes] = {
            zmq.RCVHWM: queue,
            zmq.CONFLATE: latest,
            zmq.SUBSCRIBE: topic.encode() + b"\0",
        }
        self._streams = [_Stream(self._connect(zmq.SUB, e, options)) for e in self.endpoints]
        self._matcher = Matcher(len(self._streams), join_timeout, latest)

    def _check_arguments(self, queue: int) -> None:
        milliseconds(self.timeout)
        if queue < 1:
            raise ValueError(f"queue is 1 or more, not {queue}")
        if not self.endpoints:
            raise ValueError("there is no endpoint to subscribe to")

    @property
    def gaps(self) -> int:
        """Messages published since the first one received that were not handed on."""
        return sum(stream.gaps for stream in self._streams) + self._matcher.discarded

    @property
    def restarts(self) -> int:
        """How often a daemon was seen to have started anew."""
        return sum(stream.restarts for stream in self._streams)

    def receive(self, timeout: float | None = None) -> Item:
        """The next result. `timeout` replaces the subscriber's own for this call."""
        self._check_open()
        timeout = self.timeout if timeout is None else timeout
        deadline = None if timeout is None else time.monotonic() + milliseconds(timeout) / 1000
        # One pixel's histogram comes from the one shard that has it.
        joining = len(self._streams) > 1 and not self.topic.startswith("hist/")
        fields = self._receive_joined(deadline) if joining else self._receive_any(deadline)
        if fields is None:
            raise TimeoutError(
                f"no {self.topic} message from {', '.join(self.endpoints)} in {timeout} s"
            )
        return cast(Item, build(self._kind, fields) if self._kind else fields)

    def _readable(self, indices: Sequence[int], deadline: float | None) -> list[int]:
        poller = zmq.Poller()
        for index in indices:
            poller.register(self._streams[index].socket, zmq.POLLIN)
        wait = None if deadline is None else max(deadline - time.monotonic(), 0)
        ready = dict(poller.poll(milliseconds(wait)))
        return [index for index in indices if self._streams[index].socket in ready]

    def _receive_any(self, deadline: float | None) -> Fields | None:
        ready = self._readable(range(len(self._streams)), deadline)
        return self._streams[ready[0]].read() if ready else None

    def _receive_joined(self, deadline: float | None) -> Fields | None:
        wake: float | None = 0.0  # The first look does not wait: a frame may be held already.
        while True:
            ready = self._readable(self._matcher.wanted(), wake)
            for index in ready:
                self._matcher.put(index, self._streams[index].read(), time.monotonic())
            if ready and self._matcher.wanted():
                wake = 0.0  # No shard is given up on while it has messages queued.
                continue
            discarded = self._matcher.discarded
            if shards := self._matcher.take(time.monotonic()):
                return join(self.topic, shards, len(self._streams))
            if self._matcher.discarded > discarded:
                wake = 0.0
            elif deadline is not None and time.monotonic() >= deadline:
                return None
            else:
                wake = min(filter(None, (deadline, self._matcher.due())), default=None)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        return self.receive()
