"""publish.rate and publish.every thin the results, and never the sum."""

import time
from pathlib import Path

import pytest
from harness import LAST, PIXELS, Events

HOURS = {"publish.rate": 1e-4}
RARE = {"publish.every": 1000}
PACES = pytest.mark.parametrize("pace", [HOURS, RARE], ids=["rate", "every"])
SUMMED = {"histogram.window": 0}
ONE_EACH = Events.of([[9]] * PIXELS)


def send(daemon, frames, last=None, run=0):
    daemon.send(*(ONE_EACH.encode(run=run, frame=n, flags=LAST * (n == last)) for n in frames))


def counts_by_frame(subscriber):
    """Of the results up to a LAST frame."""
    results = subscriber.until(lambda result: result.last)
    return [(result.frame, result.counts[0, 0]) for result in results]


def test_every_thins_all_topics_alike_but_for_the_bulk_ones(start_daemon):
    daemon = start_daemon(SUMMED | {"publish.every": 4})
    topics = ("peaks", "points", "map/mean", "spectrum/all", "sum/all", "hist/3")
    subscribers = [daemon.subscribe(topic) for topic in topics]
    counts, cubes = daemon.subscribe("map/counts"), daemon.subscribe("cube")
    send(daemon, range(11), last=10)
    assert counts_by_frame(counts) == [(0, 1), (4, 5), (8, 9), (10, 11)]
    for subscriber in subscribers:
        found = [(result.sequence, result.frame) for result in subscriber.take(4)]
        assert found == list(enumerate([0, 4, 8, 10]))
    assert [cube.frame for cube in cubes.take(11)] == list(range(11))
    counters = daemon.settle()
    assert (counters["frames_published"], counters["events_binned"]) == (11, 11 * PIXELS)


@PACES
@pytest.mark.parametrize("window, count", [(1, 1), (3, 3), (0, 20)])
def test_a_last_frame_goes_out_with_its_whole_sum(start_daemon, pace, window, count):
    daemon = start_daemon(pace | {"histogram.window": window})
    counts = daemon.subscribe("map/counts")
    send(daemon, range(20), last=19)
    assert counts_by_frame(counts) == [(0, 1), (19, count)]


@PACES
def test_an_exposures_end_goes_out_even_if_it_comes_early(start_daemon, pace):
    daemon = start_daemon(pace | {"histogram.mode": "block", "histogram.window": 3})
    counts, exposures = daemon.subscribe("map/counts"), daemon.subscribe("exposure")
    send(daemon, range(8))
    daemon.settle()
    daemon.reset()
    send(daemon, range(8, 12), last=11)
    ends = [(2, 3), (5, 3), (7, 2), (10, 3), (11, 1)]
    assert counts_by_frame(counts) == [(0, 1), *ends]
    assert [(result.frame, result.valid[0, 9]) for result in exposures.take(5)] == ends


@PACES
@pytest.mark.parametrize("window", [1, 0])
def test_a_frame_that_none_follows_goes_out_once(start_daemon, pace, window):
    daemon = start_daemon(pace | {"histogram.window": window, "frames.timeout_ms": 30})
    peaks = daemon.subscribe("peaks")
    for frame in range(3):
        send(daemon, [frame])
        result = peaks.receive()
        assert (result.frame, result.sequence) == (frame, frame)
        assert result.valid[0] == result.frames_present[0] == (window or frame + 1)
    assert result.latency_ns >= 30e6
    send(daemon, [3], last=3)
    assert peaks.receive().frame == 3


@PACES
def test_a_reset_a_new_mask_and_a_stop_let_the_sum_out_first(start_daemon, pace):
    daemon = start_daemon(pace | SUMMED)
    counts = daemon.subscribe("map/counts")
    ends = [daemon.reset, lambda: daemon.set({"detector.mask": [1]}), daemon.stop]
    for turn, end in enumerate(ends):
        send(daemon, range(3 * turn, 3 * turn + 3))
        daemon.settle()
        assert daemon.get("map/counts").counts[0, 0] == 3
        end()
    found = [(result.frame, *result.counts[:2, 0]) for result in counts.take(4)]
    assert found == [(0, 1, 1), (2, 3, 3), (5, 3, 3), (8, 3, 0)]


def test_both_are_live(start_daemon):
    daemon = start_daemon(SUMMED)
    counts = daemon.subscribe("map/counts")
    stages = [{"publish.every": 2}, {"publish.every": None} | HOURS, {"publish.rate": 0}]
    for turn, changes in enumerate(stages):
        daemon.set(changes)
        send(daemon, range(4 * turn, 4 * turn + 4), last=11)
        daemon.settle()
    assert counts_by_frame(counts) == [(n, n + 1) for n in (0, 2, 8, 9, 10, 11)]
    for key, value in [("publish.rate", -1), ("publish.every", 0), ("publish.every", 1.5)]:
        assert key in daemon.request("set", values={key: value})["error"]


def test_a_rate_gives_results_again_and_again_and_no_faster(start_daemon):
    daemon = start_daemon(SUMMED | {"publish.rate": 25})
    counts = daemon.subscribe("map/counts")
    began, frame, results = time.monotonic(), 0, []
    while len(results) < 4:
        send(daemon, [frame])
        frame += 1
        results += filter(None, [counts.poll(0.002)])
    assert time.monotonic() - began >= 3 / 25
    assert all(result.counts[0, 0] == result.frame + 1 for result in results)


@pytest.mark.no_sanitizer
@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="no CPU time for a thread")
def test_peaks_are_searched_for_only_if_they_go_out(start_daemon, rng):
    events = Events.returns(rng, rng.uniform(100, 8000, PIXELS), 300) + Events.random(rng)
    messages = [events.encode(frame=frame) for frame in range(150)]

    def cpu_ns(topic, pace):
        settings = {"compute.backend": "cpu", "compute.threads": 1, "detector.bins": 8192}
        daemon = start_daemon(settings | SUMMED | pace)
        daemon.subscribe(topic)
        tasks = Path(f"/proc/{daemon.popen.pid}/task").iterdir()
        worker = next(task for task in tasks if (task / "comm").read_text() == "submit\n")
        daemon.send(*messages)
        daemon.settle()
        return int((worker / "schedstat").read_text().split()[0])

    searching = cpu_ns("peaks", {})
    for topic, pace in [("status", {}), ("map/counts", {}), ("peaks", RARE)]:
        assert cpu_ns(topic, pace) < searching / 3, topic
