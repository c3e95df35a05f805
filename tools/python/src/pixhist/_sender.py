"""A front end: sends numpy arrays of events to the daemon, in any of the four layouts."""

import contextlib
import enum
import struct
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import numpy as np
import zmq
from numpy.typing import ArrayLike, NDArray

from ._connection import Connection, Key, milliseconds
from ._datagrams import Datagrams
from ._histograms import Unbinned
from ._shared_memory import SharedMemory

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5710"

_HEADER = struct.Struct("<4sHHQQQIIIBBHH14x")
_VERSION = 1
_MORE, _LAST = 1, 2
MESSAGE_BYTES = 512 * 1024  # ZeroMQ is fastest between 0.25 and 1 MB.
_QUEUED_MESSAGES = 256


class _Layout(enum.IntEnum):
    BY_PIXEL = 0
    COUNTED = 1
    BY_SHOT = 2
    LIST = 3


class _FrameOptions(TypedDict, total=False):
    frame: int
    time_ns: int
    more: bool
    last: bool


@dataclass
class _Piece:
    """The payload of one message."""

    pixels: range  # Counted from the sender's first pixel.
    words: NDArray[Any]
    table: NDArray[Any] | None = None
    part: int = 0
    more: bool = False  # Another part follows it.


def _unsigned(name: str, values: ArrayLike, dtype: str, hint: str = "") -> NDArray[Any]:
    array = np.asarray(values)
    if array.size and not np.can_cast(array.dtype, dtype):
        if array.dtype.kind not in "iu":
            raise TypeError(f"{name} are integers, not {array.dtype}")
        low, high, limit = int(array.min()), int(array.max()), np.iinfo(dtype).max
        if low < 0 or high > limit:
            raise ValueError(f"{name} lie in 0 to {limit}, not {low} to {high}{hint}")
    return array.astype(dtype, copy=False)


def _words(values: ArrayLike) -> NDArray[Any]:
    array = np.asarray(values)
    wide = array.dtype.kind == "u" and array.dtype.itemsize == 4
    return _unsigned("words", array, "<u4" if wide else "<u2", "; 32-bit words are given as uint32")


def make_words(bins: ArrayLike, invalid: ArrayLike = False) -> NDArray[Any]:
    """Words in the default format: the bin, with the top bit set where `invalid` is true.

    They have 16 bits if every bin is below 32,768, and else 32.
    """
    words = _unsigned("bins", bins, "<u4")
    highest = int(words.max(initial=0))
    if highest >= 2**31:
        raise ValueError(f"bins lie below 2^31, and {highest} does not")
    dtype, flag = ("<u2", 2**15) if highest < 2**15 else ("<u4", 2**31)
    return np.where(invalid, words | np.uint32(flag), words).astype(dtype)


def _pixel_ranges(bytes_per_pixel: NDArray[Any], room: int) -> Iterator[range]:
    """Consecutive pixels that fill `room` bytes, or one that overfills it."""
    if len(bytes_per_pixel) == 0:
        raise ValueError("a frame needs at least one pixel")
    ends = np.cumsum(bytes_per_pixel, dtype=np.int64)
    start = 0
    while start < len(ends):
        limit = (ends[start - 1] if start else 0) + room
        stop = max(int(np.searchsorted(ends, limit, side="right")), start + 1)
        yield range(start, stop)
        start = stop


def _parts(layout: _Layout, piece: _Piece, room: int) -> Iterator[_Piece]:
    """Cuts a list, or the events of one pixel, into parts of up to `room` bytes."""
    words = piece.words.ravel()
    counted, listed = layout == _Layout.COUNTED, layout == _Layout.LIST
    step = (room - 4 * counted) // (words.itemsize + 4 * listed)
    for part, at in enumerate(range(0, max(len(words), 1), step)):
        own = words[at : at + step]
        table = None if piece.table is None else piece.table[at : at + step]
        table = np.array([len(own)], "<u4") if counted else table
        yield _Piece(piece.pixels, own, table, part, at + step < len(words))


