"""`python -m pixhist epics` before a real daemon, seen by p4p and by Bluesky."""

import contextlib
import importlib.util
import itertools
import math
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
from harness import (
    BINS,
    LAST,
    PATIENCE_S,
    PIXELS,
    Events,
    histogram,
    pixhistd,
    pva,
    wait_until,
)
from harness.pva import PutError
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.no_sanitizer  # Only Python is under test.

MINOR, MAJOR, INVALID = 1, 2, 3
SHAPE = (2, 8)
DETECTOR = {"detector.rows": 2, "detector.columns": 8}
# With these, an acquisition of 3 frames or more is too long for a sliding window.
LARGE_SLOTS = {"frames.slot_mib": 400, "frames.ring": 4}
_prefixes = (f"T{number}:" for number in itertools.count())


@pytest.fixture(scope="module")
def network():
    if not importlib.util.find_spec("p4p"):
        pytest.skip("needs p4p")
    with pva.network() as network:
        yield network


class Bridge:
    """A running bridge. Indexing gets and puts its PVs' values."""

    def __init__(self, client, prefix, process, pool):
        self.client, self.prefix, self.process, self._pool = client, prefix, process, pool

    def get(self, name):
        return self.client.get(self.prefix + name)

    def __getitem__(self, name):
        return self.get(name).value

    def __setitem__(self, name, value):
        self.client.put(self.prefix + name, value)

    def wait_for(self, name, value):
        wait_until(lambda: self[name] == value, f"{name} to be {value}")

    def trigger(self):
        """The put of Acquire, as a future."""
        return self._pool.submit(self.__setitem__, "Acquire", 1)

    def arm(self):
        put = self.trigger()
        wait_until(lambda: put.done() or self["Acquire_RBV"] == "Acquiring", "it to be armed")
        return put


@pytest.fixture
def start_bridge(network, start_daemon):  # It must end before the daemon does.
    with contextlib.ExitStack() as cleanup:
        pool = cleanup.enter_context(ThreadPoolExecutor())

        def start(daemon, *options, **variables):
            prefix = next(_prefixes)
            command = ["-m", "pixhist", "epics", "--prefix", prefix, "--dead-after", PATIENCE_S]
            command += ["--from", daemon.publish, "--control", daemon.control, *options]
            process = cleanup.enter_context(network.start(*command, **variables))
            process.wait_for_line("serving")
            return Bridge(network.client, prefix, process, pool)

        yield start


def marked(mark, per_pixel=1):
    """A frame that its events' bin identifies."""
    return Events.of([[mark] * per_pixel] * PIXELS)


def send_marked(daemon, numbers, **fields):
    daemon.send(*(marked(number).encode(frame=number, **fields) for number in numbers))


def marks(bridge):
    """The frames in the image."""
    return np.repeat(range(BINS), np.rint(bridge["Spectrum_RBV"] / PIXELS).astype(int)).tolist()


def send_until_done(daemon, put, numbers, **fields):
    def send_and_look():
        number = next(numbers)
        daemon.send(marked(number % BINS).encode(frame=number, **fields))
        return wait([put], timeout=0.02).done

    wait_until(send_and_look)
    put.result()


@contextlib.contextmanager
def paused(process):
    process.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.signal(signal.SIGCONT)


