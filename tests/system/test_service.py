"""What a service manager sees: signals, exit statuses, notifications and the watchdog."""

import contextlib
import http.client
import os
import re
import resource
import signal
import socket
import subprocess

import pytest
import zmq
from harness import (
    PATIENCE_S,
    Events,
    free_port,
    histogram,
    open_socket,
    pixhistd,
    program,
    streaming,
    wait_until,
)


class Manager:
    """Stands in for systemd at the far end of NOTIFY_SOCKET."""

    def __init__(self, listener):
        self.listener = listener
        self.env = {"NOTIFY_SOCKET": listener.getsockname(), "WATCHDOG_USEC": "600000"}

    def until(self, line):
        """The lines of all notifications up to the next that has a line starting so."""
        lines = []
        while not any(found.startswith(line) for found in lines):
            lines += self.listener.recv(4096).decode().splitlines()
        return lines


@pytest.fixture
def manager(folder):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(folder / "notify"))
        listener.settimeout(PATIENCE_S)
        yield Manager(listener)


@pytest.fixture
def start_faulty(start_daemon):
    """Starts the daemon around faulty_engine.c, which goes wrong at the first reset."""
    if not program("pixhistd_faulty").exists():
        pytest.skip("pixhistd_faulty is built only with the tests")
    wrapper = ["sh", "-c", 'exec "$0"_faulty "$@"']
    return lambda fault, env=None: start_daemon(wrapper=wrapper, env={"FAULT": fault} | (env or {}))


def test_the_manager_hears_of_each_stage(start_daemon, manager):
    daemon = start_daemon(env=manager.env)
    ready, status = manager.until("READY=1")
    assert ready == "READY=1"
    assert ("fallback" in status) == bool(daemon.status()["fallback"])
    manager.until("WATCHDOG=1")

    daemon.send(b"not a message")
    while "losses: messages_malformed 1" not in manager.until("STATUS=")[-1]:
        pass
    daemon.signal(signal.SIGHUP)
    assert "RELOADING=1" in manager.until("READY=1")
    daemon.signal(signal.SIGTERM)
    manager.until("STOPPING=1")
    daemon.wait()


def test_the_watchdog_goes_unfed_while_the_pipeline_stalls(start_faulty, manager):
    daemon = start_faulty("stall", manager.env)
    manager.until("WATCHDOG=1")
    daemon.reset()
    daemon.wait_for_line("watchdog goes unfed")
    daemon.signal(signal.SIGHUP)  # To mark this moment among the notifications.
    manager.until("READY=1")
    daemon.wait_for_line("watchdog goes unfed", count=3)
    daemon.stop()
    assert "WATCHDOG=1" not in manager.until("STOPPING=1")


def test_a_failed_back_end_ends_the_daemon_with_status_1(start_faulty):
    daemon = start_faulty("fail")
    with open_socket(zmq.REQ) as client:
        client.connect(daemon.control)
        client.send_json({"command": "reset"})
        daemon.wait(status=1)
    assert "error: the GPU has fallen off the bus" in daemon.log


@pytest.mark.parametrize("call", ["buffer_create", "buffer_read"])
@pytest.mark.parametrize("kind", ["snapshot", "exposure", "cube"])
def test_a_fault_in_a_read_out_is_a_failed_back_end(start_daemon, rng, kind, call):
    if not program("pixhistd_faulty_gpu").exists():
        pytest.skip("pixhistd_faulty_gpu is built only with the tests")
    daemon = start_daemon(
        {"compute.backend": "cuda", "histogram.mode": "block"},
        wrapper=["sh", "-c", 'exec "$0"_faulty_gpu "$@"'],
        env={"FAULT": call},
    )
    subscriber = daemon.subscribe("peaks" if kind == "snapshot" else kind)
    daemon.send(Events.random(rng).encode())
    with open_socket(zmq.REQ) as client:
        if kind == "snapshot":
            subscriber.receive()
            client.connect(daemon.control)
            client.send_json({"command": "snapshot"})
        daemon.wait(status=1)
        assert not client.poll(0)
    assert "error: the GPU has fallen off the bus" in daemon.log


