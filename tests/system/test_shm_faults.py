"""Senders that misuse shared memory. Each costs only its own pixels, and its memory comes back."""

import contextlib
import fcntl
import mmap
import os
import socket
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import (
    BY_PIXEL,
    COUNTED,
    LAYOUTS,
    MISSING,
    PIXELS,
    Events,
    Process,
    assert_ledger,
    histogram,
    wait_until,
)
from harness.shared_memory import COPY_AREA, RING, SharedFrontEnd, hello, shared_mappings
from numpy.testing import assert_array_equal

GOOD, BAD = range(PIXELS // 2), range(PIXELS // 2, PIXELS)

# Commits frame 0, begins frame 1, and then does nothing more.
HALF_WAY = """
import sys, time
from harness import Events
from harness.shared_memory import SharedFrontEnd
front_end = SharedFrontEnd(sys.argv[1])
events = Events.of([[7, 7]] * 8, first_pixel=8)
front_end.send(events.encode(frame=0))
front_end.write(events.encode(frame=1)[:70])
front_end.socket.send(bytes(9))
print("half way", flush=True)
time.sleep(600)
"""


@pytest.fixture
def endpoint(folder):
    return f"shm://{folder}/events"


@pytest.fixture
def start(start_daemon, endpoint):
    """At the end, the daemon must have let go of every sender's memory and descriptors."""
    started = []

    def start(settings=None):
        started.append(start_daemon({"ingest.bind": [endpoint]} | (settings or {})))
        return started[0]

    yield start
    pid = started[0].pid
    wait_until(lambda: shared_mappings(pid) == 0, "the memory to come back")

    def has_no_lanes():
        with contextlib.suppress(OSError):
            names = [own.read_text() for own in Path(f"/proc/{pid}/task").glob("*/comm")]
            return "lane\n" not in names

    wait_until(has_no_lanes, "the senders' threads to end")


def assert_good_pixels(peaks, events):
    assert not peaks.flags[GOOD].any()
    assert_array_equal(peaks.valid[GOOD], histogram(events).valid.sum(axis=1)[GOOD])


@pytest.mark.parametrize("fate", ["killed", "stalled"])
def test_a_sender_that_stops_in_mid_message_loses_only_what_it_had_not_committed(
    start, endpoint, rng, fate
):
    daemon = start({"frames.ring": 2})
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng, GOOD)
    env = {"PYTHONPATH": os.pathsep.join(sys.path)}
    with (
        Process([sys.executable, "-c", HALF_WAY, endpoint], env) as bad,
        SharedFrontEnd(endpoint) as good,
    ):
        bad.wait_for_line("half way")
        daemon.wait_for(messages_received=1)
        if fate == "killed":
            bad.kill()
            daemon.wait_for(connections_lost=1)
        assert shared_mappings(daemon.pid) == 2  # Frame 0 still has a loan.
        good.send(events.encode(frame=0))
        first = peaks.receive()
        assert_good_pixels(first, events)
        assert first.complete
        assert list(first.valid[BAD]) == [2] * len(BAD)

        daemon.set({"detector.mask": list(BAD)})  # In place of the harness's long timeout.
        for frame in range(1, 20):
            good.send(events.encode(frame=frame))
        for result in peaks.take(19):
            assert_good_pixels(result, events)
        good.wait_until_free()
        if fate == "stalled":
            bad.kill()
    assert_ledger(daemon.settle(21), events_binned=20 * len(events) + 16, messages_malformed=0)


def test_the_loans_of_a_dead_sender_come_back_when_their_frames_time_out(start, endpoint, rng):
    daemon = start({"frames.timeout_ms": 20})
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng, GOOD)
    with SharedFrontEnd(endpoint) as front_end:
        for frame in range(3):
            front_end.send(events.encode(frame=frame))
    for result in peaks.take(3):
        assert_good_pixels(result, events)
        assert list(result.flags[BAD]) == [MISSING] * len(BAD)


@pytest.mark.parametrize("method", ["global", "shared"])
def test_a_sender_that_rewrites_its_tables_and_words_spoils_only_its_own_pixels(
    start, endpoint, rng, method
):
    n_frames = 40
    daemon = start({"histogram.method": method, "histogram.window": 3})
    peaks = daemon.subscribe("peaks")
    events, own = Events.random(rng, GOOD), Events.random(rng, BAD, per_pixel=2000)
    # Huge counts and pixels, the other sender's pixels, and any words.
    noises = [rng.bytes(1 << 17), rng.integers(0, PIXELS, 1 << 15, "<u4").tobytes()]
    with SharedFrontEnd(endpoint) as good, SharedFrontEnd(endpoint, 4 << 20) as bad:
        latest, done = [(64, b"")], threading.Event()

        def scribble():
            while not done.is_set():
                start_at, payload = latest[0]
                for content in (*noises, payload):
                    bad.memory[start_at : start_at + len(payload)] = content[: len(payload)]
                bad.memory[:24] = noises[0][:24]  # The receipt too.

        with ThreadPoolExecutor() as executor, contextlib.ExitStack() as stack:
            stack.callback(done.set)
            scribbler = executor.submit(scribble)
            for frame in range(n_frames):
                message = own.encode(LAYOUTS[frame % 4], frame=frame)
                position = bad.write(message)
                start_at = bad.offsets[RING] + position + 64
                racing = frame % 8 < 4  # Or else it is sure to be changed only after its check.
                if racing:
                    latest[0] = start_at, message[64:]
                bad.notify(position, len(message))
                n_malformed = daemon.wait_for(messages_received=3 * frame + 1)["messages_malformed"]
                latest[0] = start_at, message[64:]
                bad.memory[start_at - 64 : start_at - 64 + len(message)] = noises[frame // 8 % 2][
                    : len(message)
                ]
                # This completes the frame if a table was caught while it was wrong.
                bad.send(own[:0].encode(BY_PIXEL, frame=frame))
                daemon.wait_for(messages_received=3 * frame + 2)
                good.send(events.encode(frame=frame))
                result = peaks.receive()
                assert not result.flags[GOOD].any()
                expected = min(frame + 1, 3) * histogram(events).valid
                assert_array_equal(result.valid[GOOD], expected.sum(axis=1)[GOOD])
        scribbler.result()
        assert n_malformed <= n_frames // 8
        daemon.settle(3 * n_frames)
        assert_array_equal(daemon.snapshot().valid[GOOD], expected[GOOD])