def open_frames(daemon, numbers, **fields):
    """Sends a half of each frame, and returns the other halves."""
    halves = [
        [half.encode(frame=n, **fields) for half in marked(n).modules(PIXELS // 2)] for n in numbers
    ]
    daemon.send(*(left for left, _ in halves))
    daemon.wait_for_sent()
    return [right for _, right in halves]


def trigger_on_a_backlog(daemon, bridge, numbers):
    """The frames are open at the trigger, and end one by one. Returns the put once it is armed."""
    rights = open_frames(daemon, numbers)
    n_published = daemon.counters()["frames_published"]
    put = bridge.trigger()
    bridge.wait_for("DetectorState_RBV", "Initializing")
    for right in rights:
        assert bridge["Acquire_RBV"] == "Done"
        daemon.send(right)
        n_published = daemon.wait_for(frames_published=n_published + 1)["frames_published"]
        time.sleep(0.05)  # Time enough to arm too early.
    bridge.wait_for("Acquire_RBV", "Acquiring")
    return put


def refused(put, reason):
    with pytest.raises(PutError, match=reason):
        put.result(PATIENCE_S)


def test_an_acquisition_posts_each_map_and_the_spectrum(start_daemon, start_bridge, rng):
    windows = {"maps.windows": ["low:..99", " high : 100.."], "publish.every": 50}
    daemon = start_daemon(DETECTOR | windows)
    bridge = start_bridge(daemon)
    assert bridge.get("Pva1:Image").severity == INVALID
    assert (bridge["ArraySizeY_RBV"], bridge["ArraySizeX_RBV"]) == SHAPE
    bridge["NumExposures"] = 3
    put = bridge.arm()
    positions = 40 + 10 * np.arange(PIXELS)
    frames = [Events.returns(rng, positions) + Events.random(rng) for _ in range(3)]
    for number, events in enumerate(frames):
        assert not put.done()
        daemon.send(events.encode(run=2**64 - 1, frame=number))
        daemon.wait_for(frames_published=number + 1)
    put.result(PATIENCE_S)

    truth = histogram(sum(frames[1:], frames[0]))
    low, high = truth.valid[:, :100].sum(axis=1), truth.valid[:, 100:].sum(axis=1)
    image = bridge.get("Pva1:Image")
    assert_array_equal(image.value, low.reshape(SHAPE))
    assert (image.id, image.severity, bridge["ArrayCounter_RBV"]) == (1, 0, 1)
    assert image.attributes == {
        **{"ColorMode": 0, "Quantity": "counts", "Window": "low"},
        **{"Run": 2**64 - 1, "FirstFrame": 0, "LastFrame": 2, "Frames": 3},
    }
    assert_array_equal(bridge["WindowCounts_RBV"], [low.sum(), high.sum()])
    assert_array_equal(bridge["Spectrum_RBV"], truth.valid.sum(axis=0))
    assert_array_equal(bridge["SpectrumInvalid_RBV"], truth.invalid.sum(axis=0))
    assert (bridge["AcquireBusy"], bridge["DetectorState_RBV"]) == ("Done", "Idle")
    assert daemon.status()["config"]["publish"]["every"] == 50

    # The daemon still has this sum, so each new choice shows at once.
    bridge["Window"] = "high"
    assert bridge["TotalCounts_RBV"] == high.sum()
    bridge["SpectrumRegion"] = "1-1, 0-3"
    assert_array_equal(bridge["Spectrum_RBV"], truth.valid[8:12].sum(axis=0))
    bridge["Quantity"] = "value"
    assert bridge.get("Pva1:Image").message == "value needs a calibration"
    bridge["Calibration:Scale"] = 0.5
    assert_allclose(bridge["SpectrumAxis_RBV"], 0.5 * np.arange(BINS))
    mean, phasor, peaks = map(daemon.get, ["map/mean", "map/phasor", "peaks"])
    assert_allclose(peaks.position[:, 0], positions, atol=1)
    of_peaks = ("position", "value", "counts", "width", "background", "significance")
    expected = {
        **{name: getattr(mean, name)[:, 1] for name in ("mean", "spread", "value")},
        **{f"peak_{name}": getattr(peaks, name)[:, 0] for name in of_peaks},
        **{"counts": high, "g": phasor.g, "s": phasor.s, "flags": peaks.flags},
    }
    for quantity, values in expected.items():
        bridge["Quantity"] = quantity
        assert_array_equal(bridge["Pva1:Image"], values.reshape(SHAPE), quantity)

    send_marked(daemon, [3], run=2**64 - 1)
    daemon.wait_for(frames_published=4)
    bridge["Quantity"] = "counts"
    assert bridge.get("Pva1:Image").attributes["LastFrame"] == 2


def test_frames_that_were_open_or_queued_at_the_trigger_stay_out(start_daemon, start_bridge):
    daemon = start_daemon(DETECTOR | {"frames.ring": 4})
    bridge = start_bridge(daemon, "--catch-up", PATIENCE_S)
    bridge["NumExposures"] = 3
    rights = open_frames(daemon, [0])
    put = bridge.arm()
    daemon.send(*rights)
    send_marked(daemon, range(1, 6))
    put.result(PATIENCE_S)
    assert marks(bridge) == [1, 2, 3]

    put = trigger_on_a_backlog(daemon, bridge, range(6, 10))
    send_marked(daemon, range(10, 13))
    put.result(PATIENCE_S)
    assert marks(bridge) == [10, 11, 12]
    assert daemon.status()["config"]["histogram"]["mode"] == "block"

    # A second trigger disowns the frames so far, and a new run those of the old one.
    first = bridge.arm()
    send_marked(daemon, [13, 14])
    bridge.wait_for("NumExposuresCounter_RBV", 2)
    second = bridge.trigger()
    bridge.wait_for("NumExposuresCounter_RBV", 0)
    bridge.wait_for("DetectorState_RBV", "Acquire")
    send_marked(daemon, [15], flags=LAST)
    send_marked(daemon, range(3), run=1)
    first.result(PATIENCE_S), second.result(PATIENCE_S)
    assert (marks(bridge), bridge["Run_RBV"]) == ([0, 1, 2], 1)

    # A run that starts above frame 0 waits in the backlog, while the ring is empty.
    rights = open_frames(daemon, range(3, 7), run=1)
    put = bridge.trigger()
    bridge.wait_for("DetectorState_RBV", "Initializing")
    with paused(bridge.process):
        daemon.send(*rights)
        send_marked(daemon, [50, 51], run=9)
        daemon.wait_for_sent()
    time.sleep(0.1)  # Time enough to arm too early.
    send_until_done(daemon, put, itertools.count(52), run=9)
    assert bridge["FirstFrame_RBV"] >= 52


def test_an_image_has_n_frames_though_their_numbers_have_gaps(start_daemon, start_bridge):
    daemon = start_daemon(DETECTOR | {"frames.ring": 4, "publish.rate": 7})
    bridge = start_bridge(daemon, "--catch-up", PATIENCE_S)
    bridge["NumExposures"] = 3
    put = trigger_on_a_backlog(daemon, bridge, range(4))
    send_until_done(daemon, put, itertools.count(4, 2))
    first = bridge["FirstFrame_RBV"]
    assert marks(bridge) == sorted((first + step) % BINS for step in (0, 2, 4))
    assert daemon.status()["config"]["publish"]["rate"] == 7


def test_images_too_long_for_a_sliding_window_are_exact_too(start_daemon, start_bridge):
    daemon = start_daemon(DETECTOR | LARGE_SLOTS | {"publish.queue": 16})
    bridge = start_bridge(daemon)
    bridge["NumExposures"], bridge["NumImages"], bridge["ImageMode"] = 3, 2, "Multiple"
    rights = open_frames(daemon, [0])
    put = bridge.arm()
    assert daemon.status()["config"]["histogram"]["window"] == 0
    daemon.send(*rights)
    for n_images, numbers in enumerate([[1, 2, 3], [4, 5, 6]], 1):
        daemon.wait_for(frames_published=numbers[0])
        wait_until(lambda: daemon.get("map/counts").frames == 0, "the bridge's reset")
        send_marked(daemon, numbers)
        bridge.wait_for("ArrayCounter_RBV", n_images)
        assert marks(bridge) == numbers
    put.result(PATIENCE_S)

    # The results of a burst overflow their queue, the last one among them.
    bridge["NumExposures"], bridge["ImageMode"] = 400, "Single"
    put = bridge.arm()
    with paused(bridge.process):
        daemon.send(*(marked(9).encode(frame=number) for number in range(7, 407)))
        daemon.settle()
    put.result(PATIENCE_S)
    assert marks(bridge) == [9] * 400


def test_a_daemon_that_stays_behind_gives_an_image_with_an_alarm(start_daemon, start_bridge):
    daemon = start_daemon(DETECTOR | {"frames.ring": 4})
    bridge = start_bridge(daemon, "--catch-up", 0)
    left, right = marked(0).modules(PIXELS // 2)
    daemon.send(*(left.encode(frame=number) for number in range(4)))
    daemon.wait_for_sent()
    put = bridge.arm()
    daemon.send(*(right.encode(frame=number) for number in range(4)))
    send_marked(daemon, [4])
    put.result(PATIENCE_S)
    image = bridge.get("Pva1:Image")
    assert (marks(bridge), image.severity) == ([4], MINOR)
    assert "behind" in image.message


def test_several_images_follow_without_a_gap_until_stopped(start_daemon, start_bridge):
    daemon = start_daemon(DETECTOR | {"frames.timeout_ms": 50})
    bridge = start_bridge(daemon)
    bridge["ImageMode"], bridge["NumImages"], bridge["NumExposures"] = "Multiple", 3, 2
    images = lambda: bridge.client.updates(bridge.prefix + "Pva1:Image")  # noqa: E731
    wait_until(images)
    put = bridge.arm()
    send_marked(daemon, [0, 1, 2, 4, 5, 6, 7])
    put.result(PATIENCE_S)
    wait_until(lambda: len(images()) == 4, "three images")
    spans = [(i.id, i.attributes["FirstFrame"], i.attributes["LastFrame"]) for i in images()[1:]]
    assert spans == [(1, 0, 1), (2, 2, 4), (3, 5, 6)]
    assert all((image.value == 2).all() for image in images()[1:])

    daemon.settle()
    bridge["ImageMode"], bridge["ArrayCounter"] = "Continuous", 0
    bridge["Acquire"] = 1
    send_marked(daemon, range(8, 12))
    bridge.wait_for("ArrayCounter_RBV", 2)
    assert marks(bridge) == [10, 11]
    with pytest.raises(PutError, match="during an acquisition"):
        bridge["Histogram:Window"] = 9
    bridge["Quantity"] = "mean"
    numbers = itertools.count(12)

    def shows_means():
        daemon.send(marked(7).encode(frame=next(numbers)))
        return bridge.get("Pva1:Image").attributes["Quantity"] == "mean"

    wait_until(shows_means)
    assert (bridge["Pva1:Image"] == 7).all()
    bridge["Acquire"] = 0
    assert (bridge["Acquire_RBV"], bridge["DetectorState_RBV"]) == ("Done", "Idle")


def test_live_settings_have_read_backs_and_bad_puts_change_nothing(start_daemon, start_bridge):
    daemon = start_daemon(DETECTOR)
    bridge = start_bridge(daemon)
    group, live = None, []
    lines = pixhistd("--print-config").stdout.splitlines()
    for comment, line in itertools.pairwise(["", *lines]):
        group = line.split()[0] if line.endswith("{") else group
        live += [(group, line.split()[0])] if comment.endswith("(live)") else []
    assert len(live) > 20
    for group, key in live:
        name = f"{group}:{key}".title().replace("_", "")
        bridge[name] = bridge[f"{name}_RBV"]

    bridge["Peaks:Threshold"], bridge["Peaks:Periodic"], bridge["Detector:Mask"] = 6.5, 1, [3, 9]
    bridge["Peaks:LastBin"], bridge["Maps:Windows"] = 99, ["Fe:3..4", "5..6"]
    config = daemon.status()["config"]
    assert [config["peaks"][key] for key in ("threshold", "periodic", "last_bin")] == [6.5, 1, 99]
    assert config["detector"]["mask"] == [3, 9]
    assert (bridge["Peaks:Periodic_RBV"], bridge["Window_RBV"]) == ("Yes", "Fe")
    bridge["Peaks:LastBin"], bridge["Peaks:Threshold"], bridge["Detector:Mask"] = -1, math.nan, []
    assert (bridge["Peaks:LastBin_RBV"], bridge["Peaks:Threshold_RBV"]) == (BINS - 1, 5)
    daemon.set({"calibration.unit": "µm"})
    bridge.wait_for("Calibration:Unit_RBV", "µm")

    before = daemon.status()["config"]
    for name, value, reason in [
        ("Peaks:Pool", 4, "peaks.pool"),
        ("Peaks:Sigma", math.inf, "infinite"),
        ("Peaks:Pool_RBV", 3, "read-only"),
        ("Maps:Unit", 2, "choices are bin, value"),
        ("NumExposures", 0, "not from 1"),
        ("AcquireTime", math.nan, "not from 0"),
        ("Window", "Cu", "there are Fe, 5..6"),
        ("SpectrumRegion", "0-2,0-7", "within 0-1,0-7"),
        ("Calibration:Unit", b"\xb5m", "not UTF-8"),
        ("SpectrumRegion", "top", "within 0-1,0-7"),
    ]:
        shown = bridge[name]
        with pytest.raises(PutError, match=reason):
            bridge[name] = value
        assert bridge[name] == shown
    assert daemon.status()["config"] == before


def test_a_loss_raises_an_alarm_until_it_is_cleared(start_daemon, start_bridge):
    daemon = start_daemon(DETECTOR)
    daemon.send(b"lost before the bridge came")
    daemon.wait_for_sent()
    bridge = start_bridge(daemon)
    assert bridge.get("DetectorState_RBV").severity == 0
    daemon.send(b"not a message")
    bridge.wait_for("StatusMessage_RBV", "lost: messages_malformed +1")
    counter = bridge.get("Counters:MessagesMalformed_RBV")
    assert (counter.value, counter.severity) == (2, MAJOR)
    assert bridge.get("Counters:MessagesReceived_RBV").severity == 0
    bridge["ClearAlarm"] = 1
    assert bridge.get("DetectorState_RBV").severity == 0

    for number, mark, severity in [(0, BINS, MAJOR), (1, 5, 0)]:
        put = bridge.arm()
        daemon.send(marked(mark).encode(frame=number))
        put.result(PATIENCE_S)
        for name in ("Pva1:Image", "Spectrum_RBV", "DetectorState_RBV"):
            assert bridge.get(name).severity == severity, name
    for name, total in daemon.counters().items():
        assert bridge[f"Counters:{name.title().replace('_', '')}_RBV"] == total


def test_a_dead_daemon_raises_alarms_and_fails_the_put(start_daemon, start_bridge):
    daemon = start_daemon(DETECTOR)
    bridge = start_bridge(daemon, "--dead-after", 2)
    put = bridge.arm()
    daemon.kill()
    refused(put, "no reply")
    assert bridge["DetectorState_RBV"] == "Disconnected"
    for name in ("DetectorState_RBV", "Peaks:Threshold_RBV", "Counters:EventsBinned_RBV"):
        assert bridge.get(name).severity == INVALID
    refused(bridge.trigger(), "no reply")

    daemon.start()
    wait_until(lambda: bridge.get("Peaks:Threshold_RBV").severity == 0, "the alarm to end")
    put = bridge.arm()
    send_marked(daemon, [0])
    put.result(PATIENCE_S)
    assert (marks(bridge), bridge["DetectorState_RBV"]) == ([0], "Idle")


def test_an_acquisition_that_is_cut_short_fails_its_put(start_daemon, start_bridge):
    daemon = start_daemon(DETECTOR | {"publish.rate": 2})
    bridge = start_bridge(daemon)
    put = bridge.arm()
    bridge["Acquire"] = 0
    refused(put, "stopped")
    assert bridge["DetectorState_RBV"] == "Aborted"

    put = bridge.arm()
    daemon.set({"histogram.window": 7})
    refused(put, "histogram.window was changed")
    state = bridge.get("DetectorState_RBV")
    assert (state.value, state.severity) == ("Error", MAJOR)

    daemon.wait_for_only_topics()
    others = daemon.subscribe(*(f"spectrum/0-0,0-{column}" for column in range(8)))
    refused(bridge.trigger(), "refuses the topic spectrum/all")
    others.close()
    daemon.wait_for_only_topics()

    put = bridge.arm()
    bridge.process.signal(signal.SIGINT)
    bridge.process.wait()
    assert put.exception(PATIENCE_S)
    assert daemon.status()["config"]["publish"]["rate"] == 2


def test_the_results_of_another_daemon_are_refused(start_daemon, start_bridge):
    bridge = start_bridge(start_daemon(), "--from", start_daemon().publish)
    refused(bridge.trigger(), "not of the same daemon")


@pytest.mark.parametrize(
    ("options", "variables", "address"),
    [
        ([], {"EPICS_PVA_ADDR_LIST": "127.0.0.9"}, "127.0.0.1"),
        ([], {"EPICS_PVAS_INTF_ADDR_LIST": "127.0.0.2"}, "127.0.0.2"),
        (["--listen", "127.0.0.3"], {"EPICS_PVAS_INTF_ADDR_LIST": "127.0.0.2"}, "127.0.0.3"),
    ],
)
def test_it_serves_loopback_unless_told(daemon, start_bridge, options, variables, address):
    bridge = start_bridge(daemon, *options, EPICS_PVAS_SERVER_PORT=6075, **variables)
    own = Path(f"/proc/{bridge.process.pid}/net")
    rows = [row.split() for name in ("tcp", "tcp6") for row in (own / name).read_text().split("\n")]
    listening = [row[1] for row in rows if row[3:4] == ["0A"]]
    assert listening == [f"{bytes(map(int, address.split('.')))[::-1].hex().upper()}:{6075:04X}"]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--prefix", "a b"], 64, "letters, digits"),
        (["--listen", "eth0"], 64, "no IP address"),
        (["--from", "5711"], 1, "an endpoint is"),
        (["--listen", "192.0.2.1"], 1, "cannot serve"),
    ],
)
def test_bad_options_are_named(network, daemon, options, status, message):
    endpoints = "--from", daemon.publish, "--control", daemon.control
    with network.start("-m", "pixhist", "epics", "--prefix", "P:", *endpoints, *options) as process:
        process.wait(status)
        assert message in process.log
        assert "Traceback" not in process.log


def test_a_missing_library_names_the_extra(network):
    script = """import runpy, sys
sys.modules["p4p"] = None
try:
    import pixhist.epics.device
except ImportError as error:
    print(error)
runpy.run_module("pixhist", run_name="__main__")"""
    nowhere = "--from", "ipc:///nonexistent/a", "--control", "ipc:///nonexistent/b"
    with network.start("-c", script, "epics", "--prefix", "P:", *nowhere) as process:
        process.wait(1)
        assert set(re.findall(r"pip install 'pixhist\[(\w+)]'", process.log)) == {
            "epics",
            "bluesky",
        }


needs_ophyd = pytest.mark.skipif(
    not importlib.util.find_spec("ophyd_async"), reason="needs ophyd-async"
)


@contextlib.contextmanager
def free_running(daemon, folder):
    """Sends frames marked with the motor's position. One from the last is open when it arrives."""
    done = threading.Event()

    def stream():
        ending, position = [], 0
        for number in itertools.count():
            left, right = marked(position, 5).modules(PIXELS // 2)
            daemon.send(*ending, left.encode(frame=number))
            daemon.wait_for_sent()
            ending = [right.encode(frame=number)]
            position = max((int(path.name[3:]) for path in folder.glob("go-*")), default=0)
            (folder / f"at-{position}").touch()
            if done.wait(0.05):
                return daemon.send(*ending)

    with ThreadPoolExecutor() as pool:
        future = pool.submit(stream)
        try:
            yield
        finally:
            done.set()
        future.result()


@needs_ophyd
def test_a_step_scan_gets_n_frames_from_each_point(start_daemon, start_bridge, folder):
    daemon = start_daemon(DETECTOR | {"publish.rate": 1})
    bridge = start_bridge(daemon)
    bridge["ImageMode"] = "Continuous"
    positions = [10, 20, 30, 40]
    choices = {"num_exposures": 3, "windows": ["all", "far:25.."]}
    with free_running(daemon, folder):
        documents = bridge.client.scan(bridge.prefix, positions, folder, PATIENCE_S, **choices)
    assert documents[-1][1]["exit_status"] == "success", documents[-1]
    (descriptor,) = (document for name, document in documents if name == "descriptor")
    assert descriptor["data_keys"]["px-image"]["shape"] == list(SHAPE)
    assert descriptor["configuration"]["px"]["data"]["px-num_exposures"] == 3
    points = [document["data"] for name, document in documents if name == "event"]
    assert [point["motor"] for point in points] == positions
    total = 3 * 5 * PIXELS
    for point in points:
        assert_array_equal(point["px-spectrum"], total * (np.arange(BINS) == point["motor"]))
        assert_array_equal(point["px-image"], np.full(SHAPE, 3 * 5))
        assert_array_equal(point["px-window_counts"], [total, total * (point["motor"] > 25)])
        assert (point["px-total_counts"], point["px-frames"]) == (total, 3)


@needs_ophyd
def test_a_scan_without_frames_fails_and_leaves_the_bridge_idle(daemon, start_bridge, folder):
    bridge = start_bridge(daemon)
    (folder / "at-1").touch()
    documents = bridge.client.scan(bridge.prefix, [1], folder, 0.5)
    assert documents[-1][1]["exit_status"] == "fail"
    assert "has not grown" in documents[-1][1]["reason"]
    assert bridge["AcquireBusy"] == "Done"
