"""Histograms are read out on request; a request that makes no sense harms nothing."""

import numpy as np
import pytest
from harness import (
    BINS,
    LAYOUTS,
    MORE,
    PIXELS,
    Events,
    Subscriber,
    cube_histograms,
    header,
    histogram,
    wait_until,
)
from numpy.testing import assert_array_equal

NONSENSE = [
    "hist/",
    "hist/16",
    "hist/-1",
    "hist/1x",
    "hist/ 1",
    "hist/4294967297",
    "hist/18446744073709551617",
    "sum/",
    "sum/everything",
    "sum/0-1",
    "sum/0-1,",
    "sum/2-1,0-1",
    "sum/0-4,0-3",
    "sum/0-3,0-4",
    "sum/0-1,0-1,0-1",
    "sum/%s%n\n",
    "hist/" + "9" * 200,
]


def test_regions_are_rows_then_columns_inclusive(start_daemon, rng):
    settings = {"detector.rows": 3, "detector.columns": 7, "detector.mask": [9]}
    regions = {
        "sum/all": np.s_[:, :],
        "sum/0-2,0-6": np.s_[:, :],
        "sum/0-1,2-5": np.s_[0:2, 2:6],
        "sum/2-2,6-6": np.s_[2:, 6:],
        "hist/0": np.s_[:1, :1],
        "hist/9": np.s_[1:2, 2:3],
        "hist/20": np.s_[2:, 6:],
    }
    daemon = start_daemon(settings)
    subscriber = daemon.subscribe(*regions)
    events = Events.random(rng, range(21))
    daemon.send(events.encode())

    expected = histogram(events, settings)
    results = subscriber.take(len(regions))
    assert {result.topic for result in results} == set(regions)
    for result in results:
        for key in ("valid", "invalid"):
            image = getattr(expected, key).reshape(3, 7, BINS)
            assert_array_equal(result[key], image[regions[result.topic]].sum(axis=(0, 1)))


@pytest.mark.parametrize("method", ["global", "shared"])
@pytest.mark.parametrize("bins, window", [(17, 1), (256, 3), (65_536, 0)])
def test_a_cube_is_that_one_frame_without_loss(start_daemon, rng, bins, window, method):
    settings = {"detector.bins": bins, "histogram.window": window, "histogram.method": method}
    daemon = start_daemon(settings)
    cubes = daemon.subscribe("cube")
    frames = [Events.random(rng, per_pixel=n, bins=bins, dtype=np.uint32) for n in (300, 0, 1, 900)]
    frames += [Events.of([[3] * 70_000, *[[]] * 14, [2**31 + bins - 1] * 300], dtype=np.uint32)]
    for frame, (events, layout) in enumerate(zip(frames, [*LAYOUTS, 1], strict=True)):
        daemon.send(events.encode(layout, frame=frame))
        cube, expected = cubes.receive(), histogram(events, settings)
        assert (cube.frame, cube.sequence) == (frame, frame)
        assert {cube[key].dtype.kind for key in ("indptr", "indices", "data")} == {"u"}
        assert cube.indptr.shape == (PIXELS + 1,) and cube.indptr[0] == 0
        assert cube.indices.shape == cube.data.shape == (cube.indptr[-1],)
        rows = np.split(cube.indices.astype(int), cube.indptr[1:-1])
        assert all((np.diff(row) > 0).all() for row in rows)
        assert_array_equal(cube_histograms(cube), [expected.valid, expected.invalid])


def test_a_cube_holds_a_full_slot_of_events_that_all_differ(start_daemon):
    daemon = start_daemon({"detector.bins": 16_384})
    cubes = daemon.subscribe("cube")
    words = np.concatenate([np.arange(16_384), 0x8000 + np.arange(16_000)])
    daemon.send(Events.of([words] * PIXELS).encode())
    cube = cubes.receive()
    assert len(cube.data) == PIXELS * len(words)
    assert_array_equal(cube.data, 1)