def test_the_memory_cannot_be_shrunk_and_holes_in_it_are_zeros(start, endpoint, rng):
    daemon = start()
    peaks = daemon.subscribe("peaks")
    events, own = Events.random(rng, GOOD), Events.random(rng, BAD)
    with SharedFrontEnd(endpoint) as good, SharedFrontEnd(endpoint) as bad:
        bad.send(own.encode(COUNTED))
        bad.wait_until_read()
        for size in (0, 4096, 1 << 40):
            with pytest.raises(PermissionError):
                os.ftruncate(bad.fds[0], size)
        with pytest.raises(PermissionError):
            fcntl.fcntl(bad.fds[0], fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
        with contextlib.suppress(OSError):  # Not every system punches holes.
            bad.memory.madvise(mmap.MADV_REMOVE)
        bad.memory.close()
        good.send(events.encode())
        assert_good_pixels(peaks.receive(), events)
    assert_ledger(daemon.settle(2), events_binned=len(events) + len(own))


def test_notices_that_lie_are_malformed_messages(start, endpoint, rng):
    daemon = start()
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng)
    message = events.encode()
    with SharedFrontEnd(endpoint, 4096) as front_end:
        front_end.write(message)
        lies = [
            (0, len(message), 2),
            (0, len(message), 2**32 - 1),
            (8, len(message), RING),
            (4096 - 64, len(message), RING),
            (2**64 - 64, len(message), RING),
            (0, 2**32 - 1, COPY_AREA),
            (0, len(message) - 2, RING),
            (0, 0, RING),
            (4096 - 64, 63, RING),
            (0, len(message), COPY_AREA),
        ]
        for lie in lies:
            front_end.notify(*lie)
        for byte in struct.pack("<QII", 5 * 4096, len(message), RING):
            front_end.socket.send(bytes([byte]))
        histogram(events).assert_totals(peaks.receive())
    counters = daemon.settle(len(lies) + 1)
    assert_ledger(counters, events_binned=len(events), messages_malformed=len(lies))


def test_a_wrong_hello_is_refused_with_its_cause_and_a_silent_peer_blocks_nobody(start, endpoint):
    daemon = start({"ingest.shared_mib": 1})
    with socket.socket(socket.AF_UNIX) as silent:
        silent.connect(endpoint.removeprefix("shm://"))
        for greeting, cause in [
            (b"GET / HTTP/1.1\r\n", "does not speak shm://"),
            (hello(version=2), "version 2"),
            (hello(2**20 + 1), "ingest.shared_mib"),
            (hello(2**64 - 1), "ingest.shared_mib"),
        ]:
            with SharedFrontEnd(endpoint, greeting=greeting) as front_end:
                assert cause in front_end.refusal
    daemon.wait_for(connections_lost=4)
    daemon.wait_for_line("is refused: it does not speak shm://")


def test_rings_share_one_budget_and_a_sender_without_one_still_sends(start, endpoint, rng):
    daemon = start({"ingest.shared_mib": 1})
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng)
    with contextlib.ExitStack() as stack:
        front_ends = [stack.enter_context(SharedFrontEnd(endpoint, 3 << 18)) for _ in range(3)]
        assert [own.sizes[RING] for own in front_ends] == [3 << 18, 1 << 18, 0]
        daemon.wait_for_line("raise ingest.shared_mib")
        front_ends[2].notify(0, 64, RING)
        front_ends[2].send(events.encode(), COPY_AREA)
        histogram(events).assert_totals(peaks.receive())
    wait_until(lambda: shared_mappings(daemon.pid) == 0, "the memory to come back")
    with SharedFrontEnd(endpoint, 0) as front_end:
        assert front_end.sizes[RING] == 1 << 20


def test_the_65th_sender_is_refused_until_one_leaves(start, endpoint):
    daemon = start()
    with contextlib.ExitStack() as stack:
        front_ends = [stack.enter_context(SharedFrontEnd(endpoint, 64)) for _ in range(65)]
        assert [own.refusal for own in front_ends[:64]] == [None] * 64
        assert "64 lanes are taken" in front_ends[64].refusal
        front_ends[17].close()
        daemon.wait_for(connections_lost=2)
        assert stack.enter_context(SharedFrontEnd(endpoint, 64)).refusal is None
