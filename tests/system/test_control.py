"""The control socket: its replies, its refusals, and clients that misbehave."""

import json

import pytest
import zmq
from harness import Events, decode, histogram, open_socket, wait_until

STATUS, SNAPSHOT = b'{"command": "status"}', b'{"command": "snapshot"}'
MIB = 1 << 20


def dealer(daemon, **options):
    socket = open_socket(zmq.DEALER, **options)
    socket.connect(daemon.control)
    return socket


def test_status_and_its_topic_describe_the_daemon(daemon, rng):
    peaks = daemon.subscribe("peaks")
    daemon.send(Events.random(rng).encode(frame=0))
    frame = peaks.receive()
    daemon.settle()
    wait_until(lambda: daemon.status()["latency_ns"]["p99"], "the latency, known once it is sent")
    status = daemon.status()
    assert status["instance"] == frame.instance
    assert status["backend"] in ("cuda", "cpu")
    assert (status["fallback"] is None) == (status["backend"] == "cuda")
    assert status["ring"] == {"used": 0, "size": 16}
    assert status["topics"] == ["peaks"]
    assert status["latency_ns"]["p99"] == pytest.approx(frame.latency_ns, rel=0.04)
    assert status["config"]["detector"]["pixel_count"] == 16
    assert status["config"]["events"]["flag_bit"] == "auto"
    assert status["config"]["metrics"]["listen"] is None
    daemon.wait_for_line("ready")
    assert f"using the {status['backend']} back end on {status['device']}" in daemon.log

    published = daemon.subscribe("status").receive()
    assert set(published) == set(status) | {"version", "sequence"}
    assert (published.config, published.counters) == (status["config"], status["counters"])


def test_a_bad_request_gets_its_cause_and_changes_nothing(daemon):
    before = daemon.status()["config"]

    def setting(values):
        return json.dumps({"command": "set", "values": {"peaks.sigma": 3} | values}).encode()

    for request, cause in [
        (b"", "not valid JSON"),
        (b"status", "not valid JSON"),
        (b'{"command": "\xff"}', "not valid JSON"),
        (b'{"command": "status", "command": "reset"}', "duplicate"),
        (b"[]", "JSON object"),
        (b'{"command": 1}', '"command" string'),
        (b'{"command": "stop"}', 'unknown command "stop"; the commands are status'),
        (json.dumps({"command": "x" + "é" * 99}).encode(), "unknown command"),
        (b'{"command": "set", "values": 6}', '"values"'),
        (b"[" * MIB, "more JSON values"),
        (STATUS.ljust(16 * MIB + 1), "limit of 16 MiB"),
        (setting({"peaks.treshold": 6}), "the nearest is peaks.threshold"),
        (setting({"peaks.threshold": "high"}), "peaks.threshold"),
        (setting({"detector.bins": 512}), "needs a restart"),
        (setting({"detector.mask": [16]}), "pixel 16 is outside the detector"),
        (setting({"calibration.file": str(daemon.folder)}), "not a regular file"),
        (setting({"histogram.window": 2**31 - 1}), "histogram.window"),
        (SNAPSHOT, "frame"),
    ]:
        (reply,) = map(json.loads, daemon.exchange(request))
        assert reply["ok"] is False, request[:99]
        assert cause in reply["error"]
    assert json.loads(daemon.exchange(STATUS.ljust(16 * MIB))[0])["config"] == before


def test_a_reply_comes_in_the_envelope_of_its_request(daemon):
    with dealer(daemon) as client:
        for envelope in ([], [b""], [b"request 7", b""]):
            client.send_multipart([*envelope, STATUS])
            *found, reply = client.recv_multipart()
            assert found == envelope
            assert json.loads(reply)["ok"] is True
        for parts in ([b"", STATUS, b"more"], [STATUS] * 50):
            client.send_multipart(parts)
            assert "parts" in json.loads(client.recv_multipart()[-1])["error"]


def test_every_waiting_client_gets_its_snapshot(daemon, rng):
    events = Events.random(rng)
    daemon.send(events.encode(frame=0))
    daemon.settle()
    with dealer(daemon) as first, dealer(daemon) as second:
        with dealer(daemon, linger=1000) as deserter:
            deserter.send(SNAPSHOT)
        for client in [first, second] * 5:
            client.send(SNAPSHOT)
        for client in [first, second] * 5:
            reply, snapshot = client.recv_multipart()
            assert json.loads(reply) == {"ok": True}
            histogram(events).assert_counts(decode(snapshot, has_topic=False))


def test_a_client_that_never_reads_holds_few_snapshots(start_daemon, rng):
    daemon = start_daemon({"detector.rows": 16, "detector.bins": 32768})  # 16 MiB each.
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng, covers=range(64))
    with dealer(daemon, rcvhwm=1) as stuck:
        for frame in range(12):
            daemon.send(events.encode(frame=frame))
            assert peaks.receive().frame == frame
            stuck.send(SNAPSHOT)
            assert daemon.snapshot().frame == frame
        replies = [json.loads(stuck.recv_multipart()[0]) for _ in range(12)]
        refusals = [reply["error"] for reply in replies if not reply["ok"]]
        assert len(refusals) >= 3
        assert all("unread" in refusal for refusal in refusals)
        stuck.send(SNAPSHOT)
        assert len(stuck.recv_multipart()) == 2


def test_a_flood_of_unread_requests_stalls_nobody(daemon, rng):
    peaks = daemon.subscribe("peaks")
    with dealer(daemon, rcvhwm=1) as stuck:
        for frame in range(10):
            for _ in range(200):
                stuck.send(STATUS)
            daemon.send(Events.random(rng).encode(frame=frame))
            assert peaks.receive().frame == frame
        assert daemon.settle()["frames_published"] == 10
        daemon.stop()
