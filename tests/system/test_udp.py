"""udp:// lanes, and the senders that cut messages to fit. Bursts fit even a capped buffer."""

import contextlib
import os
import re
import signal
import socket
import struct
from pathlib import Path

import numpy as np
import pytest
from harness import (
    BY_PIXEL,
    BY_SHOT,
    COUNTED,
    LAST,
    LAYOUTS,
    LIST,
    MISSING,
    MORE,
    PATIENCE_S,
    PIXELS,
    Events,
    Process,
    assert_ledger,
    histogram,
    pixhist,
    pixhistd,
    program,
)
from numpy.testing import assert_array_equal
from pixhist import Sender
from test_capture import assert_same_results, read_capture, write_capture

UDP_SEGMENT = 103


@contextlib.contextmanager
def bound(host="127.0.0.1"):
    """A bare socket in a daemon's place, and its endpoint."""
    with socket.socket(
        socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM
    ) as own:
        own.bind((host, 0))
        own.settimeout(PATIENCE_S)
        yield own, f"udp://{f'[{host}]' if ':' in host else host}:{own.getsockname()[1]}"


def free_endpoint(host="127.0.0.1"):
    with bound(host) as (_, endpoint):
        return endpoint


def send(endpoint, *datagrams, group_of=0):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as own:
        own.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, group_of)
        for datagram in datagrams:
            own.sendto(datagram, ("127.0.0.1", int(endpoint.rpartition(":")[2])))


def send_by_python(sender, events, layout, **options):
    counts = np.bincount(events.pixel, minlength=PIXELS)
    if layout == LIST:
        sender.send_list(events.pixel, events.word, PIXELS, **options)
    elif layout == COUNTED:
        sender.send_counted(counts, events.word, **options)
    elif layout == BY_SHOT:
        sender.send_shots(events.word.reshape(PIXELS, -1).T, **options)
    else:
        sender.send(events.word.reshape(PIXELS, -1), **options)


@pytest.fixture
def start_udp(start_daemon):
    def start(settings=None, lanes=1, **options):
        endpoints = {"ingest.bind": [free_endpoint() for _ in range(lanes)]}
        return start_daemon(endpoints | (settings or {}), **options)

    return start


@pytest.mark.parametrize(
    "sum_",
    [
        {"histogram.window": 1},
        {"histogram.window": 3},
        {"histogram.window": 0},
        {"histogram.window": 3, "histogram.mode": "block"},
    ],
    ids=["frames", "sliding", "unbounded", "blocks"],
)
def test_every_layout_gives_the_bits_that_zeromq_gives(
    start_daemon, start_udp, backend, folder, rng, sum_
):
    settings = sum_ | {"compute.backend": backend}
    usual, udp = start_daemon(settings), start_udp(settings)
    expected, found = usual.subscribe("peaks"), udp.subscribe("peaks")
    # A pixel has 240 or 480 bytes, so 1,000 cuts between pixels and 250 into parts.
    for frame, (layout, size) in enumerate((one, s) for s in (1000, 250) for one in LAYOUTS):
        events = Events.returns(rng, rng.uniform(20, 230, PIXELS), 100) + Events.random(
            rng, per_pixel=20
        )
        if frame % 3 == 0:
            events = Events(events.pixel, events.word.astype(np.uint32))
        message = events.encode(layout, frame=frame, time_ns=5 + frame, flags=LAST * (frame == 7))
        usual.send(message)
        path = write_capture(folder / "one.pxhc", [(0, 0, message)])
        pixhist("replay", path, "--to", udp.ingest[0], "--datagram-bytes", size)
        result = found.receive()
        assert result.complete and result.count.min() > 0
        assert_same_results([result], [expected.receive()])
    assert udp.counters()["messages_received"] > 8 * 4
    assert_same_results([udp.snapshot()], [usual.snapshot()])


