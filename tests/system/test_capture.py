"""`pixhist capture` and `pixhist replay`. The file is read and written here as the manual says."""

import contextlib
import itertools
import resource
import signal
import struct
import subprocess
import time

import pytest
import zmq
from harness import Events, FrontEnd, open_socket, pixhist, wait_until
from numpy.testing import assert_array_equal

HEADER, RECORD = struct.Struct("<4sHHQI4x"), struct.Struct("<QIHH")
MESSAGE, PART, END = 1, 2, 3
NOT_REPEATABLE = {"instance", "received_ns", "latency_ns"}


def write_capture(path, messages, lanes=1):
    """`messages` holds (seconds, lane, bytes)."""
    records = [
        RECORD.pack(int(t * 1e9), len(data), lane, MESSAGE) + data for t, lane, data in messages
    ]
    path.write_bytes(
        HEADER.pack(b"PXHC", 1, 24, 0, lanes) + b"".join(records) + RECORD.pack(0, 0, 0, END)
    )
    return path


def read_capture(path):
    """The (lane, kind, bytes) of each record."""
    content = path.read_bytes()
    magic, version, offset, start_ns, _ = HEADER.unpack_from(content)
    assert (magic, version) == (b"PXHC", 1)
    assert abs(start_ns / 1e9 - time.time()) < 600
    while offset < len(content):
        _, size, lane, kind = RECORD.unpack_from(content, offset)
        offset += RECORD.size + size
        yield lane, kind, content[offset - size : offset]


@pytest.fixture
def path(folder):
    return folder / "run.pxhc"


@pytest.fixture
def peers():
    with contextlib.ExitStack() as cleanup:
        yield cleanup.enter_context


@pytest.fixture
def sink(folder, peers):
    """A bare socket in a daemon's place."""
    socket = peers(open_socket(zmq.PULL))
    socket.bind(f"ipc://{folder}/sink")
    return socket


@pytest.fixture
def capture(start_pixhist, folder, path, peers):
    """Starts a capture, and returns it and a front end for each lane."""

    def start(*arguments, lanes=1, **options):
        endpoints = [f"ipc://{folder}/tap{lane}" for lane in range(lanes)]
        process = start_pixhist(
            "capture", path, *repeated("--bind", endpoints), *arguments, **options
        )
        process.wait_for_line("capturing to")
        return process, *(peers(FrontEnd(endpoint)) for endpoint in endpoints)

    return start


def repeated(option, values):
    return [word for value in values for word in (option, value)]


def to(socket):
    return "--to", socket.last_endpoint.decode()


