"""The daemon's status as PVs, and the alarm that a loss raises."""

from typing import Any

from .._receipt import LOSSES
from ._pvs import MAJOR, NO_ALARM, Alarm, Pv, PvTable
from ._settings import camel_case

_LOSSES = (
    "datagrams_lost",
    "messages_malformed",
    *LOSSES,
    "frames_incomplete",
    "frames_skipped",
    "frames_dropped",
)


class Counters:
    """Each counter gets its PV when a daemon first reports it. `alarm` stays until clear()."""

    def __init__(self, table: PvTable) -> None:
        self.alarm = NO_ALARM
        self._table = table
        self._pvs: dict[str, Pv] = {}
        self._instance: int | None = None
        self._totals: dict[str, int] = {}
        self._lost: dict[str, int] = {}
        self._frame_rate = table.add("FrameRate_RBV", "d")
        self._latency = table.add("Latency_RBV", "d")
        self._ring_used = table.add("RingUsed_RBV", "i")
        self._model = table.add("Model_RBV", "s")
        self._version = table.add("DriverVersion_RBV", "s")
        table.add("Manufacturer_RBV", "s", "pixhist")

    def show(self, status: dict[str, Any]) -> None:
        self._frame_rate.update(status["frames_per_second"])
        self._latency.update(status["latency_ns"]["p99"] / 1e9)
        self._ring_used.update(status["ring"]["used"])
        self._model.update(f"{status['backend']}: {status['device']}")
        self._version.update(status["daemon_version"])

        totals = status["counters"]
        if status["instance"] != self._instance:
            # What was lost before the bridge came is no news, but all after a restart is.
            self._totals = totals if self._instance is None else {}
        for name in _LOSSES:
            if rise := totals.get(name, 0) - self._totals.get(name, 0):
                self._lost[name] = self._lost.get(name, 0) + rise
        self._instance, self._totals = status["instance"], totals
        self._post()

    def clear(self) -> None:
        self._lost = {}
        self._post()

    def _post(self) -> None:
        alarms = {name: Alarm(MAJOR, f"{name} +{n}") for name, n in self._lost.items()}
        losses = ", ".join(alarm.message for alarm in alarms.values())
        self.alarm = Alarm(MAJOR, f"lost: {losses}") if losses else NO_ALARM
        for name, total in self._totals.items():
            if name not in self._pvs:
                self._pvs[name] = self._table.add(f"Counters:{camel_case(name)}_RBV", "l", total)
            self._pvs[name].update(total, alarms.get(name, NO_ALARM))
