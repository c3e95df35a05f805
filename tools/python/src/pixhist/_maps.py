"""The results that say one thing about the sum: maps, points and spectra."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._results import Result


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _WindowMap(Result):
    names: list[str]
    flags: NDArray[np.uint8]
    latency_ns: int

    def image(self, array: str | NDArray[Any], window: str | None = None) -> NDArray[Any]:
        """As for any result; given a window's name, that window alone, as [rows, columns]."""
        image = super().image(array)
        if window is None:
            return image
        if window not in self.names:
            raise ValueError(f"there is no window {window!r}; there are {', '.join(self.names)}")
        if image.shape[2:] != (len(self.names),):
            raise ValueError("this array has no column for each window")
        return image[..., self.names.index(window)]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CountMap(_WindowMap):
    """The `map/counts` topic. `counts` is [pixels, windows], in the order of `names`."""

    counts: NDArray[np.int64]

    def __post_init__(self) -> None:
        # The wire takes the narrowest unsigned type that fits, in which arithmetic would wrap.
        object.__setattr__(self, "counts", self.counts.astype(np.int64))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MeanMap(_WindowMap):
    """The `map/mean` topic. Real arrays are [pixels, windows], with NaN where nothing counted."""

    mean: NDArray[np.float32]
    spread: NDArray[np.float32]
    value: NDArray[np.float32] | None = None  # With a calibration, as is `unit`.
    unit: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PhasorMap(Result):
    """The `map/phasor` topic. The arrays are [pixels]; `g` and `s` are NaN without counts."""

    g: NDArray[np.float32]
    s: NDArray[np.float32]
    counts: NDArray[np.float32]
    flags: NDArray[np.uint8]
    latency_ns: int


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Points(Result):
    """The `points` topic. Each array has one entry for each peak, by pixel and then by rank."""

    pixel: NDArray[np.uint32]
    position: NDArray[np.float32]
    counts: NDArray[np.float32]
    width: NDArray[np.float32]
    background: NDArray[np.float32]
    significance: NDArray[np.float32]
    latency_ns: int
    value: NDArray[np.float32] | None = None  # With a calibration, as is `unit`.
    unit: str | None = None

    def image(self, array: str | NDArray[Any]) -> NDArray[Any]:
        """Each pixel's entry for its most significant peak, or NaN, shaped [rows, columns]."""
        values = np.asarray(getattr(self, array) if isinstance(array, str) else array)
        if values.shape != self.pixel.shape:
            raise ValueError(
                f"an image needs one entry for each of {len(self.pixel)} points, "
                f"and this array has the shape {values.shape}"
            )
        pixels, first = np.unique(self.pixel, return_index=True)
        image = np.full(self.rows * self.columns, np.nan, np.result_type(values, np.float32))
        image[pixels] = values[first]
        return image.reshape(self.rows, self.columns)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Spectrum(Result):
    """The topics `spectrum/...`. Both arrays have the counts in each step of the axis."""

    start: float
    step: float
    unit: str
    valid: NDArray[np.float64]
    invalid: NDArray[np.float64]

    def edges(self) -> NDArray[np.float64]:
        """Where each step begins, and where the last one ends, in `unit`."""
        return self.start + self.step * np.arange(len(self.valid) + 1, dtype=np.float64)

    def axis(self) -> NDArray[np.float64]:
        """The centres of the steps, in `unit`."""
        return self.edges()[:-1] + self.step / 2
