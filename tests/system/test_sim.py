"""`pixhist sim` against the daemon: its verifying mode, and each fault in the daemon's counters."""

import contextlib
import itertools
import json
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import zmq
from harness import COLUMNS, PIXELS, ROWS, free_tcp_endpoint, open_socket, pixhist

BINS, EVENTS = 2048, 1000
SETTINGS = {"detector.bins": BINS}
# Pixels that lack a message hold their frame up for this long.
IMPATIENT = SETTINGS | {"frames.timeout_ms": 200, "frames.ring": 64}


def verify(daemon, *arguments, status=0, to=None):
    done = pixhist(
        *("sim", "--verify", "--json", "--from", daemon.publish, "--control", daemon.control),
        *(word for endpoint in to or daemon.ingest for word in ("--to", endpoint)),
        *("--rows", ROWS, "--columns", COLUMNS, "--bins", BINS, "--rate", 0, "--frames", 20),
        *("--min-found", 0.99),  # So few returns cannot show 99.9%.
        *arguments,
        status=None,
    )
    assert done.returncode == status, done.stdout + done.stderr
    if not done.stdout:
        return done.stderr
    return json.loads(done.stdout, object_hook=lambda members: SimpleNamespace(**members))


@pytest.mark.parametrize(
    ("scene", "least_returns"),
    [
        ("lidar", 1),
        ("reference", 4),
        ("spectrum", 4),
        ("noise", 0),
        ("one-bin", 1),
        ("crowded", 8),
        ("uneven", 4),
    ],
)
def test_every_scene_verifies(start_daemon, scene, least_returns):
    daemon = start_daemon(SETTINGS | {"peaks.count": 8}, lanes=2)
    outcome = verify(daemon, "--scene", scene, "--modules", 3, "--layout", "list", "--parts", 2)
    seen = outcome.seen
    assert (outcome.ok, outcome.failures) == (True, [])
    assert (seen.frames, seen.complete, seen.pixels) == (20, 20, 20 * PIXELS)
    assert seen.returns >= least_returns * seen.pixels
    assert 0 < seen.latency_ns.p50 <= seen.latency_ns.p99
    assert daemon.settle()["events_binned"] == outcome.sent.events == 20 * PIXELS * EVENTS


def test_a_second_run_is_judged_by_itself(start_daemon):
    daemon = start_daemon(SETTINGS)
    verify(daemon)
    assert verify(daemon, "--frames", 5, "--seed", 2).seen.counters.frames_published == 5


def test_it_binds_for_a_daemon_that_connects(start_daemon):
    endpoint = free_tcp_endpoint()
    daemon = start_daemon(SETTINGS | {"ingest.bind": [], "ingest.connect": [endpoint]})
    assert verify(daemon, "--bind", to=[endpoint]).seen.complete == 20


@pytest.mark.parametrize(
    ("setting", "failure"),
    [
        ({"events.reverse": True}, "true peaks"),
        ({"events.flag_means": "valid"}, "totals"),
        ({"detector.pixel_count": 8}, "losses"),
    ],
)
def test_a_daemon_that_gets_it_wrong_fails(start_daemon, setting, failure):
    outcome = verify(start_daemon(SETTINGS | setting), status=1)
    assert outcome.ok is False
    assert failure in outcome.failures


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ({"detector.bins": 512}, "--bins 512"),
        ({"frames.cut": "clock"}, "--free-running"),
        ({"histogram.window": 4}, "histogram.window"),
    ],
)
def test_settings_that_do_not_suit_stop_it_before_it_sends(start_daemon, setting, advice):
    daemon = start_daemon(SETTINGS | setting)
    assert advice in verify(daemon, status=1)
    assert daemon.counters()["messages_received"] == 0


def test_free_running_pixels_lose_nothing(start_daemon):
    daemon = start_daemon(SETTINGS | {"frames.cut": "clock"})
    outcome = verify(daemon, "--free-running", "--rate-spread", 0.5, "--rate", 100)
    assert outcome.seen.counters.events_binned == outcome.sent.events
    assert outcome.seen.found > 0


