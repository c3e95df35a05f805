"""Honest data in order loses nothing, whatever its run ids, its gaps and the daemon's delays."""

import contextlib
import signal
import subprocess
import time

import pytest
import zmq
from harness import BY_PIXEL, LAST, MORE, PIXELS, Events, assert_ledger, program

DEFAULT_TIMEOUT = {"frames.timeout_ms": 100}
UNBOUNDED = {"histogram.window": 0}
PATIENT = {"frames.timeout_ms": 2000}  # Where a busy machine must not make a module late.


@pytest.fixture
def events(rng):
    return Events.random(rng, per_pixel=2)


def scan(ids, n_frames):
    """The header of each frame."""
    return [
        {"run": run, "frame": frame, "flags": LAST * (frame == n_frames - 1)}
        for run in ids
        for frame in range(n_frames)
    ]


def places(results):
    return [(own.run, own.frame) for own in results]


def places_sent(headers):
    return [(own.get("run", 0), own["frame"]) for own in headers]


def assert_all_published(daemon, peaks, headers, events):
    results = peaks.take(len(headers))
    assert places(results) == places_sent(headers)
    assert all(own.complete for own in results)
    binned = len(headers) * len(events)
    assert_ledger(daemon.settle(), events_binned=binned, frames_published=len(headers))
    return results


@contextlib.contextmanager
def paused(daemon, seconds):
    daemon.popen.send_signal(signal.SIGSTOP)
    try:
        yield
        time.sleep(seconds)
    finally:
        daemon.popen.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("n_ids", [1, 8, 1000])
def test_a_stalled_modules_backlog_is_late_and_the_scan_goes_on(start_daemon, events, n_ids):
    daemon = start_daemon({"frames.timeout_ms": 500}, lanes=2)
    peaks = daemon.subscribe("peaks")
    left, right = events.modules(8)
    headers = scan([run % n_ids for run in range(60)], 2)
    results = []
    for index, header in enumerate(headers):
        if index == 70:
            results += peaks.take(50)
            daemon.send(*(right.encode(**missed) for missed in headers[20:70]), lane=1)
            daemon.wait_for_sent()
        stalls = 20 <= index < 70
        for lane, module in enumerate([left] if stalls else [left, right]):
            daemon.send(module.encode(**header), lane=lane)
        results += [] if stalls else peaks.take(1)
    assert places(results) == places_sent(headers)
    assert [own.complete for own in results] == [True] * 20 + [False] * 50 + [True] * 50
    assert_ledger(daemon.settle(), events_binned=190 * len(left), events_late=50 * len(right))


def test_acquisitions_that_all_use_run_0_each_start_a_sum(start_daemon, events):
    daemon = start_daemon(UNBOUNDED)
    peaks = daemon.subscribe("peaks")
    headers = scan([0] * 5, 20)
    daemon.send(*(events.encode(**header) for header in headers))
    results = assert_all_published(daemon, peaks, headers, events)
    assert [own.frames for own in results] == [*range(1, 21)] * 5


def test_a_repeat_of_last_is_late_within_the_timeout_and_new_after_it(start_daemon, events):
    daemon = start_daemon(UNBOUNDED | {"frames.timeout_ms": 500})
    peaks = daemon.subscribe("peaks")
    for _ in range(3):
        daemon.send(events.encode(flags=LAST), events.encode(flags=LAST))
        assert peaks.receive().frames == 1
        assert peaks.poll(0.6) is None
    assert_ledger(daemon.settle(), events_binned=3 * len(events), events_late=3 * len(events))


@pytest.mark.parametrize(
    "headers",
    [
        scan([run % 8 for run in range(138)], 3),
        [{"run": run % 8, "frame": frame} for run in range(40) for frame in range(3)],
        [{"run": frame % 8, "frame": frame} for frame in range(100)],
        [{"run": run, "frame": 0} for run in range(100)],
        [{"frame": 20 * step} for step in range(100)],
    ],
    ids=["8 ids", "8 ids, no LAST", "8 ids, one counter", "one-frame runs", "steps of 20"],
)
@pytest.mark.parametrize("period_s", [0, 0.02])
def test_any_ids_and_steps_lose_nothing(start_daemon, events, headers, period_s):
    daemon = start_daemon(DEFAULT_TIMEOUT)
    peaks = daemon.subscribe("peaks")
    headers = headers[:30] if period_s else headers
    for header in headers:
        daemon.send(events.encode(**header))
        time.sleep(period_s)
    assert_all_published(daemon, peaks, headers, events)


def test_a_gap_costs_no_timeout_once_the_sender_is_a_ring_past_it(start_daemon, events):
    daemon = start_daemon({"frames.timeout_ms": 3_600_000})
    peaks = daemon.subscribe("peaks")
    headers = [{"frame": frame} for frame in range(950) if frame % 100 != 99]
    daemon.send(*(events.encode(**header) for header in headers))
    assert_all_published(daemon, peaks, headers, events)
    assert daemon.counters()["frames_skipped"] == 9


