"""`get` answers with any topic, for the sum as it stands, and disturbs nothing."""

import json

import numpy as np
import pytest
import zmq
from harness import (
    BINS,
    LAST,
    MASKED,
    PIXELS,
    Events,
    Windows,
    assert_same_bits,
    decode,
    header,
    histogram,
    open_socket,
    streaming,
)
from numpy.testing import assert_array_equal

TOPICS = ("peaks", "points", "map/counts", "map/mean", "map/phasor")
TOPICS += ("spectrum/all", "spectrum/0-1,1-3", "sum/all", "sum/2-3,0-0", "hist/6")
SUMS = [("sliding", 1), ("sliding", 2), ("sliding", 0), ("block", 2), ("block", 0)]


def pulses(rng):
    return Events.returns(rng, rng.uniform(20, 230, PIXELS), 50) + Events.random(rng)


@pytest.mark.parametrize("mode, window", SUMS)
def test_it_repeats_what_was_published_and_publishes_nothing(start_daemon, rng, mode, window):
    settings = {"histogram.mode": mode, "histogram.window": window, "calibration.scale": 2}
    asked, left_alone = start_daemon(settings), start_daemon(settings)
    own, others = asked.subscribe("map/mean"), left_alone.subscribe(*TOPICS)
    for frame in range(4):
        message = pulses(rng).encode(frame=frame, flags=LAST * (frame == 3))
        asked.send(message)
        left_alone.send(message)
        published = own.receive()
        assert (published.frame, published.sequence) == (frame, frame)
        for expected in others.take(len(TOPICS)):
            reply = asked.get(expected.topic)
            assert set(reply) == set(expected) - {"sequence"}
            assert_same_bits(reply, expected)
        assert_same_bits(asked.snapshot(), left_alone.snapshot())
    assert asked.settle() == left_alone.settle()


@pytest.mark.parametrize("mode, window", SUMS)
def test_a_finished_run_can_be_explored(start_daemon, rng, mode, window):
    daemon = start_daemon({"histogram.mode": mode, "histogram.window": window})
    events = pulses(rng)
    daemon.send(events.encode(flags=LAST))
    daemon.settle()
    valid = histogram(events).valid
    for low in (0, 100, 37):
        windows = Windows({"dragged": (low, low + 60)})
        daemon.set(windows.settings)
        windows.assert_counts(daemon.get("map/counts"), valid)
        windows.assert_mean(daemon.get("map/mean"), valid)
    assert len(daemon.get("points").pixel) >= PIXELS
    daemon.set({"peaks.threshold": 500})
    assert daemon.get("points").pixel.shape == (0,)
    daemon.set({"peaks.threshold": None, "calibration.scale": 2})
    points = daemon.get("points")
    assert len(points.pixel) >= PIXELS
    assert_array_equal(points.value, 2 * points.position)
    assert_array_equal(daemon.snapshot().valid, valid)


@pytest.mark.parametrize("window", [1, 3, 0])
def test_an_emptied_sum_has_nothing_until_the_next_frame(start_daemon, rng, window):
    daemon = start_daemon({"histogram.window": window})
    changes = [None, {"detector.mask": [3]}, {"histogram.mode": "block"}]
    for frame, change in enumerate([*changes, None]):
        events = pulses(rng)
        daemon.send(events.encode(frame=frame))
        daemon.settle()
        valid = histogram(events, {"detector.mask": [3] * (frame > 1)}).valid
        assert_array_equal(daemon.get("map/counts").counts[:, 0], valid.sum(axis=1))
        assert_array_equal(daemon.get("peaks").valid, valid.sum(axis=1))
        daemon.set(change) if change else daemon.reset()
        for topic in TOPICS:
            reply = daemon.get(topic)
            assert (reply.frame, reply.frames) == (frame, 0)
            for key in {"count", "valid", "invalid", "frames_present", "pixel"} & set(reply):
                assert not reply[key].any(), (topic, key)
        counts = daemon.get("map/counts")
        assert not counts.counts.any() and counts.flags[3] == MASKED * (frame > 0)
        assert np.isnan(daemon.get("map/mean").mean).all()
        assert np.isnan(daemon.get("map/phasor").g).all()
        assert not daemon.snapshot().valid.any()


def test_before_the_first_frame_there_are_only_status_and_calibration(daemon):
    for topic in TOPICS:
        assert "no frame" in daemon.request("get", topic=topic)["error"]
    assert daemon.get("calibration").calibration is None
    daemon.set({"calibration.scale": 0.5, "calibration.unit": "ns"})
    reply, status = daemon.get("calibration"), daemon.get("status")
    assert reply.calibration == {"unit": "ns", "scale": 0.5, "offset": 0}
    assert status.config == daemon.status()["config"]
    assert status.instance == reply.instance and "sequence" not in status | reply


def test_a_bad_topic_is_named(start_daemon):
    daemon = start_daemon({"detector.first_pixel": 4})
    daemon.send(header())
    daemon.settle()
    bad = ["", "map/", "map/count", "Peaks", "peaks/", "hist/3", "hist/16", "sum/1-0,0-0", "%s%n"]
    for topic in [*bad, "spectrum", "spectrum/0-4,0-3", "exposure", "cube", "größe"]:
        assert f'"{topic}"' in daemon.request("get", topic=topic)["error"]
    assert "so long" in daemon.request("get", topic="hist/" + "0" * 500 + "5")["error"]
    for members in ({}, {"topic": 3}, {"topic": ["peaks"]}):
        assert "topic" in daemon.request("get", **members)["error"]
    assert daemon.get("hist/4").valid.shape == (BINS,)
    assert daemon.counters()["topics_refused"] == 0


@pytest.mark.parametrize("window", [1, 5, 0])
def test_clients_that_ask_during_a_run_each_get_one_whole_sum(start_daemon, window):
    daemon = start_daemon({"histogram.window": window, "ingest.queue": 4})
    totals = {
        "map/counts": lambda reply: reply.counts.sum(),
        "map/phasor": lambda reply: reply.counts.sum(),
        "peaks": lambda reply: reply.valid.sum(),
        "spectrum/all": lambda reply: reply.valid.sum(),
        "hist/2": lambda reply: reply.valid.sum() * PIXELS,
        None: lambda reply: reply.valid.sum(),
    }

    def frame_of(number):
        return Events.of([[number % BINS] * (number % 7)] * PIXELS).encode(frame=number)

    def check(reply, topic):
        frames = np.arange(reply.first_frame, reply.frame + 1)
        assert reply.frames == len(frames)
        assert totals[topic](reply) == PIXELS * np.sum(frames % 7), topic

    with (
        streaming(daemon.front_end(sndhwm=4), frame_of),
        open_socket(zmq.DEALER) as first,
        open_socket(zmq.DEALER) as second,
    ):
        first.connect(daemon.control)
        second.connect(daemon.control)
        for turn in range(1, 9):
            published = daemon.wait_for(frames_published=3 * turn)["frames_published"]
            for topic in totals:
                request = {"command": "get", "topic": topic} if topic else {"command": "snapshot"}
                for client in (first, second):
                    client.send_multipart([repr(topic).encode(), b"", json.dumps(request).encode()])
            for client in (first, second):
                replies = {
                    name: body for name, *_, body in (client.recv_multipart() for _ in totals)
                }
                for topic in totals:
                    reply = decode(replies[repr(topic).encode()], has_topic=False)
                    assert reply.frame >= published - 1
                    check(reply, topic)
    daemon.settle()
    check(daemon.get("map/counts"), "map/counts")