def assert_same_results(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert one.keys() == other.keys()
        for key in one.keys() - NOT_REPEATABLE:
            assert_array_equal(one[key], other[key], err_msg=key)


@pytest.mark.parametrize("pace", [[], ["--flat-out"]])
def test_a_replay_gives_the_results_of_the_forwarded_stream(start_daemon, capture, path, rng, pace):
    live, again = (start_daemon({"histogram.window": 3}, lanes=2) for _ in range(2))
    live_peaks, again_peaks = live.subscribe("peaks"), again.subscribe("peaks")
    process, *front_ends = capture(*repeated("--to", live.ingest), "--messages", 61, lanes=2)
    front_ends[0].send(b"malformed")
    for frame in range(30):
        events = Events.returns(rng, rng.uniform(20, 230, (16, 2))) + Events.random(rng)
        for front_end, module in zip(front_ends, events.modules(8), strict=True):
            front_end.send(module.encode(frame=frame, run=7, time_ns=frame + 1))
    expected = live_peaks.take(30)
    process.wait()
    assert all(result.count.min() > 0 for result in expected)

    done = pixhist("replay", path, *repeated("--to", again.ingest), *pace)
    assert "played 61 messages (1 malformed)" in done.stdout
    assert_same_results(again_peaks.take(30), expected)
    for name in ("events_binned", "bytes_received", "messages_malformed"):
        assert again.settle(61)[name] == live.settle(61)[name]


def test_lanes_far_apart_in_the_file_still_give_complete_frames(start_daemon, path, rng):
    daemon = start_daemon({"frames.ring": 4, "ingest.queue": 2}, lanes=2)
    modules = Events.random(rng, per_pixel=500).modules(8)
    write_capture(path, [(0, i, modules[i].encode(frame=n)) for i in (0, 1) for n in range(300)], 2)
    pixhist("replay", path, "--flat-out", *repeated("--to", daemon.ingest))
    counters = daemon.settle(600)
    assert (counters["frames_published"], counters["frames_incomplete"]) == (300, 0)


def test_a_lane_that_is_held_back_does_not_stop_the_others(capture, sink, folder):
    process, stuck, free = capture(
        "--to", f"ipc://{folder}/nobody", *to(sink), "--queue", 1, lanes=2
    )
    stuck.send(*[b"stuck"] * 20)
    free.send(*[b"free"] * 20)
    assert [sink.recv() for _ in range(20)] == [b"free"] * 20
    with open_socket(zmq.PULL) as latecomer:
        latecomer.bind(f"ipc://{folder}/nobody")
        assert [latecomer.recv() for _ in range(20)] == [b"stuck"] * 20
        process.stop()


def test_messages_of_any_form_come_back_unchanged(capture, path, sink, rng):
    messages = [[b""], [b"one", b"", b"three"], [rng.bytes(3_000_000)], [b"last"]]
    process, front_end = capture("--messages", len(messages))
    front_end.send(*messages)
    process.wait()
    kinds = [MESSAGE, PART, PART, MESSAGE, MESSAGE, MESSAGE, END]
    parts = [*itertools.chain(*messages), b""]
    assert list(read_capture(path)) == [(0, *pair) for pair in zip(kinds, parts, strict=True)]
    with path.open("rb") as stdin:
        pixhist("replay", "-", *to(sink), stdin=stdin)
    assert [sink.recv_multipart() for _ in messages] == messages


def test_a_slow_daemon_gets_the_last_messages_too(start_pixhist, folder, path, peers):
    sink = peers(open_socket(zmq.PULL, rcvhwm=2))
    sink.bind(f"ipc://{folder}/slow")
    messages = [b"%1000d" % n for n in range(60)]
    write_capture(path, [(0, 0, message) for message in messages])
    process = start_pixhist("replay", path, "--flat-out", *to(sink))
    for message in messages:
        assert sink.recv() == message
        time.sleep(0.003)
    process.wait()


def test_pacing_follows_the_capture_from_its_first_message(path, sink):
    write_capture(path, [(1000, 0, b"a"), (1003, 0, b"b")])
    start = time.monotonic()
    assert "over 3.000 s" in pixhist("replay", path, *to(sink), "--speed", 10).stdout
    assert time.monotonic() - start >= 0.3
    write_capture(path, [(0, 0, b"a"), (1000, 0, b"b")])
    pixhist("replay", path, *to(sink), "--flat-out")


@pytest.mark.parametrize(("cut", "played"), [(1, 3), (16, 3), (17, 2), (40, 1)])
def test_a_truncated_capture_plays_up_to_the_cut_and_says_so(path, sink, cut, played):
    messages = [b"first", b"second", b"third"]
    content = write_capture(path, [(0, 0, message) for message in messages]).read_bytes()[:-cut]
    path.write_bytes(content)
    done = pixhist("replay", path, *to(sink), status=1)
    assert f"played {played} messages" in done.stdout
    assert f"truncated at byte {len(content)}" in done.stderr
    assert [sink.recv() for _ in range(played)] == messages[:played]
    assert not sink.poll(0)


def test_a_killed_capture_keeps_what_it_had_taken(capture, path):
    process, front_end = capture()
    front_end.send(b"kept")
    wait_until(lambda: path.read_bytes().endswith(b"kept"))
    process.kill()
    done = pixhist("replay", "--check", path, status=1)
    assert "holds 1 messages" in done.stdout
    assert "truncated" in done.stderr


@pytest.mark.parametrize("by_signal", [True, False])
def test_a_signal_or_the_time_limit_ends_the_file_properly(capture, path, sink, by_signal):
    process, front_end = capture(*to(sink), "--seconds", 1000 if by_signal else 0.05)
    front_end.send(b"one")
    assert sink.recv() == b"one"
    if by_signal:
        process.signal(signal.SIGINT)
    process.wait()
    assert list(read_capture(path)) == [(0, MESSAGE, b"one"), (0, END, b"")]


def test_a_full_disk_is_an_error_but_does_not_stop_the_forwarding(capture, path, sink):
    process, front_end = capture(*to(sink))
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
    for _ in range(10):
        front_end.send(bytes(20_000))
        assert len(sink.recv()) == 20_000
    process.stop(status=1)
    assert f"cannot write {path}: File too large" in process.log
    assert "holds 2 messages" in pixhist("replay", "--check", path, status=1).stdout


def test_new_run_changes_only_the_run(path, sink, rng):
    messages = [Events.random(rng).encode(run=run) for run in (5, 6)]
    write_capture(path, [(0, 0, message) for message in messages])
    pixhist("replay", path, *to(sink), "--new-run")
    received = [sink.recv() for _ in messages]
    first, second = (int.from_bytes(message[8:16], "little") for message in received)
    assert first not in (5, 6) and second == first + 1
    assert [m[:8] + m[16:] for m in received] == [m[:8] + m[16:] for m in messages]


def test_a_broken_connection_is_reported(start_pixhist, path, sink):
    write_capture(path, [(0, 0, b"a"), (1000, 0, b"b")])
    process = start_pixhist("replay", path, *to(sink))
    assert sink.recv() == b"a"
    endpoint = to(sink)[1]
    sink.close()
    with open_socket(zmq.PULL) as restarted, restarted.get_monitor_socket() as events:
        restarted.bind(endpoint)
        wait_until(lambda: events.recv_multipart()[0][:2] == struct.pack("=H", zmq.EVENT_ACCEPTED))
        restarted.disable_monitor()
        process.stop(status=1)
    assert "messages may be lost" in process.log


def test_it_connects_to_a_front_end_that_binds(start_pixhist, folder, path, peers):
    front_end = peers(FrontEnd(f"ipc://{folder}/detector", bind=True))
    process = start_pixhist(
        "capture", path, "--connect", f"ipc://{folder}/detector", "--messages", 1
    )
    front_end.send(b"one")
    process.wait()
    assert next(read_capture(path)) == (0, MESSAGE, b"one")


def test_keys_guard_the_capture_and_admit_a_replay(capture, folder, path):
    for name in ("tap", "friend"):
        pixhist("keygen", folder / name)
    keys = "--ingest-key", folder / "tap.key", "--allow", folder / "friend.pub"
    process, _ = capture(*keys, "--messages", 1)
    target = "--to", f"ipc://{folder}/tap0", "--server-key", folder / "tap.pub"
    stranger = write_capture(folder / "stranger", [(0, 0, b"stranger")])
    with contextlib.suppress(subprocess.TimeoutExpired):
        pixhist("replay", stranger, *target, timeout=0.5, status=1)
    friend = write_capture(folder / "friend", [(0, 0, b"friend")])
    # The capture leaves once it has the message, so the replay may see its connection break.
    pixhist("replay", friend, *target, "--key", folder / "friend.key", status=None)
    process.wait()
    assert next(read_capture(path)) == (0, MESSAGE, b"friend")


def test_files_are_not_overwritten_unasked(folder, path):
    path.write_text("precious")
    assert "--force" in pixhist("capture", path, "--bind", f"ipc://{folder}/tap", status=1).stderr
    done = pixhist("capture", folder / "other", "--bind", f"ipc://{path}", status=1)
    assert "not a socket" in done.stderr
    assert path.read_text() == "precious"


def test_mistakes_get_a_cause(folder, path):
    here, there = f"ipc://{folder}/here", f"ipc://{folder}/there"
    path.write_text("some other file")
    whole = write_capture(folder / "whole", [])
    for status, arguments, cause in [
        (1, ["replay", "--check", path], "not a file from `pixhist capture`"),
        (1, ["replay", "--check", folder / "absent"], "No such file"),
        (1, ["replay", whole, "--to", here, "--to", there], "more --to than the 1 lane"),
        (1, ["replay", whole, "--to", "nonsense"], "nonsense"),
        (64, ["capture", path, "--bind", here, "--to", here], "capture itself listens"),
        (64, ["capture", path, "--bind", here, "--to", there, "--to", there], "give --to once"),
        (64, ["capture", path, "--bind", f"shm://{folder}/here"], "an ipc:// lane"),
        (64, ["capture", path, "--bind", here, "--ingest-key", path], "--allow"),
    ]:
        assert cause in pixhist(*arguments, status=status).stderr
