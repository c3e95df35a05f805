"""The bridge's side of the daemon: sends it frames, and notices when it has lost some."""

import contextlib
import time
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .._control import CommandError, Control
from .._receipt import LOSSES
from .._results import Result
from .._sender import _HEADER, _LAST, _VERSION, _Layout
from ._ev44 import Detector, Piece
from ._front_end import connect
from ._ledger import Ledger
from ._settings import Settings

_SLOT_SPARE_BYTES = 4096
_STATUS_S = 1.0
_POLL_S = 0.02
_LOST_AFTER_S = 10.0
_NO_RUN = 2**64 - 1
_LOSSES = set(LOSSES) - {"events_out_of_range"}  # No replay would bring those into the sum.
# What the bridge's words and frame numbers take for granted.
_NEEDED: dict[str, list[object]] = {
    "events.bin_shift": [0],
    "events.bin_bits": ["auto", None],
    "events.flag_bit": ["auto", None],
    "events.flag_means": ["invalid", "none"],
    "events.ignore_mask": [0],
    "events.reverse": [False],
    "frames.cut": ["number"],
    "frames.counter_bits": [64],
    "ingest.overload": ["block"],
}


class SumLostError(Exception):
    """The daemon no longer has all that was sent to it. The text says why."""


def _check_settings(config: dict[str, Any]) -> None:
    for name, allowed in _NEEDED.items():
        group, key = name.split(".")
        if (value := config[group].get(key, allowed[0])) not in allowed:
            raise ValueError(f"the daemon has {name} = {value}, and the bridge needs {allowed[0]}")


