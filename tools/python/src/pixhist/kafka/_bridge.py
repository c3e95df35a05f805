"""The bridge's one loop: where to read from, when a run is over, and when to read it again."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, NoReturn, TypeVar

from .._connection import Key
from .._control import CommandError, Control
from . import _runs
from ._client import Cluster
from ._daemon import Daemon, SumLostError
from ._ev44 import Decoder, Piece, first_pulse_ns
from ._framer import Framer
from ._ledger import Ledger
from ._results import Outbox, describe_status, describe_sum
from ._runs import NEVER, Run, Runs, Stop
from ._schemas import BadMessageError
from ._topic import Offsets, Reader, Record, Span, Topic, UnavailableError

Answer = TypeVar("Answer")

_CLOCK_SKEW_NS = 60 * 10**9  # By how much a producer's clock may lag the pulses'.
_PERIOD_NS = 1e9 / 14  # What the bins span by default.
_LOOK_FOR_PARTITIONS_S = 10.0
_RETRY_S = 0.2
_MESSAGES_AT_ONCE = 16


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The command's options."""

    brokers: str
    properties: dict[str, str]
    events: str
    runs: str | None
    results: str | None
    status: str | None
    source: str | None
    name: str | None
    first_id: int
    bin_ns: float | None
    start: Literal["latest", "earliest", "run"]
    hold_ms: float
    hold_mib: int
    interval: float
    to: str
    control: str
    timeout: float
    server_key: Key | None
    key: Key | None


class _Place(NamedTuple):
    """Where to read from, to get the pulses from `since_ns` on."""

    since_ns: int
    offsets: Offsets
    spans: dict[int, Span]
    # The partitions that may have lost some of those pulses, each with its oldest one, if any.
    cut: list[tuple[int, int | None]]


