"""What a calibration gives: something for each pixel that it could do, and why not the others."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._results import MASKED, SATURATED, Exposure, Frame

Indices = NDArray[np.intp]
Reals = NDArray[np.float64]

IS_MASKED = "masked"


class Tally:
    """Sets a result's pixels aside, each for the first reason that applies to it."""

    def __init__(self, result: Frame | Exposure) -> None:
        if not result.frames:
            raise ValueError("the daemon's sum is empty: measure first")
        self.left = np.ones(result.pixel_count, bool)
        self.failed: dict[str, Indices] = {}
        self._first_pixel = result.first_pixel
        self._empty = np.asarray(~result.valid.reshape(result.pixel_count, -1).any(axis=1))
        self._flags = result.flags
        self.drop(IS_MASKED, result.flags & MASKED != 0)
        self.drop("no data came from its front end", (result.frames_present == 0) & self._empty)

    def drop(self, reason: str, where: NDArray[np.bool_]) -> None:
        if (self.left & where).any():
            self.failed[reason] = self.pixels(self.left & where)
            self.left &= ~where

    def drop_shapeless(self) -> None:
        """Drops the pixels whose histograms can show no true peak."""
        self.drop("no counts", self._empty)
        self.drop("a bin overflowed", self._flags & SATURATED != 0)

    def pixels(self, where: NDArray[np.bool_]) -> Indices:
        """The numbers of these rows on the whole detector."""
        return np.flatnonzero(where) + self._first_pixel


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcome(ABC):
    """`done` has the pixels' numbers, and `failed` those of the others, by reason."""

    frames: int  # In the sum that it was made from.
    done: Indices
    failed: dict[str, Indices]

    @abstractmethod
    def _rows(self) -> Iterator[str]: ...

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the file for the daemon. Comments at its end list the pixels that failed."""
        if not len(self.done):
            raise ValueError("no pixel could be done, so there is nothing to save")
        notes = [f"# {p} not done: {why}" for why, pixels in self.failed.items() for p in pixels]
        text = "\n".join([*self._rows(), *notes, ""])
        with open(path, "w" if overwrite else "x", encoding="utf-8") as file:
            file.write(text)


@dataclass(frozen=True, kw_only=True, eq=False)
class Curves(Outcome):
    """For calibration.file. Knot i takes bin `bin[i]` of pixel `pixel[i]` to `value[i]`."""

    pixel: Indices
    bin: Reals
    value: Reals

    def _rows(self) -> Iterator[str]:
        yield "pixel,bin,value"
        for pixel, position, value in zip(self.pixel, self.bin, self.value, strict=True):
            yield f"{pixel},{position:.9g},{value:.9g}"


@dataclass(frozen=True, kw_only=True, eq=False)
class Gains(Curves):
    """Straight curves: pixel `done[i]` has value = `offset[i]` + `gain[i]` x position."""

    gain: Reals
    offset: Reals
    lines: Reals  # The known values, rising.
    position: Reals  # [done, lines]: where each pixel has each line, in bins, or NaN.


@dataclass(frozen=True, kw_only=True, eq=False)
class Mask(Outcome):
    """For detector.mask_file. `kept` were masked already, so the sum says nothing of them."""

    hot: Indices
    dead: Indices
    kept: Indices

    def _rows(self) -> Iterator[str]:
        groups = {"hot": self.hot, "dead": self.dead, "masked before": self.kept}
        yield "pixel,reason"
        for pixel, reason in sorted((p, why) for why, pixels in groups.items() for p in pixels):
            yield f"{pixel},{reason}"
