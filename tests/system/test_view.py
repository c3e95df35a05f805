"""`pixhist view` as a web server. test_view_page.py drives its page in a browser."""

import contextlib
import http.client
import json
import socket
from urllib.parse import urlsplit

import pytest
from harness import PATIENCE_S, Events, decode, histogram, idle_connections, pixhist, wait_until
from numpy.testing import assert_array_equal

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@pytest.fixture
def start_view(start_pixhist):
    """Returns the port."""

    def start(*options):
        view = start_pixhist("view", "--port", 0, *options)
        return urlsplit(view.wait_for_line(r"^http://127\.0\.0\.1:\d+/$")).port

    return start


@pytest.fixture
def port(start_view, folder):
    return start_view("--from", f"ipc://{folder}/publish")


@pytest.fixture
def controlling_port(start_view, daemon):
    return start_view("--from", daemon.publish, "--control", daemon.control)


def fetch(port, path="/", headers=None, method="GET", body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
    connection.request(method, path, body, headers=headers or {})
    with connection.getresponse() as response:
        response.body = response.read()
    connection.close()
    return response


def post(port, path, value, headers=None):
    own = {"Origin": f"http://127.0.0.1:{port}"}
    return fetch(port, path, own if headers is None else headers, "POST", json.dumps(value))


@contextlib.contextmanager
def live(port):
    """A function that asks on a WebSocket. It returns the answer's messages by topic and its
    closing text, or None if the viewer hangs up."""
    headers = "".join(f"{name}: {value}\r\n" for name, value in UPGRADE.items())

    def ask(text):
        page.sendall(bytes([0x81, 0x80 | len(text), 0, 0, 0, 0]) + text)
        messages = {}
        while head := reply.read(2):
            size = {126: 2, 127: 8}.get(head[1])
            data = reply.read(int.from_bytes(reply.read(size), "big") if size else head[1])
            if head[0] == 0x81:
                return messages, data.decode()
            messages[data.partition(b"\0")[0].decode()] = decode(data)
        return None

    with (
        socket.create_connection(("127.0.0.1", port), PATIENCE_S) as page,
        page.makefile("rb") as reply,
    ):
        page.sendall(f"GET /live HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode())
        assert b" 101 " in reply.readline()
        while reply.readline().strip():
            pass
        yield ask


def test_it_serves_its_own_files_and_nothing_else(port):
    page = fetch(port)
    assert page.status == 200
    assert b"<title>pixhist</title>" in page.body
    assert "default-src 'self'" in page.headers["Content-Security-Policy"]
    assert fetch(port, "/main.js").headers["Content-Type"].startswith("text/javascript")
    assert fetch(port, method="HEAD").status == 200
    assert fetch(port, method="DELETE").status == 405
    for path in ("/absent", "/../CMakeLists.txt", "/live"):
        assert fetch(port, path).status in (400, 404)


def test_a_page_does_not_wait_for_idle_connections_to_end(port):
    with idle_connections(port):
        assert fetch(port).status == 200
        assert fetch(port, "/live", UPGRADE).status == 101


def test_foreign_hosts_and_origins_are_refused(port):
    own = f"127.0.0.1:{port}"
    for headers, admitted in [
        ({}, True),
        ({"Origin": f"http://{own}"}, True),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, True),  # An SSH tunnel.
        ({"Host": "other.example"}, False),
        ({"Host": "localhost.other.example"}, False),
        ({"Host": "other.example", "Origin": "http://other.example"}, False),
        ({"Origin": "http://other.example"}, False),
        ({"Origin": f"http://{own}.other.example"}, False),
        ({"Origin": "http://127.0.0.1:1"}, False),
        ({"Origin": "null"}, False),
    ]:
        assert fetch(port, "/", headers).status == (200 if admitted else 403), headers
        assert fetch(port, "/live", UPGRADE | headers).status == (101 if admitted else 403), headers


def test_a_page_can_ask_only_for_what_it_can_show(port):
    lists = [b'["cube"]', b'["map/"]', b'["hist/1", "hist/2"]', b"[1]", b'["peaks"']
    for text in [b"cube", b"hist/1 ", b"sum/" + b"1" * 100, *lists]:
        with live(port) as ask:
            assert ask(text) is None, text


def test_a_bare_topic_brings_the_peaks_too(daemon, start_view, rng):
    with live(start_view("--from", daemon.publish)) as ask:
        assert ask(b"hist/3")[1] == daemon.publish
        daemon.wait_for_topics("peaks", "hist/3")
        daemon.send(Events.random(rng).encode(frame=0))
        had = {}
        wait_until(lambda: had.update(ask(b"hist/3")[0]) or {"peaks", "hist/3"} <= set(had))
        assert had["peaks"].valid[3] == had["hist/3"].valid.sum() > 0


def test_a_topic_is_taken_until_its_last_page_has_left_it(daemon, controlling_port):
    daemon.wait_for_only_topics()
    with live(controlling_port) as first:
        first(b'["map/mean", "hist/1"]')
        with live(controlling_port) as second:
            second(b'["map/mean", "spectrum/all"]')
            daemon.wait_for_only_topics("map/mean", "hist/1", "spectrum/all")
        daemon.wait_for_only_topics("map/mean", "hist/1")
        first(b'["map/phasor"]')
        daemon.wait_for_only_topics("map/phasor")
    daemon.wait_for_only_topics()


def test_with_control_it_fetches_topics_and_sets_windows(daemon, controlling_port, rng):
    events = Events.random(rng)
    daemon.send(events.encode(frame=0))
    daemon.settle()
    assert post(controlling_port, "/windows", ["low:..99"]).status == 200
    counts = decode(post(controlling_port, "/get", "map/counts").body, has_topic=False).counts
    assert_array_equal(counts[:, 0], histogram(events).valid[:, :100].sum(axis=1))

    for path, value, status, cause in [
        ("/windows", ["Fe:9..1"], 409, b"Fe:9..1"),
        ("/windows", {"peaks.threshold": 9}, 400, b"list of windows"),
        ("/get", "hist/999", 409, b"hist/999"),
        ("/get", "cube", 400, b"topic"),
        ("/get", {"command": "reset"}, 400, b"topic"),
    ]:
        response = post(controlling_port, path, value)
        assert (response.status, cause in response.body) == (status, True), response.body
    assert daemon.status()["config"]["maps"]["windows"] == ["low:..99"]


def test_only_its_own_page_with_control_changes_the_daemon(daemon, controlling_port, start_view):
    before = daemon.status()["config"]
    for headers in [
        {},
        {"Origin": "null"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "other.example", "Origin": "http://other.example"},
    ]:
        assert post(controlling_port, "/windows", ["1..2"], headers).status == 403, headers
        assert post(controlling_port, "/get", "status", headers).status == 403, headers
    assert fetch(controlling_port, "/windows", body='["1..2"]').status == 405

    watching_port = start_view("--from", daemon.publish)
    assert post(watching_port, "/windows", ["1..2"]).status == 405
    assert post(watching_port, "/get", "status").status == 405
    assert daemon.status()["config"] == before


def test_a_port_in_use_and_a_bad_endpoint_are_named(port, folder):
    done = pixhist("view", "--from", f"ipc://{folder}/publish", "--port", port, status=1)
    assert f"127.0.0.1:{port}" in done.stderr
    assert "nonsense" in pixhist("view", "--from", "nonsense", "--port", 0, status=1).stderr
    options = ["--from", f"ipc://{folder}/publish", "--control", "nonsense", "--port", 0]
    assert "nonsense" in pixhist("view", *options, status=1).stderr
