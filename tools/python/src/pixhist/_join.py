"""Makes one result for the whole detector out of its shards' results."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._results import MISSING, blank
from ._wire import Fields


def join(topic: str, shards: list[Fields], n_shards: int) -> Fields:
    """One result for the whole detector. Pixels that no shard holds are flagged missing."""
    shards = sorted(shards, key=lambda shard: shard["first_pixel"])
    _check_fit(shards)
    joined = _join_scalars(shards)
    whole = [s for s in shards if s["complete"] and _frame(s) == _frame(shards[0])]
    joined["complete"] = len(whole) == n_shards
    n_pixels = joined["pixel_count"]
    if topic == "cube":
        return joined | _join_cubes(shards, n_pixels)
    if topic == "points":
        return joined | _join_points(shards)
    if topic.startswith("spectrum/"):
        the_same("spectrum.start", [shard["start"] for shard in shards])
        the_same("spectrum.step", [shard["step"] for shard in shards])
        the_same("spectrum.bins", [len(shard["valid"]) for shard in shards])
    if topic.startswith(("sum/", "spectrum/")):
        return joined | {key: sum(shard[key] for shard in shards) for key in ("valid", "invalid")}
    for key in {key for shard in shards for key in shard}:
        if any(_is_per_pixel(shard, key) for shard in shards):
            joined[key] = _join_rows(shards, key, n_pixels)
    if any(shard.get("calibration") for shard in shards):
        joined["calibration"] = join_calibrations(shards, n_pixels)
    return joined


def _frame(shard: Fields) -> tuple[int, int]:
    return shard["run"], shard["frame"]


def _pixels(shard: Fields) -> slice:
    return slice(shard["first_pixel"], shard["first_pixel"] + shard["pixel_count"])


def the_same(name: str, values: list[Any]) -> Any:
    """The value that all shards have for a setting."""
    if any(value != values[0] for value in values):
        raise ValueError(f"the shards disagree on {name}: {', '.join(map(str, values))}")
    return values[0] if values else None


def _check_fit(shards: list[Fields]) -> None:
    for key in ("rows", "columns", "bins"):
        the_same(f"detector.{key}", [shard[key] for shard in shards])
    the_same("peaks.count", [s["position"].shape[1] for s in shards if "count" in s])
    the_same("maps.windows", [shard["names"] for shard in shards if "names" in shard])
    for shard, following in itertools.pairwise(shards):
        if _pixels(shard).stop > following["first_pixel"]:
            raise ValueError(f"two shards both have pixel {following['first_pixel']}")


def _join_scalars(shards: list[Fields]) -> Fields:
    def each(key: str) -> list[Any]:
        return [shard[key] for shard in shards if shard.get(key) is not None]

    return shards[0] | {
        "first_pixel": 0,
        "pixel_count": shards[0]["rows"] * shards[0]["columns"],
        "first_frame": min(each("first_frame")),
        "frames": max(each("frames")),
        "last": any(each("last")),
        "time_ns": min(filter(None, each("time_ns")), default=0),
        "received_ns": min(each("received_ns")),
        "latency_ns": max(each("latency_ns"), default=0),
        "unit": the_same("calibration.unit", each("unit")),
    }


def _is_per_pixel(shard: Fields, key: str) -> bool:
    return isinstance(shard.get(key), np.ndarray) and len(shard[key]) == shard["pixel_count"]


def _join_rows(shards: list[Fields], key: str, n_pixels: int) -> NDArray[Any]:
    shards = [shard for shard in shards if _is_per_pixel(shard, key)]
    widest = max((shard[key] for shard in shards), key=lambda array: array.itemsize)
    rows = blank(n_pixels, widest)
    if key == "flags":
        rows[:] = MISSING
    for shard in shards:
        rows[_pixels(shard)] = shard[key]
    return rows


def _join_points(shards: list[Fields]) -> Fields:
    def column(shard: Fields, key: str) -> NDArray[Any]:
        """A shard without a calibration has no values."""
        return shard.get(key, np.full(len(shard["pixel"]), np.nan, np.float32))

    keys = {key for shard in shards for key in shard if isinstance(shard[key], np.ndarray)}
    return {key: np.concatenate([column(shard, key) for shard in shards]) for key in keys}


def _join_cubes(shards: list[Fields], n_pixels: int) -> Fields:
    lengths = np.zeros(n_pixels + 1, np.uint64)
    for shard in shards:
        lengths[1:][_pixels(shard)] = np.diff(shard["indptr"])
    return {
        "indptr": np.cumsum(lengths),
        "indices": np.concatenate([shard["indices"] for shard in shards]),
        "data": np.concatenate([shard["data"] for shard in shards]),
        "flags": _join_rows(shards, "flags", n_pixels),
    }


def _as_knots(calibration: Fields) -> Fields:
    if "scale" not in calibration:
        return calibration
    bins = np.array([0.0, 1.0])
    values = calibration["offset"] + calibration["scale"] * bins
    return {"knot_start": 0, "knot_count": 2, "knot_bin": bins, "knot_value": values}


def join_calibrations(shards: list[Fields], n_pixels: int) -> Fields:
    """One calibration for the whole detector, from shards of which one at least has one."""
    calibrated = [shard for shard in shards if shard.get("calibration")]
    calibrations: list[Fields] = [shard["calibration"] for shard in calibrated]
    unit = the_same("calibration.unit", [each.get("unit", "") for each in calibrations])
    all_linear = len(calibrated) == len(shards) and all("scale" in each for each in calibrations)
    if all_linear and all(each == calibrations[0] for each in calibrations):
        return calibrations[0]
    knots = [_as_knots(each) for each in calibrations]
    start, count = np.zeros((2, n_pixels), np.uint32)
    n_before = 0
    for shard, own in zip(calibrated, knots, strict=True):
        start[_pixels(shard)] = own["knot_start"] + n_before
        count[_pixels(shard)] = own["knot_count"]
        n_before += len(own["knot_bin"])
    joined = {
        key: np.concatenate([own[key] for own in knots]) for key in ("knot_bin", "knot_value")
    }
    return joined | {"unit": unit, "knot_start": start, "knot_count": count}
