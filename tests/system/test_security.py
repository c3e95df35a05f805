"""CURVE on each group of sockets, and what binding an ipc path may replace."""

import contextlib
import json
import signal
import socket

import pytest
import zmq
from harness import Events, Subscriber, free_tcp_endpoint, open_socket, pixhistd
from zmq.utils.monitor import recv_monitor_message

HANDSHAKE_FAILED = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)


class Keys:
    """The daemon's pair; a friend, listed by file; a colleague, listed by key; and a stranger."""

    def __init__(self, folder):
        self.folder = folder
        names = ("daemon", "friend", "colleague", "stranger")
        self.public, self.secret = {}, {}
        for name in names:
            self.public[name], self.secret[name] = zmq.curve_keypair()
            (folder / f"{name}.pub").write_bytes(self.public[name] + b"\n")
            (folder / f"{name}.key").write_bytes(self.secret[name] + b"\n")

    def settings(self, group):
        allowed = [str(self.folder / "friend.pub"), self.public["colleague"].decode()]
        return {f"{group}.key_file": self.folder / "daemon.key", f"{group}.allowed_keys": allowed}

    def of(self, name, server="daemon"):
        return {
            "curve_serverkey": self.public[server],
            "curve_publickey": self.public[name],
            "curve_secretkey": self.secret[name],
        }

    def wrong_ones(self):
        return [self.of("stranger"), self.of("friend", server="stranger"), {}]


@pytest.fixture
def keys(folder):
    return Keys(folder)


def assert_turned_away(kind, endpoint, options, message=None):
    with open_socket(kind, **options) as peer:
        events = HANDSHAKE_FAILED | zmq.EVENT_HANDSHAKE_SUCCEEDED
        with peer.get_monitor_socket(events) as monitor:
            if kind == zmq.SUB:
                peer.subscribe(b"peaks\0")
            peer.connect(endpoint)
            if message:
                with contextlib.suppress(zmq.Again):  # It may have been turned away already.
                    peer.send(message, zmq.NOBLOCK)
            assert recv_monitor_message(monitor)["event"] & HANDSHAKE_FAILED
            peer.disable_monitor()
        assert not peer.poll(0)


def test_only_listed_front_ends_are_heard(start_daemon, keys, rng):
    daemon = start_daemon(keys.settings("ingest"), tcp=True)
    events = Events.random(rng)
    for options in keys.wrong_ones():
        assert_turned_away(zmq.PUSH, daemon.ingest[0], options, events.encode(frame=0))
    assert keys.public["stranger"].decode() in daemon.wait_for_line("refused")
    for frame, name in enumerate(["friend", "colleague"]):
        daemon.front_end(**keys.of(name)).send(events.encode(frame=frame))
    counters = daemon.settle()
    assert (counters["messages_received"], counters["events_binned"]) == (2, 2 * len(events))


def test_the_daemon_stays_the_server_when_it_connects(start_daemon, keys, rng):
    friendly, strange = free_tcp_endpoint(), free_tcp_endpoint()
    daemon = start_daemon(keys.settings("ingest") | {"ingest.connect": [friendly, strange]})
    with open_socket(zmq.PUSH, **keys.of("stranger")) as stranger:
        stranger.bind(strange)
        daemon.wait_for_line("refused")
    events = Events.random(rng)
    daemon.front_end(bind=friendly, **keys.of("friend")).send(events.encode(frame=0))
    assert daemon.settle()["events_binned"] == len(events)


def test_only_listed_subscribers_get_results(start_daemon, keys, rng):
    daemon = start_daemon(keys.settings("publish"), tcp=True, by_file=True)
    for options in keys.wrong_ones():
        assert_turned_away(zmq.SUB, daemon.publish, options)
        assert_turned_away(zmq.SUB, daemon.bulk, options)
    assert daemon.status()["topics"] == []
    with Subscriber(daemon.publish, "peaks", **keys.of("stranger")) as stranger:
        friends = [daemon.subscribe(topic, **keys.of("friend")) for topic in ("peaks", "cube")]
        daemon.send(Events.random(rng).encode(frame=0))
        assert [friend.receive().frame for friend in friends] == [0, 0]
        assert stranger.poll() is None


