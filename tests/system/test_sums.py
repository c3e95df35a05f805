"""Histograms, totals and peaks describe the sum that histogram.mode and .window ask for."""

import functools
import operator

import numpy as np
import pytest
from harness import LAST, LAYOUTS, PIXELS, Events, histogram
from numpy.testing import assert_array_equal


def summing(mode, window, **others):
    return {"histogram.mode": mode, "histogram.window": window} | others


def total(frames):
    return functools.reduce(operator.add, map(histogram, frames))


def span(result):
    return result.first_frame, result.frame, result.frames


@pytest.mark.parametrize("method, streams", [("global", 1), ("global", 4), ("shared", 3)])
@pytest.mark.parametrize(
    "mode, window",
    [("sliding", 1), ("sliding", 3), ("sliding", 20), ("sliding", 0), ("block", 4), ("block", 0)],
)
def test_every_frame_publishes_the_right_sum(start_daemon, rng, mode, window, method, streams):
    settings = {"histogram.method": method, "compute.streams": streams}
    daemon = start_daemon(summing(mode, window) | settings)
    subscribers = [daemon.subscribe(topic) for topic in ("peaks", "hist/9", "sum/all")]
    frames = [Events.random(rng, per_pixel=rng.integers(60)) for _ in range(45)]
    daemon.send(*(own.encode(rng.choice(LAYOUTS), frame=n) for n, own in enumerate(frames)))

    for frame in range(len(frames)):
        first = 0
        if window:
            first = max(0, frame + 1 - window) if mode == "sliding" else frame - frame % window
        expected = total(frames[first : frame + 1])
        peaks, pixel, everything = (subscriber.receive() for subscriber in subscribers)
        assert span(peaks) == span(pixel) == span(everything) == (first, frame, frame + 1 - first)
        expected.assert_totals(peaks)
        assert_array_equal(peaks.frames_present, peaks.frames)
        assert_array_equal([pixel.valid, pixel.invalid], [expected.valid[9], expected.invalid[9]])
        assert_array_equal(everything.valid, expected.valid.sum(axis=0))
        assert_array_equal(everything.invalid, expected.invalid.sum(axis=0))
    daemon.settle()
    expected.assert_counts(daemon.snapshot())


def test_peaks_are_searched_in_the_sum_and_leave_with_their_frames(start_daemon):
    daemon = start_daemon(summing("sliding", 3))
    peaks = daemon.subscribe("peaks")
    for frame, position in enumerate([40, 40, 120, 200, 200, 200]):
        daemon.send(Events.of([[position] * 100] * PIXELS).encode(frame=frame))

    def found(result):
        own = slice(result.count[0])
        pairs = zip(result.position[0, own], result.counts[0, own], strict=True)
        return {round(position): round(counts / 100) for position, counts in pairs}

    assert [found(result) for result in peaks.take(6)] == [
        {40: 1},
        {40: 2},
        {40: 2, 120: 1},
        {40: 1, 120: 1, 200: 1},
        {120: 1, 200: 2},
        {200: 3},
    ]


@pytest.mark.parametrize(
    "mode, spans",
    [
        ("sliding", [(0, 0, 1), (0, 1, 2), (0, 4, 3), (1, 5, 3), (4, 10, 3), (5, 11, 3)]),
        ("block", [(0, 0, 1), (0, 1, 2), (4, 4, 1), (4, 5, 2), (10, 10, 1), (10, 11, 2)]),
    ],
)
def test_sliding_counts_published_frames_and_block_counts_numbers(start_daemon, rng, mode, spans):
    daemon = start_daemon(summing(mode, 3) | {"frames.timeout_ms": 100})
    peaks = daemon.subscribe("peaks")
    frames = {frame: Events.random(rng) for _, frame, _ in spans}
    daemon.send(*(events.encode(frame=frame) for frame, events in frames.items()))
    for (first, newest, count), result in zip(spans, peaks.take(len(spans)), strict=True):
        assert span(result) == (first, newest, count)
        total(frames[own] for own in frames if first <= own <= newest).assert_totals(result)


@pytest.mark.parametrize(
    "mode, present", [("sliding", [1, 1, 2, 2, 3]), ("block", [1, 1, 2, 1, 2])]
)
def test_frames_present_is_each_pixels_live_time(start_daemon, rng, mode, present):
    daemon = start_daemon(summing(mode, 3))
    peaks = daemon.subscribe("peaks")
    left, right = Events.random(rng).modules(8)
    for frame in range(5):
        lost_parts = int(frame == 1)
        daemon.send(left.encode(frame=frame), right.encode(frame=frame, part=lost_parts))

    results = peaks.take(5)
    assert [result.frames_present[15] for result in results] == present
    assert all(result.frames_present[0] == result.frames for result in results)
    assert [result.flags[15] for result in results] == [0, 1, 0, 0, 0]


