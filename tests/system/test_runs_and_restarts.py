"""The daemon follows new runs and restarted front ends, and is not led astray by one message."""

import itertools
import time

import pytest
from harness import LAST, Events, assert_ledger, histogram

UNBOUNDED = {"histogram.window": 0}
ELSEWHERE = {"another run": {"run": 9, "frame": 0}, "far ahead": {"run": 0, "frame": 5000}}


@pytest.fixture
def events(rng):
    return Events.random(rng)


@pytest.fixture
def after_two_frames(start_daemon, events):
    """Gives a daemon with an unbounded sum that has published frames 0 and 1 of run 0."""

    def start(timeout_ms):
        daemon = start_daemon(UNBOUNDED | {"frames.timeout_ms": timeout_ms})
        peaks = daemon.subscribe("peaks")
        daemon.send(events.encode(frame=0), events.encode(frame=1))
        peaks.take(2)
        return daemon, peaks

    return start


def test_runs_that_end_with_last_follow_each_other_at_once(start_daemon, rng):
    daemon = start_daemon(UNBOUNDED | {"frames.timeout_ms": 60_000})
    peaks = daemon.subscribe("peaks")
    runs = {run: Events.random(rng) for run in (7, 3, 2**64 - 1, 0)}
    for run, events in runs.items():
        daemon.send(events.encode(run=run), events.encode(run=run, frame=1, flags=LAST))

    for run, events in runs.items():
        first, second = peaks.take(2)
        assert (first.run, first.frames, first.last) == (run, 1, False)
        assert (second.run, second.frames, second.last) == (run, 2, True)
        histogram(events + events).assert_totals(second)
    assert_ledger(daemon.settle(), events_binned=8 * len(events), restarts=0)


def test_a_front_end_may_start_the_next_run_while_another_finishes(start_daemon, events):
    daemon = start_daemon(lanes=2)
    peaks = daemon.subscribe("peaks")
    for lane, module in enumerate(events.modules(8)):
        daemon.send(module.encode(run=1, flags=LAST), lane=lane)
        daemon.send(*(module.encode(run=2, frame=frame) for frame in range(3)), lane=lane)
        daemon.wait_for(messages_received=1)

    found = [(result.run, result.frame, result.complete) for result in peaks.take(4)]
    assert found == [(1, 0, True), (2, 0, True), (2, 1, True), (2, 2, True)]
    assert_ledger(daemon.settle(), events_binned=4 * len(events))


@pytest.mark.parametrize("n_messages", [1, 2], ids=["alone", "seconded"])
@pytest.mark.parametrize("place", ELSEWHERE.values(), ids=ELSEWHERE)
def test_a_move_is_followed_without_loss(after_two_frames, events, place, n_messages):
    daemon, peaks = after_two_frames(timeout_ms=200)
    frames = range(place["frame"], place["frame"] + n_messages)
    daemon.send(*(events.encode(run=place["run"], frame=frame) for frame in frames))

    results = peaks.take(n_messages)
    assert [(own.run, own.frame) for own in results] == [(place["run"], own) for own in frames]
    is_jump = place["run"] == 0
    assert results[0].frames == (3 if is_jump else 1), "only a new run restarts the sum"
    binned = (2 + n_messages) * len(events)
    assert_ledger(daemon.settle(), events_binned=binned, restarts=int(is_jump))


@pytest.mark.parametrize("place", ELSEWHERE.values(), ids=ELSEWHERE)
def test_a_stray_is_dropped_and_the_stream_goes_on(after_two_frames, events, rng, place):
    daemon, peaks = after_two_frames(timeout_ms=600)
    stray = Events.random(rng, per_pixel=3)
    daemon.send(stray.encode(**place), *(events.encode(frame=frame) for frame in (2, 3)))

    assert [(own.run, own.frame, own.frames) for own in peaks.take(2)] == [(0, 2, 3), (0, 3, 4)]
    counters = daemon.settle()
    assert_ledger(counters, events_binned=4 * len(events), events_dropped=len(stray), restarts=0)
    daemon.wait_for_line("events_dropped")


