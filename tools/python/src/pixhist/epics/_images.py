"""The PVs that show one sum: an image of the chosen map, the windows' totals and the spectrum."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._control import Control
from .._maps import CountMap, Spectrum
from .._results import build
from .._topics import look_up
from ._feed import Results, fetch, sum_of
from ._pvs import IMAGE, INVALID, NO_ALARM, Alarm, PvTable, Setpoint, time_stamp
from ._settings import setting

COUNTS = "map/counts"
# Each quantity's topic and array. Of several peaks, an image has the most significant.
QUANTITIES = {
    "counts": (COUNTS, "counts"),
    "mean": ("map/mean", "mean"),
    "spread": ("map/mean", "spread"),
    "value": ("map/mean", "value"),
    "g": ("map/phasor", "g"),
    "s": ("map/phasor", "s"),
    "peak_position": ("points", "position"),
    "peak_value": ("points", "value"),
    "peak_counts": ("points", "counts"),
    "peak_width": ("points", "width"),
    "peak_background": ("points", "background"),
    "peak_significance": ("points", "significance"),
    "flags": (COUNTS, "flags"),
}

_UNION_MEMBERS = {"int64": "longValue", "float32": "floatValue", "uint8": "ubyteValue"}
_NO_SPECTRUM = "off"
_NO_IMAGE_YET = Alarm(INVALID, "nothing has been acquired")


def _window_names(status: dict[str, Any]) -> list[str]:
    return [text.rsplit(":", 1)[0].strip() for text in setting(status, "maps.windows")]


class Images:
    """`ask` gives the client of a daemon that answers, or raises an error."""

    def __init__(self, table: PvTable, ask: Callable[[], Control]) -> None:
        self.is_live = False  # An acquisition is on, so a new choice can wait for its next image.
        self._ask = ask
        self._shape = (0, 0)
        self._names: list[str] = []
        self._results: Results = {}
        self._alarm = NO_ALARM
        self._rate_mark = time.monotonic()
        self._n_since_mark = 0

        self._quantity = Setpoint(table, "Quantity", tuple(QUANTITIES), self._choose_quantity)
        self._window = Setpoint(table, "Window", "s", self._choose_window)
        self._region = Setpoint(table, "SpectrumRegion", "s", self._choose_region)
        self._quantity.update("counts")
        self._region.update("all")
        self._counter = table.add_parameter("ArrayCounter", "i", 0, (0, 2**31 - 1))
        self._rate = table.add("ArrayRate_RBV", "d")
        self._sizes = {
            axis: [table.add(f"{name}{axis}_RBV", "i") for name in ("ArraySize", "MaxSize")]
            for axis in "YX"
        }
        self._image = table.add("Pva1:Image", IMAGE)
        kinds = {
            "Run": "L",
            "FirstFrame": "L",
            "LastFrame": "L",
            "Frames": "l",
            "TotalCounts": "l",
            "WindowNames": "as",
            "WindowCounts": "al",
            "Spectrum": "ad",
            "SpectrumInvalid": "ad",
            "SpectrumAxis": "ad",
            "SpectrumUnit": "s",
        }
        self._pvs = {name: table.add(f"{name}_RBV", kind) for name, kind in kinds.items()}
        for pv in self._pvs.values():
            pv.post_fields({}, _NO_IMAGE_YET)
        self._post_image(np.zeros(self._shape, np.int64), {}, 0, _NO_IMAGE_YET)

    def topics(self) -> list[str]:
        """What post() needs under the present choices."""
        spectra = [] if self._region.value == _NO_SPECTRUM else [f"spectrum/{self._region.value}"]
        return sorted({COUNTS, QUANTITIES[self._quantity.value][0], *spectra})

    def show(self, status: dict[str, Any]) -> None:
        self._names = _window_names(status)
        if self._window.value not in self._names:
            self._window.update(self._names[0])
        shape = setting(status, "detector.rows"), setting(status, "detector.columns")
        if shape != self._shape:
            self._shape, self._results = shape, {}
            for axis, size in zip("YX", shape, strict=True):
                for pv in self._sizes[axis]:
                    pv.update(size)
            self._post_image(np.zeros(shape, np.int64), {}, 0, _NO_IMAGE_YET)
        now = time.monotonic()
        if now >= self._rate_mark + 1:
            self._rate.update(self._n_since_mark / (now - self._rate_mark))
            self._rate_mark, self._n_since_mark = now, 0

    def post(self, results: Results, alarm: Alarm, n_images: int = 1) -> None:
        """Shows the last of so many new images. The counter changes after all else."""
        self._results, self._alarm = results, alarm
        self._n_since_mark += n_images
        number = (self._counter.value + n_images) % 2**31
        self._post_results(number)
        self._counter.update(number)

    def redraw(self) -> None:
        """Shows the last image under new choices or settings, if the daemon still has its sum."""
        if self.is_live or not self._results:
            return
        results = fetch(self._ask(), self.topics())
        if results and sum_of(results[COUNTS]) == sum_of(self._results[COUNTS]):
            self._results = results
            self._post_results(self._counter.value)

    def _choose_quantity(self, quantity: str) -> None:
        self._quantity.update(quantity)
        self.redraw()

    def _choose_window(self, name: str) -> None:
        if name not in self._names:
            raise ValueError(f"there is no window {name!r}; there are {', '.join(self._names)}")
        self._window.update(name)
        self.redraw()

    def _choose_region(self, text: str) -> None:
        region = "".join(text.lower().split())
        if region not in ("all", _NO_SPECTRUM):
            region = self._checked(region)
        self._region.update(region)
        self.redraw()

    def _checked(self, region: str) -> str:
        try:
            (top, bottom), (left, right) = (map(int, p.split("-")) for p in region.split(","))
            if top <= bottom < self._shape[0] and left <= right < self._shape[1]:
                return f"{top}-{bottom},{left}-{right}"
        except ValueError:
            pass
        whole = f"0-{self._shape[0] - 1},0-{self._shape[1] - 1}"
        raise ValueError(f"a region is all, off, or rising rows and columns within {whole}")

    def _post_results(self, number: int) -> None:
        counts = build(CountMap, self._results[COUNTS])
        window = self._window.value if self._window.value in counts.names else counts.names[0]
        totals = counts.counts.sum(axis=0)
        values = {
            "Run": counts.run,
            "FirstFrame": counts.first_frame,
            "LastFrame": counts.frame,
            "Frames": counts.frames,
            "TotalCounts": int(totals[counts.names.index(window)]),
            "WindowNames": counts.names,
            "WindowCounts": totals,
        }
        for name, value in (values | self._spectrum()).items():
            self._pvs[name].post(value, self._alarm)
        attributes = {
            "Quantity": self._quantity.value,
            "Window": window,
            **{name: ("L", values[name]) for name in ("Run", "FirstFrame", "LastFrame", "Frames")},
        }
        pixels, alarm = self._pixels(window)
        self._post_image(pixels, attributes, number, alarm, counts.received_ns)

    def _spectrum(self) -> dict[str, Any]:
        valid = invalid = axis = np.zeros(0)
        unit = ""
        if fields := self._results.get(f"spectrum/{self._region.value}"):
            spectrum = build(Spectrum, fields)
            valid, invalid = spectrum.valid, spectrum.invalid
            axis, unit = spectrum.axis(), spectrum.unit
        return {
            "Spectrum": valid,
            "SpectrumInvalid": invalid,
            "SpectrumAxis": axis,
            "SpectrumUnit": unit,
        }

    def _pixels(self, window: str) -> tuple[NDArray[Any], Alarm]:
        topic, array = QUANTITIES[self._quantity.value]
        kind: Any = look_up(topic, 1).kind
        result = build(kind, self._results[topic])
        if getattr(result, array) is None:
            alarm = Alarm(INVALID, f"{self._quantity.value} needs a calibration")
            return np.full(self._shape, np.nan, np.float32), alarm
        pixels = result.image(array)
        return pixels[..., result.names.index(window)] if pixels.ndim == 3 else pixels, self._alarm

    def _post_image(
        self,
        pixels: NDArray[Any],
        attributes: dict[str, Any],
        number: int,
        alarm: Alarm,
        received_ns: int = 0,
    ) -> None:
        fields = {
            "value": (_UNION_MEMBERS[pixels.dtype.name], pixels.flatten()),
            "dimension": [{"size": n, "fullSize": n, "binning": 1} for n in reversed(pixels.shape)],
            "compressedSize": pixels.nbytes,
            "uncompressedSize": pixels.nbytes,
            "uniqueId": number,
            "dataTimeStamp": time_stamp(received_ns),
            "attribute": [
                {"name": name, "value": value}
                for name, value in ({"ColorMode": ("i", 0)} | attributes).items()
            ],
        }
        self._image.post_fields(fields, alarm)
