"""The Kafka bridge's decoding, runs and framing, in simulated time and without a broker."""

import collections
import itertools
import math

import numpy as np
import pytest

pytest.importorskip("confluent_kafka")
pytest.importorskip("streaming_data_types")

from confluent_kafka import TopicPartition
from pixhist.kafka import _runs
from pixhist.kafka._ev44 import Decoder, Detector, Piece
from pixhist.kafka._framer import Framer
from pixhist.kafka._ledger import Ledger
from pixhist.kafka._runs import NEVER, Run, Runs, Stop
from pixhist.kafka._schemas import BadMessageError
from pixhist.kafka._topic import Span, Topic
from streaming_data_types import serialise_6s4t, serialise_ev44, serialise_pl72

pytestmark = pytest.mark.no_sanitizer

FATES = ("events_bad_pixel", "events_other_shard")


@pytest.fixture
def ledger():
    return Ledger(print)


@pytest.mark.parametrize("bins", [16, 2**15 - 1, 2**15, 2**16])
@pytest.mark.parametrize("bin_ns", [1.0, 12.5, 1000.0, 2.0**31 - 1])
def test_each_event_gets_its_pulse_pixel_and_bin(ledger, rng, bins, bin_ns):
    extremes = [-(2**31), -1, 0, 2**31 - 1]
    ids = [*rng.integers(95, 125, 200).tolist(), *extremes, *[110] * 4]
    flights = [*rng.integers(min(2 * bins * bin_ns, 2**31), size=204).tolist(), *extremes]
    message = serialise_ev44("s", 1, [7, 8, 9], [0, 50, 50], flights, ids)
    pieces = Decoder(Detector(20, range(5, 15), bins), ledger, "s", 100, bin_ns).decode(message)

    found = [(p.time_ns, *event) for p in pieces for event in zip(p.pixels, p.words, strict=True)]
    assert found == [
        (7 if index < 50 else 9, id - 100, min(flight // bin_ns, bins) if flight >= 0 else bins)
        for index, (id, flight) in enumerate(zip(ids, flights, strict=True))
        if 105 <= id < 115
    ]
    assert bins < 2 ** (8 * pieces[0].words.itemsize - 1)
    assert ledger.counters["events_bad_pixel"] == sum(not 100 <= id < 120 for id in ids)
    assert len(found) + sum(ledger.counters[name] for name in FATES) == len(ids)


def test_only_a_monitor_may_leave_the_pixel_ids_out(ledger):
    message = serialise_ev44("s", 1, [7], [0], [10, 20], [])
    (piece,) = Decoder(Detector(1, range(1), 16), ledger, None, 1, 10).decode(message)
    assert (piece.pixels.tolist(), piece.words.tolist()) == ([0, 0], [1, 2])
    with pytest.raises(BadMessageError, match="2 flight times and 0 pixel ids"):
        Decoder(Detector(2, range(2), 16), ledger, None, 1, 10).decode(message)


def test_a_damaged_message_is_read_or_refused(ledger, rng):
    decoder = Decoder(Detector(4, range(4), 16), ledger, None, 1, 10)
    samples = [
        (serialise_ev44("s", 1, [7, 8], [0, 1], [10, 20], [1, 2]), decoder.decode),
        (serialise_pl72("job", "file", 1000, 2000), lambda value: _runs.decode(value, 1)),
        (serialise_6s4t("job", stop_time=2000), lambda value: _runs.decode(value, 1)),
    ]
    for sample, decode in samples:
        n_refused = 0
        for _ in range(1500):
            damaged = np.frombuffer(sample, np.uint8).copy()
            damaged[rng.integers(len(sample), size=2)] = rng.choice([0, 1, 4, 127, 128, 255], 2)
            try:
                decode(damaged.tobytes()[: rng.choice([len(sample), rng.integers(len(sample))])])
            except BadMessageError:
                n_refused += 1
        assert 0 < n_refused < 1500


def test_starts_and_stops_make_runs_that_do_not_overlap():
    runs = Runs()
    assert runs.start(Run(10, job_id="a")) and not runs.start(Run(10, job_id="a"))
    assert runs.start(Run(20, 40, job_id="b")) and runs.start(Run(900, job_id="mistake"))
    assert runs.start(Run(50, name="c"))
    assert runs.stop(Stop(30, "", "b")) and runs.stop(Stop(35, "", "b"))
    assert runs.stop(Stop(1000, "c", "")) and not runs.stop(Stop(15, "", "another"))
    found = [run and run.start_ns for run in map(runs.at, [9, 10, 19, 20, 29, 30, 50, 999, 1000])]
    assert found == [None, 10, 10, 20, 20, None, 50, 50, None]


def test_starts_and_stops_may_be_read_in_any_order():
    for order in itertools.permutations(range(5)):
        notices = [Run(start, job_id=str(start), announced_ns=start) for start in (10, 20, 40)]
        notices += [Stop(30, "", "20"), Stop(50, "", "40")]
        runs = Runs()
        for notice in (notices[index] for index in order):
            (runs.stop if isinstance(notice, Stop) else runs.start)(notice)
        assert [runs.at(start).stop_ns for start in (10, 20, 40)] == [20, 30, 50], order


def test_times_are_milliseconds_and_zero_is_when_it_was_sent():
    run = _runs.decode(serialise_pl72("job", "file", 3), 77)
    assert (run.start_ns, run.stop_ns, run.id) == (3_000_000, NEVER, 3)
    assert _runs.decode(serialise_6s4t("job"), 77).stop_ns == 77
    with pytest.raises(BadMessageError, match="no time in milliseconds"):
        _runs.decode(serialise_pl72("job", "file", 1_700_000_000 * 10**9), 77)


class Frames:
    """A sink. An event's word is its pulse's time."""

    def __init__(self):
        self.frames = []

    def begin(self, run):
        pass

    def send(self, time_ns, pieces):
        self.frames.append((time_ns, [word for piece in pieces for word in piece.words.tolist()]))

    def end(self, run, pieces):
        self.send(run.stop_ns, pieces)


@pytest.mark.parametrize(
    ("delay", "room_bytes", "is_late"), [(9, 10**6, False), (40, 10**6, True), (9, 5000, True)]
)
def test_any_order_gives_the_same_sum(ledger, rng, delay, room_bytes, is_late):
    sink = Frames()
    framer = Framer(Runs(Run(100, 400)), sink, ledger, 0, 10, room_bytes)
    pulses = rng.integers(500, size=2000).tolist()
    for now, pulse in sorted((pulse + rng.uniform(0, delay), pulse) for pulse in pulses):
        framer.add(Piece(pulse, np.zeros(1, np.uint32), np.array([pulse])), now, True)
        framer.release(now, math.inf)
        assert framer.held_bytes <= room_bytes
    framer.release(1000, math.inf)
    framer.end()

    wanted = [pulse for pulse in pulses if 100 <= pulse < 400]
    sent = [word for _, words in sink.frames for word in words]
    assert collections.Counter(sent) == collections.Counter(wanted)
    assert ledger.counters["events_outside_run"] == len(pulses) - len(wanted)
    assert framer.held_bytes == 0
    misplaced = sum(word != time_ns for time_ns, words in sink.frames for word in words)
    assert ledger.counters["events_late"] >= misplaced
    assert (ledger.counters["events_late"] > 0) == (misplaced > 0) == is_late
    if not is_late:
        assert [time_ns for time_ns, _ in sink.frames] == [*sorted(set(wanted)), 400]


def test_a_wild_pulse_time_makes_no_others_late(ledger):
    framer = Framer(Runs(Run(0)), Frames(), ledger, 0, 0, 10**6)
    for now, pulse in enumerate([1, 2**62, 2, 3]):
        framer.add(Piece(pulse, np.zeros(1, np.uint32), np.ones(1)), now, True)
        framer.release(now, math.inf)
    assert (ledger.counters["events_late"], framer.held_bytes) == (0, 0)


def test_a_brokers_index_of_times_is_used():
    """The mock cluster has none, so this stands in for a broker's answers."""
    stamps_ms = {0: {5: 10, 6: 20, 7: 30}, 1: {0: 10, 1: 11}, 2: {}}

    class Indexed:
        def open(self, *_):
            return self

        def poll(self, _):
            pass

        def offsets_for_times(self, asked, timeout):
            def first(partition, time_ms):
                return min(
                    (o for o, ms in stamps_ms[partition].items() if ms >= time_ms), default=-1
                )

            return [TopicPartition("t", a.partition, first(a.partition, a.offset)) for a in asked]

    spans = {0: Span(5, 8), 1: Span(0, 2), 2: Span(4, 4)}
    assert Topic(Indexed(), "t").offsets_at(15 * 10**6, spans) == {0: 6, 1: 2, 2: 4}
