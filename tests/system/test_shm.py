"""shm:// endpoints with honest senders: equal results, no loss for want of room, and restarts."""

import contextlib
import json
import signal
import socket
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pixhist as package
import pytest
from harness import (
    BY_PIXEL,
    LAST,
    LAYOUTS,
    MORE,
    PIXELS,
    Events,
    FrontEnd,
    assert_ledger,
    histogram,
    pixhist,
    pixhistd,
    program,
    wait_until,
)
from harness.shared_memory import COPY_AREA, RING, SharedFrontEnd, shared_mappings
from numpy.testing import assert_array_equal

HALVES = range(PIXELS // 2), range(PIXELS // 2, PIXELS)
SIM = ["--rows", 4, "--columns", 4, "--bins", 256, "--rate", 0]


@pytest.fixture
def endpoint(folder):
    return f"shm://{folder}/events"


@pytest.fixture
def start(start_daemon, endpoint):
    return lambda settings=None: start_daemon({"ingest.bind": [endpoint]} | (settings or {}))


def words_of(events):
    return events.word.reshape(len(events.covers), -1)


def assert_same(result, expected):
    arrays = [key for key, value in expected.items() if isinstance(value, np.ndarray)]
    assert arrays
    for key in arrays:
        assert result[key].tobytes() == expected[key].tobytes(), key


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"histogram.window": 0, "histogram.method": "shared"},
        {"histogram.window": 3, "detector.mask": [5]},
        {"histogram.window": 4, "histogram.mode": "block"},
        {"histogram.window": 0, "detector.first_pixel": 3, "detector.pixel_count": 9},
    ],
    ids=["single", "unbounded", "sliding", "block", "shard"],
)
def test_every_layout_and_sum_gives_the_bits_that_zeromq_does(
    start, start_daemon, endpoint, rng, settings
):
    shared, plain = start(settings), start_daemon(settings)
    topics = ("peaks", "map/mean", "sum/all")
    subscribers = [[own.subscribe(topic) for topic in topics] for own in (shared, plain)]
    with SharedFrontEnd(endpoint, 1 << 20) as front_end:
        for frame in range(16):
            layout, dtype = LAYOUTS[frame % 4], (np.uint16, np.uint32)[frame // 4 % 2]
            events = Events.returns(rng, rng.uniform(20, 230, PIXELS), photons=101)
            events = Events(events.pixel, events.word.astype(dtype))
            first, *others = events.modules(7)
            fields = {"frame": frame, "header_bytes": 64 + 16 * (frame % 3)}
            messages = [
                first.encode(layout, flags=MORE, **fields),
                first.encode(layout, part=1, **fields),
                others[0].encode(layout, **fields),
                events.within(range(12, PIXELS)).encode(layout, **fields),  # Half are duplicates.
            ]
            plain.send(*messages)
            for i, message in enumerate(messages):  # The later frames mix loans with copies.
                front_end.send(message, COPY_AREA if frame >= 8 and i == frame % 3 else RING)
            for through_memory, over_zeromq in zip(*subscribers, strict=True):
                assert_same(through_memory.receive(), over_zeromq.receive())
        assert shared.settle(front_end.n_sent) == plain.settle()
        assert_same(shared.snapshot(), plain.snapshot())
        front_end.wait_until_free()
    assert "are copied" not in shared.log


def test_a_message_stays_in_the_ring_until_its_frame_is_computed(start, endpoint, rng):
    daemon = start()
    peaks = daemon.subscribe("peaks")
    first, second, third = Events.random(rng).modules(6)
    with SharedFrontEnd(endpoint) as front_end:
        assert front_end.patience_ms == 2
        front_end.send(first.encode())
        front_end.send(second.encode(), COPY_AREA)
        wait_until(lambda: front_end.receipt == (2, 0, front_end.heads[COPY_AREA]))
        # Only events that were not copied can still be changed.
        first.word[:] ^= 0x8000
        start_at = front_end.offsets[RING]
        front_end.memory[start_at : start_at + len(first.encode())] = first.encode()
        front_end.send(third.encode())
        histogram(first + second + third).assert_totals(peaks.receive())
        front_end.wait_until_free()


def test_a_ring_that_the_back_end_cannot_share_is_copied(start_daemon, endpoint, rng):
    if not program("pixhistd_faulty_gpu").exists():
        pytest.skip("pixhistd_faulty_gpu is built only with the tests")
    daemon = start_daemon(
        {"ingest.bind": [endpoint], "compute.backend": "cuda"},
        wrapper=["sh", "-c", 'exec "$0"_faulty_gpu "$@"'],
        env={"FAULT": "share"},
    )
    peaks = daemon.subscribe("peaks")
    first, second = Events.random(rng).modules(8)
    with SharedFrontEnd(endpoint) as front_end:
        front_end.send(first.encode())
        front_end.wait_until_free()  # Though its frame is still open.
        front_end.memory[front_end.offsets[RING] :] = bytes(
            len(front_end.memory) - front_end.offsets[RING]
        )
        front_end.send(second.encode())
        histogram(first + second).assert_totals(peaks.receive())
    daemon.wait_for_line("are copied, since the GPU cannot map the ring")
    wait_until(lambda: shared_mappings(daemon.pid) == 0, "the memory to come back")


@pytest.mark.parametrize("ring_bytes", [64, 1000, 5000, None])
def test_the_python_sender_loses_nothing_whatever_its_ring_holds(start, endpoint, rng, ring_bytes):
    daemon = start({"histogram.window": 0})
    events = Events.random(rng, per_pixel=10)
    with package.Sender(endpoint, shared_bytes=ring_bytes) as sender:
        for _ in range(20):
            sender.send(words_of(events), more=True)
            sender.send_shots(words_of(events).T, more=True)
            sender.send_counted(np.full(PIXELS, 10), events.word, more=True)
            sender.send_list(events.pixel, events.word, PIXELS)
    assert daemon.counters()["messages_received"] == 80  # The close has waited for that.
    assert_ledger(daemon.settle(), events_binned=80 * len(events), frames_incomplete=0)
    assert_array_equal(daemon.snapshot().valid, 80 * histogram(events).valid)


@pytest.mark.parametrize(
    ("ring_mib", "shape"),
    [(1, ["--events", 60_000, "--message-pixels", 3]), (64, ["--events", 2000, "--parts", 7])],
    ids=["frame_larger_than_the_ring", "small_messages"],
)
def test_sim_sends_through_the_c_sender(start, endpoint, ring_mib, shape):
    daemon = start({"ingest.shared_mib": ring_mib, "frames.slot_mib": 2})
    verify = ["--verify", "--from", daemon.publish, "--control", daemon.control, "--json"]
    report = json.loads(
        pixhist("sim", *SIM, *shape, "--frames", 30, "--to", endpoint, *verify).stdout
    )
    assert report["ok"]
    assert_ledger(daemon.settle(), events_binned=30 * PIXELS * shape[1], frames_incomplete=0)


def test_frames_without_events_and_frames_cut_by_the_clock_give_their_room_back(
    start, endpoint, rng
):
    daemon = start({"frames.cut": "clock", "frames.rate": 500, "ingest.overload": "drop"})
    events = Events.random(rng)
    with package.Sender(endpoint, run=0) as sender:
        sender.send(np.zeros((PIXELS, 0), np.uint16))
        sender.send_list([], [], PIXELS)
    with SharedFrontEnd(endpoint, 1 << 20) as front_end:
        assert front_end.patience_ms == 0
        for chunk in range(2, 302):
            front_end.send(events.encode(frame=chunk))
        front_end.wait_until_free()
    counters = daemon.settle(302)
    assert counters["events_binned"] + counters["events_dropped"] == 300 * len(events)
    assert counters["messages_malformed"] == 0


def test_a_capture_is_replayed_through_shared_memory(start, start_pixhist, endpoint, folder, rng):
    tap, path = f"ipc://{folder}/tap", folder / "run.pxc"
    capture = start_pixhist("capture", path, "--bind", tap, "--messages", 5)
    events = Events.random(rng)
    with package.Sender(tap) as sender:
        for _ in range(5):
            sender.send(words_of(events))
    capture.wait()
    daemon = start({"histogram.window": 0})
    pixhist("replay", path, "--to", endpoint)
    assert_ledger(daemon.settle(5), events_binned=5 * len(events))
    assert_array_equal(daemon.snapshot().valid, 5 * histogram(events).valid)


def test_a_capture_forwards_one_lane_while_the_memory_of_another_is_full(
    start, start_pixhist, endpoint, folder, rng
):
    daemon = start({"frames.ring": 2, "ingest.shared_mib": 1})
    taps = [f"ipc://{folder}/tap{lane}" for lane in range(2)]
    binds = [f"--bind={tap}" for tap in taps]
    capture = start_pixhist("capture", folder / "run.pxc", *binds, "--to", endpoint)
    halves = Events.random(rng, HALVES[0], per_pixel=40_000), Events.random(rng, HALVES[1])
    with FrontEnd(taps[0]) as ahead, FrontEnd(taps[1]) as behind:
        ahead.send(*(halves[0].encode(BY_PIXEL, frame=frame) for frame in range(12)))
        daemon.wait_for(messages_received=2)
        behind.send(*(halves[1].encode(frame=frame) for frame in range(12)))
        counters = daemon.settle(24)
    capture.stop()
    assert_ledger(counters, events_binned=12 * sum(map(len, halves)), frames_incomplete=0)


def test_a_module_that_runs_ahead_is_held_back_and_blocks_no_other(start, endpoint, rng):
    """Its lead is far more than its ring, the daemon's ring and the backlog hold together."""
    daemon = start({"frames.ring": 4, "ingest.backlog_mib": 1, "histogram.window": 0})
    halves = [Events.random(rng, half, per_pixel=5000) for half in HALVES]

    def run(events):
        options = {"run": 1, "first_pixel": events.covers.start, "shared_bytes": 200_000}
        with package.Sender(endpoint, **options) as sender:
            for _ in range(60):
                sender.send(words_of(events))

    with ThreadPoolExecutor() as executor:
        ahead = executor.submit(run, halves[0])
        daemon.wait_for(messages_received=4)
        assert not ahead.done()
        run(halves[1])
        ahead.result()
    assert_ledger(daemon.settle(120), events_binned=120 * len(halves[0]), frames_incomplete=0)
    assert_array_equal(daemon.snapshot().valid, 60 * histogram(halves[0] + halves[1]).valid)


def test_a_sender_goes_on_with_a_daemon_that_restarts(start, endpoint, rng):
    daemon = start()
    events = Events.random(rng)
    with package.Sender(endpoint) as sender:
        for stop in (daemon.process.kill, lambda: daemon.stop()):
            sender.send(words_of(events), last=True)
            assert_ledger(daemon.settle(1), events_binned=len(events))
            stop()
            daemon.start()
        sender.send(words_of(events))
    assert_ledger(daemon.settle(1), events_binned=len(events))


def test_the_close_says_that_a_daemon_died_with_messages_unread(start, endpoint, rng):
    daemon = start({"frames.ring": 2})
    sender = package.Sender(endpoint)
    for _ in range(10):  # It is held back, since the other pixels never come.
        sender.send(words_of(Events.random(rng, HALVES[0])))
    daemon.kill()
    with pytest.raises(ConnectionError, match="messages may be lost"):
        sender.close()


def test_the_c_sender_outlives_a_daemon_and_says_what_that_cost(start, start_pixhist, endpoint):
    daemon = start({"frames.ring": 2})
    half = ["--pixel-count", PIXELS // 2]  # So it is held back, with messages unread.
    sim = start_pixhist("sim", *SIM, *half, "--to", endpoint)
    daemon.wait_for(messages_received=2)
    daemon.kill()
    daemon.settings |= {"detector.pixel_count": PIXELS // 2, "frames.timeout_ms": 100}
    daemon.start()
    daemon.wait_for(frames_published=20)
    sim.signal(signal.SIGINT)
    assert sim.wait(None) != 0
    assert "messages may be lost" in sim.log
    assert daemon.settle()["frames_incomplete"] == 0


def test_a_stop_computes_the_frames_that_are_still_on_loan(start, endpoint, rng):
    daemon = start()
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng, HALVES[0])
    with SharedFrontEnd(endpoint) as front_end:
        front_end.send(events.encode())
        front_end.wait_until_read()
        daemon.stop()
    histogram(events).assert_totals(peaks.receive())


def test_a_run_without_last_is_unfinished_once_its_sender_leaves(start, endpoint, rng):
    daemon = start()
    for run, flags in enumerate([LAST, 0]):
        with SharedFrontEnd(endpoint) as front_end:
            front_end.send(Events.random(rng).encode(run=run, flags=flags))
        assert daemon.wait_for(connections_lost=run + 1)["runs_unfinished"] == run
    wait_until(lambda: shared_mappings(daemon.pid) == 0, "the memory to come back")


def test_leaving_after_last_is_no_warning_once_the_next_sender_has_begun(start, endpoint, rng):
    daemon = start()
    with SharedFrontEnd(endpoint) as first, SharedFrontEnd(endpoint) as second:
        for run, front_end in enumerate([first, second]):
            front_end.send(Events.random(rng).encode(run=run, flags=LAST))
            front_end.wait_until_read()
        first.close()
        daemon.wait_for_line("connections_lost")
        assert "has left after LAST" in daemon.log


def test_senders_say_what_keeps_them_from_sending(start, endpoint, folder):
    words = np.zeros((PIXELS, 1), np.uint16)
    with (
        package.Sender(endpoint, timeout=0.05) as sender,
        pytest.raises(TimeoutError, match="took no events"),
    ):
        sender.send(words)
    daemon = start({"ingest.shared_mib": 1})
    wrong_kind = daemon.control.replace("ipc://", "shm://")
    for to, options, sent, kind, cause in [
        (endpoint, {"shared_bytes": 2 << 20}, words, ConnectionError, "ingest.shared_mib"),
        (endpoint, {}, np.zeros((1, 1 << 19), np.uint16), ValueError, "frames.slot_mib"),
        (wrong_kind, {}, words, ConnectionError, "is it an ipc:// endpoint"),
    ]:
        with package.Sender(to, **options) as sender, pytest.raises(kind, match=cause):
            sender.send(sent)
    for arguments, cause in [
        (["--to", endpoint, "--events", 1 << 19], "frames.slot_mib"),
        (["--to", wrong_kind], "is it an ipc:// endpoint"),
        (["--to", endpoint, "--bind"], "only the daemon binds it"),
        (["--to", f"shm://{folder}/{'x' * 108}"], "no path of 1 to 107 bytes"),
    ]:
        done = pixhist("sim", *SIM, "--frames", 1, *arguments, status=None)
        assert done.returncode != 0
        assert cause in done.stderr


def test_the_socket_replaces_only_a_dead_one_and_goes_with_the_daemon(start, endpoint, folder):
    path = folder / "events"
    others = [f"-s{name}.bind=ipc://{folder}/{name}" for name in ("publish", "control")]
    second = ["-scompute.backend=cpu", "-sdetector.bins=16", *others, f"-singest.bind={endpoint}"]
    path.write_text("a user's file")
    assert "not a socket" in pixhistd(*second, status=None).stderr
    path.unlink()
    with contextlib.closing(socket.socket(socket.AF_UNIX)) as dead:
        dead.bind(str(path))
    daemon = start()
    assert "in use" in pixhistd(*second, status=None).stderr
    assert stat.S_ISSOCK(path.stat().st_mode)
    assert daemon.counters()["connections_lost"] == 0
    daemon.stop()
    assert not path.exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["ingest.bind=shm://"], "no path of 1 to 107 bytes"),
        (["ingest.connect=shm://a"], "not a tcp or ipc endpoint"),
        (["publish.bind=shm://a"], "not a tcp or ipc endpoint"),
        (["ingest.bind=shm://a", "control.bind=ipc://a"], "each endpoint once"),
    ],
)
def test_a_wrong_use_of_shm_is_a_configuration_error(settings, cause):
    assert cause in pixhistd("--check", *(f"-s{text}" for text in settings), status=78).stderr