def test_lost_messages_make_frames_incomplete(start_daemon):
    outcome = verify(start_daemon(IMPATIENT), "--loss", 0.03, "--message-pixels", 1)
    assert 0 < outcome.seen.counters.frames_incomplete <= outcome.sent.lost
    assert outcome.seen.pixels == 20 * PIXELS - outcome.sent.lost


def test_duplicates_are_binned_once(start_daemon):
    outcome = verify(start_daemon(SETTINGS), "--duplicates", 0.2, "--message-pixels", 1)
    counters = outcome.seen.counters
    assert counters.events_binned == 20 * PIXELS * EVENTS
    # A copy of a frame's final message finds the frame already out.
    assert counters.events_duplicate + counters.events_late == outcome.sent.duplicated * EVENTS
    assert counters.events_duplicate > 0


@pytest.mark.parametrize("fault", [("--reorder", 0.3), ("--modules", 4, "--skew", 5)])
def test_disorder_within_the_ring_costs_nothing(start_daemon, fault):
    outcome = verify(start_daemon(SETTINGS), *fault, "--message-pixels", 2)
    assert outcome.seen.complete == 20
    assert outcome.seen.counters.events_binned == outcome.sent.events


def test_a_dead_module_is_missed_until_it_returns(start_daemon):
    outage = ("--frames", 40, "--outage-every", 40, "--outage-frames", 14)
    outcome = verify(start_daemon(IMPATIENT), "--modules", 2, *outage)
    assert outcome.sent.silenced == 14
    assert (outcome.seen.frames, outcome.seen.complete) == (40, 26)
    assert outcome.seen.counters.events_binned == outcome.sent.events


def test_an_outage_of_the_whole_detector_skips_frames(start_daemon):
    outcome = verify(start_daemon(IMPATIENT), "--outage-every", 20, "--outage-frames", 3)
    assert (outcome.seen.counters.frames_skipped, outcome.seen.complete) == (3, 17)


def test_a_restart_under_a_new_run_loses_nothing(start_daemon):
    outcome = verify(start_daemon(IMPATIENT), "--restart-every", 10)
    assert (outcome.sent.restarts, outcome.seen.complete) == (1, 20)


def test_a_restart_within_a_run_is_late_until_it_is_followed(start_daemon):
    restart = ("--restart-every", 80, "--restart-as", "same-run", "--frames", 150, "--rate", 100)
    counters = verify(start_daemon(IMPATIENT), *restart).seen.counters
    assert counters.restarts == 1
    assert 0 < counters.events_late < 70 * PIXELS * EVENTS


@pytest.mark.parametrize("scan", [(), ("--no-last",), ("--run-ids", 1), ("--run-ids", 8)])
def test_a_scan_may_lose_nothing(start_daemon, scan):
    daemon = start_daemon(SETTINGS | {"frames.timeout_ms": 2000}, lanes=2)
    outcome = verify(daemon, "--frames", 90, "--run-frames", 3, *scan)
    assert (outcome.sent.runs, outcome.seen.complete, outcome.allowed.share) == (30, 90, 0)


STALL = ("--rate", 100, "--frames", 100, "--stall-every", 100, "--stall-frames", 60)


def test_a_stall_costs_only_its_modules_pixels(start_daemon):
    outcome = verify(start_daemon(IMPATIENT, lanes=4), *STALL, "--run-frames", 2)
    assert (outcome.sent.stalls, outcome.seen.frames) == (1, 100)
    assert 0 < outcome.seen.counters.events_late <= outcome.allowed.events
    assert outcome.allowed.share == pytest.approx(outcome.allowed.events / outcome.sent.events)


def test_a_reboot_costs_only_its_modules_pixels(start_daemon):
    daemon = start_daemon(SETTINGS | {"frames.timeout_ms": 500}, lanes=4)
    scan = ("--rate", 100, "--frames", 36, "--run-frames", 2)
    outcome = verify(daemon, *scan, "--reboot-every", 25, "--outage-frames", 12)
    assert (outcome.sent.reboots, outcome.seen.frames, outcome.seen.lacking_several) == (1, 36, 0)
    assert outcome.seen.counters.frames_incomplete >= 12
    daemon.wait_for(connections_lost=5)


