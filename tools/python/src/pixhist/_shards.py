"""Joins the results of daemons that split one detector. Pure logic: it is handed the time."""

import itertools
import math
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._results import MISSING, blank
from ._wire import Fields

_FrameId = tuple[int, int]
_MISSED_FRAMES_KEPT = 1024
_RUNS_KEPT = 1024


def _frame_id(fields: Fields) -> _FrameId:
    return fields["run"], fields["frame"]


@dataclass
class _Shard:
    head: Fields | None = None  # Its next result.
    arrived: float = 0.0
    silent: bool = False  # It let a wait run out, and is not waited for until it sends again.
    # The frames that went out without it, each with its received_ns.
    missed: deque[tuple[_FrameId, int]] = field(
        default_factory=lambda: deque(maxlen=_MISSED_FRAMES_KEPT)
    )
    newest: _FrameId | None = None
    began_ns: dict[int, int] = field(default_factory=dict)  # For each recent run id.

    def follow(self, fields: Fields) -> float:
        """If this result begins a run id anew, the nanoseconds since it last began. Else inf."""
        before, self.newest = self.newest, _frame_id(fields)
        run, frame = self.newest
        if before and before[0] == run and before[1] < frame:
            return math.inf
        earlier_ns = self.began_ns.pop(run, math.inf)
        self.began_ns[run] = fields["received_ns"]
        if len(self.began_ns) > _RUNS_KEPT:
            del self.began_ns[next(iter(self.began_ns))]
        return abs(self.began_ns[run] - earlier_ns)


class Matcher:
    """Groups the shards' results by run and frame, in order, holding one result of each."""

    def __init__(self, n_shards: int, wait: float, latest: bool) -> None:
        self.discarded = 0
        self._shards = [_Shard() for _ in range(n_shards)]
        self._wait = wait
        self._latest = latest
        self._previous: _FrameId | None = None  # Unless it ended its run.
        self._reuse_ns = math.inf  # The shortest time in which a run id has come again.

    def wanted(self) -> list[int]:
        """The shards that put() has room for."""
        return [index for index, shard in enumerate(self._shards) if shard.head is None]

    def put(self, index: int, fields: Fields, now: float) -> None:
        shard = self._shards[index]
        shard.silent = False
        self._reuse_ns = min(self._reuse_ns, shard.follow(fields))
        if self._has_gone_out(shard, fields):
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

    def _has_gone_out(self, shard: _Shard, fields: Fields) -> bool:
        """Only the time tells apart acquisitions that have the same ids."""
        own = _frame_id(fields)
        return any(
            frame_id == own and abs(fields["received_ns"] - received_ns) < self._reuse_ns / 2
            for frame_id, received_ns in shard.missed
        )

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
        absent = [shard for shard in self._shards if shard.head is None]
        group = []
        for shard in self._shards:
            if shard.head and _frame_id(shard.head) == frame_id:
                group.append(shard.head)
                shard.head = None
        for shard in absent:
            shard.missed.append((frame_id, group[0]["received_ns"]))
        self._previous = None if any(fields["last"] for fields in group) else frame_id
        return group


def join(topic: str, shards: list[Fields], n_shards: int) -> Fields:
    """One result for the whole detector. Pixels that no shard holds are flagged missing."""
    shards = sorted(shards, key=lambda shard: shard["first_pixel"])
    _check_fit(shards)
    joined = _join_scalars(shards)
    joined["complete"] = len(shards) == n_shards and all(shard["complete"] for shard in shards)
    n_pixels = joined["pixel_count"]
    if topic == "cube":
        return joined | _join_cubes(shards, n_pixels)
    if topic.startswith("sum/"):
        return joined | {key: sum(shard[key] for shard in shards) for key in ("valid", "invalid")}
    for key in {key for shard in shards for key in shard}:
        if any(_is_per_pixel(shard, key) for shard in shards):
            joined[key] = _join_rows(shards, key, n_pixels)
    if any(shard.get("calibration") for shard in shards):
        joined["calibration"] = _join_calibrations(shards, n_pixels)
    return joined


def _pixels(shard: Fields) -> slice:
    return slice(shard["first_pixel"], shard["first_pixel"] + shard["pixel_count"])


def _the_same(name: str, values: list[Any]) -> Any:
    if len(set(values)) > 1:
        raise ValueError(f"the shards disagree on {name}: {', '.join(map(str, values))}")
    return values[0] if values else None


def _check_fit(shards: list[Fields]) -> None:
    for key in ("rows", "columns", "bins"):
        _the_same(f"detector.{key}", [shard[key] for shard in shards])
    _the_same("peaks.count", [s["position"].shape[1] for s in shards if "position" in s])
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
        "unit": _the_same("calibration.unit", each("unit")),
    }


def _is_per_pixel(shard: Fields, key: str) -> bool:
    return isinstance(shard.get(key), np.ndarray) and len(shard[key]) == shard["pixel_count"]


def _join_rows(shards: list[Fields], key: str, n_pixels: int) -> NDArray[Any]:
    shards = [shard for shard in shards if _is_per_pixel(shard, key)]
    rows = blank(n_pixels, shards[0][key])
    if key == "flags":
        rows[:] = MISSING
    for shard in shards:
        rows[_pixels(shard)] = shard[key]
    return rows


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


def _join_calibrations(shards: list[Fields], n_pixels: int) -> Fields:
    calibrated = [shard for shard in shards if shard.get("calibration")]
    calibrations: list[Fields] = [shard["calibration"] for shard in calibrated]
    unit = _the_same("calibration.unit", [each.get("unit", "") for each in calibrations])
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
