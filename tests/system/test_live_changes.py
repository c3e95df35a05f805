"""`reset` and `set` take hold at a frame boundary, and `snapshot` is one consistent sum."""

import numpy as np
import pytest
from harness import MASKED, MORE, PIXELS, Events, cube_histograms, histogram, streaming
from numpy.testing import assert_array_equal

CHANGES = {
    "reset": None,
    "window": {"histogram.window": 7},
    "mode": {"histogram.mode": "block"},
    "mask": {"detector.mask": [2]},
}


@pytest.mark.parametrize("values", CHANGES.values(), ids=CHANGES)
def test_a_change_of_what_is_summed_empties_the_sum(start_daemon, rng, values):
    daemon = start_daemon({"histogram.window": 5})
    peaks = daemon.subscribe("peaks")
    before, after = Events.random(rng), Events.random(rng)
    daemon.send(*(before.encode(frame=frame) for frame in range(10)))
    daemon.settle()
    daemon.set(values) if values else daemon.reset()
    daemon.send(after.encode(frame=10), after.encode(frame=11))

    result = peaks.take(12)[-1]
    assert (result.first_frame, result.frames) == (10, 2)
    histogram(after + after, values).assert_totals(result)


@pytest.mark.parametrize(
    "values",
    [
        {"peaks.threshold": 9, "calibration.scale": 2.0},
        {"histogram.window": 5, "histogram.mode": "sliding", "detector.mask": []},
    ],
    ids=["other settings", "the same values"],
)
def test_any_other_change_keeps_the_sum(start_daemon, rng, values):
    daemon = start_daemon({"histogram.window": 5})
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng)
    daemon.send(events.encode(frame=0))
    peaks.receive()
    daemon.set(values)
    daemon.send(events.encode(frame=1))
    histogram(events + events).assert_totals(peaks.receive())


def test_a_reset_within_a_frame_does_not_split_it(start_daemon, rng):
    daemon = start_daemon({"histogram.window": 0})
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng)
    daemon.send(events.encode(frame=0), events.encode(frame=1, flags=MORE))
    daemon.wait_for(messages_received=2, frames_published=1)
    daemon.reset()
    daemon.send(events.encode(frame=1, part=1), events.encode(frame=2))

    result = peaks.take(3)[-1]
    whole_frames = {1: events + events + events, 2: events}
    histogram(whole_frames[result.first_frame]).assert_totals(result)


def test_a_pixel_is_awaited_and_binned_again_once_unmasked(start_daemon, rng):
    daemon = start_daemon({"detector.mask": list(range(8, PIXELS))})
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng)
    left, right = events.modules(8)
    daemon.send(*(left.encode(frame=frame) for frame in range(3)))
    peaks.take(3)
    daemon.set({"detector.mask": []})
    daemon.send(left.encode(frame=3), right.encode(frame=3))

    result = peaks.receive()
    assert result.complete and not result.flags.any()
    histogram(events).assert_totals(result)


def test_masking_a_silent_module_within_a_frame_loses_nothing(start_daemon, rng):
    daemon = start_daemon({"frames.timeout_ms": 300})
    peaks = daemon.subscribe("peaks")
    left = Events.random(rng, range(8))
    daemon.send(left.encode(frame=0))
    daemon.wait_for_sent()
    daemon.set({"detector.mask": list(range(8, PIXELS))})
    daemon.send(left.encode(frame=1))

    results = peaks.take(2)
    assert results[1].complete
    for result in results:
        histogram(left).assert_totals(result)


def test_a_snapshot_is_an_error_before_the_first_frame_and_then_the_latest_sum(start_daemon, rng):
    daemon = start_daemon({"histogram.mode": "block", "histogram.window": 2})
    reply = daemon.request("snapshot")
    assert reply["ok"] is False and "frame" in reply["error"]

    exposures = daemon.subscribe("exposure")
    daemon.send(Events.random(rng).encode(frame=0), Events.random(rng).encode(frame=1))
    exposure = exposures.receive()
    del exposure["sequence"]
    for _ in range(2):
        np.testing.assert_equal(dict(daemon.snapshot()), dict(exposure))


def test_a_snapshot_after_a_reset_holds_nothing_from_before_it(start_daemon, rng):
    daemon = start_daemon({"histogram.window": 0})
    daemon.send(Events.random(rng).encode(frame=0))
    daemon.settle()
    daemon.reset()
    empty = daemon.snapshot()
    assert empty.frames == 0 and not (empty.valid.any() or empty.invalid.any())
    events = Events.random(rng)
    daemon.send(events.encode(frame=1))
    daemon.settle()
    histogram(events).assert_counts(daemon.snapshot())


def random_change(rng):
    choices = {
        "histogram.mode": ["sliding", "block"],
        "histogram.window": [0, 1, 2, 5, 20],
        "detector.mask": [[], [0], [3, 4, 15]],
        "peaks.threshold": [4, 8],
        "peaks.histogram": ["valid", "both"],
        "calibration.scale": [1, 2.5],
    }
    keys = rng.choice(list(choices), rng.integers(1, 4), replace=False)
    return {key: choices[key][rng.integers(len(choices[key]))] for key in keys}


@pytest.mark.parametrize("method, streams", [("global", 4), ("shared", 2)])
def test_every_result_is_a_true_sum_while_settings_change_under_load(
    start_daemon, rng, method, streams
):
    settings = {"histogram.method": method, "compute.streams": streams, "ingest.queue": 4}
    daemon = start_daemon(settings | {"histogram.mode": "block", "histogram.window": 2})
    peaks = daemon.subscribe("peaks", rcvhwm=0)
    bulk = daemon.subscribe("exposure", "cube", rcvhwm=0)
    cycle = [Events.random(rng, per_pixel=rng.integers(500, 900, PIXELS)) for _ in range(7)]
    valid = np.array([histogram(events).valid for events in cycle])

    snapshots = []
    with streaming(daemon.front_end(sndhwm=4), lambda n: cycle[n % 7].encode(frame=n)):
        for _ in range(60):
            daemon.wait_for(frames_published=daemon.counters()["frames_published"] + 1)
            snapshots.append(daemon.snapshot())
            daemon.set(random_change(rng)) if rng.integers(5) else daemon.reset()
    counters = daemon.settle()
    assert counters["events_received"] == counters["events_binned"] + counters["events_masked"]
    assert counters["frames_published"] == counters["messages_received"]

    results = peaks.take(counters["frames_published"])
    results += bulk.until(lambda own: (own.topic, own.frame) == ("cube", results[-1].frame))
    assert {result.topic for result in results} == {"peaks", "exposure", "cube"}
    for result in snapshots + results:
        if result.topic == "cube":
            found = cube_histograms(result)[0]
            assert_array_equal(found, valid[result.frame % 7] * found.any(axis=1)[:, None])
            continue
        frames = np.arange(result.first_frame, result.frame + 1)
        if not result.topic and not result.frames:  # A snapshot before the next frame has joined.
            frames = frames[:0]
        assert result.frames == len(frames)
        unmasked = result.flags != MASKED
        expected = np.tensordot(np.bincount(frames % 7, minlength=7), valid, 1) * unmasked[:, None]
        assert_array_equal(result.valid, expected.sum(1) if result.topic == "peaks" else expected)
        assert_array_equal(result.frames_present, result.frames * unmasked)
