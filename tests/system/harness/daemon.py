"""A real pixhistd on endpoints of its own, and the peers that a test connects to it."""

import contextlib
import json
import os
import random
import socket

import zmq

from .events import BINS, COLUMNS, ROWS
from .process import Process, program, wait_until
from .reference import LEDGER
from .results import decode
from .sockets import FrontEnd, Subscriber, open_socket

# The long timeout keeps a busy machine from cutting frames short. A test that leaves a frame
# incomplete, or starts a run at a frame other than 0, sets a shorter one.
DEFAULTS = {
    "detector.rows": ROWS,
    "detector.columns": COLUMNS,
    "detector.bins": BINS,
    "frames.slot_mib": 1,
    "frames.timeout_ms": 10_000,
    "compute.backend": os.environ.get("PIXHIST_BACKEND") or None,
}
BULK_TOPICS = ("exposure", "cube")


def free_port():
    """A loopback port below the ephemeral range, where no outgoing connection can take it."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def free_tcp_endpoint():
    return f"tcp://127.0.0.1:{free_port()}"


def _literal(value):
    if isinstance(value, int) and value >= 2**31:
        return f"{value}L"
    return json.dumps(value, default=str, ensure_ascii=False)


def config_text(settings):
    """A configuration file for settings such as {"detector.rows": 2}."""
    groups = {}
    for key, value in settings.items():
        group, _, name = key.partition(".")
        groups.setdefault(group, []).append(f"    {name} = {_literal(value)};\n")
    return "".join(f"{group} = {{\n{''.join(lines)}}};\n" for group, lines in groups.items())


class Daemon:
    """A pixhistd with `settings` over DEFAULTS; a setting of None is left to the daemon.

    It has `lanes` ingest endpoints; all endpoints are ipc paths in `folder`, or TCP if `tcp`.
    The settings go by -s, or if `by_file` in the file `config_path`. `wrapper` is a command to run
    it under, `env` adds to its environment, and `control_options` are for the control socket.
    The methods of Process (log, wait_for_line, signal, stop, kill ...) work on it too.
    """

    def __init__(
        self,
        folder,
        settings=None,
        *,
        lanes=1,
        tcp=False,
        by_file=False,
        wrapper=(),
        env=None,
        control_options=None,
    ):
        def endpoint(name):
            return free_tcp_endpoint() if tcp else f"ipc://{folder}/{name}"

        endpoints = {
            "ingest.bind": [endpoint(f"ingest{lane}") for lane in range(lanes)],
            "publish.bind": endpoint("publish"),
            "publish.bulk_bind": endpoint("bulk"),
            "control.bind": endpoint("control"),
        }
        merged = DEFAULTS | endpoints | (settings or {})
        self.settings = {key: value for key, value in merged.items() if value is not None}
        self.ingest = self.settings["ingest.bind"]
        self.publish = self.settings["publish.bind"]
        self.bulk = self.settings.get("publish.bulk_bind")
        self.control = self.settings["control.bind"]
        self.folder = folder
        self.config_path = folder / "pixhistd.conf" if by_file else None
        self.process = None
        self._wrapper, self._env, self._control_options = wrapper, env, control_options or {}
        self._cleanup = contextlib.ExitStack()
        self._front_ends, self._lanes = [], {}
        self._requests = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def __getattr__(self, name):
        return getattr(self.process, name)

    def start(self):
        """Returns once it answers. After stop() or kill(), starts anew on the same endpoints."""
        command = [*self._wrapper, program("pixhistd"), *self._arguments()]
        self.process = self._cleanup.enter_context(Process(command, self._env))
        self._requests = self._cleanup.enter_context(open_socket(zmq.REQ, **self._control_options))
        self._requests.connect(self.control)
        for front_end in self._front_ends:
            front_end.n_sent = 0
        self.status()

    def _arguments(self):
        if self.config_path:
            self.write_config()
            return ["-c", self.config_path]
        texts = {
            key: _literal(value) if isinstance(value, bool | list) else value
            for key, value in self.settings.items()
        }
        return [word for key, text in texts.items() for word in ("-s", f"{key}={text}")]

    def write_config(self, changes=None):
        """Rewrites the file of a daemon started `by_file`, for it to read at SIGHUP."""
        self.config_path.write_text(config_text(self.settings | (changes or {})))

    # ---- Control ----

    def exchange(self, request):
        """Sends bytes to the control socket and returns the reply's parts."""
        self._requests.send(request)
        wait_until(lambda: self._requests.poll(50) or self.assert_running(), "a reply")
        return self._requests.recv_multipart()

    def request(self, command, **members):
        """The reply to a command, whether it is ok or not."""
        return json.loads(self.exchange(json.dumps({"command": command, **members}).encode())[0])

    def _command(self, command, **members):
        reply = self.request(command, **members)
        assert reply["ok"] is True, reply
        return reply

    def status(self):
        return self._command("status")

    def counters(self):
        return self.status()["counters"]

    def reset(self):
        self._command("reset")

    def set(self, values):
        self._command("set", values=values)

    def snapshot(self):
        return self._fetch(command="snapshot")

    def get(self, topic):
        return self._fetch(command="get", topic=topic)

    def _fetch(self, **request):
        reply, *rest = self.exchange(json.dumps(request).encode())
        assert json.loads(reply)["ok"] is True, reply
        assert len(rest) == 1
        return decode(rest[0], has_topic=False)

    # ---- Peers ----

    def front_end(self, lane=0, *, bind=None, **options):
        """A new connection to a lane, or a front end that binds the endpoint `bind`."""
        front_end = FrontEnd(bind or self.ingest[lane], bind=bool(bind), **options)
        self._front_ends.append(self._cleanup.enter_context(front_end))
        return front_end

    def send(self, *messages, lane=0):
        """Sends messages in order, on one lasting connection for each lane."""
        if lane not in self._lanes:
            self._lanes[lane] = self.front_end(lane)
        self._lanes[lane].send(*messages)

    def subscribe(self, *topics, **options):
        """A Subscriber, on the first topic's endpoint, that misses no frame sent from now on.

        That holds if one of the topics has no subscriber yet, since `status` only lists topics.
        """
        endpoint = self.bulk if topics[0] in BULK_TOPICS else self.publish
        subscriber = self._cleanup.enter_context(Subscriber(endpoint, *topics, **options))
        self.wait_for_topics(*topics)
        return subscriber

    # ---- Waiting ----

    def wait_for_topics(self, *topics):
        wait_until(lambda: set(topics) <= set(self.status()["topics"]), f"topics {topics}")

    def wait_for_only_topics(self, *topics):
        """The same, and until no others have a subscriber but `status` and `calibration`."""
        others = {"status", "calibration"}
        wait_until(lambda: set(self.status()["topics"]) - others == set(topics), f"only {topics}")

    def wait_for(self, **least):
        """Waits until each named counter has reached its value, and returns the counters."""

        def probe():
            counters = self.counters()
            return all(counters[name] >= value for name, value in least.items()) and counters

        return wait_until(probe, f"counters of at least {least}")

    def wait_for_sent(self):
        """Waits until it has received all that this object's front ends have sent."""
        return self.wait_for(messages_received=sum(own.n_sent for own in self._front_ends))

    def settle(self, messages=None):
        """Waits until it is idle, checks that the ledger balances, and returns the counters.

        First it must have received `messages`: by default, all that its front ends have sent.
        """
        if messages is None:
            self.wait_for_sent()
        else:
            self.wait_for(messages_received=messages)

        def probe():
            status = self.status()
            return status["state"] == "idle" and status["counters"]

        counters = wait_until(probe, "the daemon to be idle")
        assert counters["events_received"] == sum(counters[name] for name in LEDGER), counters
        return counters