def test_strays_that_disagree_do_not_second_each_other(after_two_frames, events):
    daemon, peaks = after_two_frames(timeout_ms=600)
    places = [{"run": 8}, {"run": 9}, {"frame": 5000}, {"frame": 6000}]
    daemon.send(*(events.encode(**place) for place in places), events.encode(frame=2))
    assert peaks.receive().frame == 2
    assert_ledger(daemon.settle(), events_binned=3 * len(events), events_dropped=4 * len(events))


def test_a_gap_of_exactly_the_ring_is_no_jump(after_two_frames, events):
    daemon, peaks = after_two_frames(timeout_ms=100)
    daemon.send(events.encode(frame=1 + 16))
    assert peaks.receive().frame == 17
    assert_ledger(daemon.settle(), events_binned=3 * len(events), restarts=0, frames_skipped=15)


def test_stragglers_of_an_ended_run_are_late(after_two_frames, events):
    daemon, peaks = after_two_frames(timeout_ms=200)
    daemon.send(events.encode(run=1, frame=0), events.encode(run=1, frame=1))
    peaks.take(2)
    daemon.send(events.encode(frame=2), events.encode(frame=3), events.encode(run=1, frame=2))

    result = peaks.receive()
    assert (result.run, result.frame, result.frames) == (1, 2, 3)
    assert_ledger(daemon.settle(), events_binned=5 * len(events), events_late=2 * len(events))


def test_a_front_end_that_counts_from_zero_again_is_followed(start_daemon, events):
    daemon = start_daemon(UNBOUNDED | {"frames.timeout_ms": 100})
    peaks = daemon.subscribe("peaks")
    daemon.send(events.encode(frame=100_000))
    peaks.receive()

    start = time.monotonic()
    for frame in range(1000):
        daemon.send(events.encode(frame=frame))
        if result := peaks.poll(0.02):
            break
    assert time.monotonic() - start >= 0.5
    assert result.frames == 2, "the run is the same, so the sum goes on"
    late, binned = result.frame * len(events), (2 + frame - result.frame) * len(events)
    assert_ledger(daemon.settle(), events_late=late, events_binned=binned, restarts=1)
    daemon.wait_for_line("restarts")


def for_longer_than_a_restart_takes():
    """Counts 0, 1, 2 ... at a front end's pace for 0.8 s."""
    deadline = time.monotonic() + 0.8
    for step in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
        yield step
        time.sleep(0.02)


def test_one_late_frame_sent_again_and_again_is_no_restart(after_two_frames, events):
    daemon, _ = after_two_frames(timeout_ms=100)
    for _ in for_longer_than_a_restart_takes():
        daemon.send(events.encode(frame=0))
    counters = daemon.settle()
    assert (counters["restarts"], counters["frames_published"]) == (0, 2)


@pytest.mark.parametrize("place", ELSEWHERE.values(), ids=ELSEWHERE)
def test_one_module_that_breaks_away_costs_only_its_own_data(after_two_frames, events, place):
    daemon, peaks = after_two_frames(timeout_ms=1000)
    in_step, astray = events.modules(11)
    for step in range(5):
        away = place | {"frame": place["frame"] + step}
        daemon.send(astray.encode(**away), in_step.encode(frame=2 + step))
    daemon.send(events.encode(frame=7))

    results = peaks.take(6)
    assert [(own.run, own.frames) for own in results] == [(0, frames) for frames in range(3, 9)]
    assert results[-1].complete
    binned = 3 * len(events) + 5 * len(in_step)
    assert_ledger(daemon.settle(), events_binned=binned, events_dropped=5 * len(astray), restarts=0)
    daemon.wait_for_line(r"events_dropped.*\b11-15\b.*out of step")


def test_one_front_end_out_of_step_stays_late_and_is_named(start_daemon, events):
    daemon = start_daemon({"frames.timeout_ms": 100})
    in_step, behind = events.modules(11)
    daemon.send(events.encode(frame=1000))
    daemon.settle()
    for step in for_longer_than_a_restart_takes():
        daemon.send(in_step.encode(frame=1001 + step), behind.encode(frame=step))

    binned, late = len(events) + (step + 1) * len(in_step), (step + 1) * len(behind)
    assert_ledger(daemon.settle(), events_binned=binned, events_late=late, restarts=0)
    daemon.wait_for_line(r"events_late.*\b11\b.*\b15\b")
