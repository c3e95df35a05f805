"""`pixhist view` as a web server. test_view_page.py drives its page in a browser."""

import http.client
import socket
from urllib.parse import urlsplit

import pytest
from harness import PATIENCE_S, idle_connections, pixhist

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@pytest.fixture
def port(start_pixhist, folder):
    view = start_pixhist("view", "--from", f"ipc://{folder}/publish", "--port", 0)
    return urlsplit(view.wait_for_line(r"^http://127\.0\.0\.1:\d+/$")).port


def fetch(port, path="/", headers=None, method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
    connection.request(method, path, headers=headers or {})
    with connection.getresponse() as response:
        response.body = response.read()
    connection.close()
    return response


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


@pytest.mark.parametrize("topic", [b"cube", b"hist/1 ", b"sum/" + b"1" * 100])
def test_a_page_can_ask_for_histograms_only(port, topic):
    headers = "".join(f"{name}: {value}\r\n" for name, value in UPGRADE.items())
    with (
        socket.create_connection(("127.0.0.1", port), PATIENCE_S) as page,
        page.makefile("rb") as reply,
    ):
        page.sendall(f"GET /live HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode())
        assert b" 101 " in reply.readline()
        while reply.readline().strip():
            pass
        page.sendall(bytes([0x81, 0x80 | len(topic), 0, 0, 0, 0]) + topic)
        assert reply.read() == b""


def test_a_port_in_use_and_a_bad_endpoint_are_named(port, folder):
    done = pixhist("view", "--from", f"ipc://{folder}/publish", "--port", port, status=1)
    assert f"127.0.0.1:{port}" in done.stderr
    assert "nonsense" in pixhist("view", "--from", "nonsense", "--port", 0, status=1).stderr