class Bridge:
    """It is the Sink of its own Framer. `cleanup` is given all that must be closed."""

    _framer: Framer
    _decoder: Decoder

    def __init__(self, settings: Settings, ledger: Ledger, cleanup: contextlib.ExitStack) -> None:
        def keep(thing: Answer) -> Answer:
            cleanup.callback(thing.close)  # type: ignore[attr-defined]
            return thing

        self._settings, self._ledger = settings, ledger
        self._hold_s = settings.hold_ms / 1000
        cluster = Cluster(settings.brokers, settings.properties, ledger)
        control = Control(
            settings.control,
            timeout=settings.timeout,
            server_key=settings.server_key,
            key=settings.key,
        )
        keys = settings.server_key, settings.key
        self._daemon = keep(Daemon(settings.to, keep(control), keys, ledger, self._tick))
        topic = Topic(cluster, settings.events)
        self._events = keep(Reader(topic, self._decode_events, self._events_expired))
        self._notices: Reader[Run | Stop] | None = None
        self._runs = Runs() if settings.runs else Runs(Run(0))
        if settings.runs:
            topic = Topic(cluster, settings.runs)
            self._notices = keep(Reader(topic, self._decode_notice, self._notices_expired))
        self._outbox = keep(Outbox(cluster, ledger)) if settings.status else None
        self._name = settings.name or "pixhist"
        self._bin_ns = 0.0
        self._is_reading = False
        self._floor: Offsets = {}  # With --start latest, nothing before these is ever read.
        self._doubts: list[tuple[range, str]] = []  # Pulse times whose runs are not exact, and why.
        self._read_again: set[Run] = set()
        self._beyond_repair: set[Run] = set()
        self._heard = (-1, 0.0)  # The last pulse that was read, and when.
        self._noticed_at = 0.0
        self._lost_before_run = 0
        self._published: object = None
        self._tick_at = self._partitions_at = 0.0

    def serve(self) -> NoReturn:
        if self._notices:
            spans = self._persist(self._notices.topic.spans)
            self._notices.seek({number: span.low for number, span in spans.items()}, spans)
        unfinished = None
        while True:
            try:
                self._start(unfinished)
                while True:
                    self._step()
            except SumLostError as error:
                self._ledger.say(str(error))
                self._ledger.counters["replays"] += self._settings.start != "latest"
                unfinished = self._framer.run if self._framer.is_open else None

    # ---- Where to read from ----

    def _persist(self, question: Callable[[], Answer]) -> Answer:
        while True:
            try:
                return question()
            except UnavailableError as error:
                self._ledger.warn("broker", f"waiting for {self._settings.brokers}: {error}")
                self._tick()
                time.sleep(_RETRY_S)

    def _start(self, unfinished: Run | None) -> None:
        self._attach()
        self._read_notices()
        # A run may be announced before it starts, and then the one before it is still going on.
        run = unfinished or self._runs.begun_by(time.time_ns()) or self._runs.latest
        if self._settings.start == "run" and run:
            self._read_from(self._persist(lambda: self._find(run.start_ns)))
            return
        spans = self._persist(self._events.topic.spans)
        ends = {number: span.high for number, span in spans.items()}
        if self._settings.start == "earliest":
            self._read_from(self._persist(lambda: self._find(0)))
        elif self._settings.start == "run":
            self._ledger.say(f"the broker has no run's start in {self._settings.runs!r}; waiting")
            self._read_from(_Place(NEVER, ends, spans, []))
        else:
            self._floor = ends
            is_over = run and run.stop_ns <= time.time_ns()
            since_ns = 0 if run is None else run.stop_ns if is_over else run.start_ns
            self._read_from(_Place(since_ns, ends, spans, []))
            if run and run.id and not is_over:
                self._doubt(run, "it began before the bridge; --start run would replay it")

    def _attach(self) -> None:
        self._is_reading = False
        self._daemon.attach()
        settings, detector = self._settings, self._daemon.detector
        self._bin_ns = settings.bin_ns or math.ceil(_PERIOD_NS / detector.bins)
        if not settings.name and len(detector.shard) < detector.n_pixels:
            self._name = f"pixhist-{detector.shard.start}"
        self._decoder = Decoder(
            detector, self._ledger, settings.source, settings.first_id, self._bin_ns
        )

    def _find(self, since_ns: int) -> _Place:
        topic = self._events.topic
        spans = topic.spans()
        run = self._runs.begun_by(since_ns)
        # Pulses may be stamped by a clock that is far ahead of the producers' own.
        sent_ns = min(since_ns, run.announced_ns if run else NEVER) - _CLOCK_SKEW_NS
        offsets, cut = topic.offsets_at(sent_ns, spans), []
        for number, span in spans.items():
            floor = self._floor.get(number, 0)
            offsets[number] = max(offsets[number], floor)
            if floor < span.low >= offsets[number]:
                oldest_ns = topic.first_time(number, span, first_pulse_ns)
                if oldest_ns is None or oldest_ns >= since_ns:
                    cut.append((number, oldest_ns))
        return _Place(since_ns, offsets, spans, cut)

    def _read_from(self, place: _Place) -> None:
        detector, room_bytes = self._daemon.detector, self._settings.hold_mib * 2**20
        self._ledger.restart()
        self._events.seek(place.offsets, place.spans)
        self._framer = Framer(
            self._runs, self, self._ledger, place.since_ns, self._hold_s, room_bytes
        )
        self._is_reading, self._published, self._heard = True, None, (-1, time.monotonic())
        self._doubts = []
        ids = [self._settings.first_id + pixel for pixel in (detector.shard[0], detector.shard[-1])]
        self._ledger.say(
            f"reading {self._settings.events!r}, {self._events.lag:,} messages behind: "
            f"ids {ids[0]} to {ids[1]}, in {detector.bins} bins of {self._bin_ns:.10g} ns"
        )
        for number, oldest_ns in place.cut:
            why = f"the broker no longer has partition {number} from before the run's start"
            self._doubts.append((range(place.since_ns, (oldest_ns or time.time_ns()) + 1), why))

    def _replay(self, place: _Place, why: str) -> None:
        self._ledger.say(f"{why}; replaying")
        self._ledger.counters["replays"] += 1
        self._daemon.drain()
        self._attach()
        self._read_from(place)

    def _repair(self, run: Run, why: str) -> bool:
        """Replays from a run whose sum is wrong, unless the new sum would lack even more."""
        if run in self._beyond_repair:
            return False
        place = self._persist(lambda: self._find(run.start_ns))
        if place.cut:
            self._beyond_repair.add(run)
            self._doubt(run, f"{why}, and the broker no longer has all of it")
            return False
        self._replay(place, f"{run}: {why}")
        return True

    def _doubt(self, run: Run, why: str) -> None:
        self._doubts.append((range(run.start_ns, run.start_ns + 1), why))
        if run is self._framer.run:
            self._ledger.say(f"the sum of {run} is not exact: {why}")

    def _doubts_of(self, run: Run | None) -> list[str]:
        if run is None:
            return []
        found = [
            why
            for times, why in self._doubts
            if times.start < max(run.stop_ns, run.start_ns + 1) and run.start_ns < times.stop
        ]
        if n_lost := self._daemon.events_lost - self._lost_before_run:
            found += [f"the daemon has lost {n_lost:,} events"] * (n_lost > 0)
        return list(dict.fromkeys(found))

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
        if n_messages:
            times = range(max(self._framer.passed_ns, 0), max(time.time_ns(), self._heard[0]) + 1)
            self._doubts = [*self._doubts[-1000:], (times, why)]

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
        framer, now = self._framer, time.monotonic()
        for _ in range(_MESSAGES_AT_ONCE):
            pieces = self._events.take()
            if pieces is None:
                self._events.wait()
                break
            self._heard = pieces[-1].time_ns, now
            for piece in pieces:
                framer.add(piece, now)
        has_caught_up = self._events.has_caught_up
        framer.release(now, self._events.horizon_ns if has_caught_up else -1)
        with contextlib.suppress(UnavailableError):
            if has_caught_up:
                self._end_run_if_over(now)
            if now >= self._partitions_at:
                self._partitions_at = now + _LOOK_FOR_PARTITIONS_S
                for reader in filter(None, (self._events, self._notices)):
                    reader.follow_new_partitions()

    def _replay_if_wrong(self, new: Run | None) -> bool:
        """Deals with a start, a stop or events that came after the pulses around them had left."""
        framer = self._framer
        run, missed, framer.missed = framer.run, framer.missed, None
        # Behind a later run, the same events may be missed at each reading. So it gets only one.
        if missed and (missed is run or missed not in self._read_again):
            if missed is not run:
                self._read_again.add(missed)
            if self._repair(missed, "events came after its end"):
                return True
        if run and run.start_ns < run.stop_ns <= framer.newest_ns:
            if self._repair(run, "its stop came after later pulses"):
                return True
        if new and not framer.passed_ns < new.start_ns >= framer.since_ns:
            framer.end()
            place = self._persist(lambda: self._find(new.start_ns))
            self._replay(place, f"pulses of {new} may have come before its start")
            return True
        return False

    def _end_run_if_over(self, now: float) -> None:
        framer = self._framer
        run = framer.run if framer.is_open else self._runs.latest
        if run is None or run.stop_ns == NEVER or framer.holds_pulses_before(run.stop_ns):
            return
        if not framer.is_open and (run is framer.run or run.start_ns < framer.since_ns):
            return
        if framer.passed_ns < run.stop_ns:
            # No pulse shows that the stop has passed, so either clock must, and a silence.
            pulse_ns, heard_at = self._heard
            clock_ns = max(time.time_ns(), pulse_ns + (now - heard_at) * 1e9)
            if (
                clock_ns < run.stop_ns + self._hold_s * 1e9
                or now < max(heard_at, self._noticed_at) + self._hold_s
                or not self._events.is_at_end
                or not self._events.is_surely_at_end()
            ):
                return
        if not framer.is_open:
            framer.begin(run)  # It had no pulse, and its sum is empty.
        framer.end()

    # ---- The Framer's sink ----

    def begin(self, run: Run) -> None:
        self._daemon.begin(run.id)
        self._lost_before_run = self._daemon.events_lost
        if run.id:
            self._ledger.say(f"{run} begins")
        for why in self._doubts_of(run):
            self._ledger.say(f"the sum of {run} may not be exact: {why}")

    def send(self, time_ns: int, pieces: list[Piece]) -> None:
        self._daemon.send(time_ns, pieces)

    def end(self, time_ns: int, pieces: list[Piece]) -> None:
        """The next run would empty the sum, so it waits until this one's results are taken."""
        self._daemon.send(time_ns, pieces, last=True)
        self._daemon.drain()
        while not self._publish_sum():
            self._daemon.drain()
        self._publish_status("stopped")
        doubts = "; ".join(self._doubts_of(self._framer.run))
        self._ledger.say(f"{self._framer.run} has ended" + (doubts and f", in doubt: {doubts}"))

    # ---- Results ----

    def _tick(self) -> None:
        """Does what is due by the clock. Every wait calls it."""
        if time.monotonic() < self._tick_at:
            return
        self._daemon.check()
        settings, status = self._settings, self._daemon.status
        if self._outbox and settings.status and self._outbox.is_clear(settings.status):
            if status and settings.results and self._outbox.is_clear(settings.results):
                news = status["counters"]["frames_published"], status["config"]
                if self._is_reading and news != self._published and self._publish_sum():
                    self._published = news
            self._publish_status(self._state())
        self._tick_at = time.monotonic() + settings.interval

    def _publish_sum(self) -> bool:
        """False if the daemon did not answer."""
        run, topic = self._framer.run, self._settings.results
        if not (self._outbox and topic and run):
            return True
        try:
            messages = describe_sum(self._daemon.control, self._name, run.id, self._bin_ns)
        except CommandError as error:
            if self._daemon.status and self._daemon.status["counters"]["frames_published"]:
                self._ledger.count("results_failed", 1, f"the daemon gave no results: {error}")
            return True
        except TimeoutError as error:
            self._ledger.warn("results", f"the daemon gave no results: {error}; see --timeout")
            return False
        for message in messages:
            self._outbox.put(topic, self._name, message)
        return True

    def _state(self) -> str:
        if not self._is_reading or not self._daemon.status:
            return "connecting"
        if not self._events.has_caught_up:
            return "replaying"
        return "running" if self._framer.is_open else "stopped" if self._framer.run else "waiting"

    def _publish_status(self, state: str) -> None:
        if not (self._outbox and self._settings.status):
            return
        run = self._framer.run if self._is_reading else None
        daemon = self._daemon.status
        status = {
            "state": state,
            "run": run and {"id": run.id, "name": run.name, "job_id": run.job_id},
            "doubts": self._doubts_of(run),
            "lag_messages": self._events.lag,
            "held_bytes": self._framer.held_bytes if self._is_reading else 0,
            "counters": self._ledger.counters,
            "daemon": daemon and {key: daemon[key] for key in ("instance", "state", "counters")},
        }
        message = describe_status(self._name, self._settings.interval, status)
        self._outbox.put(self._settings.status, self._name, message)
