"""One acquisition: images of exactly N frames, none of them from before the trigger.

A reset alone can't give that, since frames that are open or waiting join the new sum. So it first
waits until the daemon has caught up with its input. Then it goes one of two ways:

- By block, if frames keep coming. It lets the older ones pass, resets, and takes a block of N.
  The daemon then works out the costly results once for each image.
- By frame, if none are coming, since the front end may be about to send just N; and if gaps in the
  numbers make blocks short. It takes every frame's result, and passes over no fresh frame.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .._control import CommandError
from ._feed import Feed, Results, fetch
from ._images import COUNTS
from ._link import Link
from ._pickers import BlockPicker, FramePicker
from ._settings import setting

# A sliding window loses no frame between two images, but takes a slot's memory for each frame.
_MAX_SLIDING_MIB = 1024
# The daemon has caught up if its ring has stayed at most half full for so many steps.
_CALM_STEPS = 5
# A daemon that was held up may answer before it has begun to read what has queued meanwhile.
_AFTER_STALL_S = 0.25
# Results a second within a block, for the daemon's other clients.
_BLOCK_RATE = 0.2
_ARMING_STEP_S = 0.004
_STEP_S = 0.02


class AcquisitionError(Exception):
    """The acquisition can't go on."""


@dataclass(frozen=True)
class Plan:
    n_frames: int
    frame_s: float  # How long before its first message a frame begins.
    period_s: float
    topics: Sequence[str]


def _until(moment: float) -> Iterator[None]:
    while time.monotonic() < moment:
        yield


class Acquisition:
    """Each call returns within a step or a command's time, so that the bridge can serve puts."""

    def __init__(self, plan: Plan, link: Link, status: dict[str, Any]) -> None:
        self.plan = plan
        self.is_behind = False  # It went ahead without the daemon having caught up.
        self._link = link
        self._status = status
        self._settings: dict[str, Any] = {}
        self._feed: Feed | None = None
        self._picker: BlockPicker | FramePicker | None = None
        self._n_before_block = self._n_at_fetch = 0
        self._arming = self._arm(self._n_published())

    @property
    def is_armed(self) -> bool:
        return self._picker is not None

    @property
    def progress(self) -> int:
        if isinstance(self._picker, BlockPicker):
            return (self._n_published() - self._n_before_block) % self.plan.n_frames
        return self._picker.progress if self._picker else 0

    def close(self) -> None:
        if self._feed:
            self._feed.close()
        self._feed = self._picker = None

    def note(self, status: dict[str, Any]) -> None:
        """Raises AcquisitionError if the daemon no longer works for this acquisition."""
        if status["instance"] != self._status["instance"]:
            raise AcquisitionError("the daemon was restarted during the acquisition")
        self._status = status
        for key, value in self._settings.items():
            if setting(status, key) != value:
                raise AcquisitionError(f"{key} was changed during the acquisition")

    def arm(self) -> None:
        """One step towards is_armed. Each needs a new status to have been noted."""
        with contextlib.suppress(StopIteration):
            next(self._arming)
            time.sleep(_ARMING_STEP_S)

    def take(self, limit: float) -> list[Results]:
        """The images that come within one step, up to `limit`. The last one's sum is not reset."""
        assert self._feed and self._picker
        picker = self._picker
        images: list[Results] = []
        deadline = time.monotonic() + _STEP_S
        while len(images) < limit and (results := self._receive(self._feed, deadline)):
            counts = results[COUNTS]
            if isinstance(picker, BlockPicker):
                images += [results] if picker.is_image(counts) else []
                if picker.has_failed:
                    self.close()
                    self._arming = self._arm_by_frame()
                    break
            else:
                images += [results] if picker.is_image(counts, time.time_ns()) else []
                is_unbounded = self._settings["histogram.window"] == 0
                if is_unbounded and len(images) < limit and picker.needs_reset(counts):
                    self._link.control.reset()
        return images

    def _receive(self, feed: Feed, deadline: float) -> Results | None:
        """A burst can overflow the queue of results, so the sum is fetched once it is over."""
        if time.monotonic() >= deadline:
            return None
        results = feed.receive(deadline)
        is_over = self._status["state"] == "idle" and self._n_published() != self._n_at_fetch
        if results or not (is_over and isinstance(self._picker, FramePicker) and self.progress):
            return results
        self._n_at_fetch = self._n_published()
        return fetch(self._link.control, self.plan.topics)

    def _n_published(self) -> int:
        return self._status["counters"]["frames_published"]

    def _arm(self, n_before: int) -> Iterator[None]:
        yield from self._catch_up()
        is_streaming = self._n_published() > n_before
        yield from self._arm_by_block() if is_streaming else self._arm_by_frame()

    def _catch_up(self) -> Iterator[None]:
        """Frames in the senders' queues predate the trigger, though they come after it.

        They keep the ring full, so all that comes once it has drained is fresh.
        """
        deadline = time.monotonic() + self._link.patience.catch_up_s
        yield from _until(self._link.stalled_at + _AFTER_STALL_S)
        n_calm = 0
        while n_calm < _CALM_STEPS and not self.is_behind:
            yield
            ring = self._status["ring"]
            n_calm = n_calm + 1 if 2 * ring["used"] <= ring["size"] else 0
            self.is_behind = n_calm == 0 and time.monotonic() >= deadline

    def _let_older_frames_pass(self) -> Iterator[None]:
        """Frames go out in order, whether they have waited in the ring or in the backlog."""
        start_ns = time.time_ns() + round(self.plan.frame_s * 1e9)
        yield from _until(time.monotonic() + self.plan.frame_s)
        yield
        cheapest = f"hist/{setting(self._status, 'detector.first_pixel')}"
        while (
            self._status["state"] != "idle"
            and self._link.control.get(cheapest).received_ns <= start_ns
        ):
            yield

    def _arm_by_block(self) -> Iterator[None]:
        yield from self._let_older_frames_pass()
        self._settings = self._link.set_up(self._status, "block", self.plan.n_frames, _BLOCK_RATE)
        self._link.control.reset()
        self._link.control.get(COUNTS)  # Its reply follows all results of the old sum.
        yield from self._subscribe()
        self._n_before_block = self._n_published()
        self._picker = BlockPicker(self.plan.n_frames, round(self.plan.period_s * 1e9))

    def _arm_by_frame(self) -> Iterator[None]:
        n_frames = self.plan.n_frames
        fits = n_frames * setting(self._status, "frames.slot_mib") <= _MAX_SLIDING_MIB
        try:
            self._settings = self._link.set_up(self._status, "sliding", n_frames * fits, 0)
        except CommandError:  # It lacks the memory.
            self._settings = self._link.set_up(self._status, "sliding", 0, 0)
        yield from self._subscribe()
        self._link.control.reset()
        start_ns = time.time_ns() + round(self.plan.frame_s * 1e9)
        self._picker = FramePicker(n_frames, round(self.plan.period_s * 1e9), start_ns)

    def _subscribe(self) -> Iterator[None]:
        self._feed = self._link.subscribe(self.plan.topics)
        deadline = time.monotonic() + self._link.patience.reply_s
        while (instance := self._feed.await_daemon(time.monotonic() + _STEP_S)) is None:
            if time.monotonic() > deadline:
                raise AcquisitionError("no results come from the daemon; check --from")
            yield
        yield
        if instance != self._status["instance"]:
            raise AcquisitionError("--from and --control are not of the same daemon")
        if lacking := set(self.plan.topics) - set(self._status["topics"]):
            raise AcquisitionError(f"the daemon refuses the topic {min(lacking)}; see its log")