@pytest.mark.parametrize("size", [128, 333, 1472])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_c_and_python_cut_alike(folder, rng, layout, size):
    per_pixel = rng.choice([0, 3, 20, 150], PIXELS) if layout == COUNTED else 60
    events = Events.random(rng, per_pixel=per_pixel)
    path = write_capture(folder / "one.pxhc", [(0, 0, events.encode(layout, run=7, flags=LAST))])
    with bound() as (peer, endpoint):

        def received():
            send(endpoint, b"end")
            return list(iter(lambda: peer.recv(65536), b"end"))

        pixhist("replay", path, "--to", endpoint, "--datagram-bytes", size)
        by_c = received()
        with Sender(endpoint, run=7, datagram_bytes=size) as sender:
            send_by_python(sender, events, layout, last=True)
        assert received() == by_c
    assert len(by_c) > 1 and max(map(len, by_c)) <= size
    assert sum(struct.unpack_from("<I", one, 40)[0] for one in by_c) == len(events)


def test_what_cannot_be_cut_is_refused_with_its_cause(folder, rng):
    events = Events.random(rng, per_pixel=100)
    with bound() as (peer, endpoint):
        for message, cause in [
            (events.encode(LIST, flags=MORE), "if it has MORE"),
            (events.encode(COUNTED, flags=MORE), "if it has MORE"),
            (events.encode(LIST, part=65_535), "65,536 parts"),
            (bytes(201), "malformed"),
        ]:
            path = write_capture(folder / "one.pxhc", [(0, 0, message)])
            done = pixhist("replay", path, "--to", endpoint, "--datagram-bytes", 200, status=1)
            assert re.search(f"does not fit the datagrams of 200 .*{cause}", done.stderr)
        with (
            Sender(endpoint, datagram_bytes=200) as sender,
            pytest.raises(ValueError, match=r"100 events of pixel 0 .* more=True"),
        ):
            send_by_python(sender, events, BY_PIXEL, more=True)
        send(endpoint, b"end")
        assert peer.recv(65536) == b"end"


def test_python_numbers_the_parts_of_lists_that_add_to_a_frame(start_udp, rng):
    daemon = start_udp()
    peaks, one, other = daemon.subscribe("peaks"), Events.random(rng), Events.random(rng)
    with Sender(daemon.ingest[0], datagram_bytes=500) as sender:
        send_by_python(sender, one, LIST, more=True)
        send_by_python(sender, other, BY_SHOT)
    result = peaks.receive()
    assert result.complete
    histogram(one + other).assert_totals(result)


def test_a_sender_says_at_its_close_that_nothing_listened():
    with bound() as (peer, endpoint):
        peer.connect(peer.getsockname())  # It keeps the port, and takes nobody else's datagrams.
        done = pixhist("sim", "--to", endpoint, "--frames", 2, "--events", 1, status=1)
        assert "was pixhistd running" in done.stderr
        sender = Sender(endpoint)
        for _ in range(3):
            sender.send([[1]])
        with pytest.raises(ConnectionError, match="was pixhistd running"):
            sender.close()
        sender.close()


def test_lost_repeated_and_reordered_datagrams_follow_the_frame_rules(start_udp, rng):
    """Frames that lack a datagram go out because a ring of later ones has begun, or at the stop."""
    daemon = start_udp({"frames.ring": 4})
    peaks = daemon.subscribe("peaks")
    frames = [Events.random(rng).modules(2) for _ in range(12)]
    lost, repeated = {(1, 3), (2, 0), (2, 7)}, [(0, 5), (6, 1), (6, 1)]
    order = [(f, m) for f in range(12) for m in range(8) if (f, m) not in lost] + repeated
    order.sort(key=lambda one: one[0] + rng.uniform(0, 2.5))
    send(daemon.ingest[0], *(frames[f][m].encode(frame=f) for f, m in order))
    for number, result in enumerate(peaks.take(12)):
        came = [(number, m) not in lost for m in range(8)]
        assert (result.frame, result.complete) == (number, all(came))
        assert_array_equal(result.flags, np.repeat(np.where(came, 0, MISSING), 2))
        kept = [histogram(one) for one, is_in in zip(frames[number], came, strict=True) if is_in]
        sum(kept[1:], kept[0]).assert_totals(result)
    counters = daemon.settle(len(order))
    assert counters["events_duplicate"] + counters["events_late"] == 80 * len(repeated)
    assert counters["events_binned"] == 80 * (12 * 8 - len(lost))
    assert (counters["frames_incomplete"], counters["datagrams_lost"]) == (2, 0)


