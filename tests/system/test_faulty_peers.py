"""Peers that stall, die, restart or send too much harm nobody else; a stop loses no frame."""

import itertools
import re
import resource
import sys
from pathlib import Path

import pytest
from harness import (
    BY_PIXEL,
    Events,
    Process,
    assert_ledger,
    free_tcp_endpoint,
    header,
    histogram,
    streaming,
    wait_until,
)

MIB = 2**20
SHORT = {"frames.timeout_ms": 100}
NO_SEARCH = {"peaks.last_bin": 15}  # Or next to none: for tests that only need large messages.

ENDLESS_FRONT_END = """
import itertools, sys
from harness import MORE, FrontEnd, header
front_end = FrontEnd(sys.argv[1], sndhwm=2)
for frame in itertools.count():
    for part, flags in enumerate([MORE, 0]):
        start = header(frame=frame, part=part, flags=flags, event_count=2**16)
        front_end.send(start + bytes(2**17))
"""


def send_until_published(front_end, peaks, message):
    """A sender learns late that its connection was cut, and loses what it sent meanwhile."""
    return wait_until(lambda: front_end.send(message) or peaks.poll(0.1), "the frame")


@pytest.mark.parametrize(
    "topic, own_topic, bins, n_frames",
    [
        pytest.param("hist/0", "hist/1", 65_536, 400, marks=pytest.mark.no_sanitizer),  # Too slow.
        ("cube", "exposure", 16, 5000),
    ],
    ids=["publish", "bulk"],
)
def test_a_stuck_subscriber_loses_only_its_own_messages(
    start_daemon, topic, own_topic, bins, n_frames
):
    shape = {"detector.rows": 1, "detector.columns": 2, "detector.bins": bins}
    daemon = start_daemon(NO_SEARCH | shape | {"histogram.mode": "block"})
    stuck = daemon.subscribe(topic, rcvhwm=1)
    healthy = daemon.subscribe(topic, own_topic)
    for first in range(0, n_frames, 20):
        frames = list(range(first, first + 20))
        daemon.send(*(header(frame=frame) for frame in frames))
        assert [result.sequence for result in healthy.take(40) if result.topic == topic] == frames

    later_frames, results = itertools.count(n_frames), []

    def has_caught_up():
        """Until its queue has room again, it loses the later frames too."""
        results.extend(stuck.drain())
        daemon.send(header(frame=next(later_frames)))
        return results and results[-1].frame >= n_frames

    wait_until(has_caught_up, "a later frame")
    assert 2 <= sum(result.frame < n_frames for result in results) < n_frames
    assert all(result.sequence == result.frame for result in results)


@pytest.mark.no_sanitizer
def test_a_stuck_subscriber_holds_bounded_memory(start_daemon):
    daemon = start_daemon({"detector.rows": 1, "detector.columns": 1, "detector.bins": 65_536})
    daemon.subscribe("hist/0", rcvhwm=1)

    def memory_after(frames):
        daemon.send(*(header(frame=frame, pixel_count=1) for frame in frames))
        daemon.settle()
        return daemon.memory_bytes()

    full = memory_after(range(400))
    assert memory_after(range(400, 1000)) - full < 30 * MIB  # Of 300 MiB published.


def test_a_large_detectors_queue_is_bounded_in_bytes_and_says_when_it_is_short(start_daemon):
    daemon = start_daemon({"detector.rows": 512, "detector.columns": 512, "detector.bins": 16})
    daemon.subscribe(*(f"hist/{pixel}" for pixel in range(64)))
    largest = 512 * 512 * (16 * 3 * 4 + 1)  # map/mean with 16 windows and a calibration.
    daemon.wait_for_line(f"publish.queue: a queue holds {4096 * MIB // largest} messages")


def test_a_queue_is_as_long_as_publish_queue_says(start_daemon):
    shape = {"detector.rows": 1, "detector.columns": 1, "detector.bins": 65_536}
    daemon = start_daemon(shape | {"publish.queue": 6})
    stuck = daemon.subscribe("sum/all", rcvhwm=1)
    daemon.send(*(header(frame=frame, pixel_count=1) for frame in range(40)))
    daemon.settle()
    assert [result.frame for result in stuck.take(6)] == list(range(6))
    assert len(stuck.drain()) <= 6  # The two ends of the connection hold a few more.