class Sender(Connection):
    """A front end, and a context manager. Each call of a send method is the next frame.

    Words of type uint32 go as 32 bits; any other integers as 16. The send methods take:
    frame:   this frame's number, in place of the next one.
    time_ns: the detector's time of the frame.
    more:    the next call adds to the same frame, for the same pixels.
    last:    this frame ends the run, and the next one begins another.

    run:         a new one by default. The senders of one detector must be given the same.
    first_pixel: the detector-wide number of this sender's first pixel.
    timeout:     seconds that a send, or close(), waits for the daemon before TimeoutError.
    datagram_bytes: for udp://, the size to cut messages to; by default what the route's MTU allows.
    shared_bytes:   for shm://, the size of the ring; by default 64 MiB.
    The keys are as for Subscriber.
    """

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        *,
        run: int | None = None,
        first_pixel: int = 0,
        timeout: float | None = 30.0,
        server_key: Key | None = None,
        key: Key | None = None,
        datagram_bytes: int | None = None,
        shared_bytes: int | None = None,
    ) -> None:
        if first_pixel and run is None:
            raise ValueError("first_pixel= needs run=, the same for all senders of the detector")
        super().__init__(server_key, key)
        self.endpoint = endpoint
        self.run = time.time_ns() // 1000 if run is None else run
        self.frame = 0  # The next one.
        self.sent: tuple[int, int] | None = None  # The run and the number of the last whole frame.
        self.first_pixel = first_pixel
        self._part = 0
        self._timeout = timeout
        options: dict[int, int | bytes] = {
            zmq.IMMEDIATE: 1,  # Nothing is queued for a daemon that is not there.
            zmq.SNDHWM: _QUEUED_MESSAGES,
            zmq.SNDTIMEO: milliseconds(timeout),
            zmq.LINGER: milliseconds(timeout),
        }
        self._datagrams: Datagrams | None = None
        self._room = MESSAGE_BYTES  # For a message's payload.
        self._shared: SharedMemory | None = None
        if endpoint.startswith("shm://"):
            if server_key is not None:
                raise ValueError(f"cannot send to {endpoint!r}: shared memory takes no keys")
            self._shared = SharedMemory(endpoint, shared_bytes, timeout)
        elif not endpoint.startswith("udp://"):
            self._socket = self._connect(zmq.PUSH, endpoint, options)
        elif server_key is None:
            self._datagrams = Datagrams(endpoint, datagram_bytes, timeout)
            self._room = self._datagrams.max_bytes - _HEADER.size
            weakref.finalize(self, self._datagrams.close)
        else:
            raise ValueError(f"cannot send to {endpoint!r}: over UDP a sender can't use CURVE keys")

    def send(self, words: ArrayLike, **options: Unpack[_FrameOptions]) -> int:
        """Sends words[pixels, n] or words[rows, columns, n]. Returns the frame's number."""
        array = _words(words)
        if array.ndim not in (2, 3):
            raise ValueError(f"words are [pixels, n] or [rows, columns, n], not {array.shape}")
        array = array.reshape(int(np.prod(array.shape[:-1])), array.shape[-1])
        ranges = _pixel_ranges(np.full(len(array), array.shape[1] * array.itemsize), self._room)
        pieces = [_Piece(r, array[r.start : r.stop]) for r in ranges]
        return self._send_frame(_Layout.BY_PIXEL, pieces, **options)

    def send_shots(self, words: ArrayLike, **options: Unpack[_FrameOptions]) -> int:
        """Sends words[shots, pixels] or words[shots, rows, columns]."""
        array = _words(words)
        if array.ndim not in (2, 3):
            raise ValueError(f"words are [n, pixels] or [n, rows, columns], not {array.shape}")
        array = array.reshape(len(array), int(np.prod(array.shape[1:])))
        ranges = _pixel_ranges(np.full(array.shape[1], len(array) * array.itemsize), self._room)
        pieces = [_Piece(r, array[:, r.start : r.stop]) for r in ranges]
        return self._send_frame(_Layout.BY_SHOT, pieces, **options)

    def send_counted(
        self, counts: ArrayLike, words: ArrayLike, **options: Unpack[_FrameOptions]
    ) -> int:
        """Sends counts[p] words for each pixel p, which follow each other in `words`."""
        table, array = _unsigned("counts", counts, "<u4").ravel(), _words(words).ravel()
        starts = np.concatenate(([0], np.cumsum(table, dtype=np.int64)))
        if starts[-1] != len(array):
            raise ValueError(f"the counts add up to {starts[-1]}, but there are {len(array)} words")
        pieces = [
            _Piece(r, array[starts[r.start] : starts[r.stop]], table[r.start : r.stop])
            for r in _pixel_ranges(np.diff(starts) * array.itemsize + table.itemsize, self._room)
        ]
        return self._send_frame(_Layout.COUNTED, pieces, **options)

    def send_histograms(
        self,
        cube: ArrayLike,
        invalid: ArrayLike | None = None,
        *,
        frames: int | None = None,
        **options: Unpack[_FrameOptions],
    ) -> int:
        """Sends the counts cube[pixels, bins] or cube[rows, columns, bins], each as one event.

        They are spread evenly over `frames` frames: by default one, or with a warning as many as
        the daemon's default slots need. Returns the last frame's number.
        """
        events = Unbinned(cube, invalid, frames)
        if events.n_frames > 1 and options.get("more"):
            raise ValueError(f"more=True adds to one frame, and these are {events.n_frames}")
        last = options.get("last", False)
        for done, (counts, words) in enumerate(events, 1):
            options["last"] = last and done == events.n_frames
            number = self.send_counted(counts, words, **options)
            options.pop("frame", None)
        return number

    def send_list(
        self,
        pixels: ArrayLike,
        words: ArrayLike,
        pixel_count: int,
        **options: Unpack[_FrameOptions],
    ) -> int:
        """Sends events in any order, each with its detector-wide pixel number.

        The frame covers `pixel_count` pixels, whether they have events or not.
        """
        table, array = _unsigned("pixels", pixels, "<u4").ravel(), _words(words).ravel()
        if len(table) != len(array):
            raise ValueError(f"there are {len(table)} pixel numbers for {len(array)} words")
        if pixel_count < 1:
            raise ValueError("a frame needs at least one pixel")
        pieces = list(_parts(_Layout.LIST, _Piece(range(pixel_count), array, table), self._room))
        return self._send_frame(_Layout.LIST, pieces, **options)

    def _fit(self, layout: _Layout, piece: _Piece, more: bool) -> Iterator[_Piece]:
        """A pixel that is too large for a datagram goes in parts."""
        if piece.words.nbytes + (0 if piece.table is None else piece.table.nbytes) <= self._room:
            yield piece
        elif more:
            raise ValueError(
                f"the {piece.words.size} events of pixel {self.first_pixel + piece.pixels.start} "
                f"do not fit the datagrams of {self._room + _HEADER.size} bytes to "
                f"{self.endpoint}, and a single pixel can't be cut into parts with more=True; "
                "send smaller parts"
            )
        else:
            yield from _parts(layout, piece, self._room)

    def _send_frame(
        self,
        layout: _Layout,
        pieces: list[_Piece],
        *,
        frame: int | None = None,
        time_ns: int = 0,
        more: bool = False,
        last: bool = False,
    ) -> int:
        self._check_open()
        frame = self.frame if frame is None else frame
        first_part = self._part if frame == self.frame else 0
        if self._datagrams:
            pieces = [part for piece in pieces for part in self._fit(layout, piece, more)]
        final = pieces[-1]
        headers = []  # All first, so that nothing is sent of a frame that is refused.
        for piece in pieces:
            ends = piece is final or self._datagrams  # Any one datagram may be lost.
            flags = _MORE if more or piece.more else _LAST if last and ends else 0
            headers.append(self._header(layout, piece, frame, time_ns, flags, first_part))
        for header, piece in zip(headers, pieces, strict=True):
            self._push(header, piece)
        self.sent = self.sent if more else (int(self.run), int(frame))
        if more:
            self.frame, self._part = frame, first_part + final.part + 1
        elif last:
            self.run, self.frame, self._part = (int(self.run) + 1) % 2**64, 0, 0
        else:
            self.frame, self._part = int(frame) + 1, 0
        return frame

    def _header(
        self, layout: _Layout, piece: _Piece, frame: int, time_ns: int, flags: int, first_part: int
    ) -> bytes:
        when = (self.run, frame, time_ns)
        where = (self.first_pixel + piece.pixels.start, len(piece.pixels))
        what = (piece.words.size, layout, piece.words.itemsize, flags, first_part + piece.part)
        try:
            return _HEADER.pack(b"PXHE", _VERSION, _HEADER.size, *when, *where, *what)
        except struct.error as error:
            raise ValueError(
                f"run, frame, time_ns {when}, pixels {where} or part {what[-1]} "
                f"do not fit the header: {error}"
            ) from error

    def _push(self, header: bytes, piece: _Piece) -> None:
        arrays = [piece.words] if piece.table is None else [piece.table, piece.words]
        parts = [memoryview(header), *(np.ascontiguousarray(array).data for array in arrays)]
        if self._shared:
            self._shared.send(parts)
            return
        message = b"".join(parts)
        if self._datagrams:
            self._datagrams.send(message)
            return
        try:
            self._socket.send(message, copy=False)
        except zmq.Again:
            self._socket.linger = 0  # The loss is reported here; close() need not wait again.
            raise TimeoutError(f"{self.endpoint} took no events for {self._timeout} s") from None

    def close(self) -> None:
        """Waits until all that was sent has left; TimeoutError says that some may not have.

        Over UDP there is nothing to wait for, and ConnectionError says that nothing listened.
        Over shared memory it says that a daemon went away before it had read all.
        """
        if self._shared:
            super().close()
            self._shared.close()
            return
        if self._datagrams:
            was_open = self._release.alive
            super().close()
            with contextlib.closing(self._datagrams):
                if was_open:
                    self._datagrams.check()
            return
        began = time.monotonic()
        waits = self._release.alive and self._socket.linger != 0
        super().close()
        # ZeroMQ's timers count whole milliseconds, and may end one early.
        if waits and self._timeout and time.monotonic() - began > self._timeout - 0.002:
            raise TimeoutError(f"{self.endpoint} did not take the last events in {self._timeout} s")