def test_a_part_that_is_overtaken_is_a_duplicate(start_udp, rng):
    daemon = start_udp()
    peaks, parts = daemon.subscribe("peaks"), [Events.random(rng) for _ in range(3)]
    send(daemon.ingest[0], *(parts[i].encode(part=i, flags=MORE * (i < 2)) for i in (1, 0, 2)))
    result = peaks.receive()
    assert_array_equal(result.flags, MISSING)
    histogram(parts[1] + parts[2]).assert_totals(result)
    assert_ledger(daemon.settle(3), events_binned=2 * len(parts[0]), events_duplicate=len(parts[0]))


def test_bad_datagrams_cost_nothing_else_even_within_a_group(start_udp, rng):
    daemon = start_udp()
    peaks, events = daemon.subscribe("peaks"), Events.random(rng)
    good = [module.encode() for module in events.modules(5)]
    send(daemon.ingest[0], b"", bytes(65_507), good[0] + good[1], good[0][:-1])
    size = len(good[0])
    send(daemon.ingest[0], b"".join([*good[:2], bytes(size), *good[2:]]), group_of=size)
    histogram(events).assert_totals(peaks.receive())
    assert_ledger(daemon.settle(9), events_binned=len(events), messages_malformed=5)
    daemon.wait_for_line("messages_malformed: a message of 0 bytes on udp://")


def test_overload_is_counted_and_the_daemon_goes_on(start_udp, rng):
    daemon = start_udp({"ingest.udp_buffer_mib": 1})
    events = Events.random(rng, per_pixel=1000)
    daemon.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.pid, os.WSTOPPED)
    try:
        send(
            daemon.ingest[0], *(events.encode(frame=n, flags=LAST * (n == 199)) for n in range(200))
        )
    finally:
        daemon.signal(signal.SIGCONT)
    n_lost = daemon.wait_for(datagrams_lost=1)["datagrams_lost"]
    assert_ledger(daemon.settle(200 - n_lost), events_binned=(200 - n_lost) * len(events))
    daemon.wait_for_line("datagrams_lost.*udp_buffer_mib")
    send(daemon.ingest[0], events.encode(frame=200 - n_lost))
    assert daemon.settle(201 - n_lost)["frames_published"] == 201 - n_lost


def test_a_capped_buffer_is_logged_with_its_sysctl(start_udp):
    cap = int(Path("/proc/sys/net/core/rmem_max").read_text())
    if cap >= 1000 << 20:
        pytest.skip("this host caps no buffer")
    unprivileged = ["setpriv", "--bounding-set=-net_admin"] if os.geteuid() == 0 else []
    daemon = start_udp({"ingest.udp_buffer_mib": 1000}, wrapper=unprivileged)
    daemon.wait_for_line(f"capped at {cap // 1024} KiB.*sysctl -w net.core.rmem_max={1000 << 20}")


def test_silence_without_last_leaves_a_run_unfinished_and_loses_nothing(start_udp, rng):
    daemon = start_udp({"ingest.udp_idle_ms": 20})
    events = Events.random(rng)
    send(daemon.ingest[0], events.encode(run=1, flags=LAST))
    daemon.settle(1)
    send(daemon.ingest[0], events.encode(run=2))
    daemon.wait_for_line("runs_unfinished")
    assert "runs_unfinished: run 2," in daemon.log
    send(daemon.ingest[0], events.encode(run=2, frame=1))
    assert_ledger(
        daemon.settle(3), events_binned=3 * len(events), runs_unfinished=1, connections_lost=0
    )


