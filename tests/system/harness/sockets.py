"""The daemon's peers. Keyword options are pyzmq's: rcvhwm=1, curve_serverkey=... and so on."""

import contextlib
import select
import threading
from concurrent.futures import ThreadPoolExecutor
from socket import create_connection

import zmq

from .process import PATIENCE_S
from .results import decode


def open_socket(kind, **options):
    """A socket, not yet connected, that cannot make a test hang."""
    socket = zmq.Context.instance().socket(kind)
    patience_ms = int(PATIENCE_S * 1000)
    defaults = {"linger": 0, "sndtimeo": patience_ms, "rcvtimeo": patience_ms, "reconnect_ivl": 10}
    for name, value in (defaults | options).items():
        setattr(socket, name, value)
    return socket


class _Peer:
    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()


class FrontEnd(_Peer):
    """Pushes messages in order on one connection, and counts them."""

    def __init__(self, endpoint, bind=False, **options):
        self.socket = open_socket(zmq.PUSH, **options)
        self.n_sent = 0
        (self.socket.bind if bind else self.socket.connect)(endpoint)

    def send(self, *messages):
        """Each message is bytes, or a list of bytes to go as the parts of one ZeroMQ message."""
        for message in messages:
            self.socket.send_multipart(message if isinstance(message, list) else [message])
            self.n_sent += 1


@contextlib.contextmanager
def streaming(front_end, message_of):
    """While the block runs, sends message_of(0), message_of(1) ... as fast as they are taken."""
    done = threading.Event()

    def stream():
        while not done.is_set():
            if front_end.socket.poll(20, zmq.POLLOUT):
                front_end.send(message_of(front_end.n_sent))

    with ThreadPoolExecutor() as executor:
        future = executor.submit(stream)
        try:
            yield
        finally:
            done.set()
        future.result()


class Subscriber(_Peer):
    """Takes the given topics by exact subscription."""

    def __init__(self, endpoint, *topics, **options):
        self.socket = open_socket(zmq.SUB, **options)
        for topic in topics:
            self.socket.subscribe(topic.encode() + b"\0")
        self.socket.connect(endpoint)

    def poll(self, timeout=0.0):
        """The next Result, or None if none comes within that many seconds."""
        if not self.socket.poll(timeout * 1000):
            return None
        parts = self.socket.recv_multipart()
        assert len(parts) == 1
        return decode(parts[0])

    def receive(self):
        result = self.poll(PATIENCE_S)
        assert result is not None, "nothing was published"
        return result

    def take(self, count):
        return [self.receive() for _ in range(count)]

    def drain(self, quiet_s=0.2):
        """What comes until there is a pause. On a busy machine more may follow."""
        return list(iter(lambda: self.poll(quiet_s), None))

    def until(self, is_final):
        """Every Result up to and including the first for which is_final(result) holds."""
        results = [self.receive()]
        while not is_final(results[-1]):
            results.append(self.receive())
        return results


@contextlib.contextmanager
def idle_connections(port, count=300):
    """Half of them say nothing and half stop in mid-request. None may be turned out meanwhile."""
    with contextlib.ExitStack() as stack:
        address = ("127.0.0.1", port)
        idle = [stack.enter_context(create_connection(address, PATIENCE_S)) for _ in range(count)]
        for connection in idle[::2]:
            connection.send(b"GET /")
        yield
        ended = select.poll()
        for connection in idle:
            ended.register(connection, select.POLLIN)
        assert not ended.poll(0)
