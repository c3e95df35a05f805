"""`python -m pixhist kafka` between a cluster and a daemon. harness/kafka.py says which cluster."""

import contextlib
import itertools
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pixhist
import pytest
import zmq
from harness import BINS, COLUMNS, PIXELS, ROWS, Events, Process, open_socket, program, wait_until
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("confluent_kafka")
pytest.importorskip("streaming_data_types")

from harness.kafka import Facility
from pixhist.kafka._results import _describe_sum
from streaming_data_types import (
    deserialise_da00,
    serialise_6s4t,
    serialise_ev44,
    serialise_f144,
    serialise_pl72,
)

pytestmark = pytest.mark.no_sanitizer  # Only Python is under test.

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENT = {"PYTHONPATH": str(ROOT / "tools/python/src"), "OPENBLAS_NUM_THREADS": "1"}
COMMAND = [sys.executable, "-m", "pixhist", "kafka"]
# A frame is one message, which no timeout can cut short.
SUMMING = {"histogram.window": 0, "frames.timeout_ms": 100, "compute.threads": 1}
BIN_NS = 1000
PERIOD_MS = 70


class Source:
    """Makes pulses, numbered from a time shortly before now, and remembers their histograms."""

    def __init__(self, rng):
        self._rng = rng
        self._origin_ms = time.time_ns() // 10**6 - 50_000
        self._pulses = {}

    def ms(self, pulse):
        return self._origin_ms + pulse * PERIOD_MS

    def message(self, pulse, n_events=50):
        pixels = self._rng.integers(PIXELS, size=n_events)
        flights = self._rng.integers(BINS * BIN_NS, size=n_events)
        counts = self._pulses.setdefault(pulse, np.zeros((PIXELS, BINS), np.int64))
        np.add.at(counts, (pixels, flights // BIN_NS), 1)
        return serialise_ev44("bank", 1, [self.ms(pulse) * 10**6], [0], flights, pixels + 1)

    def messages(self, pulses):
        return [self.message(pulse) for pulse in pulses for _ in range(3)]

    def start(self, job, pulse):
        return serialise_pl72(job, "file.nxs", self.ms(pulse), run_name=job)

    def stop(self, job, pulse):
        return serialise_6s4t(job, stop_time=self.ms(pulse))

    def sum(self, pulses):
        return sum(self._pulses.get(pulse, 0) for pulse in pulses)


@pytest.fixture
def source(rng):
    return Source(rng)


@pytest.fixture
def facility():
    with contextlib.closing(Facility()) as facility:
        yield facility


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(SUMMING)


@pytest.fixture
def start_bridge(facility, start_daemon):  # So that the bridges stop first.
    with contextlib.ExitStack() as cleanup:

        def start(daemon, *options, start="run", runs=True, hold_ms=50):
            words = ["--brokers", facility.cluster.brokers, "--events", facility.events]
            words += ["--results", facility.results, "--interval", 0.1, "--hold-ms", hold_ms]
            words += ["--to", daemon.ingest[0], "--control", daemon.control, "--bin-ns", BIN_NS]
            words += ["--start", start, *["--runs", facility.runs] * runs]
            return cleanup.enter_context(Process([*COMMAND, *words, *options], ENVIRONMENT))

        yield start


def wait_for_sum(daemon, expected, last=None):
    def probe():
        if not daemon.counters()["frames_published"]:
            return None
        found = daemon.snapshot()
        return np.array_equal(found.valid, expected) and last in (None, found.last) and [found]

    return wait_until(probe, "the exact sum")[0]


def final_image(facility, source, first_pulse, expected, name="pixhist"):
    def is_final(result):
        return (
            result["last"].data
            and result["run"].data == source.ms(first_pulse)
            and np.array_equal(result["signal"].data, expected.sum(axis=1).reshape(ROWS, COLUMNS))
        )

    return facility.result(is_final, name)


def test_a_pulse_is_a_frame_and_a_run_is_a_sum(facility, source, start_daemon, start_bridge, rng):
    daemon = start_daemon(SUMMING | {"maps.windows": ["fast:0..9", "slow:100.."]})
    cubes = daemon.subscribe("cube")
    messages = source.messages(range(30))
    # Each moves by up to some pulses.
    order = np.argsort(np.arange(len(messages)) + rng.uniform(0, 12, len(messages)))
    facility.scatter([messages[index] for index in order], rng)
    facility.put(facility.runs, source.start("a", 2), source.stop("a", 12))
    facility.put(facility.runs, source.start("b", 15), source.start("c", 20), source.stop("c", 28))
    start_bridge(daemon, start="earliest")

    for pulses in (range(2, 12), range(15, 20), range(20, 28)):
        for frame, pulse in enumerate([*pulses, pulses.stop]):
            cube = cubes.receive()
            assert (cube.run, cube.frame) == (source.ms(pulses.start), frame)
            assert (cube.time_ns, cube.last) == (source.ms(pulse) * 10**6, pulse == pulses.stop)
            assert cube.data.sum() == 150 * (pulse in pulses)
        expected = source.sum(pulses)
        image = final_image(facility, source, pulses.start, expected)
    assert_array_equal(daemon.snapshot().valid, expected)

    assert (image["signal"].axes, image["signal"].unit) == (["row", "column"], "counts")
    assert_array_equal(image["column"].data, range(COLUMNS))
    for window, bins in [("fast", slice(10)), ("slow", slice(100, None))]:
        found = facility.result(name=f"pixhist/map/{window}")["signal"].data
        assert_array_equal(found.ravel(), expected[:, bins].sum(axis=1))
    spectrum = facility.result(name="pixhist/spectrum")
    assert_array_equal(spectrum["signal"].data, expected.sum(axis=0))
    assert (spectrum["signal"].axes, spectrum["time_of_flight"].unit) == (["time_of_flight"], "ns")
    assert_allclose(spectrum["time_of_flight"].data, np.arange(BINS + 1) * BIN_NS)
    status = facility.status(events_outside_run=7 * 150)
    assert (status["state"], status["run"]["name"], status["doubts"]) == ("stopped", "c", [])
    counters = status["counters"]
    assert (counters["events_sent"], counters["events_late"]) == (23 * 150, 0)

    daemon.set({"calibration.scale": 0.5, "calibration.unit": "angstrom"})
    spectrum = facility.result(lambda found: "value" in found, "pixhist/spectrum")
    assert spectrum["value"].unit == "angstrom"
    assert_allclose(np.diff(spectrum["value"].data), 0.5)


def test_the_other_results_are_no_older_than_the_image(daemon):
    """So an image that is a run's last vouches for them."""
    numbers = itertools.count()

    class Growing(pixhist.Control):
        def get(self, topic):
            daemon.send(Events.of([[0]] * PIXELS).encode(run=1, frame=(number := next(numbers))))
            daemon.wait_for(frames_published=number + 1)
            return super().get(topic)

    with Growing(daemon.control) as control:
        messages = map(deserialise_da00, _describe_sum(control, "px", 1, 1.0))
    frames = [own.data for message in messages for own in message.data if own.name == "frame"]
    assert frames[-1] == min(frames) < max(frames)


def test_late_events_are_binned_and_bad_messages_skipped(facility, source, daemon, start_bridge):
    facility.put(facility.events, source.message(0))
    bridge = start_bridge(daemon, "--source", "bank", start="latest", runs=False)
    bridge.wait_for_line("reading")
    facility.put(facility.events, source.message(1), source.message(3))
    facility.status(frames_sent=2)
    when = [source.ms(4) * 10**6]
    bad = [
        None,
        b"no flatbuffer",
        source.message(100)[:60],
        serialise_ev44("bank", 1, when, [0], [1, 2], [1]),
        serialise_ev44("bank", 1, when, [5], [1, 2], [1, 2]),
    ]
    other = [serialise_ev44("monitor", 1, when, [0], [1], [1]), serialise_f144("motor", 1.0, 1)]
    odd = serialise_ev44("bank", 1, when, [0], [1, 1, -1, BINS * BIN_NS], [0, PIXELS + 1, 1, 1])
    facility.put(facility.events, *bad, *other, odd, partition=1)
    facility.status(frames_sent=3)
    facility.put(facility.events, source.message(1, 7), source.message(2, 4), partition=2)

    wait_for_sum(daemon, source.sum([1, 2, 3]))
    counters = facility.status(events_sent=113)["counters"]
    assert (counters["messages_bad"], counters["messages_ignored"]) == (5, 2)
    assert (counters["events_late"], counters["events_bad_pixel"]) == (11, 2)
    assert daemon.counters()["events_out_of_range"] == 2
    assert f"skipped offset 0 of '{facility.events}', partition 1" in bridge.log


def test_a_restarted_bridge_or_daemon_replays_the_run(
    facility, source, start_daemon, start_bridge, folder, rng
):
    daemon = start_daemon(SUMMING | {"ingest.bind": [f"shm://{folder}/shm"]})
    facility.put(facility.runs, source.start("old", 0), source.start("now", 5))
    facility.scatter(source.messages(range(30)), rng)
    bridge = start_bridge(daemon)
    wait_for_sum(daemon, source.sum(range(5, 30)))
    bridge.kill()
    facility.scatter(source.messages(range(30, 40)), rng)
    bridge = start_bridge(daemon)
    assert wait_for_sum(daemon, source.sum(range(5, 40))).frames == 35

    daemon.kill()
    facility.scatter(source.messages(range(40, 60)), rng)
    # The next run begins while the daemon is away, and the first still gets its results.
    facility.put(facility.runs, source.stop("now", 50), source.start("next", 55))
    daemon.start()
    assert final_image(facility, source, 5, source.sum(range(5, 50)))["frames"].data == 46
    wait_for_sum(daemon, source.sum(range(55, 60)))
    assert "the daemon has restarted" in bridge.log
    assert facility.status()["doubts"] == []


def test_a_frame_lost_on_the_way_is_replayed(facility, source, daemon, start_bridge, folder):
    facility.put(facility.runs, source.start("a", 0))
    facility.put(facility.events, *source.messages(range(5)))
    with open_socket(zmq.PULL) as relay:
        relay.bind(f"ipc://{folder}/relay")
        bridge = start_bridge(daemon, "--to", f"ipc://{folder}/relay")
        numbers = itertools.count()

        def has_all():
            if relay.poll(10) and (message := relay.recv()) and next(numbers) != 2:
                daemon.send(message)
            return daemon.counters()["events_binned"] == (4 + 5) * 150

        wait_until(has_all, "the replay")
    wait_for_sum(daemon, source.sum(range(5)))
    assert "frames were lost on the way" in bridge.log


def test_the_sum_does_not_depend_on_when_a_message_comes(facility, source, daemon, start_bridge):
    bridge = start_bridge(daemon)
    bridge.wait_for_line("reading")
    assert "no run's start" in bridge.log
    facility.put(facility.events, *source.messages(range(10)))
    facility.status(events_outside_run=1500)
    facility.put(facility.runs, source.start("a", 2))  # After its first pulses.
    wait_for_sum(daemon, source.sum(range(2, 10)))
    facility.put(facility.runs, source.stop("a", 6))  # After later pulses.
    final_image(facility, source, 2, source.sum(range(2, 6)))
    facility.put(facility.events, source.message(3), partition=1)  # After the run's end.
    final_image(facility, source, 2, source.sum(range(2, 6)))
    facility.put(facility.runs, source.start("b", 8))
    wait_for_sum(daemon, source.sum(range(8, 10)))
    facility.put(facility.events, source.message(4), partition=2)  # During the next run.
    final_image(facility, source, 2, source.sum(range(2, 6)))
    wait_for_sum(daemon, source.sum(range(8, 10)))
    facility.put(facility.runs, source.start("empty", 20), source.stop("empty", 21))
    final_image(facility, source, 20, np.zeros((PIXELS, BINS)))


def test_it_says_when_the_broker_lacks_some_of_the_run(facility, source, daemon, start_bridge):
    facility.put(facility.runs, source.start("a", 5))
    facility.put(facility.events, *(source.message(pulse) for pulse in range(20)))
    facility.cluster.delete_before(facility.events, 0, 3)
    bridge = start_bridge(daemon)
    assert facility.status(events_sent=15 * 50)["doubts"] == []

    facility.cluster.delete_before(facility.events, 0, 8)
    daemon.kill()
    daemon.start()
    wait_for_sum(daemon, source.sum(range(8, 20)))
    bridge.wait_for_line("run 'a'.* the broker no longer has")
    assert "no longer has" in facility.status(lambda status: status["doubts"])["doubts"][0]

    facility.put(facility.runs, source.stop("a", 15))  # Too late, and no replay can mend it.
    bridge.wait_for_line("run 'a'.* has ended.* its stop came after later pulses")

    facility.put(facility.runs, source.start("b", 30))
    facility.put(facility.events, source.message(30))
    assert facility.status(lambda status: status["run"]["name"] == "b")["doubts"] == []


def test_a_run_joined_halfway_or_reset_is_in_doubt(facility, source, daemon, start_bridge):
    facility.put(facility.runs, source.start("a", 0))
    facility.put(facility.events, source.message(0))
    start_bridge(daemon, start="latest").wait_for_line("reading")
    facility.put(facility.events, source.message(1), source.message(2))
    assert "began before the bridge" in facility.status(frames_sent=2)["doubts"][0]
    facility.put(facility.runs, source.start("b", 2))
    final_image(facility, source, 0, source.sum([1]))
    wait_for_sum(daemon, source.sum([2]))
    assert facility.status(lambda status: status["run"]["name"] == "b")["doubts"] == []

    daemon.reset()
    facility.put(facility.runs, source.stop("b", 3))
    assert "has 1 of its 2 frames" in facility.status(lambda status: status["doubts"])["doubts"][0]


def test_two_shards_equal_one_daemon(facility, source, start_daemon, start_bridge, rng):
    split = PIXELS // 3
    shares = [{"detector.pixel_count": split}, {"detector.first_pixel": split}]
    daemons = [start_daemon(SUMMING | share) for share in shares]
    facility.put(facility.runs, source.start("a", 0))
    start_bridge(daemons[0])
    # Most pulses have events for one shard alone.
    facility.scatter([source.message(pulse, 1) for pulse in range(20)], rng)
    facility.status(name="pixhist-0", frames_sent=20)
    start_bridge(daemons[1])
    facility.scatter(source.messages(range(20, 30)), rng)
    facility.put(facility.runs, source.stop("a", 30))

    expected = source.sum(range(30))
    for first, pixels in [(0, slice(split)), (split, slice(split, None))]:
        own = np.zeros_like(expected)
        own[pixels] = expected[pixels]
        final_image(facility, source, 0, own, f"pixhist-{first}")
    with pixhist.Control([daemon.control for daemon in daemons]) as control:
        joined = control.snapshot()
    assert_array_equal(joined.valid, expected)
    assert joined.complete
    assert [daemon.counters()["events_foreign"] for daemon in daemons] == [0, 0]


def test_an_outage_of_the_broker_loses_nothing(facility, source, daemon, start_bridge, rng):
    facility.put(facility.runs, source.start("a", 0))
    bridge = start_bridge(daemon)
    facility.scatter(source.messages(range(10)), rng)
    facility.status(events_sent=1)
    with facility.cluster.outage():
        facility.scatter(source.messages(range(8, 25)), rng, flush=False)
        facility.put(facility.runs, source.stop("a", 20), flush=False)
        bridge.wait_for_line("Kafka: .*(down|refused|Disconnected)")
    final_image(facility, source, 0, source.sum(range(20)))
    assert_array_equal(daemon.snapshot().valid, source.sum(range(20)))


def test_memory_is_bounded_while_the_daemon_is_stuck(facility, daemon, start_bridge):
    """120 MB of events are compressed so well that even the mock cluster keeps them all."""
    n_events, n_pulses = 100_000, 150
    small = ["-X", "queued.max.messages.kbytes=1024", "-X", "fetch.message.max.bytes=1000"]
    bridge = start_bridge(daemon, "--hold-mib", 4, *small, start="earliest", runs=False)
    facility.put(facility.events, serialise_ev44("bank", 1, [0], [0], [], []))
    daemon.wait_for(frames_published=1)
    before = bridge.memory_bytes("VmHWM")
    daemon.signal(signal.SIGSTOP)
    ones = np.ones(n_events, np.int32)
    messages = (
        serialise_ev44("bank", 1, [pulse + 1], [0], ones, ones) for pulse in range(n_pulses)
    )
    facility.put(facility.events, *messages)
    bridge.wait_for_line("waiting for .* to take events")
    facility.status(lambda status: status["daemon"] is None and status["lag_messages"])
    daemon.signal(signal.SIGCONT)
    assert daemon.wait_for(frames_published=n_pulses + 1)["events_binned"] == n_events * n_pulses
    assert bridge.memory_bytes("VmHWM") - before < 60e6


def test_messages_that_expire_unread_are_counted(facility, source, daemon, start_bridge):
    facility.put(facility.runs, source.start("a", 0))
    bridge = start_bridge(daemon)
    facility.put(facility.events, source.message(0))
    facility.status(frames_sent=1)
    bridge.signal(signal.SIGSTOP)
    # More than the one fetch that may be under way can bring.
    facility.put(facility.events, *(source.message(pulse, 12_000) for pulse in range(1, 21)))
    facility.cluster.delete_before(facility.events, 0, 19)
    bridge.signal(signal.SIGCONT)
    status = facility.status(lambda status: status["doubts"] and not status["lag_messages"])
    assert status["counters"]["messages_received"] + status["counters"]["messages_expired"] == 21
    assert "no longer has" in status["doubts"][0]


def test_a_pulse_that_exceeds_a_slot_is_binned_whole(facility, source, daemon, start_bridge):
    facility.put(facility.events, *(source.message(0, 100_000) for _ in range(2)))
    bridge = start_bridge(daemon, start="earliest", runs=False)
    assert wait_for_sum(daemon, source.sum([0])).frames == 2
    assert "raise the daemon's frames.slot_mib" in bridge.log


def test_a_daemon_that_would_misread_the_words_is_refused(start_daemon, start_bridge):
    bridge = start_bridge(start_daemon({"events.reverse": True}))
    bridge.wait(1)
    assert "the daemon has events.reverse" in bridge.log


@pytest.mark.parametrize(
    ("options", "status", "complaint"),
    [
        (["--start", "run"], 64, "--start run needs --runs"),
        (["--results", "a b"], 64, "is not 1 to 249 of"),
        (["--to", "udp://127.0.0.1:9"], 1, "UDP can lose events"),
        (["--properties", "bad"], 64, "bad:2: a property is KEY=VALUE"),
        (["--properties", "saved"], 1, 'No such configuration property: "no.such"'),
        (["-X", "auto.offset.reset=latest"], 1, "the bridge sets auto.offset.reset itself"),
        (["--name", "without-the-library"], 1, "pip install 'pixhist[kafka]'"),
    ],
)
def test_a_mistake_is_named(facility, folder, options, status, complaint):
    (folder / "bad").write_text("a=b\nsasl.password hunter2\n")
    (folder / "saved").write_bytes(b"\xef\xbb\xbf# Title\r\n\r\nno.such = 1\r\n")
    if "without-the-library" in options:
        (folder / "confluent_kafka.py").write_text("raise ImportError('no confluent_kafka')")
    words = ["--brokers", facility.cluster.brokers, "--events", facility.events]
    words += ["--to", f"ipc://{folder}/ingest", "--control", f"ipc://{folder}/control"]
    done = subprocess.run(
        [*COMMAND, *words, *options],
        env=ENVIRONMENT,
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == status
    assert complaint in done.stderr
    assert "hunter2" not in done.stderr and "Traceback" not in done.stderr


def test_the_benchmark_finds_every_bin_right():
    load = ["--pulses=3", "--pulse-messages=4", "--rows=4", "--columns=5", "--bins=512"]
    command = [sys.executable, ROOT / "tools/bench/kafka_bridge.py", *load]
    with Process([*command, f"--bin={program('pixhistd').parent}"], ENVIRONMENT) as benchmark:
        benchmark.wait(timeout=120)
        assert "148,800" in benchmark.log and "Every bin agrees." in benchmark.log