def test_the_simulator_verifies_a_daemon_with_udp_and_zeromq_lanes(start_daemon, folder):
    lanes = [free_endpoint(), f"ipc://{folder}/lane"]
    daemon = start_daemon({"ingest.bind": lanes})
    done = pixhist(
        *("sim", "--to", lanes[0], "--to", lanes[1], "--datagram-bytes", 4100, "--frames", 5),
        *("--rows", 4, "--columns", 4, "--bins", 256, "--min-found", 0),
        *("--verify", "--from", daemon.publish, "--control", daemon.control),
    )
    assert "25 messages" in done.stdout
    assert_ledger(daemon.settle(25), events_binned=5 * PIXELS * 1000, messages_received=25)


def test_the_example_front_end_sends_over_ipv6(start_daemon):
    try:
        endpoint = free_endpoint("::1")
    except OSError:
        pytest.skip("there is no IPv6")
    shape = {"detector.rows": 64, "detector.columns": 64, "detector.pixel_count": 256}
    daemon = start_daemon(shape | {"ingest.bind": [endpoint], "detector.bins": 2048})
    peaks = daemon.subscribe("peaks")
    with Process([program("example-front-end"), endpoint, 1]) as example:
        example.wait()
    assert_array_equal(peaks.receive().valid, 30 + 3 * (np.arange(256) % 8))


def test_a_capture_keeps_and_forwards_each_datagram(start_udp, start_pixhist, folder, rng):
    daemon, tap, path = start_udp(), free_endpoint(), folder / "run.pxhc"
    peaks, events = daemon.subscribe("peaks"), Events.random(rng)
    process = start_pixhist(
        "capture", path, "--bind", tap, "--to", daemon.ingest[0], "--messages", 5
    )
    process.wait_for_line("capturing to")
    messages = [module.encode() for module in events.modules(4)]
    send(tap, b"")
    send(tap, b"".join(messages), group_of=len(messages[0]))
    process.wait()
    assert [data for _, _, data in read_capture(path)] == [b"", *messages, b""]
    histogram(events).assert_totals(peaks.receive())


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("ingest.bind=udp://127.0.0.1:0", "has no port"),
        ("ingest.bind=udp://127.0.0.1:*", "has no port"),
        ("ingest.bind=udp://5710", "is not a host and a port"),
        ("ingest.connect=udp://127.0.0.1:5710", "is not a tcp or ipc endpoint"),
        ("publish.bind=udp://127.0.0.1:5711", "is not a tcp or ipc endpoint"),
    ],
)
def test_a_misplaced_or_misspelt_endpoint_is_a_configuration_error(setting, cause):
    assert cause in pixhistd("--check", "-s", setting, status=78).stderr


def test_keys_and_udp_do_not_go_together(folder):
    pixhist("keygen", folder / "own")
    secret, public, endpoint = folder / "own.key", folder / "own.pub", free_endpoint()
    keys = ["-s", f"ingest.key_file={secret}", "-s", f"ingest.allowed_keys={public}"]
    done = pixhistd("--check", "-s", f"ingest.bind={endpoint}", *keys, status=78)
    assert "UDP has no CURVE" in done.stderr
    guarded = ["--bind", endpoint, "--ingest-key", secret, "--allow", public]
    assert "UDP has no CURVE" in pixhist("capture", folder / "a", *guarded, status=64).stderr
    assert "CURVE" in pixhist("sim", "--to", endpoint, "--server-key", public, status=1).stderr
    with pytest.raises(ValueError, match="CURVE"):
        Sender(endpoint, server_key=public)


def test_a_port_in_use_is_named(folder):
    others = ["-s", f"publish.bind=ipc://{folder}/p", "-s", f"control.bind=ipc://{folder}/c"]
    with bound() as (_, endpoint):
        done = pixhistd("-s", f"ingest.bind={endpoint}", "-s", "detector.rows=1", *others, status=1)
    assert f"ingest.bind: cannot bind {endpoint}: Address already in use" in done.stderr