def test_only_an_exact_subscription_starts_a_topic(start_daemon):
    daemon = start_daemon({"histogram.mode": "block"})
    bulk, everything = daemon.subscribe("cube", "exposure"), daemon.subscribe("calibration")
    for prefix in (b"", b"hist/", b"hist/1", b"sum/all", b"hist/2\0"):
        everything.socket.subscribe(prefix)
    daemon.wait_for_topics("hist/2")
    daemon.send(header(frame=0), header(frame=1))

    results = everything.until(lambda result: result.get("frame") == 1)
    assert {result.topic for result in results} - {"status", "calibration"} == {"peaks", "hist/2"}
    assert {result.topic for result in bulk.take(4)} == {"cube", "exposure"}


def test_a_topic_is_served_until_its_last_subscriber_leaves(daemon):
    first, second = daemon.subscribe("hist/1", "hist/2"), daemon.subscribe("hist/1", "hist/3")
    first.close()
    wait_until(lambda: "hist/2" not in daemon.status()["topics"])
    daemon.send(header(frame=0))
    assert {result.topic for result in second.take(2)} == {"hist/1", "hist/3"}

    second.socket.subscribe(b"")
    second.socket.unsubscribe(b"hist/1\0")
    wait_until(lambda: "hist/1" not in daemon.status()["topics"])
    daemon.send(header(frame=1), header(frame=2))
    results = second.until(lambda result: result.get("frame") == 2)
    assert {result.topic for result in results} - {"status"} == {"peaks", "hist/3"}


def test_a_subscription_that_arrives_within_a_frame_gets_all_of_it(daemon, rng):
    events = Events.random(rng)
    daemon.send(events.encode(flags=MORE))
    daemon.wait_for_sent()
    pixel = daemon.subscribe("hist/4")
    daemon.send(events.encode(part=1), events.encode(frame=1))
    for result in pixel.until(lambda result: result.frame == 1):
        assert_array_equal(result.valid, (2 - result.frame) * histogram(events).valid[4])


def test_a_topic_that_makes_no_sense_is_counted_and_harms_nothing(daemon):
    subscriber = daemon.subscribe("hist/15")
    for count, topic in enumerate([*map(str.encode, NONSENSE), b"hist/\xff\xfe"], 1):
        subscriber.socket.subscribe(topic + b"\0")
        assert daemon.wait_for(topics_refused=count)["topics_refused"] == count, topic
    daemon.wait_for_line("topics_refused.*hist/")

    daemon.send(header(frame=0), header(frame=1))
    assert [result.topic for result in subscriber.take(2)] == ["hist/15", "hist/15"]


def test_a_pixel_of_another_daemons_share_is_refused(start_daemon):
    daemon = start_daemon({"detector.first_pixel": 8})
    with Subscriber(daemon.publish, "hist/7"):
        daemon.wait_for(topics_refused=1)
        daemon.wait_for_line("topics_refused.*hist/7")


def test_sixty_four_topics_are_served_at_once(start_daemon, rng):
    settings = {"detector.rows": 8, "detector.columns": 9}
    daemon = start_daemon(settings)
    topics = {"sum/all", *(f"hist/{pixel}" for pixel in range(63))}
    subscriber = daemon.subscribe(*topics)
    subscriber.socket.subscribe(b"hist/70\0")
    daemon.wait_for(topics_refused=1)
    daemon.wait_for_line("topics_refused.*hist/70")
    events = Events.random(rng, range(72))
    daemon.send(events.encode(frame=0))
    assert {result.topic for result in subscriber.take(64)} == topics

    for topic in (b"hist/70\0", b"hist/5\0"):
        subscriber.socket.unsubscribe(topic)
    subscriber.socket.subscribe(b"hist/71\0")
    daemon.wait_for_topics("hist/71")
    daemon.send(events.encode(frame=1))
    results = {result.topic: result for result in subscriber.take(64)}
    assert set(results) == topics - {"hist/5"} | {"hist/71"}
    assert results["hist/71"].sequence == 0
    assert_array_equal(results["hist/71"].valid, histogram(events, settings).valid[71])
    assert daemon.counters()["topics_refused"] == 1
