"""Each pixel's gain and offset, from known lines.

One pixel's strongest lines need not be the known ones, nor lie where another's do. So the spectra
are first laid over each other, the known lines are picked out once in their sum, and each pixel's
are then measured where its own pattern says that they are.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from .._control import Control
from .._results import Exposure
from ._align import choose_model, match, onto_model
from ._identify import identify
from ._lines import Fit, Lines, find, fit
from ._outcome import Gains, Indices, Reals, Tally

_LINES_OF_A_PIXEL = 16
_LINES_OF_THE_SUM = 60
_WIDEST = 6.0  # Times the width of the median line.
_BEND = 0.05  # Of a line's sigma: the least error that its position is taken to have.
_PASSES = 3  # To find each pixel's lines, to match them, and to fit the known ones.


class _Passes:
    """Goes through rows, and reports how far it is in all the passes together."""

    def __init__(self, n_rows: int, progress: Callable[[int, int], None] | None) -> None:
        self._n_rows, self._progress, self._done = n_rows, progress, 0

    def over(self, rows: Indices) -> Iterator[np.intp]:
        for row in rows:
            self._report(self._done + int(row))
            yield row
        self._done += self._n_rows
        self._report(self._done)

    def _report(self, done: int) -> None:
        if self._progress:
            self._progress(done, _PASSES * self._n_rows)


def _align(snapshot: Exposure, tally: Tally, passes: _Passes) -> tuple[Reals, Reals]:
    """For each row, the stretch and the shift that take a typical pixel's bins to its own."""
    rows = np.flatnonzero(tally.left)
    lines = {
        row: find(snapshot.valid[row].astype(np.float64), _LINES_OF_A_PIXEL)
        for row in passes.over(rows)
    }
    n_lines = np.zeros(snapshot.pixel_count, int)
    n_lines[rows] = [len(own.position) for own in lines.values()]
    tally.drop("fewer than two lines stand out", n_lines < 2)

    stretch, shift = np.full((2, snapshot.pixel_count), np.nan)
    if not tally.left.any():
        return stretch, shift
    rows = np.flatnonzero(tally.left)
    model = choose_model([lines[row] for row in rows], snapshot.bins)
    for row in passes.over(rows):
        if found := match(lines[row], model, snapshot.bins):
            stretch[row], shift[row] = found.stretch, found.shift
    tally.drop("its lines are not in the pattern that the others have", np.isnan(stretch))
    stretch /= np.nanmedian(stretch)
    return stretch, shift - stretch * np.nanmedian(shift)


def _known_lines(summed: Reals, values: Reals, near: Mapping[float, float]) -> list[Fit]:
    rough = find(summed, _LINES_OF_THE_SUM)
    fits: list[Fit] = []
    for position, sigma in zip(rough.position, rough.sigma, strict=True):
        line = fit(summed, position, sigma, free_width=True)
        if line and all(abs(line.position - other.position) > line.sigma for other in fits):
            fits.append(line)
    # What is far wider than the rest is a hump of the continuum, such as a Compton edge.
    widest = _WIDEST * np.median([line.sigma for line in fits] or [0])
    fits = [line for line in fits if line.sigma < widest]
    position, _, sigma, significance = np.reshape(fits, (-1, 4)).T
    return [fits[i] for i in identify(Lines(position, sigma, significance), values, near)]


def _measure(
    snapshot: Exposure, tally: Tally, passes: _Passes, values: Reals, near: Mapping[float, float]
) -> tuple[Reals, Reals]:
    """The known lines' positions and their errors, as [rows, lines], or NaN."""
    stretch, shift = _align(snapshot, tally, passes)
    position, error = np.full((2, snapshot.pixel_count, len(values)), np.nan)
    rows = np.flatnonzero(tally.left)
    if not len(rows):
        return position, error
    summed = np.zeros(snapshot.bins)
    for row in rows:
        summed += onto_model(snapshot.valid[row].astype(np.float64), stretch[row], shift[row])
    known = _known_lines(summed, values, near)
    for row in passes.over(rows):
        counts = snapshot.valid[row].astype(np.float64)
        for index, line in enumerate(known):
            expected = shift[row] + stretch[row] * line.position
            if own := fit(counts, expected, stretch[row] * line.sigma):
                position[row, index] = own.position
                error[row, index] = np.hypot(own.error, _BEND * own.sigma)
    return position, error


def gains(
    control: Control,
    lines: Iterable[float],
    *,
    near: Mapping[float, float] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Gains:
    """Fits each pixel a straight curve through the known `lines` that it shows, two at least.

    near: for some of the lines' values, about the bin at which a typical pixel has them.
    progress: is told the steps done, and their number.
    ValueError says if the sum does not show which of its lines are meant.
    """
    values, near = np.sort(np.fromiter(lines, np.float64)), near or {}
    if len(values) < 2 or not np.isfinite(values).all() or not np.diff(values).all():
        raise ValueError("it takes two or more lines, each with a finite value of its own")
    snapshot = control.snapshot()
    for value, hint in near.items():
        if value not in values or not 0 <= hint < snapshot.bins:
            raise ValueError(
                f"{value:g}@{hint:g} is not one of the lines, at a bin below {snapshot.bins}"
            )
    tally = Tally(snapshot)
    tally.drop_shapeless()
    position, error = _measure(
        snapshot, tally, _Passes(snapshot.pixel_count, progress), values, near
    )
    found = np.isfinite(position)
    tally.drop("fewer than two of the known lines stand out", found.sum(axis=1) < 2)

    fits = [
        np.polyfit(values[found[row]], position[row, found[row]], 1, w=1 / error[row, found[row]])
        for row in np.flatnonzero(tally.left)
    ]
    bins_per_unit, bin_of_zero = np.reshape(fits, (-1, 2)).T
    gain, offset = 1 / bins_per_unit, -bin_of_zero / bins_per_unit
    done, ends = tally.pixels(tally.left), np.array([0.0, snapshot.bins - 1])
    return Gains(
        frames=snapshot.frames,
        done=done,
        failed=tally.failed,
        pixel=done.repeat(2),
        bin=np.tile(ends, len(done)),
        value=(offset[:, None] + gain[:, None] * ends).ravel(),
        gain=gain,
        offset=offset,
        lines=values,
        position=position[tally.left],
    )
