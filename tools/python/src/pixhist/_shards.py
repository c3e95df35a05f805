"""Joins the results of daemons that split one detector. Pure logic: it is handed the time."""

import itertools
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._results import MISSING, blank
from ._wire import Fields

_FrameId = tuple[int, int]
_MISSED_FRAMES_KEPT = 1024


def _frame_id(fields: Fields) -> _FrameId:
    return fields["run"], fields["frame"]


@dataclass
class _Shard:
    head: Fields | None = None  # Its next result.
    arrived: float = 0.0
    silent: bool = False  # It let a wait run out, and is not waited for until it sends again.
    missed: deque[_FrameId] = field(default_factory=lambda: deque(maxlen=_MISSED_FRAMES_KEPT))


class Matcher:
    """Groups the shards' results by run and frame, in order, holding one result of each."""

    def __init__(self, n_shards: int, wait: float, latest: bool) -> None:
        self.discarded = 0
        self._shards = [_Shard() for _ in range(n_shards)]
        self._wait = wait
        self._latest = latest
        self._previous: _FrameId | None = None

    def wanted(self) -> list[int]:
        """The shards that put() has room for."""
        return [index for index, shard in enumerate(self._shards) if shard.head is None]

    def put(self, index: int, fields: Fields, now: float) -> None:
        shard = self._shards[index]
        shard.silent = False
        if _frame_id(fields) in shard.missed:  # That frame has gone out without it.
            self.discarded += 1
            return
        shard.missed.clear()
        shard.head, shard.arrived = fields, now

    def due(self) -> float | None:
        """When take() stops waiting for the shards that have sent nothing."""
        arrivals = [shard.arrived for shard in self._shards if shard.head]
        return min(arrivals) + self._wait if arrivals else None

    def take(self, now: float) -> list[Fields]:
        """The results of the next frame, or none yet. Shards that lack it are left out."""
        due = self.due()
        absent = [shard for shard in self._shards if shard.head is None]
        if due is None or (now < due and not all(shard.silent for shard in absent)):
            return []
        for shard in absent:
            shard.silent = True
        group = self._pop(self._earliest())
        if self._latest and any(shard.head for shard in self._shards):
            self.discarded += len(group)  # Another shard has already skipped past this frame.
            return []
        return group

    def _earliest(self) -> _FrameId:
        heads = [shard.head for shard in self._shards if shard.head]
        ids = [_frame_id(head) for head in heads]
        if self._previous:
            # The rest of this run comes before a new run, or a restart of its numbers.
            run, frame = self._previous
            if following := [i for i in ids if i[0] == run and i[1] > frame]:
                return min(following)
        run = min(heads, key=lambda head: head["received_ns"])["run"]
        return min(i for i in ids if i[0] == run)

    def _pop(self, frame_id: _FrameId) -> list[Fields]:
        self._previous = frame_id
        group = []
        for shard in self._shards:
            if shard.head is None:
                shard.missed.append(frame_id)
            elif _frame_id(shard.head) == frame_id:
                group.append(shard.head)
                shard.head = None
        return group


def join(topic: str, shares: list[Fields], n_shards: int) -> Fields:
    """One result for the whole detector. Pixels that no shard holds are flagged missing."""
    shares = sorted(shares, key=lambda share: share["first_pixel"])
    _check_fit(shares)
    joined = _join_scalars(shares)
    joined["complete"] = len(shares) == n_shards and all(share["complete"] for share in shares)
    n_pixels = joined["pixel_count"]
    if topic == "cube":
        return joined | _join_cubes(shares, n_pixels)
    if topic.startswith("sum/"):
        return joined | {key: sum(share[key] for share in shares) for key in ("valid", "invalid")}
    for key in {key for share in shares for key in share}:
        if any(_is_per_pixel(share, key) for share in shares):
            joined[key] = _join_rows(shares, key, n_pixels)
    if any(share.get("calibration") for share in shares):
        joined["calibration"] = _join_calibrations(shares, n_pixels)
    return joined