def test_a_slow_subscribers_queue_holds_two_frames_of_every_topic(start_daemon):
    shape = {"detector.rows": 8, "detector.columns": 8, "detector.bins": 65_536}
    daemon = start_daemon(NO_SEARCH | shape)
    topics = ["peaks", *(f"hist/{pixel}" for pixel in range(64))]
    slow = daemon.subscribe(*topics, rcvhwm=1)
    # ZeroMQ reports progress to a sender only now and then, so the queue's history matters.
    for frames in ([0], [1, 2], [3, 4]):
        daemon.send(*(header(frame=frame, pixel_count=64) for frame in frames))
        daemon.settle()
        found = {(result.topic, result.frame) for result in slow.take(len(frames) * len(topics))}
        assert found == {(topic, frame) for topic in topics for frame in frames}


def test_a_killed_front_end_is_counted_and_its_successor_is_followed(start_daemon, rng):
    daemon = start_daemon(SHORT | {"ingest.queue": 4}, tcp=True)
    command = [sys.executable, "-c", ENDLESS_FRONT_END, daemon.ingest[0]]
    with Process(command, cwd=Path(__file__).parent) as front_end:
        daemon.wait_for(frames_published=20)
        front_end.kill()
    daemon.wait_for(connections_lost=1)
    daemon.wait_for_line("connections_lost")

    peaks = daemon.subscribe("peaks")
    events = Events.random(rng)
    daemon.send(events.encode(run=1))
    result = peaks.until(lambda result: result.run == 1)[-1]
    assert (result.frame, result.complete) == (0, True)
    histogram(events).assert_totals(result)
    counters = daemon.settle()
    assert counters["messages_malformed"] == 0 and counters["connections_lost"] == 1


@pytest.mark.parametrize("tcp", [True, False], ids=["tcp", "ipc"])
@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_live_peers_carry_on_with_a_restarted_daemon(start_daemon, rng, ending, tcp):
    daemon = start_daemon(SHORT, tcp=tcp)
    peaks, front_end = daemon.subscribe("peaks"), daemon.front_end()
    events = Events.random(rng)
    front_end.send(events.encode(frame=0))
    before = peaks.receive()

    getattr(daemon, ending)()
    daemon.start()
    # A ZeroMQ subscriber renews its subscriptions only while it is being read.
    wait_until(lambda: not peaks.poll() and "peaks" in daemon.status()["topics"])
    after = send_until_published(front_end, peaks, events.encode(frame=1))
    assert (after.frame, after.complete, after.sequence) == (1, True, 0)
    assert after.instance != before.instance
    histogram(events).assert_totals(after)


def test_ingest_connect_finds_a_detector_that_comes_late_and_comes_back(start_daemon, rng):
    endpoint = free_tcp_endpoint()
    daemon = start_daemon({"ingest.connect": [endpoint]})
    peaks = daemon.subscribe("peaks")
    left, right = Events.random(rng).modules(8)
    for frame in range(3):
        with daemon.front_end(bind=endpoint) as detector:
            detector.send(left.encode(frame=frame))
            daemon.send(right.encode(frame=frame))
            result = peaks.receive()
            assert (result.frame, result.complete) == (frame, True)
        daemon.wait_for(connections_lost=frame + 1)
    assert_ledger(daemon.settle(), events_binned=6 * len(left), connections_lost=3)


@pytest.mark.parametrize("side", ["bind", "connect"])
def test_an_oversize_message_cuts_its_connection_which_then_comes_back(start_daemon, rng, side):
    endpoint = free_tcp_endpoint()
    daemon = start_daemon({"ingest.bind": [], f"ingest.{side}": [endpoint]})
    peaks = daemon.subscribe("peaks")
    front_end = daemon.front_end(bind=endpoint if side == "connect" else None)
    events = Events.random(rng)
    for frame in range(2):
        front_end.send(bytes(MIB + 1))
        daemon.wait_for(connections_lost=frame + 1)
        assert send_until_published(front_end, peaks, events.encode(frame=frame)).frame == frame
    daemon.wait_for_line("connections_lost.*slot_mib")


@pytest.mark.no_sanitizer
def test_a_message_larger_than_the_memory_cap_harms_nothing(start_daemon, rng):
    settings = {"compute.backend": "cpu", "compute.threads": 1}
    daemon = start_daemon(settings, tcp=True, wrapper=["prlimit", f"--data={256 * MIB}"])
    peaks = daemon.subscribe("peaks")
    left, right = Events.random(rng).modules(8)
    daemon.send(left.encode())
    daemon.front_end().socket.send(bytes(1024 * MIB), copy=False)
    daemon.wait_for(connections_lost=1)

    daemon.send(right.encode())
    assert peaks.receive().complete
    assert daemon.memory_bytes("VmHWM") < 128 * MIB


