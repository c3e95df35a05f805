"""The daemon's live settings as PVs: peaks.first_bin is Peaks:FirstBin."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ._pvs import NO_YES, Kind, PvTable, Setpoint

LIVE_SETTINGS: dict[str, Kind] = {
    "detector.mask": "ai",
    "detector.mask_file": "s",
    "histogram.mode": ("sliding", "block"),
    "histogram.window": "l",
    "peaks.threshold": "d",
    "peaks.sigma": "d",
    "peaks.first_bin": "i",
    "peaks.last_bin": "i",
    "peaks.periodic": NO_YES,
    "peaks.pool": "i",
    "peaks.histogram": ("valid", "invalid", "both"),
    "calibration.scale": "d",
    "calibration.offset": "d",
    "calibration.file": "s",
    "calibration.unit": "s",
    "maps.windows": "as",
    "maps.unit": ("bin", "value"),
    "maps.period": "d",
    "maps.harmonic": "i",
    "maps.phase": "d",
    "maps.modulation": "d",
    "spectrum.start": "d",
    "spectrum.step": "d",
    "spectrum.bins": "i",
    "publish.rate": "d",
    "publish.every": "l",
}

# What a PV has for the daemon's null, which is "none" in a status and "the default" in a `set`.
_NULLS: dict[Kind, Any] = {"d": math.nan, "i": -1, "l": -1, "s": ""}


def camel_case(name: str) -> str:
    return name.title().replace("_", "").replace(".", ":")


def setting(status: dict[str, Any], key: str) -> Any:
    group, _, name = key.partition(".")
    return status["config"][group][name]


def _for_daemon(kind: Kind, value: Any) -> Any:
    if kind == NO_YES:
        return value == "Yes"
    if kind in ("ai", "as"):
        return [] if value is None else value
    if kind == "d" and math.isinf(value):
        raise ValueError("a setting cannot be infinite")
    return None if value == _NULLS.get(kind) or (kind == "d" and math.isnan(value)) else value


class Settings:
    """`change` is given the key and the value of each put."""

    def __init__(self, table: PvTable, change: Callable[[str, Any], None]) -> None:
        def apply(key: str, value: Any) -> None:
            change(key, _for_daemon(LIVE_SETTINGS[key], value))

        self._shown: dict[str, Any] = {}
        self._setpoints = {
            key: Setpoint(table, camel_case(key), kind, functools.partial(apply, key))
            for key, kind in LIVE_SETTINGS.items()
        }

    def show(self, status: dict[str, Any]) -> None:
        values = {key: setting(status, key) for key in LIVE_SETTINGS}
        for key, value in values.items():
            if key in self._shown and value == self._shown[key]:
                continue
            kind = LIVE_SETTINGS[key]
            shown = NO_YES[value] if kind == NO_YES else _NULLS[kind] if value is None else value
            self._setpoints[key].update(shown)
        self._shown = values
