"""Numbered frames go out in order, each once, and say what they lack."""

import time

import numpy as np
import pytest
from harness import (
    BY_PIXEL,
    LAST,
    LAYOUTS,
    MISSING,
    MORE,
    PIXELS,
    Events,
    assert_ledger,
    histogram,
)
from numpy.testing import assert_array_equal

SHORT = {"frames.timeout_ms": 100}  # Only where no frame waits for a second message.


def missing_pixels(result):
    return np.flatnonzero(result.flags & MISSING).tolist()


def test_a_frame_waits_for_every_pixel_and_for_earlier_frames(daemon, rng):
    peaks = daemon.subscribe("peaks")
    frames = [Events.random(rng) for _ in range(3)]
    most, last = frames[0].modules(PIXELS - 1)
    daemon.send(most.encode(frame=0), frames[2].encode(frame=2), frames[1].encode(frame=1))
    assert daemon.wait_for_sent()["frames_published"] == 0

    daemon.send(last.encode(frame=0))
    for frame, result in enumerate(peaks.take(3)):
        assert (result.frame, result.complete) == (frame, True)
        histogram(frames[frame]).assert_totals(result)


def test_messages_may_come_in_any_order_within_the_ring(daemon, rng):
    peaks = daemon.subscribe("peaks")
    frames = [Events.random(rng) for _ in range(16)]
    messages = [
        module.encode(frame=frame)
        for frame, events in enumerate(frames)
        for module in events.modules(3)
    ]
    daemon.send(*(messages[index] for index in rng.permutation(len(messages))))
    for frame, result in enumerate(peaks.take(16)):
        assert (result.frame, result.complete) == (frame, True)
        histogram(frames[frame]).assert_totals(result)


def test_an_unfinished_frame_goes_out_after_the_timeout(start_daemon, rng):
    daemon = start_daemon(SHORT)
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng, range(3, 9))
    daemon.send(events.encode())

    result = peaks.receive()
    assert result.complete is False
    assert result.latency_ns >= 100e6
    assert missing_pixels(result) == [*range(3), *range(9, PIXELS)]
    assert_array_equal(result.frames_present, result.flags == 0)
    histogram(events).assert_totals(result)
    assert_ledger(daemon.settle(), events_binned=len(events), frames_incomplete=1)
    daemon.wait_for_line("frames_incomplete")


def test_messages_for_an_earlier_frame_hold_off_the_timeout(start_daemon, rng):
    daemon = start_daemon({"frames.timeout_ms": 800})
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng)
    left, right = events.modules(8)
    daemon.send(left.encode(frame=1))
    for part in range(50):
        daemon.send(events.encode(frame=0, part=part, flags=MORE))
        time.sleep(0.02)
    daemon.send(events.encode(frame=0, part=50), right.encode(frame=1))
    assert [(result.frame, result.complete) for result in peaks.take(2)] == [(0, True), (1, True)]


def test_messages_for_later_frames_do_not_hold_off_the_timeout(start_daemon, rng):
    daemon = start_daemon(SHORT)
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng, per_pixel=1)
    daemon.send(events.encode(frame=0, flags=MORE))
    for part in range(1000):
        daemon.send(events.encode(frame=1, part=part, flags=MORE))
        if result := peaks.poll(0.01):
            break
    assert (result.frame, result.complete) == (0, False)


def test_a_first_frame_that_is_not_zero_waits_for_earlier_ones(start_daemon, rng):
    daemon = start_daemon({"frames.timeout_ms": 700})
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng)
    daemon.send(*(events.encode(frame=frame) for frame in (1007, 1006, 1005)))
    assert [result.frame for result in peaks.take(3)] == [1005, 1006, 1007]
    assert_ledger(daemon.settle(), events_binned=3 * len(events), frames_skipped=0)


def test_a_frame_without_a_message_is_skipped(start_daemon, rng):
    daemon = start_daemon(SHORT)
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng)
    daemon.send(*(events.encode(frame=frame) for frame in (0, 3, 5)))
    results = peaks.take(3)
    assert [(result.frame, result.sequence) for result in results] == [(0, 0), (3, 1), (5, 2)]
    counters = daemon.settle()
    assert_ledger(counters, events_binned=3 * len(events), frames_skipped=3, frames_incomplete=0)
    daemon.wait_for_line("frames_skipped")


def test_data_for_a_published_frame_is_late(start_daemon, rng):
    daemon = start_daemon({"histogram.window": 0})
    peaks = daemon.subscribe("peaks")
    events, late = Events.random(rng), Events.random(rng, per_pixel=7)
    daemon.send(events.encode(frame=0), events.encode(frame=1))
    peaks.take(2)
    daemon.send(late.encode(frame=1), late.encode(frame=0, part=1), events.encode(frame=2))

    histogram(events + events + events).assert_totals(peaks.receive())
    counters = daemon.settle()
    assert_ledger(counters, events_binned=3 * len(events), events_late=2 * len(late))
    assert counters["frames_published"] == 3
    daemon.wait_for_line("events_late")