def test_the_environment_is_set_before_any_thread_starts(start_daemon, spy):
    daemon = start_daemon({"compute.backend": "auto"}, env=spy)
    assert "among threads" not in daemon.log
    if "this build has no CUDA" not in (daemon.status()["fallback"] or ""):
        assert "CUDA_MODULE_LOADING set before threads" in daemon.log


def test_a_stop_that_hangs_is_cut_short(start_faulty):
    daemon = start_faulty("hang")
    daemon.reset()
    daemon.stop(status=1)
    assert "frames unpublished" in daemon.log


def test_settings_that_the_engine_refuses_are_not_reported_as_in_force(start_faulty):
    daemon = start_faulty("none")
    assert "no memory" in daemon.request("set", values={"histogram.window": 9})["error"]
    assert daemon.status()["config"]["histogram"]["window"] == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_publishes_the_open_frames(daemon, rng, number):
    peaks = daemon.subscribe("peaks")
    half = Events.random(rng, covers=range(8))
    daemon.send(half.encode(frame=0), half.encode(frame=1))
    daemon.wait_for_sent()
    daemon.signal(number)
    daemon.wait()
    for frame, result in enumerate(peaks.take(2)):
        assert (result.frame, result.complete) == (frame, False)
        histogram(half).assert_totals(result)


@pytest.mark.no_sanitizer
def test_no_peer_holds_up_a_stop(start_daemon, rng):
    """Had one of them done so, the daemon would have cut the stop short and logged that."""
    settings = {"detector.bins": 65536, "frames.ring": 4, "histogram.mode": "block"}
    settings |= {"ingest.queue": 4, "peaks.last_bin": 255}
    settings["metrics.listen"] = f"127.0.0.1:{free_port()}"
    daemon = start_daemon(settings, lanes=2, tcp=True)
    deaf = {"rcvhwm": 1, "rcvbuf": 4096}
    daemon.subscribe("sum/all", **deaf)
    daemon.subscribe("exposure", **deaf)
    events = Events.random(rng)
    daemon.send(*(events.encode(frame=frame) for frame in range(8)))
    daemon.settle()

    with contextlib.ExitStack() as peers:
        client = peers.enter_context(open_socket(zmq.DEALER, **deaf))
        client.connect(daemon.control)
        for command in ["snapshot"] * 4 + ["status"] * 100:
            client.send_json({"command": command})
        for endpoint in (*daemon.ingest, daemon.publish, daemon.control):
            mute = socket.create_connection(endpoint.removeprefix("tcp://").split(":"))
            peers.enter_context(mute).send(b"\xff")  # The first byte of a handshake.
        scraper = socket.create_connection(settings["metrics.listen"].split(":"))
        peers.enter_context(scraper).send(b"GET /met")
        half, _ = events.modules(8)  # Its frames wait for the other half, and fill the ring.
        ahead = daemon.front_end(1, sndhwm=4)
        with streaming(ahead, lambda n: half.encode(frame=8 + n)):
            daemon.wait_for(messages_received=8 + 4)
            daemon.stop()
    assert "taking too long" not in daemon.log


@pytest.mark.no_sanitizer
def test_a_stop_drops_and_reports_a_backlog_of_many_seconds(start_daemon, rng):
    settings = {"detector.rows": 256, "detector.bins": 8192, "histogram.window": 0}
    settings |= {"compute.backend": "cpu", "compute.threads": 1}
    daemon = start_daemon(settings | {"frames.ring": 1000, "frames.slot_mib": 2})
    dense = Events.random(rng, range(1024), 500, bins=8192)
    open_frames = (Events.of([[1]]).encode(frame=frame) for frame in range(1, 1000))
    _ = daemon.subscribe("spectrum/all")  # Each frame is then a pass over the whole sum.
    daemon.send(dense.encode(frame=0), *open_frames)
    daemon.wait_for_sent()
    daemon.stop()
    dropped, published = re.findall(r"(?:dropped the last|stopped after) (\d+) frames", daemon.log)
    assert int(published) > 1
    assert int(published) + int(dropped) == 1000


