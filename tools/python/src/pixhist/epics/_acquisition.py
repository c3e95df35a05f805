"""One acquisition: it sets the daemon up, waits until that has caught up, and takes images."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._control import CommandError, Control
from ._feed import Feed, Results
from ._images import COUNTS
from ._settings import setting
from ._trigger import Trigger

EVERY_FRAME = {"publish.rate": 0, "publish.every": 1}
OWNED_SETTINGS = ("histogram.mode", "histogram.window", *EVERY_FRAME)

# A sliding window loses no frame between two images, but takes a slot's memory for each frame.
_MAX_SLIDING_MIB = 1024
# The daemon has caught up if its ring has stayed at most half full for so many steps.
_CALM_STEPS = 5
_ARMING_STEP_S = 0.004
_STEP_S = 0.02


class AcquisitionError(Exception):
    """The acquisition can't go on."""


@dataclass(frozen=True)
class Patience:
    command_s: float  # A new window or calibration can take the daemon seconds.
    reply_s: float  # For what it answers at once.
    catch_up_s: float


@dataclass(frozen=True)
class Plan:
    n_frames: int
    frame_s: float  # How long before its first message a frame begins.
    period_s: float
    patience: Patience


class Acquisition:
    """Each call returns within a step or a command's time, so that the bridge can serve puts."""

    def __init__(
        self, plan: Plan, control: Control, status: dict[str, Any], subscribe: Callable[[], Feed]
    ) -> None:
        self.is_behind = False  # It was armed without the daemon having caught up.
        self._plan = plan
        self._control = control
        self._instance = status["instance"]
        self._trigger: Trigger | None = None
        self._settings = self._set_up(status)
        self.feed = subscribe()
        self._began = time.monotonic()
        self._n_calm_steps = 0

    @property
    def is_armed(self) -> bool:
        return self._trigger is not None

    @property
    def progress(self) -> int:
        return self._trigger.progress if self._trigger else 0

    def _set_up(self, status: dict[str, Any]) -> dict[str, Any]:
        def set_window(window: int) -> dict[str, Any]:
            wanted = {"histogram.mode": "sliding", "histogram.window": window} | EVERY_FRAME
            if any(setting(status, key) != value for key, value in wanted.items()):
                self._control.set(wanted)
            return wanted

        if self._plan.n_frames * setting(status, "frames.slot_mib") > _MAX_SLIDING_MIB:
            return set_window(0)
        try:
            return set_window(self._plan.n_frames)
        except CommandError:  # It lacks the memory.
            return set_window(0)

    def check(self, status: dict[str, Any]) -> None:
        """Raises AcquisitionError if the daemon no longer works for this acquisition."""
        if status["instance"] != self._instance:
            raise AcquisitionError("the daemon was restarted during the acquisition")
        for key, value in self._settings.items():
            if setting(status, key) != value:
                raise AcquisitionError(f"{key} was changed during the acquisition")
        if self.feed.instance not in (None, self._instance):
            raise AcquisitionError("--from and --control are not of the same daemon")
        if self.feed.instance and (lacking := set(self.feed.topics) - set(status["topics"])):
            raise AcquisitionError(f"the daemon refuses the topic {min(lacking)}; see its log")

    def pause(self) -> None:
        """The time between two steps of arm(). What comes in it is of no use."""
        deadline = time.monotonic() + _ARMING_STEP_S
        while self.feed.receive(deadline):
            pass

    def arm(self, status: dict[str, Any]) -> None:
        """One step towards is_armed.

        Frames that wait in the senders' queues were taken before the trigger, though they reach the
        daemon after it. They keep its ring full, so the trigger holds from when that has drained.
        """
        now = time.monotonic()
        if not self.feed.instance:
            if now > self._began + self._plan.patience.reply_s:
                raise AcquisitionError("no results come from the daemon; check --from")
            return
        is_behind = 2 * status["ring"]["used"] > status["ring"]["size"]
        self._n_calm_steps = 0 if is_behind else self._n_calm_steps + 1
        self.is_behind = is_behind and now >= self._began + self._plan.patience.catch_up_s
        if self.is_behind or self._n_calm_steps == _CALM_STEPS:
            self._control.reset()
            start_ns = time.time_ns() + round(self._plan.frame_s * 1e9)
            self._trigger = Trigger(self._plan.n_frames, start_ns, round(self._plan.period_s * 1e9))

    def take(self, limit: float) -> list[Results]:
        """The images that come within one step, up to `limit`. The last one's sum is not reset."""
        assert self._trigger
        is_unbounded = self._settings["histogram.window"] == 0
        images: list[Results] = []
        deadline = time.monotonic() + _STEP_S
        while results := self.feed.receive(deadline):
            if self._trigger.is_image(results[COUNTS], time.time_ns()):
                images.append(results)
                if len(images) >= limit:
                    break
            if is_unbounded and self._trigger.needs_reset(results[COUNTS]):
                self._control.reset()
        return images