def _pixels(share: Fields) -> slice:
    return slice(share["first_pixel"], share["first_pixel"] + share["pixel_count"])


def _the_same(name: str, values: list[Any]) -> Any:
    if len(set(values)) > 1:
        raise ValueError(f"the shards disagree on {name}: {', '.join(map(str, values))}")
    return values[0] if values else None


def _check_fit(shares: list[Fields]) -> None:
    for key in ("rows", "columns", "bins"):
        _the_same(f"detector.{key}", [share[key] for share in shares])
    _the_same("peaks.count", [s["position"].shape[1] for s in shares if "position" in s])
    for share, following in itertools.pairwise(shares):
        if _pixels(share).stop > following["first_pixel"]:
            raise ValueError(f"two shards both have pixel {following['first_pixel']}")


def _join_scalars(shares: list[Fields]) -> Fields:
    def each(key: str) -> list[Any]:
        return [share[key] for share in shares if share.get(key) is not None]

    return shares[0] | {
        "first_pixel": 0,
        "pixel_count": shares[0]["rows"] * shares[0]["columns"],
        "first_frame": min(each("first_frame")),
        "frames": max(each("frames")),
        "last": any(each("last")),
        "time_ns": min(filter(None, each("time_ns")), default=0),
        "received_ns": min(each("received_ns")),
        "latency_ns": max(each("latency_ns"), default=0),
        "unit": _the_same("calibration.unit", each("unit")),
    }


def _is_per_pixel(share: Fields, key: str) -> bool:
    return isinstance(share.get(key), np.ndarray) and len(share[key]) == share["pixel_count"]


def _join_rows(shares: list[Fields], key: str, n_pixels: int) -> NDArray[Any]:
    shares = [share for share in shares if _is_per_pixel(share, key)]
    rows = blank(n_pixels, shares[0][key])
    if key == "flags":
        rows[:] = MISSING
    for share in shares:
        rows[_pixels(share)] = share[key]
    return rows


def _join_cubes(shares: list[Fields], n_pixels: int) -> Fields:
    lengths = np.zeros(n_pixels + 1, np.uint64)
    for share in shares:
        lengths[1:][_pixels(share)] = np.diff(share["indptr"])
    return {
        "indptr": np.cumsum(lengths),
        "indices": np.concatenate([share["indices"] for share in shares]),
        "data": np.concatenate([share["data"] for share in shares]),
        "flags": _join_rows(shares, "flags", n_pixels),
    }


def _as_knots(calibration: Fields) -> Fields:
    if "scale" not in calibration:
        return calibration
    bins = np.array([0.0, 1.0])
    values = calibration["offset"] + calibration["scale"] * bins
    return {"knot_start": 0, "knot_count": 2, "knot_bin": bins, "knot_value": values}


def _join_calibrations(shares: list[Fields], n_pixels: int) -> Fields:
    calibrated = [share for share in shares if share.get("calibration")]
    calibrations: list[Fields] = [share["calibration"] for share in calibrated]
    unit = _the_same("calibration.unit", [each.get("unit", "") for each in calibrations])
    all_linear = len(calibrated) == len(shares) and all("scale" in each for each in calibrations)
    if all_linear and all(each == calibrations[0] for each in calibrations):
        return calibrations[0]
    knots = [_as_knots(each) for each in calibrations]
    start, count = np.zeros((2, n_pixels), np.uint32)
    n_before = 0
    for share, own in zip(calibrated, knots, strict=True):
        start[_pixels(share)] = own["knot_start"] + n_before
        count[_pixels(share)] = own["knot_count"]
        n_before += len(own["knot_bin"])
    joined = {
        key: np.concatenate([own[key] for own in knots]) for key in ("knot_bin", "knot_value")
    }
    return joined | {"unit": unit, "knot_start": start, "knot_count": count}
