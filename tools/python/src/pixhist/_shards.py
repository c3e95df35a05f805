"""Matches the results of daemons that split one detector. Pure logic: it is handed the time."""

import math
from collections import deque
from dataclasses import dataclass, field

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