@pytest.mark.parametrize("bits", [4, 8, 16, 32])
def test_a_counter_that_wraps_loses_nothing_and_goes_on_rising(start_daemon, events, bits):
    daemon = start_daemon(PATIENT | {"frames.counter_bits": bits}, lanes=2)
    peaks = daemon.subscribe("peaks")
    numbers = range(2**bits - 3, 2**bits + 600)
    for number in numbers:
        for lane, module in enumerate(events.modules(8)):
            daemon.send(module.encode(frame=number % 2**bits), lane=lane)
    assert_all_published(daemon, peaks, [{"frame": number} for number in numbers], events)


@pytest.mark.parametrize("setting", ["frames.counter_bits=3", "ingest.backlog_mib=99999999"])
def test_nonsense_is_refused_by_name(setting):
    command = [program("pixhistd"), "--check", "-s", setting]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, setting.split("=")[0] in done.stderr) == (78, True)


def test_unequal_modules_on_one_endpoint_lose_nothing_in_a_pause(start_daemon, events):
    daemon = start_daemon(PATIENT | {"ingest.queue": 1000})
    peaks = daemon.subscribe("peaks")
    left, right = events.modules(8)
    one, three = daemon.front_end(0), daemon.front_end(0)

    def send(frame):
        one.send(left.encode(frame=frame))
        for part in range(3):
            three.send(right.encode(frame=frame, part=part, flags=MORE * (part < 2)))

    send(0)
    peaks.receive()
    with paused(daemon, 0.2):
        for frame in range(1, 200):
            send(frame)
    assert all(own.complete for own in peaks.take(199))
    assert_ledger(daemon.settle(), events_binned=200 * 4 * len(left))


def test_a_module_that_connects_later_is_not_kept_out_by_one_that_floods(start_daemon, events):
    daemon = start_daemon(PATIENT)
    peaks = daemon.subscribe("peaks")
    headers = [{"frame": frame} for frame in range(100)]
    for module in events.modules(8):
        daemon.front_end(0).send(*(module.encode(**header) for header in headers))
        daemon.wait_for(messages_received=16)
    assert_all_published(daemon, peaks, headers, events)


def test_a_pause_of_the_daemon_is_no_modules_silence(start_daemon, events):
    daemon = start_daemon({"frames.timeout_ms": 800}, lanes=2)
    peaks = daemon.subscribe("peaks")
    left, right = events.modules(8)
    headers = [{"frame": frame} for frame in range(3)]
    daemon.send(*(left.encode(**header) for header in headers))
    daemon.wait_for_sent()
    with paused(daemon, 1):
        pass
    daemon.status()
    daemon.send(*(right.encode(**header) for header in headers), lane=1)
    assert_all_published(daemon, peaks, headers, events)


@pytest.mark.parametrize("pause_s", [0.3, 1.3])
def test_one_modules_wrong_numbers_before_a_pause_cost_the_others_nothing(
    start_daemon, events, pause_s
):
    daemon = start_daemon({"frames.timeout_ms": 300}, lanes=4)
    peaks = daemon.subscribe("peaks")
    modules = events.modules(4)
    for frame in range(12):
        for lane, module in enumerate(modules):
            is_wrong = lane == 3 and frame in (4, 5)
            daemon.send(module.encode(frame=frame + 50_000 * is_wrong), lane=lane)
        result = peaks.until(lambda own, frame=frame: own.frame == frame)[-1]
        assert not result.flags[:12].any()
        time.sleep(pause_s * (frame == 5))
    assert result.complete


@pytest.mark.parametrize("last", [False, True])
def test_a_run_whose_senders_leave_without_last_is_unfinished(start_daemon, events, last):
    daemon = start_daemon(lanes=2)
    front_ends = [daemon.front_end(lane) for lane in range(2)]
    for front_end, module in zip(front_ends, events.modules(8), strict=True):
        front_end.send(module.encode(frame=0), module.encode(frame=1, flags=LAST * last))
    daemon.wait_for(frames_published=2)
    front_ends[0].close()
    assert daemon.wait_for(connections_lost=1)["runs_unfinished"] == 0
    front_ends[1].close()
    assert daemon.wait_for(connections_lost=2)["runs_unfinished"] == (not last)
    daemon.stop()
    assert ("warning: runs_unfinished" in daemon.log) == (not last)
    assert ("warning: connections_lost" in daemon.log) == (not last)


def test_a_sender_that_closes_while_it_is_held_back_does_not_look_like_a_clean_end(
    start_daemon, rng
):
    daemon = start_daemon({"frames.ring": 2, "ingest.queue": 2}, lanes=2)
    left, right = Events.random(rng, range(8), 4000), Events.random(rng, range(8, PIXELS), 1)
    plain = daemon.front_end(0, sndhwm=2, linger=0)
    while plain.socket.poll(300, zmq.POLLOUT):
        plain.send(left.encode(BY_PIXEL, frame=plain.n_sent))
    plain.close()
    other = daemon.front_end(1)
    other.send(*(right.encode(frame=frame) for frame in range(2)))
    daemon.wait_for(frames_published=2)
    daemon.set({"detector.mask": list(range(8, PIXELS))})
    other.close()
    counters = daemon.wait_for(runs_unfinished=1)
    assert counters["messages_received"] < plain.n_sent + other.n_sent