# ---- A daemon that loses more than the faults explain ----


@contextlib.contextmanager
def renumbering(daemon, number_of):
    """Yields an endpoint whose messages reach the daemon with frame n as frame number_of(n).

    Every byte arrives, so to the simulator this is a daemon that assembles its frames wrongly.
    """
    endpoint, done, front_end = (
        f"ipc://{daemon.folder}/relay",
        threading.Event(),
        daemon.front_end(),
    )

    def relay(source):
        while not done.is_set():
            if source.poll(20):
                message = bytearray(source.recv())
                struct.pack_into(
                    "<Q", message, 16, number_of(*struct.unpack_from("<Q", message, 16))
                )
                front_end.send(message)

    with open_socket(zmq.PULL) as source, ThreadPoolExecutor() as executor:
        source.bind(endpoint)
        future = executor.submit(relay, source)
        try:
            yield endpoint
        finally:
            done.set()
        future.result()


@pytest.mark.parametrize(
    ("number_of", "failures"),
    [
        pytest.param(lambda n: n, [], id="nothing wrong"),
        pytest.param(lambda n: 0, ["losses", "frames"], id="a single frame"),
        pytest.param(lambda n: min(n, 18), ["losses", "frames"], id="one frame too few"),
        pytest.param(lambda n: n + (n == 19), ["losses"], id="one frame skipped"),
    ],
)
@pytest.mark.parametrize("fault", [("--duplicates", 0.3), ("--loss", 0.1)], ids=lambda own: own[0])
def test_a_fault_excuses_only_its_own_loss(start_daemon, fault, number_of, failures):
    daemon = start_daemon(IMPATIENT)
    # One message a frame, so that no timing is in question. The scene is the same in every frame.
    with renumbering(daemon, number_of) as endpoint:
        outcome = verify(daemon, *fault, "--cycle", 1, to=[endpoint], status=int(bool(failures)))
    assert outcome.sent.duplicated + outcome.sent.lost > 0
    assert outcome.failures == failures


def test_frames_that_go_out_twice_as_halves_fail(start_daemon):
    daemon, numbers = start_daemon(IMPATIENT), itertools.count()
    with renumbering(daemon, lambda _: next(numbers)) as endpoint:
        outcome = verify(daemon, "--modules", 2, "--cycle", 1, to=[endpoint], status=1)
    assert (outcome.seen.frames, outcome.seen.repeated) == (40, 20)
    assert "once" in outcome.failures


def test_a_stall_does_not_excuse_another_module(start_daemon):
    daemon = start_daemon(SETTINGS | {"frames.timeout_ms": 400, "frames.ring": 128}, lanes=4)
    # Module 0 stalls from frame 20 on, and the last module loses frames 21 to 24.
    with renumbering(daemon, lambda n: 0 if 20 < n < 25 else n) as endpoint:
        outcome = verify(daemon, *STALL, "--cycle", 1, to=[*daemon.ingest[1:], endpoint], status=1)
    assert outcome.seen.lacking_several == 4
    assert "stalls" in outcome.failures


def test_a_lost_message_does_not_excuse_other_incomplete_frames(start_daemon):
    # The daemon also waits for a pixel that is never sent.
    load = ("--pixel-count", PIXELS - 1, "--loss", 0.1)
    outcome = verify(start_daemon(IMPATIENT), *load, status=1)
    assert outcome.sent.lost > 0
    assert outcome.failures == ["losses", "frames"]


def test_a_restart_does_not_excuse_frames_before_it(start_daemon):
    daemon = start_daemon(IMPATIENT)
    restart = ("--frames", 25, "--restart-every", 20, "--restart-as", "same-run", "--cycle", 1)
    with renumbering(daemon, lambda n: min(n, 18)) as endpoint:
        outcome = verify(daemon, *restart, to=[endpoint], status=1)
    assert (outcome.allowed.frames_at_risk, outcome.allowed.least_published) == (5, 20)
    assert "losses" in outcome.failures
