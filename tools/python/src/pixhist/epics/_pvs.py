"""Process variables on p4p. Puts arrive on its threads, and wait in a queue for the bridge's."""

import contextlib
import os
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from p4p import Value
from p4p.nt import NTEnum, NTNDArray, NTScalar
from p4p.server import Server, StaticProvider
from p4p.server.raw import SharedPV

MINOR, MAJOR, INVALID = 1, 2, 3
IMAGE = "image"
NO_YES = ("No", "Yes")

# One of p4p's type codes, IMAGE, or an enum's choices. An enum's value is its choice, as text.
Kind = str | tuple[str, ...]

_DEVICE_STATUS = 1
_MAX_WAITING_PUTS = 1000


class Alarm(NamedTuple):
    severity: int = 0
    message: str = ""


NO_ALARM = Alarm()


class Put(NamedTuple):
    """A client's put. `done` ends it, with `error=TEXT` if it has failed."""

    value: Any
    done: Callable[..., None]


# It ends the put, now or later, unless it raises an error.
Handler = Callable[[Put], None]


def time_stamp(unix_ns: int) -> dict[str, int]:
    return {"secondsPastEpoch": unix_ns // 10**9, "nanoseconds": unix_ns % 10**9}


class Pv:
    def __init__(self, table: "PvTable", kind: Kind, handler: Handler | None) -> None:
        self._table = table
        self._handler = handler
        self._choices = kind if isinstance(kind, tuple) else ()
        self._type = (
            NTEnum() if self._choices else NTNDArray() if kind == IMAGE else NTScalar(kind)
        ).type
        self.value: Any = None
        self._alarm = NO_ALARM
        initial = Value(self._type, {"value.choices": self._choices} if self._choices else {})
        self.shared = SharedPV(handler=self, initial=self._annotated(initial))

    def post(self, value: Any, alarm: Alarm = NO_ALARM) -> None:
        """Sends an update, also if the value is the same as before."""
        self.value = value
        if self._choices:
            self.post_fields({"value.index": self._choices.index(value)}, alarm)
        else:
            self.post_fields({"value": value}, alarm)

    def update(self, value: Any, alarm: Alarm = NO_ALARM) -> None:
        """Posts only a change."""
        if value != self.value or alarm != self._alarm:
            self.post(value, alarm)

    def post_fields(self, fields: dict[str, Any], alarm: Alarm) -> None:
        self._alarm = alarm
        self.shared.post(self._annotated(Value(self._type, fields)))

    def post_alarm(self) -> None:
        self.post_fields({}, self._alarm)

    def _annotated(self, value: Value) -> Value:
        alarm = self._table.alarm if self._table.alarm.severity else self._alarm
        value["alarm"] = alarm._asdict() | {"status": _DEVICE_STATUS if alarm.severity else 0}
        value["timeStamp"] = time_stamp(time.time_ns())
        return value

    def put(self, _: SharedPV, operation: Any) -> None:
        """Runs on one of p4p's threads."""
        field = "value.index" if self._choices else "value"
        given = operation.value()
        if not self._handler:
            operation.done(error="this PV is read-only")
        elif not given.changed(field):
            operation.done(error=f"a put needs the field {field}")
        elif self._choices and not 0 <= given[field] < len(self._choices):
            operation.done(error=f"the choices are {', '.join(self._choices)}")
        else:
            try:
                value = self._choices[given[field]] if self._choices else given[field]
                self._table.puts.put_nowait((self._handler, Put(value, operation.done)))
            except UnicodeDecodeError:
                operation.done(error="the text is not UTF-8")
            except queue.Full:
                operation.done(error="too many puts are waiting")


class Setpoint:
    """A PV that takes puts, and its twin NAME_RBV. Both show the value in force.

    `apply` is given what a client puts. It calls update(), or refuses by raising an error.
    """

    def __init__(
        self, table: "PvTable", name: str, kind: Kind, apply: Callable[[Any], None]
    ) -> None:
        def handle(put: Put) -> None:
            apply(put.value)
            put.done()

        self._twins = table.add(name, kind, handler=handle), table.add(f"{name}_RBV", kind)

    @property
    def value(self) -> Any:
        return self._twins[0].value

    def update(self, value: Any) -> None:
        for pv in self._twins:
            pv.update(value)


class PvTable:
    """All PVs under one prefix."""

    def __init__(self, prefix: str) -> None:
        self.puts: queue.Queue[tuple[Handler, Put]] = queue.Queue(_MAX_WAITING_PUTS)
        self.alarm = NO_ALARM
        self._prefix = prefix
        self._provider = StaticProvider("pixhist")
        self._pvs: list[Pv] = []

    def add(self, name: str, kind: Kind, value: Any = None, handler: Handler | None = None) -> Pv:
        pv = Pv(self, kind, handler)
        if value is not None:
            pv.post(value)
        self._pvs.append(pv)
        self._provider.add(self._prefix + name, pv.shared)
        return pv

    def add_parameter(
        self, name: str, kind: Kind, value: Any, limits: tuple[float, float] | None = None
    ) -> Setpoint:
        """A setpoint that only keeps its value."""

        def apply(new: Any) -> None:
            if limits and not limits[0] <= new <= limits[1]:
                raise ValueError(f"{name}: {new} is not from {limits[0]} to {limits[1]}")
            parameter.update(new)

        parameter = Setpoint(self, name, kind, apply)
        parameter.update(value)
        return parameter

    def set_alarm(self, alarm: Alarm) -> None:
        """Gives every PV this alarm in place of its own, until it is NO_ALARM again."""
        if alarm != self.alarm:
            self.alarm = alarm
            for pv in self._pvs:
                pv.post_alarm()

    @contextlib.contextmanager
    def served(self, addresses: Sequence[str]) -> Iterator[str]:
        """Runs the server, and yields where it listens."""
        try:
            server = Server([self._provider], conf=_configuration(addresses), useenv=False)
        except RuntimeError as error:
            raise OSError(f"cannot serve PVAccess: {error}") from error
        with server:
            yield server.conf()["EPICS_PVAS_INTF_ADDR_LIST"]


def _configuration(addresses: Sequence[str]) -> dict[str, str]:
    """EPICS's own variables hold, but without an address from anywhere all stays on loopback."""
    given = {name: text for name, text in os.environ.items() if name.startswith("EPICS_PVA")}
    if interfaces := " ".join(addresses) or given.get("EPICS_PVAS_INTF_ADDR_LIST", "").strip():
        return given | {"EPICS_PVAS_INTF_ADDR_LIST": interfaces}
    return given | {
        "EPICS_PVAS_INTF_ADDR_LIST": "127.0.0.1",
        "EPICS_PVAS_BEACON_ADDR_LIST": "127.0.0.1",
        "EPICS_PVAS_AUTO_BEACON_ADDR_LIST": "NO",
    }
