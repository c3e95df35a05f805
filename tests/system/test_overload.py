"""When input outruns the ring, "block" loses nothing and "drop" counts what it loses."""

import numpy as np
import pytest
import zmq
from harness import BY_PIXEL, MISSING, PIXELS, Events, assert_ledger, header, histogram

MIB = 2**20
# Searching this takes far longer than sending it an event for each pixel.
SLOW_COMPUTE = {"detector.rows": 16, "detector.columns": 16, "detector.bins": 8192}


def test_block_holds_a_front_end_back_until_the_others_catch_up(start_daemon, rng):
    daemon = start_daemon({"frames.ring": 4, "ingest.queue": 2}, lanes=2, tcp=True)
    ahead, behind = Events.random(rng, range(8), 16_000), Events.random(rng, range(8, PIXELS))
    front_end = daemon.front_end(0, sndhwm=2, sndbuf=65_536)
    while front_end.socket.poll(300, zmq.POLLOUT):
        front_end.send(ahead.encode(BY_PIXEL, frame=front_end.n_sent))
        assert front_end.n_sent < 400, "nothing held it back"
    assert daemon.wait_for(messages_received=4)["frames_published"] == 0

    n_frames = front_end.n_sent
    daemon.send(*(behind.encode(frame=frame) for frame in range(n_frames)), lane=1)
    binned = n_frames * (len(ahead) + len(behind))
    assert_ledger(daemon.settle(), events_binned=binned, frames_published=n_frames)


@pytest.mark.parametrize("ring", [2, 3, 16])
def test_block_loses_nothing_of_front_ends_that_run_flat_out(start_daemon, rng, ring):
    settings = {"frames.ring": ring, "histogram.window": 0, "ingest.queue": 500}
    daemon = start_daemon(settings, lanes=4)
    events = Events.random(rng)
    for lane, module in enumerate(events.modules(4)):
        daemon.send(*(module.encode(frame=frame) for frame in range(300)), lane=lane)

    counters = daemon.settle()
    assert_ledger(counters, events_binned=300 * len(events), frames_published=300)
    assert counters["frames_incomplete"] == 0
    assert (daemon.snapshot().valid == 300 * histogram(events).valid).all()


def test_a_stray_does_not_hold_up_a_front_end_that_a_full_ring_waits_for(start_daemon, rng):
    daemon = start_daemon({"frames.ring": 4, "frames.timeout_ms": 1000}, lanes=2)
    ahead, behind = Events.random(rng).modules(8)
    daemon.send(*(ahead.encode(frame=frame) for frame in range(4)))
    assert daemon.wait_for_sent()["frames_published"] == 0
    daemon.send(behind.encode(run=9), *(behind.encode(frame=frame) for frame in range(4)), lane=1)
    assert_ledger(daemon.settle(), events_binned=8 * len(ahead), events_dropped=len(behind))


def test_block_does_not_wait_for_ever_for_a_silent_front_end(start_daemon, rng):
    daemon = start_daemon({"frames.ring": 4, "frames.timeout_ms": 50})
    left = Events.random(rng, range(8))
    daemon.send(*(left.encode(frame=frame) for frame in range(30)))
    assert_ledger(daemon.settle(), events_binned=30 * len(left), frames_incomplete=30)


def test_drop_sends_the_oldest_unfinished_frame_out_early(start_daemon, rng):
    daemon = start_daemon(
        {"ingest.overload": "drop", "frames.ring": 4, "frames.timeout_ms": 60_000}
    )
    peaks = daemon.subscribe("peaks")
    left, right = Events.random(rng).modules(8)
    daemon.send(*(left.encode(frame=frame) for frame in range(4)))
    for frame in range(4, 8):
        daemon.send(left.encode(frame=frame))
        result = peaks.receive()
        assert (result.frame, result.complete) == (frame - 4, False)

    daemon.send(*(right.encode(frame=frame) for frame in range(8)))
    assert all(result.complete for result in peaks.take(4))
    counters = daemon.settle()
    assert_ledger(counters, events_binned=12 * len(left), events_late=4 * len(right))
    assert counters["frames_dropped"] == 0


def test_drop_discards_whole_frames_while_compute_is_behind(start_daemon, rng):
    settings = {"ingest.overload": "drop", "frames.ring": 2, "histogram.window": 0}
    daemon = start_daemon(SLOW_COMPUTE | settings | {"frames.timeout_ms": 500})
    events = Events.random(rng, range(256), per_pixel=1, bins=8192)
    daemon.send(*[events.encode(frame=frame) for frame in range(1000)])

    counters = daemon.settle()
    published, dropped = counters["frames_published"], counters["frames_dropped"]
    assert dropped > 0 and published + dropped == 1000
    assert_ledger(counters, events_binned=256 * published, events_dropped=256 * dropped)
    assert counters["frames_incomplete"] == counters["frames_skipped"] == counters["restarts"] == 0
    daemon.wait_for_line("(frames|events)_dropped")

    daemon.send(events.encode(frame=1000))
    assert daemon.settle()["frames_published"] == published + 1


def test_a_message_that_does_not_fit_its_slot_is_dropped_and_flagged(start_daemon, rng):
    daemon = start_daemon({"frames.timeout_ms": 700})
    peaks = daemon.subscribe("peaks")
    first, second = Events.random(rng, range(8), 80_000).modules(4)
    small = Events.random(rng, range(8, PIXELS))
    daemon.send(first.encode(), second.encode(), small.encode())

    result = peaks.receive()
    assert result.complete is False
    assert np.flatnonzero(result.flags & MISSING).tolist() == [4, 5, 6, 7]
    binned = len(first) + len(small)
    assert_ledger(daemon.settle(), events_binned=binned, events_dropped=len(second))
    daemon.wait_for_line("events_dropped.*slot")


def test_a_message_may_be_as_large_as_a_slot(daemon):
    n_events = (MIB - 64) // 2
    daemon.send(header(event_count=n_events) + bytes(2 * n_events))
    assert_ledger(daemon.settle(), events_binned=n_events, connections_lost=0)