@pytest.mark.no_sanitizer
def test_each_of_4096_pixels_may_have_a_connection(start_daemon, rng):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limits[1] < 10_000:
        pytest.skip("too few open files are allowed")
    settings = {"detector.rows": 64, "detector.columns": 64, "frames.timeout_ms": 60_000}
    daemon = start_daemon(settings, tcp=True, wrapper=["prlimit", "--nofile=1024:"])
    peaks = daemon.subscribe("peaks")
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    context = zmq.Context()
    context.max_sockets = 4096
    events = Events.random(rng, range(4096), 10)
    try:
        pixels = [context.socket(zmq.PUSH) for _ in range(4096)]
        for pixel, chunk in zip(pixels, events.modules(1), strict=True):
            pixel.connect(daemon.ingest[0])
            pixel.send(chunk.encode())
        histogram(events, settings).assert_totals(peaks.receive())
        assert daemon.counters()["connections_lost"] == 0
    finally:
        context.destroy(linger=0)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_reload_takes_live_settings_and_names_the_others(start_daemon):
    daemon = start_daemon(by_file=True)
    daemon.set({"peaks.sigma": 3})
    daemon.write_config({"peaks.threshold": 9, "detector.bins": 512, "frames.ring": 4})
    daemon.signal(signal.SIGHUP)
    daemon.wait_for_line("reloaded")
    assert "need a restart: detector.bins, frames.ring" in daemon.log
    config = daemon.status()["config"]
    assert (config["peaks"]["threshold"], config["peaks"]["sigma"]) == (9, 0)
    assert (config["detector"]["bins"], config["peaks"]["last_bin"]) == (256, 255)


def test_a_bad_file_at_reload_changes_nothing(start_daemon):
    daemon = start_daemon(by_file=True)
    daemon.set({"peaks.sigma": 3})
    before = daemon.status()["config"]
    for count, text in enumerate(["peaks = { threshold = 9; count = 0; };", '@include "."'], 1):
        daemon.config_path.write_text(text)
        daemon.signal(signal.SIGHUP)
        assert f"{daemon.config_path}:1:" in daemon.wait_for_line("reload failed", count)
        assert daemon.status()["config"] == before


def test_overrides_outlast_a_reload(start_daemon):
    daemon = start_daemon({"peaks.threshold": 8})
    daemon.set({"peaks.threshold": 4})
    daemon.signal(signal.SIGHUP)
    daemon.wait_for_line("reloaded")
    assert daemon.status()["config"]["peaks"]["threshold"] == 8


@pytest.fixture
def journal(folder):
    """A socket, and a wrapper with a mount namespace in which that is the journal's."""
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    if subprocess.run([*unshare, "mount -t tmpfs none /run"], capture_output=True).returncode:
        pytest.skip("mount namespaces are not permitted")
    script = f"""mount -t tmpfs none /run; mkdir /run/systemd; ln -s {folder} /run/systemd/journal
        export JOURNAL_STREAM=$(stat -L -c %d:%i /proc/self/fd/2); exec "$0" "$@" """
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
        journal.bind(str(folder / "socket"))
        journal.settimeout(PATIENCE_S)
        yield journal, [*unshare, script]


def test_an_instance_has_its_own_name_in_the_journal(start_daemon, journal):
    journal, wrapper = journal
    start_daemon(wrapper=wrapper, env={"SYSLOG_IDENTIFIER": "pixhistd@upper"})
    fields = journal.recv(4096).decode()
    assert re.findall("SYSLOG_IDENTIFIER=(.*)", fields) == ["pixhistd@upper"]