def test_exposures_follow_each_other_without_a_gap(start_daemon, rng):
    daemon = start_daemon(summing("block", 5))
    exposures = daemon.subscribe("exposure")
    for sequence in range(3):
        frames = [Events.random(rng) for _ in range(5)]
        first = 5 * sequence
        daemon.send(*(own.encode(frame=frame) for frame, own in enumerate(frames, first)))
        exposure = exposures.receive()
        assert (exposure.sequence, span(exposure)) == (sequence, (first, first + 4, 5))
        total(frames).assert_counts(exposure)
        assert_array_equal(exposure.frames_present, 5)


CLOSINGS = {
    "LAST": lambda daemon, events: None,
    "a new run": lambda daemon, events: daemon.send(events.encode(run=1)),
    "reset": lambda daemon, events: daemon.reset(),
    "a new window": lambda daemon, events: daemon.set({"histogram.window": 7}),
    "a new mode": lambda daemon, events: daemon.set({"histogram.mode": "sliding"}),
    "a new mask": lambda daemon, events: daemon.set({"detector.mask": [3]}),
}


@pytest.mark.parametrize(
    "closing, window", [*((closing, 10) for closing in CLOSINGS), ("LAST", 0), ("reset", 0)]
)
def test_an_exposure_closes_early(start_daemon, rng, closing, window):
    daemon = start_daemon(summing("block", window) | {"frames.timeout_ms": 100})
    exposures = daemon.subscribe("exposure")
    frames = [Events.random(rng) for _ in range(3)]
    for frame, events in enumerate(frames):
        daemon.send(events.encode(frame=frame, flags=LAST * (closing == "LAST" and frame == 2)))
    daemon.settle()
    CLOSINGS[closing](daemon, frames[0])

    exposure = exposures.receive()
    assert (exposure.run, span(exposure), exposure.last) == (0, (0, 2, 3), closing == "LAST")
    total(frames).assert_counts(exposure)
    assert not exposure.flags.any()


def test_an_exposure_whose_last_frame_is_lost_still_goes_out(start_daemon, rng):
    daemon = start_daemon(summing("block", 3) | {"frames.timeout_ms": 100})
    exposures = daemon.subscribe("exposure")
    frames = {frame: Events.random(rng) for frame in (0, 1, 5)}
    daemon.send(*(events.encode(frame=frame) for frame, events in frames.items()))

    cut_short, only_its_last = exposures.take(2)
    assert (span(cut_short), span(only_its_last)) == ((0, 1, 2), (5, 5, 1))
    histogram(frames[0] + frames[1]).assert_counts(cut_short)
    histogram(frames[5]).assert_counts(only_its_last)


def test_a_new_run_empties_a_sliding_window(start_daemon, rng):
    daemon = start_daemon(summing("sliding", 3))
    peaks = daemon.subscribe("peaks")
    old, new = [Events.random(rng) for _ in range(4)], [Events.random(rng) for _ in range(5)]
    daemon.send(*(own.encode(frame=n, flags=LAST * (n == 3)) for n, own in enumerate(old)))
    daemon.send(*(own.encode(frame=n, run=1) for n, own in enumerate(new)))
    for frame, result in enumerate(peaks.take(9)[4:]):
        total(new[max(0, frame - 2) : frame + 1]).assert_totals(result)


@pytest.mark.parametrize("mode", ["sliding", "block"])
def test_a_sum_does_not_wrap_at_sixteen_bits(start_daemon, mode):
    daemon = start_daemon(summing(mode, 4))
    events = Events.of([[7] * 30_000, [0x8007] * 30_000, *[[]] * (PIXELS - 2)])
    daemon.send(*(events.encode(frame=frame) for frame in range(8)))
    daemon.settle()
    snapshot = daemon.snapshot()
    assert snapshot.valid[0, 7] == snapshot.invalid[1, 7] == 120_000
    assert np.count_nonzero(snapshot.valid) == np.count_nonzero(snapshot.invalid) == 1


def test_a_sliding_window_that_memory_cannot_hold_is_refused(start_daemon, rng):
    daemon = start_daemon(summing("sliding", 2) | {"frames.slot_mib": 32, "frames.ring": 2})
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng)
    daemon.send(events.encode(frame=0))
    peaks.receive()
    reply = daemon.request("set", values={"histogram.window": 1_000_000})
    assert reply["ok"] is False and "histogram.window" in reply["error"]

    daemon.send(events.encode(frame=1), events.encode(frame=2))
    assert [span(result) for result in peaks.take(2)] == [(0, 1, 2), (1, 2, 2)]
    assert daemon.status()["config"]["histogram"]["window"] == 2