@pytest.mark.parametrize("tool", [("watch",), ("view", "--port", 0), ("record", "run.nxs")])
def test_each_tool_that_subscribes_takes_keys(start_daemon, start_pixhist, keys, tool):
    daemon = start_daemon(keys.settings("publish"), tcp=True)
    arguments = "--from", daemon.publish, "--server-key", "daemon.pub", "--key", "friend.key"
    start_pixhist(*tool, *arguments, cwd=keys.folder)
    daemon.wait_for_topics("status")


def test_only_listed_clients_are_obeyed(start_daemon, keys):
    daemon = start_daemon(keys.settings("control"), tcp=True, control_options=keys.of("colleague"))
    request = json.dumps({"command": "set", "values": {"peaks.sigma": 3}}).encode()
    for options in keys.wrong_ones():
        assert_turned_away(zmq.REQ, daemon.control, options, request)
    assert daemon.status()["config"]["peaks"]["sigma"] == 0


def test_a_changed_key_needs_a_restart_and_no_secret_shows(start_daemon, keys):
    daemon = start_daemon(keys.settings("publish"), by_file=True)
    (keys.folder / "friend.pub").write_bytes(keys.public["stranger"])
    daemon.signal(signal.SIGHUP)
    assert daemon.wait_for_line("need a restart").endswith(": publish.allowed_keys")

    secret = keys.secret["daemon"].decode()
    refusal = daemon.request("set", values={"calibration.file": str(keys.folder / "daemon.key")})
    pasted = pixhistd("--check", "-s", f"ingest.key_file={secret}", status=78).stderr
    assert "looks like a key" in pasted
    shown = pixhistd("-c", daemon.config_path, "--print-config").stdout
    for text in (json.dumps(daemon.status()), daemon.log, refusal["error"], pasted, shown):
        assert secret not in text


def test_bad_key_files_are_configuration_errors(keys):
    (keys.folder / "short.key").write_text("too short\n")
    for own, allowed, cause in [
        ("absent.key", "friend.pub", "control.key_file: cannot open"),
        ("short.key", "friend.pub", "neither a key"),
        ("daemon.key", "absent.pub", "control.allowed_keys: cannot open"),
        ("daemon.key", "friend.key", "is a secret key's file"),
    ]:
        arguments = ["-s", f"control.key_file={own}", "-s", f"control.allowed_keys={allowed}"]
        assert cause in pixhistd("--check", *arguments, cwd=keys.folder, status=78).stderr


@pytest.mark.parametrize("key", ["ingest.bind", "publish.bind", "control.bind"])
def test_binding_an_ipc_path_destroys_nothing(folder, key):
    settings = {"detector.rows": 1, "frames.slot_mib": 1}
    settings |= {f"{g}.bind": f"ipc://{folder}/{g}" for g in ("ingest", "publish", "control")}
    (folder / "notes").write_text("precious")
    (folder / "link").symlink_to("nowhere")
    with socket.socket(socket.AF_UNIX) as live:
        live.bind(str(folder / "live"))
        live.listen()
        for name, cause in {"notes": "not a socket", "link": "not a socket", "live": "use"}.items():
            before = (folder / name).lstat()[:2]  # Its mode and inode.
            settings[key] = f"ipc://{folder}/{name}"
            done = pixhistd(*(f"-s{k}={value}" for k, value in settings.items()), status=1)
            assert f"{key}: cannot bind {settings[key]}" in done.stderr
            assert cause in done.stderr
            assert (folder / name).lstat()[:2] == before


def test_the_sockets_of_a_killed_daemon_are_replaced(daemon):
    instance = daemon.status()["instance"]
    daemon.kill()
    daemon.start()
    assert daemon.status()["instance"] != instance