@pytest.mark.no_sanitizer
def test_an_exposure_without_memory_is_counted_and_the_frames_go_on(start_daemon, rng):
    settings = {"compute.backend": "cpu", "compute.threads": 1, "histogram.mode": "block"}
    settings |= {"detector.rows": 32, "detector.columns": 32, "detector.bins": 65536}
    daemon = start_daemon(settings | SHORT | NO_SEARCH, wrapper=["prlimit", f"--data={400 * MIB}"])
    peaks, _ = daemon.subscribe("peaks"), daemon.subscribe("exposure")
    for frame in range(2):
        daemon.send(Events.random(rng).encode(frame=frame))
        assert peaks.receive().frame == frame
    daemon.wait_for(topics_refused=2)
    daemon.wait_for_line("exposure.*512 MiB")


@pytest.mark.no_sanitizer
def test_regions_without_memory_are_counted_and_the_frames_go_on(start_daemon, rng):
    settings = {"compute.backend": "cpu", "compute.threads": 1, "detector.bins": 65536}
    daemon = start_daemon(settings | SHORT | NO_SEARCH)
    peaks = daemon.subscribe("peaks")
    topics = [f"sum/0-{row},0-{column}" for row in range(2) for column in range(4)]
    topics += [f"hist/{'0' * zeros}{pixel}" for zeros in range(7) for pixel in range(8)]
    _ = daemon.subscribe(*topics)
    used = 1024 * int(
        re.search(r"VmData:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1]
    )
    resource.prlimit(daemon.pid, resource.RLIMIT_DATA, (used + 32 * MIB,) * 2)
    for frame in range(2):
        daemon.send(Events.random(rng).encode(frame=frame))
        assert peaks.receive().frame == frame
    daemon.wait_for(topics_refused=2 * len(topics))
    daemon.wait_for_line("topics_refused.*64 MiB")


def test_sigterm_publishes_the_open_frames(start_daemon, rng):
    daemon = start_daemon({"frames.ring": 4, "frames.timeout_ms": 60_000})
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng)
    left = events.within(range(8))
    daemon.send(left.encode(frame=0), events.encode(frame=1), left.encode(frame=3))
    daemon.wait_for_sent()
    daemon.send(left.encode(frame=4))  # Its lane waits for room.
    daemon.stop()

    results = peaks.take(3)
    assert [(own.frame, own.complete) for own in results] == [(0, False), (1, True), (3, False)]
    for sent, result in zip([left, events, left], results, strict=True):
        histogram(sent).assert_totals(result)


def test_sigterm_does_not_take_a_waiting_lanes_backlog_for_a_jump(start_daemon, rng):
    daemon = start_daemon({"frames.ring": 2, "frames.timeout_ms": 60_000})
    left = Events.random(rng).within(range(8))
    daemon.send(*(left.encode(frame=frame) for frame in range(12)))
    daemon.wait_for(messages_received=2)
    daemon.stop()
    assert "stopped after 2 frames" in daemon.log
    assert "jumped ahead" not in daemon.log


@pytest.mark.parametrize("overload", ["block", "drop"])
def test_sigterm_under_load_publishes_whole_messages_to_the_end(start_daemon, rng, overload):
    daemon = start_daemon({"ingest.overload": overload, "ingest.queue": 4}, lanes=2, tcp=True)
    peaks = daemon.subscribe("peaks", rcvhwm=0)
    events = Events.random(rng, per_pixel=10_000)
    left, right = events.modules(8)
    with (
        streaming(daemon.front_end(0, sndhwm=4), lambda n: left.encode(BY_PIXEL, frame=n)),
        streaming(daemon.front_end(1, sndhwm=4), lambda n: right.encode(BY_PIXEL, frame=n)),
    ):
        n_published = daemon.wait_for(frames_published=30)["frames_published"]
        daemon.stop()

    results = peaks.take(n_published) + peaks.drain()
    assert [result.sequence for result in results] == list(range(len(results)))
    totals = histogram(events).valid.sum(axis=1)
    for result in results:
        assert (result.valid == totals * result.frames_present).all()
