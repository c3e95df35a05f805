"""The bridge's way to its daemon."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._control import Control
from ._feed import Feed
from ._settings import setting

_PACE = ("publish.rate", "publish.every")
OWNED_SETTINGS = ("histogram.mode", "histogram.window", *_PACE)

_RETRY_S = 1.0  # The wait for a daemon that is known to be gone, which puts must sit out too.
_STALL_S = 0.05


@dataclass(frozen=True)
class Patience:
    command_s: float  # A new window or calibration can take the daemon seconds.
    reply_s: float  # For what it answers at once.
    catch_up_s: float


class Link:
    """It also remembers the pace of results that an acquisition has replaced."""

    def __init__(
        self, control: Control, subscribe: Callable[[Sequence[str]], Feed], patience: Patience
    ) -> None:
        self.control, self.subscribe, self.patience = control, subscribe, patience
        self.stalled_at = -math.inf  # When a status was last slow to come, in monotonic time.
        self._is_gone = False
        self._replaced: dict[str, Any] = {}
        self._left: tuple[int, dict[str, Any]] | None = None  # The instance, and the pace set.

    @property
    def owes_pace(self) -> bool:
        return self._left is not None

    def status(self) -> dict[str, Any]:
        self.control.timeout = min(self.patience.reply_s, _RETRY_S if self._is_gone else math.inf)
        asked, self._is_gone = time.monotonic(), True
        status = self.control.status()
        if time.monotonic() > asked + _STALL_S:
            self.stalled_at = time.monotonic()
        self.control.timeout, self._is_gone = self.patience.command_s, False
        return status

    def set_up(self, status: dict[str, Any], mode: str, window: int, rate: float) -> dict[str, Any]:
        """Puts OWNED_SETTINGS in force, and returns them."""
        wanted = dict(zip(OWNED_SETTINGS, (mode, window, rate, 1), strict=True))
        if _values(status, OWNED_SETTINGS) != wanted:
            if self._left != (status["instance"], _values(status, _PACE)):
                self._replaced = _values(status, _PACE)
            self.control.set(wanted)
            self._left = status["instance"], {key: wanted[key] for key in _PACE}
        return wanted

    def give_back_pace(self, status: dict[str, Any]) -> bool:
        """Returns whether that changed it. A restart or another client's change is left alone."""
        left, self._left = self._left, None
        pace = _values(status, _PACE)
        if left != (status["instance"], pace) or pace == self._replaced:
            return False
        self.control.set(self._replaced)
        return True


def _values(status: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: setting(status, key) for key in keys}
