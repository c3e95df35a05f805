"""Each published message has the keys and types that the protocol gives it."""

import time

import numpy as np
import pytest
from harness import BINS, COLUMNS, LAST, MORE, PIXELS, ROWS, Events, histogram
from numpy.testing import assert_array_equal

PEAK_ARRAYS = ("position", "counts", "width", "background", "significance")
LIVE_TIME = {"frames_present": ("u4", PIXELS), "flags": ("u1", PIXELS)}
ARRAYS = {
    "peaks": {
        "count": ("u1", PIXELS),
        **dict.fromkeys(PEAK_ARRAYS, ("f4", PIXELS, 4)),
        **dict.fromkeys(("valid", "invalid"), ("u8", PIXELS)),
        **LIVE_TIME,
    },
    "hist/5": dict.fromkeys(("valid", "invalid"), ("u4", BINS)),
    "sum/all": dict.fromkeys(("valid", "invalid"), ("u8", BINS)),
    "exposure": dict.fromkeys(("valid", "invalid"), ("u4", PIXELS, BINS)) | LIVE_TIME,
    "cube": {},
}


def test_every_topic_describes_its_detector_sum_and_frame(start_daemon, rng):
    daemon = start_daemon({"histogram.mode": "block", "histogram.window": 1})
    subscribers = {topic: daemon.subscribe(topic) for topic in ARRAYS}
    run, time_ns = 2**64 - 2, 2**63 + 1
    before_ns = time.time_ns()
    daemon.send(Events.random(rng).encode(run=run, time_ns=time_ns, flags=LAST))

    results = {topic: subscriber.receive() for topic, subscriber in subscribers.items()}
    expected = {"version": 1, "instance": results["peaks"].instance, "sequence": 0}
    expected |= {"rows": ROWS, "columns": COLUMNS, "bins": BINS}
    expected |= {"first_pixel": 0, "pixel_count": PIXELS, "first_frame": 0, "frames": 1}
    expected |= {"run": run, "frame": 0, "time_ns": time_ns}
    for topic, result in results.items():
        assert result.topic == topic
        assert {key: result[key] for key in expected} == expected
        assert result.complete is True and result.last is True
        assert before_ns <= result.received_ns <= time.time_ns()
        for key, (dtype, *shape) in ARRAYS[topic].items():
            assert (result[key].dtype, list(result[key].shape)) == (dtype, shape), (topic, key)
    assert 0 < results["peaks"].latency_ns < time.time_ns() - before_ns


def test_a_frame_without_events_has_no_peaks(daemon):
    peaks = daemon.subscribe("peaks")
    daemon.send(Events.of([[]] * PIXELS).encode())
    result = peaks.receive()
    assert result.complete and not result.last
    assert not any(result[key].any() for key in ("count", "valid", "invalid", "flags"))
    assert all(np.isnan(result[key]).all() for key in PEAK_ARRAYS)
    assert_array_equal(result.frames_present, 1)
    assert "value" not in result and "unit" not in result


def test_time_is_the_smallest_that_is_not_zero(daemon, rng):
    peaks = daemon.subscribe("peaks")
    modules = Events.random(rng).modules(4)
    for frame, times in enumerate([(900, 0, 700, 800), (0, 0, 0, 0), (0, 0, 0, 5)]):
        for module, time_ns in zip(modules, times, strict=True):
            daemon.send(module.encode(frame=frame, time_ns=time_ns))
    assert [result.time_ns for result in peaks.take(3)] == [700, 0, 5]


def test_arrival_is_the_first_message_and_latency_runs_from_the_last(daemon, rng):
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng)
    daemon.send(events.encode(flags=MORE))
    daemon.wait_for_sent()
    between_ns = time.time_ns()
    daemon.send(events.encode(part=1))
    result = peaks.receive()
    assert result.received_ns < between_ns
    assert result.latency_ns < time.time_ns() - between_ns


def test_each_topic_has_its_own_sequence(daemon, rng):
    events = Events.random(rng)
    peaks = daemon.subscribe("peaks")
    daemon.send(events.encode(frame=0), events.encode(frame=1))
    assert [result.sequence for result in peaks.take(2)] == [0, 1]
    daemon.settle()

    pixel = daemon.subscribe("hist/3")
    daemon.send(events.encode(frame=2), events.encode(frame=3))
    assert [result.sequence for result in peaks.take(2)] == [2, 3]
    assert [(result.frame, result.sequence) for result in pixel.take(2)] == [(2, 0), (3, 1)]


def test_status_is_published_as_the_command_returns_it(daemon, rng):
    message = Events.random(rng).encode()
    daemon.send(message)
    counters = daemon.settle()
    assert (counters["messages_received"], counters["bytes_received"]) == (1, len(message))

    first, second = daemon.subscribe("status").take(2)
    assert (second.version, second.instance) == (1, first.instance)
    assert second.sequence == first.sequence + 1
    reply = daemon.status()
    assert set(reply) - {"ok"} <= set(second)
    for key in ("daemon_version", "backend", "device", "state", "ring", "counters", "config"):
        assert second[key] == reply[key], key


def test_status_shows_an_open_frame(daemon, rng):
    events = Events.random(rng)
    daemon.send(events.encode(flags=MORE))
    daemon.wait_for_sent()
    status = daemon.status()
    assert (status["state"], status["ring"]) == ("running", {"used": 1, "size": 16})

    daemon.send(events.encode(part=1))
    daemon.settle()
    assert daemon.status()["ring"] == {"used": 0, "size": 16}


@pytest.mark.parametrize("first_frame", [2**32 - 2, 2**63 - 2, 2**64 - 4])
def test_frames_count_from_any_start(start_daemon, rng, first_frame):
    daemon = start_daemon({"frames.timeout_ms": 100, "histogram.window": 0})
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng)
    frames = range(first_frame, first_frame + 4)
    daemon.send(*(events.encode(frame=frame) for frame in frames))

    results = peaks.take(4)
    assert [result.frame for result in results] == list(frames)
    assert (results[-1].first_frame, results[-1].frames) == (first_frame, 4)
    histogram(events + events + events + events).assert_totals(results[-1])
    counters = daemon.settle()
    assert counters["frames_skipped"] == counters["restarts"] == 0
