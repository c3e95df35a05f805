"""Each pixel's offset, from a flat target at a known value."""

import math

import numpy as np
from numpy.typing import ArrayLike

from .._calibration import Calibration
from .._control import Control
from ._outcome import Curves, Tally

_RIVAL_SHARE = 0.5  # Of the main peak's significance.


def offsets(control: Control, value: ArrayLike, *, scale: float | None = None) -> Curves:
    """Shifts each pixel's curve so that its most significant peak lies at `value`.

    value: one number, or one for each pixel where the target is not equally far from all.
    scale: the value of one bin. By default the curves are those of the calibration in force.
    """
    if scale is not None and not (math.isfinite(scale) and scale):
        raise ValueError(f"the scale is a finite number other than 0, not {scale}")
    calibration = control.calibration() if scale is None else Calibration(scale=scale)
    if calibration is None:
        raise ValueError("the daemon has no calibration, so give the scale: the value of one bin")
    if any(status["config"]["peaks"]["pool"] > 1 for status in control.statuses()):
        raise ValueError("peaks.pool mixes each pixel with its neighbours: set it to 1 first")
    peaks = control.get("peaks")
    values = np.asarray(value, np.float64).ravel()
    if len(values) not in (1, peaks.pixel_count) or not np.isfinite(values).all():
        raise ValueError(f"the target's value is one finite number, or {peaks.pixel_count}")
    values = np.broadcast_to(values, peaks.pixel_count)

    tally = Tally(peaks)
    tally.drop_shapeless()
    tally.drop("no peak reaches peaks.threshold", peaks.count == 0)
    rivals = peaks.significance[:, 1:] > _RIVAL_SHARE * peaks.significance[:, :1]
    tally.drop(
        "two peaks of like strength; choose one with peaks.first_bin and peaks.last_bin",
        rivals.sum(axis=1) > 0,
    )
    if calibration.knot_count is not None:
        tally.drop("no curve in the calibration in force", calibration.knot_count == 0)

    knots = [np.empty((3, 0))]
    for row in np.flatnonzero(tally.left).tolist():
        bins = calibration.knots(row)[0] if calibration.scale is None else [0, peaks.bins - 1]
        shift = values[row] - calibration.apply(peaks.position[row, 0], row)
        pixel = np.full(len(bins), peaks.first_pixel + row)
        knots.append(np.array([pixel, bins, calibration.apply(bins, row) + shift]))
    pixel, knot_bin, knot_value = np.hstack(knots)
    return Curves(
        frames=peaks.frames,
        done=tally.pixels(tally.left),
        failed=tally.failed,
        pixel=pixel.astype(np.intp),
        bin=knot_bin,
        value=knot_value,
    )