def test_a_repeated_part_is_a_duplicate(daemon, rng):
    peaks = daemon.subscribe("peaks")
    first, second, repeat = (Events.random(rng, per_pixel=count) for count in (10, 20, 7))
    daemon.send(first.encode(flags=MORE), repeat.encode(flags=MORE))
    daemon.send(second.within(range(8)).encode(part=1), repeat.within(range(8)).encode(part=1))
    daemon.send(second.within(range(8, PIXELS)).encode(part=1))

    result = peaks.receive()
    assert result.complete
    histogram(first + second).assert_totals(result)
    assert_ledger(daemon.settle(), events_binned=30 * PIXELS, events_duplicate=7 * (PIXELS + 8))
    daemon.wait_for_line("events_duplicate")


@pytest.mark.parametrize("method", ["global", "shared"])
def test_of_an_overlapping_message_only_the_repeated_pixels_are_duplicates(
    start_daemon, rng, method
):
    daemon = start_daemon({"histogram.method": method})
    for frame, layout in enumerate(LAYOUTS):
        early = [Events.random(rng, pixels) for pixels in (range(2, 5), range(9, 10))]
        whole = Events.random(rng, per_pixel=25)
        daemon.send(*(module.encode(BY_PIXEL, frame=frame) for module in early))
        daemon.send(whole.encode(layout, frame=frame))

        assert daemon.settle()["events_duplicate"] == (frame + 1) * 4 * 25
        fresh = whole[~np.isin(whole.pixel, [2, 3, 4, 9])]
        histogram(early[0] + early[1] + fresh).assert_counts(daemon.snapshot())


@pytest.mark.parametrize("parts", [(0, 2), (1, 2), (2,)], ids=str)
def test_a_pixel_that_lacks_a_part_is_missing_but_keeps_the_rest(daemon, rng, parts):
    peaks = daemon.subscribe("peaks")
    left, right = Events.random(rng).modules(8)
    daemon.send(*(left.encode(part=part, flags=MORE * (part < 2)) for part in parts))
    daemon.send(left.encode(part=1, flags=MORE), right.encode())

    result = peaks.receive()
    assert (result.complete, missing_pixels(result)) == (False, list(range(8)))
    binned = len(parts) * len(left) + len(right)
    assert_ledger(daemon.settle(), events_binned=binned, events_duplicate=len(left))


def test_a_pixel_that_lacks_its_final_part_is_missing(start_daemon, rng):
    daemon = start_daemon(SHORT)
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng)
    daemon.send(events.encode(flags=MORE))
    result = peaks.receive()
    assert (result.complete, missing_pixels(result)) == (False, list(range(PIXELS)))
    histogram(events).assert_totals(result)


def test_the_highest_part_number_is_not_taken_twice(daemon, rng):
    left, right = Events.random(rng).modules(8)
    daemon.send(left.encode(part=65_535), left.encode(part=65_535), left.encode(), right.encode())
    assert_ledger(daemon.settle(), events_binned=2 * len(left), events_duplicate=2 * len(left))


@pytest.fixture
def with_a_silent_module(start_daemon, rng):
    """Gives a daemon whose right half has been absent from its first `n_frames` frames."""

    def start(n_frames):
        daemon = start_daemon({"frames.timeout_ms": 700})
        peaks = daemon.subscribe("peaks")
        left, right = Events.random(rng).modules(8)
        daemon.send(*(left.encode(frame=frame) for frame in range(n_frames)))
        assert not any(result.complete for result in peaks.take(n_frames))
        return daemon, peaks, left, right

    return start


def test_a_module_absent_nine_frames_is_still_awaited(with_a_silent_module):
    daemon, peaks, left, right = with_a_silent_module(9)
    daemon.send(left.encode(frame=9), right.encode(frame=9))
    assert peaks.receive().complete


def test_a_module_absent_ten_frames_is_not_awaited_until_it_sends(with_a_silent_module):
    daemon, peaks, left, right = with_a_silent_module(10)
    daemon.send(left.encode(frame=10))
    result = peaks.receive()
    assert result.latency_ns < 700e6, "it waited for the timeout"
    assert (result.complete, missing_pixels(result)) == (False, list(range(8, PIXELS)))

    daemon.send(right.encode(frame=10), left.encode(frame=11), right.encode(frame=11))
    assert peaks.receive().complete
    assert daemon.settle()["events_late"] == len(right)


def test_a_new_run_awaits_a_dead_module_again(with_a_silent_module):
    daemon, peaks, left, right = with_a_silent_module(10)
    daemon.send(left.encode(frame=10, flags=LAST))
    assert peaks.receive().last
    daemon.send(left.encode(run=1), right.encode(run=1))
    result = peaks.receive()
    assert (result.run, result.complete) == (1, True)
