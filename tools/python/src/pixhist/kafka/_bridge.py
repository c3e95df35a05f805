"""The bridge's one loop: where to read from, when a run is over, and when to read it again."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from . import _runs
from ._client import Cluster
from ._daemon import Daemon, SumLostError
from ._ev44 import Decoder, Piece
from ._framer import Framer
from ._ledger import Ledger
from ._place import Doubt, Doubts, Place, find, find_end
from ._results import Reporter
from ._runs import NEVER, Run, Runs, Stop
from ._schemas import BadMessageError
from ._settings import Settings
from ._topic import Offsets, Reader, Record, Topic, UnavailableError

Answer = TypeVar("Answer")

_PERIOD_NS = 1e9 / 14  # What the bins span by default.
_CHECK_DAEMON_S = 1.0
_LOOK_FOR_PARTITIONS_S = 10.0
_RETRY_S = 0.2
_MESSAGES_AT_ONCE = 16


class Bridge:
    """It is the Sink of its own Framer. `cleanup` is given all that must be closed."""

    _decoder: Decoder

    def __init__(self, settings: Settings, ledger: Ledger, cleanup: contextlib.ExitStack) -> None:
        self._settings, self._ledger = settings, ledger
        self._hold_s = settings.hold_ms / 1000
        cluster = Cluster(settings.brokers, settings.properties, ledger)
        self._daemon = Daemon(settings, ledger, self._tick)
        cleanup.callback(self._daemon.close)
        topic = Topic(cluster, settings.events)
        self._events = Reader(topic, self._decode_events, self._events_expired)
        cleanup.callback(self._events.close)
        self._runs = Runs() if settings.runs else Runs(Run(0))
        self._notices: Reader[Run | Stop] | None = None
        if settings.runs:
            topic = Topic(cluster, settings.runs)
            self._notices = Reader(topic, self._decode_notice, self._notices_expired)
            cleanup.callback(self._notices.close)
        self._reporter = Reporter(settings, cluster, self._daemon, ledger)
        cleanup.callback(self._reporter.close)
        self._framer = self._new_framer(NEVER)
        self._is_reading = False
        self._doubts = Doubts([])
        # With --start latest: nothing before these offsets is read, and this run was under way.
        self._floor: Offsets = {}
        self._joined: Run | None = None
        self._given_up: set[Run] = set()  # No replay would make their sums exact.
        self._heard = (-1, 0.0)  # The last pulse that was read, and when.
        self._noticed_at = self._check_at = self._report_at = self._partitions_at = 0.0

    def serve(self) -> NoReturn:
        if self._notices:
            spans = self._persist(self._notices.topic.spans)
            self._notices.seek({number: span.low for number, span in spans.items()}, spans)
        while True:
            try:
                self._start()
                while True:
                    self._step()
            except SumLostError as error:
                self._ledger.say(f"{error}; starting again")
                self._ledger.counters["replays"] += self._settings.start != "latest"

    # ---- Where to read from ----

    def _persist(self, question: Callable[[], Answer]) -> Answer:
        while True:
            try:
                return question()
            except UnavailableError as error:
                self._ledger.warn("broker", f"waiting for {self._settings.brokers}: {error}")
                self._tick()
                time.sleep(_RETRY_S)

    def _find(self, since_ns: int) -> Place:
        return self._persist(lambda: find(self._events.topic, self._runs, since_ns, self._floor))

    def _find_end(self, since_ns: int) -> Place:
        return self._persist(lambda: find_end(self._events.topic, since_ns))

    def _start(self) -> None:
        self._attach()
        self._read_notices()
        # A run may be announced before it starts, and then the one before it is still going on.
        run = self._runs.begun_by(time.time_ns())
        if self._settings.start == "earliest":
            place = self._find(0)
        elif self._settings.start == "latest":
            is_over = run and run.stop_ns <= time.time_ns()
            place = self._find_end(0 if not run else run.stop_ns if is_over else run.start_ns)
            self._floor, self._joined = place.offsets, run if self._notices else None
        elif run := run or self._runs.latest:
            place = self._find(min(run.start_ns, self._framer.unfinished_ns))
        else:
            self._ledger.say(f"the broker has no run's start in {self._settings.runs!r}; waiting")
            place = self._find_end(NEVER)
        self._read_from(place)

    def _attach(self) -> None:
        self._is_reading = False
        self._daemon.attach()
        settings, detector = self._settings, self._daemon.detector
        bin_ns = settings.bin_ns or math.ceil(_PERIOD_NS / detector.bins)
        self._decoder = Decoder(detector, self._ledger, settings.source, settings.first_id, bin_ns)
        self._reporter.attach(bin_ns)

    def _new_framer(self, since_ns: int) -> Framer:
        room_bytes = self._settings.hold_mib * 2**20
        return Framer(self._runs, self, self._ledger, since_ns, self._hold_s, room_bytes)

    def _read_from(self, place: Place) -> None:
        self._ledger.restart()
        self._events.seek(place.offsets, place.spans)
        self._framer, self._doubts = self._new_framer(place.since_ns), Doubts(place.deleted)
        self._is_reading, self._heard = True, (-1, time.monotonic())
        behind = f"{self._events.lag:,} messages behind"
        self._ledger.say(f"reading {self._settings.events!r}, {behind}: {self._decoder}")
        if self._joined:
            why = "it began before the bridge, and only --start run replays it"
            self._doubts.add(Doubt(0, self._joined.start_ns, why))
        if (run := self._runs.at(place.since_ns)) and (doubts := self._doubts.about(run)):
            self._ledger.say(f"the sum of {run} is in doubt: {'; '.join(doubts)}")

    def _replay(self, place: Place, why: str) -> None:
        self._ledger.say(f"{why}; replaying")
        self._ledger.counters["replays"] += 1
        self._daemon.drain()
        self._attach()
        self._read_from(place)

    def _repair(self, run: Run, why: str) -> bool:
        """Replays from a run whose sum is wrong, unless the new sum would lack even more."""
        if run in self._given_up:
            return False
        place = self._find(run.start_ns)
        if place.deleted:
            self._given_up.add(run)
            why += ", and the broker no longer has all of it"
            self._doubts.add(Doubt(run.start_ns, run.start_ns, why))
            self._ledger.say(f"the sum of {run} is wrong: {why}")
            return False
        self._replay(place, f"{run}: {why}")
        return True

    def _replay_if_wrong(self, new: Run | None) -> bool:
        """Deals with a start, a stop or events that came after the pulses around them had left."""
        framer = self._framer
        run, missed, framer.missed = framer.run, framer.missed, None
        if missed and missed is run and self._repair(missed, "events came after its end"):
            return True
        if run and missed and missed is self._runs.begun_by(run.start_ns - 1):
            is_replayed = missed is not self._joined and self._repair(missed, "events came late")
            self._given_up.add(missed)  # Behind a later run, each reading might miss them again.
            if is_replayed:
                return True
        if (
            run
            and run.stop_ns <= framer.newest_ns
            and run is self._runs.begun_by(run.start_ns)  # Or a new run has replaced it.
            and self._repair(run, "its stop came after later pulses")
        ):
            return True
        if new and (new.start_ns <= framer.passed_ns or new.start_ns < framer.since_ns):
            framer.end()
            self._replay(self._find(new.start_ns), f"{new} may have begun before its start came")
            return True
        return False

    # ---- Reading ----

    def _decode_events(self, record: Record) -> tuple[int, list[Piece]] | None:
        self._ledger.counters["messages_received"] += 1
        try:
            pieces = self._decoder.decode(record.value)
        except BadMessageError as error:
            self._skip("messages_bad", self._settings.events, record, error)
            return None
        self._ledger.counters["messages_ignored"] += pieces is None
        return (pieces[0].time_ns, pieces) if pieces else None

    def _decode_notice(self, record: Record) -> tuple[int, Run | Stop] | None:
        try:
            notice = _runs.decode(record.value, record.sent_ns)
        except BadMessageError as error:
            self._skip("run_messages_bad", self._settings.runs, record, error)
            return None
        # Within a millisecond, a start in one partition goes before a stop in another.
        return None if notice is None else (record.sent_ns + isinstance(notice, Stop), notice)

    def _skip(self, counter: str, topic: str | None, record: Record, error: Exception) -> None:
        where = f"offset {record.offset} of {topic!r}, partition {record.partition}"
        self._ledger.count(counter, 1, f"skipped {where}: {error}")

    def _events_expired(self, partition: int, n_messages: int) -> None:
        why = f"the broker no longer has messages of partition {partition} that were not read yet"
        self._ledger.count("messages_expired", n_messages, why)
        self._doubts.add(Doubt(self._framer.passed_ns, max(time.time_ns(), self._heard[0]), why))

    def _notices_expired(self, partition: int, n_messages: int) -> None:
        why = f"the broker no longer has unread starts or stops of partition {partition}"
        self._ledger.count("run_messages_bad", n_messages, why)

    def _read_notices(self) -> Run | None:
        """Reads all starts and stops that are known to be there. Returns the earliest new run."""
        first = None
        while self._notices:
            notice = self._notices.take()
            if notice is None and self._notices.is_at_end:
                break
            if notice is None:
                self._tick()
                self._notices.wait()
                continue
            self._noticed_at = time.monotonic()
            if isinstance(notice, Stop):
                if not self._runs.stop(notice):
                    job = notice.job_id or notice.name
                    self._ledger.warn("stop", f"the broker has a stop of {job!r}, but no start")
            elif self._runs.start(notice) and (first is None or notice.start_ns <= first.start_ns):
                first = notice
        return first

    def _step(self) -> None:
        self._tick()
        if self._replay_if_wrong(self._read_notices()):
            return
        framer, now, is_live = self._framer, time.monotonic(), self._events.has_caught_up
        for _ in range(_MESSAGES_AT_ONCE):
            pieces = self._events.take()
            if pieces is None:
                self._events.wait()
                break
            self._heard = pieces[-1].time_ns, now
            for piece in pieces:
                framer.add(piece, now, is_live)
            if framer.is_full:
                break
        # A replay fills the room before it lets a pulse go, which puts the most in order.
        framer.release(now, self._events.horizon_ns if is_live else -1)
        with contextlib.suppress(UnavailableError):
            if is_live:
                self._end_run_if_over(now)
            if now >= self._partitions_at:
                self._partitions_at = now + _LOOK_FOR_PARTITIONS_S
                self._events.follow_new_partitions()
                if self._notices:
                    self._notices.follow_new_partitions()

    def _end_run_if_over(self, now: float) -> None:
        framer = self._framer
        run = framer.run if framer.is_open else self._runs.latest
        if run is None or run.stop_ns == NEVER or framer.holds_pulses_before(run.stop_ns):
            return
        if not framer.is_open and (run is framer.run or run.start_ns < framer.since_ns):
            return
        if framer.passed_ns < run.stop_ns and not self._is_silent_past(run.stop_ns, now):
            return
        if not framer.is_open:
            framer.begin(run)  # It had no pulse, and its sum is empty.
        framer.end()

    def _is_silent_past(self, time_ns: int, now: float) -> bool:
        """Whether that time is over by this host's clock or the pulses', and all has been read."""
        pulse_ns, heard_at = self._heard
        clock_ns = max(time.time_ns(), pulse_ns + (now - heard_at) * 1e9)
        return (
            clock_ns >= time_ns + self._hold_s * 1e9
            and now >= max(heard_at, self._noticed_at) + self._hold_s
            and self._events.is_at_end
            and self._events.is_surely_at_end()
        )

    # ---- The Framer's sink ----

    def begin(self, run: Run) -> None:
        self._daemon.begin(run.id)
        if self._notices:
            self._ledger.say(f"{run} begins")

    def send(self, time_ns: int, pieces: list[Piece]) -> None:
        self._daemon.send(time_ns, pieces)

    def end(self, run: Run, pieces: list[Piece]) -> None:
        """The next run would empty the sum, so it waits until this one's results are taken."""
        self._daemon.send(run.stop_ns, pieces, last=True)
        newest = self._daemon.drain()
        if newest and newest.frames <= newest.frame:
            why = f"the daemon's sum has {newest.frames:,} of its {newest.frame + 1:,} frames"
            why += ", by a reset or histogram.window"
            self._doubts.add(Doubt(run.start_ns, run.start_ns, why))
        while not self._reporter.publish_sum(run.id):
            self._daemon.drain()
        status = self._status() | {"state": "stopped"}
        self._reporter.publish_status(status)
        doubts = "; ".join(status["doubts"])
        self._ledger.say(f"{run} has ended" + (doubts and f", and its sum is in doubt: {doubts}"))

    # ---- By the clock ----

    def _tick(self) -> None:
        """Every wait calls it."""
        now = time.monotonic()
        if now >= min(self._check_at, self._report_at):
            self._daemon.check()
            self._check_at = time.monotonic() + _CHECK_DAEMON_S
        if now >= self._report_at:
            run = self._framer.run if self._is_reading else None
            self._reporter.publish_news(run.id if run else None, self._status())
            self._report_at = time.monotonic() + self._settings.interval

    def _state(self) -> str:
        if not self._is_reading or not self._daemon.status:
            return "connecting"
        if not self._events.has_caught_up:
            return "replaying"
        return "running" if self._framer.is_open else "stopped" if self._framer.run else "waiting"

    def _status(self) -> dict[str, Any]:
        run = self._framer.run or self._runs.at(self._framer.since_ns)
        doubts = self._doubts.about(run) if run else []
        if n_lost := self._daemon.events_lost:
            doubts.append(f"the daemon has lost {n_lost:,} events")
        daemon = self._daemon.status
        return {
            "state": self._state(),
            "run": run and {"id": run.id, "name": run.name, "job_id": run.job_id},
            "doubts": doubts,
            "lag_messages": self._events.lag,
            "held_bytes": self._framer.held_bytes,
            "counters": self._ledger.counters,
            "daemon": daemon and {key: daemon[key] for key in ("instance", "state", "counters")},
        }