def test_the_journal_gets_priorities_and_the_counter(start_daemon, journal):
    journal, wrapper = journal
    daemon = start_daemon(wrapper=wrapper)
    daemon.send(b"not a message")
    while "PIXHIST_COUNTER=messages_malformed" not in (fields := journal.recv(4096).decode()):
        pass
    assert {"PRIORITY=4", "SYSLOG_IDENTIFIER=pixhistd"} <= set(fields.splitlines())
    daemon.stop()
    assert daemon.log == ""


@pytest.fixture
def blocked_log(folder):
    """A full pipe, and a wrapper that makes it the daemon's stderr."""
    os.mkfifo(folder / "log")
    with open(os.open(folder / "log", os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as pipe:
        while pipe.write(b"\n" * 4096):
            pass
        yield pipe, ["sh", "-c", f'exec "$0" "$@" 2>{folder}/log']


def test_a_blocked_log_holds_up_no_frame_no_status_and_no_stop(start_daemon, blocked_log, rng):
    daemon = start_daemon(wrapper=blocked_log[1])
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng, bins=512)  # The collector logs those that are out of range.
    for frame in range(2):
        daemon.send(b"not a message", events.encode(frame=frame), events.encode(frame=frame))
        assert peaks.receive().frame == frame
    counters = daemon.settle()
    assert counters["messages_malformed"] == 2
    assert counters["events_out_of_range"] > 0
    daemon.stop()


def test_a_blocked_log_keeps_its_order_and_says_what_it_lost(start_daemon, blocked_log):
    pipe, wrapper = blocked_log
    daemon = start_daemon(wrapper=wrapper)
    thresholds = range(100, 400)
    for threshold in thresholds:
        daemon.set({"peaks.threshold": threshold})
    log = bytearray()

    def report():
        log.extend(pipe.read(1 << 20) or b"")
        return re.search(rb"(\d+) lines were lost", log)

    n_lost = int(wait_until(report, "the report of lost lines")[1])
    kept = [int(number) for number in re.findall(rb"threshold\D+(\d+)", log)]
    assert kept == list(thresholds[:-n_lost])
    daemon.stop()
    assert b"stopped after" in pipe.read(1 << 20)


def test_an_error_gets_into_a_full_log(start_daemon, blocked_log):
    pipe, wrapper = blocked_log
    address = f"127.0.0.1:{free_port()}"
    daemon = start_daemon({"metrics.listen": address}, wrapper=wrapper, by_file=True)

    def reload_has_failed():
        with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE_S)) as client:
            client.request("GET", "/metrics")
            return b"\npixhist_reload_failed 1" in client.getresponse().read()

    thresholds = range(100, 400)
    for threshold in thresholds:
        daemon.set({"peaks.threshold": threshold})
    daemon.write_config({"peaks.count": 0})
    daemon.signal(signal.SIGHUP)
    wait_until(reload_has_failed, "the reload to fail")
    log = bytearray()

    def has_error():
        log.extend(pipe.read(1 << 20) or b"")
        return b"reload failed" in log

    wait_until(has_error, "the error")
    n_lost = int(re.search(rb"(\d+) lines were lost", log)[1])
    assert len(re.findall(rb"threshold\D+\d+", log)) + n_lost == len(thresholds)


def test_the_log_stays_on_stderr_unless_that_is_the_journal(folder):
    status = os.stat(folder)
    inherited = {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"}
    assert "peaks.count" in pixhistd("-s", "peaks.count=0", env=inherited, status=78).stderr


@pytest.mark.parametrize("key", ["ingest.bind", "publish.bind", "control.bind", "metrics.listen"])
def test_an_endpoint_in_use_is_named(folder, key):
    address = f"127.0.0.1:{free_port()}"
    settings = {"detector.rows": 1, "frames.slot_mib": 1}
    settings |= {f"{g}.bind": f"ipc://{folder}/{g}" for g in ("ingest", "publish", "control")}
    settings[key] = address if key == "metrics.listen" else f"tcp://{address}"
    with socket.create_server(("127.0.0.1", int(address.split(":")[1]))):
        done = pixhistd(*(f"-s{name}={value}" for name, value in settings.items()), status=1)
    for part in (key, address, "in use"):
        assert part in done.stderr