class Daemon:
    """`idle` is called all through each wait, which has no limit, and may raise to end it."""

    detector: Detector

    def __init__(self, settings: Settings, ledger: Ledger, idle: Callable[[], None]) -> None:
        server_key, key = self._keys = settings.server_key, settings.key
        self.control = Control(
            settings.control, timeout=settings.timeout, server_key=server_key, key=key
        )
        self.status: dict[str, Any] | None = None  # None while it does not answer.
        self._to, self._ledger, self._idle = settings.to, ledger, idle
        self._front_end = connect(self._to, *self._keys)
        self._at_start: dict[str, Any] | None = None
        self._n_sent = self._lost_earlier = 0
        self._progress = (0, 0.0)  # The messages that it had, and since when.
        self._run = self._frame = self._frame_events = 0

    def close(self) -> None:
        self._front_end.close()
        self.control.close()

    def attach(self) -> None:
        """Waits until nothing that was sent earlier is on its way, and takes the settings."""
        self._at_start = None
        began, before = time.monotonic(), None
        while True:
            self.check()
            if status := self.status:
                _check_settings(status["config"])
                if status["state"] == "idle" and status["counters"] == before:
                    break
                before = status["counters"]
                if time.monotonic() > began + _LOST_AFTER_S and status["state"] != "idle":
                    self._ledger.warn("busy", "waiting for the daemon: another front end has it")
            self._pause()
        if status["config"]["histogram"]["window"]:
            self._ledger.warn("window", "for sums of whole runs, set histogram.window = 0")
        shape = status["config"]["detector"]
        shard = range(shape["first_pixel"], shape["first_pixel"] + shape["pixel_count"])
        self.detector = Detector(shape["rows"] * shape["columns"], shard, shape["bins"])
        room = status["config"]["frames"]["slot_mib"] * 2**20 - _SLOT_SPARE_BYTES
        self._frame_events = room // (4 + self.detector.word_type.itemsize)
        self._at_start, self._n_sent, self._progress = status, 0, (0, time.monotonic())
        self._lost_earlier = 0

    def check(self) -> None:
        """Renews `status`. Raises SumLostError."""
        patience, self.control.timeout = self.control.timeout, _STATUS_S
        try:
            self.status = self.control.status()
        except TimeoutError:
            self.status, self._progress = None, (-1, 0.0)
            self._ledger.warn("daemon", f"waiting for the daemon at {self.control.endpoint}")
        finally:
            self.control.timeout = patience
        if not self.status or not self._at_start:
            return
        if self.status["instance"] != self._at_start["instance"]:
            self._give_up("the daemon has restarted")
        if n_skipped := self._rise("frames_skipped"):
            self._give_up(f"frames were lost on the way to {self._to} (frames_skipped {n_skipped})")
        received = self._rise("messages_received")
        if received != self._progress[0] or received >= self._n_sent or not self._is_idle:
            self._progress = received, time.monotonic()
        elif time.monotonic() > self._progress[1] + _LOST_AFTER_S:
            lost = f"{self._n_sent - received:,} frames sent to {self._to}"
            self._give_up(f"{lost} did not reach the daemon at {self.control.endpoint}")

    def _give_up(self, why: str) -> NoReturn:
        self._front_end.close()  # With the frames in its queue.
        self._front_end = connect(self._to, *self._keys)
        raise SumLostError(why)

    @property
    def _is_idle(self) -> bool:
        return self.status is not None and self.status["state"] == "idle"

    def _rise(self, counter: str) -> int:
        if not self.status or not self._at_start:
            return 0
        return self.status["counters"][counter] - self._at_start["counters"][counter]

    @property
    def events_lost(self) -> int:
        """Those that it has received in this run, and could not put into a frame."""
        return max(sum(map(self._rise, _LOSSES)) - self._lost_earlier, 0)

    def begin(self, run: int) -> None:
        newest = None if self._n_sent else self._newest()
        if newest and newest.run == run and not (newest.last and newest.frame):
            # Frame 0 of the run that the daemon is in would be late. Another run ends that one.
            self._run, self._frame = _NO_RUN, 0
            self._push(0, [], 0)
            self.drain()
        self._run, self._frame = run, 0
        self._lost_earlier += self.events_lost

    def send(self, time_ns: int, pieces: list[Piece], *, last: bool = False) -> None:
        n_events = sum(len(piece.words) for piece in pieces)
        if n_events > self._frame_events:
            text = f"{n_events:,} events go as several frames; raise the daemon's frames.slot_mib"
            self._ledger.warn("slot", text)
            pixels = np.concatenate([piece.pixels for piece in pieces])
            words = np.concatenate([piece.words for piece in pieces])
            step = self._frame_events
            for at in range(0, n_events, step):
                part = Piece(time_ns, pixels[at : at + step], words[at : at + step])
                self.send(time_ns, [part], last=last and at + step >= n_events)
            return
        self._push(time_ns, pieces, n_events, _LAST if last else 0)
        self._ledger.counters["frames_sent"] += 1
        self._ledger.counters["events_sent"] += n_events

    def drain(self) -> Result | None:
        """Waits until all that was sent is binned, and returns some result of the sum."""
        while True:
            self.check()
            if self._rise("messages_received") >= self._n_sent:
                newest = self._newest()
                if self._is_idle or (
                    newest and (newest.run, newest.frame + 1) == (self._run, self._frame)
                ):
                    return newest
            self._pause()

    def _newest(self) -> Result | None:
        """Some result of the sum as it stands, or None before the daemon's first frame."""
        while True:
            with contextlib.suppress(TimeoutError):
                try:
                    return self.control.get(f"hist/{self.detector.shard.start}")
                except CommandError:
                    return None
            self._pause()

    def _pause(self) -> None:
        self._idle()
        time.sleep(_POLL_S)

    def _push(self, time_ns: int, pieces: list[Piece], n_events: int, flags: int = 0) -> None:
        shard, word_bytes = self.detector.shard, self.detector.word_type.itemsize
        when = (self._run, self._frame, time_ns)
        what = (shard.start, len(shard), n_events, _Layout.LIST, word_bytes, flags, 0)
        header = _HEADER.pack(b"PXHE", _VERSION, _HEADER.size, *when, *what)
        arrays = [piece.pixels.data for piece in pieces] + [piece.words.data for piece in pieces]
        began = time.monotonic()
        while not self._front_end.offer([memoryview(header), *arrays]):
            if time.monotonic() > began + _STATUS_S:
                self._ledger.warn("held", f"waiting for {self._to} to take events")
            self._idle()
        self._frame += 1
        self._n_sent += 1
        self._idle()
