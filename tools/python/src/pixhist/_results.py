"""One class for each kind of result. Attributes are named as on the wire."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ._calibration import Calibration
from ._wire import Fields, ProtocolError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The bits of `flags`.
MISSING = 1
MASKED = 2
SATURATED = 4
NO_CHUNK = 8


def blank(length: int, like: NDArray[Any]) -> NDArray[Any]:
    """Rows that stand for pixels without data: NaN in real arrays, else 0."""
    shape = (length, *like.shape[1:])
    if like.dtype.kind == "f":
        return np.full(shape, np.nan, like.dtype)
    return np.zeros(shape, like.dtype)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result:
    """What every result has. Arrays may be read-only: copy one to change it."""

    version: int
    instance: int
    sequence: int | None = None  # The reply to a command has none.
    rows: int
    columns: int
    bins: int
    first_pixel: int
    pixel_count: int
    first_frame: int
    frames: int
    run: int
    frame: int
    complete: bool
    last: bool
    time_ns: int
    received_ns: int

    def image(self, array: str | NDArray[Any]) -> NDArray[Any]:
        """A per-pixel array, or the attribute of that name, shaped [rows, columns, ...].

        It is a view if the result covers the detector. For a shard of one it is a copy, with NaN
        or 0 in the other pixels.
        """
        values = np.asarray(getattr(self, array) if isinstance(array, str) else array)
        if values.shape[:1] != (self.pixel_count,):
            raise ValueError(
                f"an image needs one row for each of {self.pixel_count} pixels, "
                f"and this array has the shape {values.shape}"
            )
        if self.pixel_count < self.rows * self.columns:
            whole = blank(self.rows * self.columns, values)
            whole[self.first_pixel : self.first_pixel + self.pixel_count] = values
            values = whole
        return values.reshape(self.rows, self.columns, *values.shape[1:])

    def row(self, pixel: int) -> int:
        """Where the pixel of this detector-wide number lies in the per-pixel arrays."""
        end = self.first_pixel + self.pixel_count
        if not self.first_pixel <= pixel < end:
            raise IndexError(f"pixel {pixel} is not among {self.first_pixel} to {end - 1}")
        return pixel - self.first_pixel

    def __repr__(self) -> str:
        state = "" if self.complete else ", incomplete"
        return (
            f"<{type(self).__name__} of run {self.run}, frame {self.frame}: "
            f"{self.pixel_count} pixels, {self.bins} bins, {self.frames} frames summed{state}>"
        )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Frame(Result):
    """The `peaks` topic. Real arrays are [pixels, peaks], with NaN where there is no peak."""

    count: NDArray[np.uint8]
    position: NDArray[np.float32]
    counts: NDArray[np.float32]
    width: NDArray[np.float32]
    background: NDArray[np.float32]
    significance: NDArray[np.float32]
    valid: NDArray[np.uint64]
    invalid: NDArray[np.uint64]
    frames_present: NDArray[np.uint32]
    flags: NDArray[np.uint8]
    latency_ns: int
    value: NDArray[np.float32] | None = None  # With a calibration, as is `unit`.
    unit: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Histogram(Result):
    """The topics `hist/N` and `sum/...`. Both arrays are [bins]."""

    valid: NDArray[np.unsignedinteger[Any]]
    invalid: NDArray[np.unsignedinteger[Any]]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Exposure(Result):
    """The `exposure` topic, or a snapshot. `valid` and `invalid` are [pixels, bins]."""

    valid: NDArray[np.uint32]
    invalid: NDArray[np.uint32]
    frames_present: NDArray[np.uint32]
    flags: NDArray[np.uint8]
    calibration: Calibration | None = None

    @property
    def unit(self) -> str:
        """The unit of axis()."""
        return self.calibration.unit if self.calibration else "bins"

    def axis(self, pixel: int) -> NDArray[np.float64]:
        """The centres of a pixel's bins: calibrated if the daemon is, else 0, 1, 2 ..."""
        row = self.row(pixel)
        centres = np.arange(self.bins, dtype=np.float64)
        return self.calibration.apply(centres, row) if self.calibration else centres


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Cube(Result):
    """The `cube` topic: all histograms of one frame, as the arrays of a CSR matrix."""

    indptr: NDArray[np.unsignedinteger[Any]]
    indices: NDArray[np.unsignedinteger[Any]]
    data: NDArray[np.unsignedinteger[Any]]
    flags: NDArray[np.uint8]

    @property
    def matrix(self) -> "csr_array[np.int64]":
        """[pixels, 2 x bins] as a new scipy.sparse array; invalid bins follow the valid ones."""
        try:
            from scipy.sparse import csr_array
        except ImportError as error:
            raise ImportError("a cube's matrix needs scipy: pip install scipy") from error
        # The wire takes the narrowest type that fits, in which sums of cubes would wrap.
        arrays = [array.astype(np.int64) for array in (self.data, self.indices, self.indptr)]
        return csr_array((arrays[0], arrays[1], arrays[2]), shape=(self.pixel_count, 2 * self.bins))

    @property
    def valid(self) -> "csr_array[np.int64]":
        return self.matrix[:, : self.bins]

    @property
    def invalid(self) -> "csr_array[np.int64]":
        return self.matrix[:, self.bins :]


Built = TypeVar("Built", bound=Result | Calibration)


def build(kind: type[Built], fields: Fields) -> Built:
    """Takes the keys that the class knows and ignores the others."""
    known = {f.name: fields[f.name] for f in dataclasses.fields(kind) if f.name in fields}
    if known.get("calibration"):
        known["calibration"] = build(Calibration, known["calibration"])
    try:
        return kind(**known)
    except TypeError as error:
        raise ProtocolError(f"a result lacks a key: {error}") from error
