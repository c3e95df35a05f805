"""The bridge's one loop: it serves puts, polls the daemon and runs acquisitions."""

import contextlib
import dataclasses
import math
import queue
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

from .._control import CommandError, Control
from .._wire import ProtocolError
from ._acquisition import Acquisition, AcquisitionError, Plan
from ._counters import Counters
from ._images import Images
from ._link import OWNED_SETTINGS, Link
from ._pvs import INVALID, MAJOR, MINOR, NO_ALARM, NO_YES, Alarm, Put, PvTable
from ._settings import Settings

_STATES = (
    *("Idle", "Acquire", "Readout", "Correct", "Saving", "Aborting", "Error", "Waiting"),
    *("Initializing", "Disconnected", "Aborted"),
)
_POLL_S = 0.2
_MAX_COUNT = 2**31 - 1
_DAY_S = 86400
_BEHIND = Alarm(MINOR, "the daemon is behind its input, so frames may predate the trigger")


class Bridge:
    def __init__(self, table: PvTable, link: Link, log: Callable[[str], None]) -> None:
        self._table, self._link, self._control, self._log = table, link, link.control, log
        self._is_stopping = False
        self._status: dict[str, Any] = {}  # Empty while the daemon does not answer.
        self._next_poll = 0.0
        self._acquisition: Acquisition | None = None
        self._n_wanted = 1.0
        self._waiting: list[Put] = []
        self._outcome = "Idle", NO_ALARM

        self._counters = Counters(table)
        self._settings = Settings(table, self._change_setting)
        self._images = Images(table, self._daemon)
        parameter = table.add_parameter
        self._mode = parameter("ImageMode", ("Single", "Multiple", "Continuous"), "Single")
        self._n_frames = parameter("NumExposures", "i", 1, (1, _MAX_COUNT))
        self._n_images = parameter("NumImages", "i", 1, (1, _MAX_COUNT))
        self._frame_s = parameter("AcquireTime", "d", 0.0, (0, _DAY_S))
        self._period_s = parameter("AcquirePeriod", "d", 0.0, (0, _DAY_S))
        self._n_frames_done = table.add("NumExposuresCounter_RBV", "i", 0)
        self._n_images_done = table.add("NumImagesCounter_RBV", "i", 0)
        self._busy = [
            (table.add(name, ("Done", word), handler=handler), word)
            for name, word, handler in (
                ("Acquire", "Acquire", self._put_acquire),
                ("Acquire_RBV", "Acquiring", None),
                ("AcquireBusy", "Acquiring", None),
            )
        ]
        self._state = table.add("DetectorState_RBV", _STATES)
        self._message = table.add("StatusMessage_RBV", "s", "")
        table.add("ClearAlarm", NO_YES, handler=self._put_clear)

    def connect(self) -> None:
        """Gives the PVs their first values, or their alarm."""
        with self._guarded():
            self._poll()

    def run(self) -> None:
        """Returns after stop()."""
        try:
            while not self._is_stopping:
                self._serve_puts()
                with self._guarded():
                    if time.monotonic() >= self._next_poll:
                        self._poll()
                    if self._acquisition:
                        self._advance(self._acquisition)
        finally:
            with self._guarded():
                self._finish("Aborted", "the bridge was stopped")

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._is_stopping = True

    # ---- The daemon ----

    def _daemon(self) -> Control:
        """For commands. The poll spares them their long wait for a daemon that has just died."""
        if not self._status:
            raise ConnectionError(self._table.alarm.message)
        self._poll()
        return self._control

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Turns a failure into alarms, and into the end of the acquisition."""
        try:
            try:
                yield
            except (AcquisitionError, CommandError) as error:
                self._finish("Error", str(error))
        except (TimeoutError, ProtocolError) as error:
            self._lose_daemon(error)
        self._show_state()

    def _lose_daemon(self, error: Exception) -> None:
        silence = f"no reply from the daemon at {self._control.endpoint}"
        text = silence if isinstance(error, TimeoutError) else str(error)
        self._status = {}
        self._table.set_alarm(Alarm(INVALID, text))
        self._finish("Error", text)

    def _poll(self) -> None:
        self._next_poll = time.monotonic() + _POLL_S
        status = self._link.status()
        if not self._acquisition and self._link.give_back_pace(status):
            status = self._link.status()
        try:
            for part in (self._counters, self._settings, self._images):
                part.show(status)
        except KeyError as error:
            raise ProtocolError(f"the daemon is too old: its status lacks {error}") from error
        if not self._status:
            self._log(f"the daemon at {self._control.endpoint} answers")
        self._status = status
        self._table.set_alarm(NO_ALARM)
        if self._acquisition:
            self._acquisition.note(status)
            self._n_frames_done.update(self._acquisition.progress)

    # ---- Puts ----

    def _serve_puts(self) -> None:
        """Serves those that wait. Between acquisitions, it waits for one until the next poll."""
        wait_s = 0 if self._acquisition else max(self._next_poll - time.monotonic(), 0)
        for _ in range(max(self._table.puts.qsize(), 1)):
            try:
                handle, put = self._table.puts.get(timeout=wait_s)
            except queue.Empty:
                return
            with self._guarded():
                try:
                    handle(put)
                except (ValueError, ConnectionError, CommandError) as error:
                    put.done(error=str(error))
                except (TimeoutError, ProtocolError, AcquisitionError) as error:
                    put.done(error=str(error))
                    raise

    def _change_setting(self, key: str, value: Any) -> None:
        if self._acquisition and key in OWNED_SETTINGS:
            raise ValueError(f"{key} cannot change during an acquisition")
        self._daemon().set({key: value})
        self._poll()
        self._images.redraw()

    def _put_clear(self, put: Put) -> None:
        if put.value == "Yes":
            self._outcome = "Idle", NO_ALARM
            self._counters.clear()
            self._show_state()
        put.done()

    def _put_acquire(self, put: Put) -> None:
        if put.value == "Done":
            self._finish("Idle" if self._n_wanted == math.inf else "Aborted", "it was stopped")
            put.done()
            return
        # One that is under way begins again, since its frames predate this trigger.
        self._daemon()
        counts = {"Single": 1, "Multiple": self._n_images.value, "Continuous": math.inf}
        self._n_wanted = counts[self._mode.value]
        if self._n_wanted == math.inf:
            self._answer("no image: a continuous acquisition took its place")
        choices = self._n_frames.value, self._frame_s.value, self._period_s.value
        self._begin(Plan(*choices, self._images.topics()))
        self._waiting.append(put)
        self._outcome = "Idle", NO_ALARM
        self._n_images_done.update(0)

    # ---- Acquisitions ----

    def _begin(self, plan: Plan) -> None:
        if self._acquisition:
            self._acquisition.close()
        self._acquisition = Acquisition(plan, self._link, self._status)
        self._images.is_live = True
        self._n_frames_done.update(0)

    def _advance(self, acquisition: Acquisition) -> None:
        if acquisition.plan.topics != self._images.topics():
            self._begin(dataclasses.replace(acquisition.plan, topics=self._images.topics()))
        elif acquisition.is_armed:
            self._collect(acquisition)
        else:
            self._arm(acquisition)

    def _arm(self, acquisition: Acquisition) -> None:
        self._poll()
        acquisition.arm()
        if acquisition.is_armed:
            if not self._n_images_done.value:
                self._counters.clear()
            self._outcome = "Idle", _BEHIND if acquisition.is_behind else NO_ALARM
            if self._n_wanted == math.inf:
                self._show_state()
                self._answer()

    def _collect(self, acquisition: Acquisition) -> None:
        n_done = self._n_images_done.value
        images = acquisition.take(self._n_wanted - n_done)
        if not images:
            return
        self._poll()  # A frame's losses are in the counters before its results go out.
        if self._n_wanted == math.inf:  # A live view that lagged would be worse than a thinned one.
            self._images.post(images[-1], self._alarm(), len(images))
        else:
            for image in images:
                self._images.post(image, self._alarm())
        self._n_images_done.update((n_done + len(images)) % (_MAX_COUNT + 1))
        if n_done + len(images) == self._n_wanted:
            self._n_frames_done.update(acquisition.plan.n_frames)
            self._finish("Idle")

    def _finish(self, state: str, why: str | None = None) -> None:
        """Ends the acquisition, if there is one. With `why`, the puts that wait for it fail."""
        if not self._acquisition:
            return
        self._acquisition.close()
        self._acquisition, self._images.is_live = None, False
        self._outcome = state, Alarm(MAJOR, str(why)) if state == "Error" else self._outcome[1]
        try:
            if self._link.owes_pace and self._status:
                self._poll()
        finally:
            self._show_state()
            self._answer(why and f"no image: {why}")

    def _answer(self, error: str | None = None) -> None:
        for put in self._waiting:
            put.done(error=error)
        self._waiting = []

    def _alarm(self) -> Alarm:
        return max(self._outcome[1], self._counters.alarm, key=lambda alarm: alarm.severity)

    def _show_state(self) -> None:
        is_armed = bool(self._acquisition and self._acquisition.is_armed)
        if not self._status:
            state, alarm = "Disconnected", self._table.alarm
        elif self._acquisition:
            state, alarm = "Acquire" if is_armed else "Initializing", self._alarm()
        else:
            state, alarm = self._outcome[0], self._alarm()
        # A loss that goes on changes its figures at each poll, which is not news for the log.
        before, now = (re.sub(r"\d", "", text) for text in (self._message.value, alarm.message))
        if now and now != before:
            self._log(alarm.message)
        self._message.update(alarm.message, alarm)
        self._state.update(state, alarm)
        for pv, word in self._busy:
            if is_armed or not self._acquisition:
                pv.update(word if is_armed else "Done")
