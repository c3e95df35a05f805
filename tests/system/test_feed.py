"""`pixhist feed tpx3` against a decoder in numpy, from files, pipes and TCP."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from harness import PATIENCE_S, free_port, pixhist, program
from numpy.testing import assert_array_equal

MS = 40_000  # In ticks of 25 ns.
WRAP = 1 << 30
BINS = 16
SHAPE = [f"--bins={BINS}", "--speed=0"]
EDGE_CODES = {"tdc1-rising": 0xF, "tdc1-falling": 0xA, "tdc2-rising": 0xE, "tdc2-falling": 0xB}


def chunk(chip, words):
    data = np.asarray(words, "<u8").tobytes()
    return b"TPX3" + bytes([chip, 0]) + len(data).to_bytes(2, "little") + data


class Measurement:
    """Hits over 0.3 s, with an edge about every 2 ms. Both clocks wrap in the middle."""

    def __init__(self, rng, chips=1, count=20_000):
        start = 4 * WRAP - 150 * MS
        self.ticks = start + rng.integers(0, 300 * MS, count)
        self.x, self.y, self.tot, self.fine = (
            rng.integers(0, n, count) for n in (256, 256, 40, 16)
        )
        self.chip = rng.integers(0, chips, count)
        self.edges = 96 * (start + MS) + np.cumsum(rng.integers(96 * MS, 3 * 96 * MS, 140))
        self.rng = rng

    def encode(self, edge_chips=(0,), edge="tdc1-rising"):
        """Each chip's words come up to 3 ms late, in chunks of up to 30."""
        x, y, ticks = self.x, self.y, self.ticks % WRAP
        address = (x // 2 << 9) + (y // 4 << 3) + (x % 2 << 2) + y % 4
        hits = (address << 44) + (ticks % 16384 << 30) + (self.tot << 20) + (self.fine << 16)
        words = [(hits + ticks // 16384).astype(np.uint64) | np.uint64(0xB << 60)]
        times, chips = [self.ticks], [self.chip]
        for name, code in EDGE_CODES.items():
            fine = self.edges + (0 if name == edge else 96 * MS // 2)
            own = (0x60 + code << 56) + (fine // 12 % (1 << 35) << 9) + (fine % 12 + 1 << 5)
            for chip in edge_chips:
                words.append(own.astype(np.uint64))
                times.append(fine // 96)
                chips.append(np.full(len(fine), chip))
        words, times, chips = map(np.concatenate, (words, times, chips))
        order = np.argsort(times + self.rng.integers(0, 3 * MS, len(times)))
        return b"".join(
            chunk(chip, words[part[chips[part] == chip]])
            for part in np.array_split(order, len(order) // 30)
            for chip in np.unique(chips[part])
        )

    def pixels(self, chips=1, gap=0):
        if chips == 1:
            return 256 * self.y + self.x
        last = 511 + gap
        x = np.choose(self.chip, [self.x + 256 + gap, last - self.x, 255 - self.x, self.x])
        return (last + 1) * np.where(np.isin(self.chip, [1, 2]), last - self.y, self.y) + x

    def flight_bins(self, bin_ns):
        """-1 before the first edge."""
        fine = 96 * self.ticks - 6 * self.fine
        latest = np.searchsorted(self.edges, fine, "right") - 1
        return np.where(latest < 0, -1, (fine - self.edges[latest]) * 25 // (96 * bin_ns))


@pytest.fixture
def daemon_for(start_daemon):
    """Starts a daemon with the settings that the feeder prints for these arguments."""

    def start(*arguments, **settings):
        words = pixhist("feed", "tpx3", *arguments, "--settings").stdout.split()
        assert set(words[::2]) == {"-s"}
        printed = dict(word.split("=") for word in words[1::2])
        return start_daemon(printed | {"frames.timeout_ms": 10_000} | settings)

    return start


def ends(daemon):
    return [f"--to={daemon.ingest[0]}", f"--control={daemon.control}"]


def feed(daemon, *arguments, **options):
    return pixhist("feed", "tpx3", *arguments, *ends(daemon), **options)


def assert_sum(daemon, pixels, bins):
    snapshot = daemon.snapshot()
    valid, invalid = np.zeros((2, *snapshot.valid.shape), np.uint32)
    inside = (bins >= 0) & (bins < BINS)
    np.add.at(valid, (pixels[inside], bins[inside]), 1)
    np.add.at(invalid, (pixels[bins < 0], 0), 1)
    assert np.array_equal(snapshot.valid, valid) and np.array_equal(snapshot.invalid, invalid)
    assert snapshot.last and snapshot.complete


@pytest.mark.parametrize(
    ("chips", "gap", "edge_chips", "edge"),
    [(1, 0, [0], "tdc1-rising"), (4, 0, range(4), "tdc1-falling"), (4, 2, [2], "tdc2-rising")],
)
def test_flight_times_are_exact(daemon_for, folder, rng, chips, gap, edge_chips, edge):
    measurement, path = Measurement(rng, chips), folder / "run.tpx3"
    path.write_bytes(measurement.encode(edge_chips, edge))
    arguments = [path, *SHAPE, "--bin-ns=150000", f"--gap={gap}", f"--edge={edge}"]
    daemon = daemon_for(*arguments)
    done = feed(daemon, *arguments)
    bins = measurement.flight_bins(150_000)
    assert_sum(daemon, measurement.pixels(chips, gap), bins)
    n_early, n_past = (bins < 0).sum(), (bins >= BINS).sum()
    assert n_early and n_past
    assert f"read 20000 hits and 140 {edge} edges" in done.stdout
    assert f"{n_early} hits came before any edge" in done.stdout
    assert f"binned {20000 - n_past} events of 20000 hits\n  {n_past} events_out" in done.stdout

    wider = re.search(r"--bin-ns (\d+) would span", done.stderr)[1]
    assert (
        BINS * int(wider) >= np.diff(measurement.edges).max() * 25 / 96 > 0.99 * BINS * int(wider)
    )


def test_frames_follow_the_detectors_clock(daemon_for, folder, rng):
    measurement, path = Measurement(rng), folder / "run.tpx3"
    path.write_bytes(measurement.encode())
    arguments = [path, *SHAPE, "--measure=tot", "--bin-ns=75", "--frame-ms=50"]
    daemon = daemon_for(*arguments, **{"histogram.window": 1})
    sums = daemon.subscribe("sum/all")
    feed(daemon, *arguments)
    frame = (16 * (measurement.ticks - 3 * WRAP) - measurement.fine) // (16 * 50 * MS)
    for number, own in enumerate(np.unique(frame)):
        result = sums.receive()
        assert (result.frame, result.time_ns) == (number, own * 50_000_000)
        assert result.last == (own == frame.max())
        assert_array_equal(
            result.valid, np.bincount(measurement.tot[frame == own] // 3, None, BINS)
        )
    calibration = daemon.status()["config"]["calibration"]
    assert (calibration["scale"], calibration["offset"]) == (75, 25)


@pytest.mark.parametrize("way", ["pipe", "connect", "listen"])
def test_a_stream_is_binned_while_it_lasts(daemon_for, start_pixhist, rng, way):
    measurement, port = Measurement(rng), free_port()
    data = measurement.encode()
    arguments = ["-" if way == "pipe" else f"tcp://127.0.0.1:{port}", *SHAPE, "--bin-ns=200000"]
    daemon = daemon_for("-", *arguments[1:])
    arguments += ["--listen"] * (way == "listen")
    feeder = start_pixhist("feed", "tpx3", *arguments, *ends(daemon), stdin=subprocess.PIPE)
    if way == "pipe":
        camera = feeder.popen.stdin
    elif way == "connect":
        feeder.wait_for_line("waiting for .* to listen")
        with socket.create_server(("127.0.0.1", port)) as server:
            server.settimeout(PATIENCE_S)
            camera = open(server.accept()[0].detach(), "wb")  # noqa: SIM115
    else:
        feeder.wait_for_line("listening on")
        camera = open(socket.create_connection(("127.0.0.1", port)).detach(), "wb")  # noqa: SIM115
    with camera, feeder.popen.stdin:
        camera.write(data[:-1001])
        camera.flush()
        daemon.wait_for(frames_published=2)
        camera.write(data[-1001:])
    feeder.wait()
    assert_sum(daemon, measurement.pixels(), measurement.flight_bins(200_000))


def test_a_silent_camera_has_all_its_hits_binned(daemon_for, start_pixhist):
    arguments = ["-", *SHAPE, "--bin-ns=100", "--idle-ms=20"]
    daemon = daemon_for(*arguments)
    feeder = start_pixhist("feed", "tpx3", *arguments, *ends(daemon), stdin=subprocess.PIPE)
    edge, hit = 0x6F << 56 | 1 << 5, 0xB << 60
    with feeder.popen.stdin as camera:
        for burst in range(1, 4):
            spidr = 100 * burst  # 41 ms apart, so that the first two share a frame.
            camera.write(chunk(0, [hit | 4 * burst << 30 | spidr, edge | spidr << 26]))
            camera.flush()
            daemon.wait_for(events_binned=burst)
    feeder.wait()
    assert_sum(daemon, np.zeros(3, int), np.arange(1, 4))


@pytest.mark.parametrize(("idle_ms", "overhang"), [(1, 12), (0, 0)])
def test_a_stalled_line_changes_no_bin(daemon_for, start_pixhist, rng, idle_ms, overhang):
    measurement = Measurement(rng, count=1500)
    data = measurement.encode()
    middle = data.index(b"TPX3", len(data) // 2) + overhang
    arguments = ["-", *SHAPE, "--bin-ns=200000", "--frame-ms=10", f"--idle-ms={idle_ms}"]
    daemon = daemon_for(*arguments)
    feeder = start_pixhist("feed", "tpx3", *arguments, *ends(daemon), stdin=subprocess.PIPE)
    with feeder.popen.stdin as camera:
        for part in data[:middle], data[middle:]:
            os.write(camera.fileno(), part)
            daemon.wait_for(frames_published=5)
    feeder.wait()
    assert_sum(daemon, measurement.pixels(), measurement.flight_bins(200_000))


def test_a_signal_ends_the_run_with_all_that_was_read(daemon_for, start_pixhist, rng):
    daemon = daemon_for("-", *SHAPE)
    feeder = start_pixhist("feed", "tpx3", "-", *SHAPE, *ends(daemon), stdin=subprocess.PIPE)
    with feeder.popen.stdin as camera:
        camera.write(Measurement(rng).encode()[:-3])
        camera.flush()
        daemon.wait_for(frames_published=1)
        feeder.signal(signal.SIGINT)
        feeder.wait()
    assert f"read {daemon.counters()['events_received']} hits" in feeder.log
    assert daemon.snapshot().last


def test_a_file_plays_at_its_own_pace(daemon_for, folder, rng):
    path = folder / "run.tpx3"
    path.write_bytes(Measurement(rng, count=100).encode())
    daemon = daemon_for(path, *SHAPE)
    sums = daemon.subscribe("sum/all")
    began = time.monotonic()
    feed(daemon, path, f"--bins={BINS}", "--speed=0.4")
    first, _, third = sums.take(3)
    assert time.monotonic() - began >= (third.time_ns - first.time_ns) / 0.4e9 == 0.5


@pytest.mark.no_sanitizer
def test_a_clock_that_stands_still_fills_neither_memory_nor_a_slot(daemon_for, start_pixhist):
    arguments = ["-", *SHAPE, "--measure=tot"]
    daemon = daemon_for(*arguments)
    feeder = start_pixhist("feed", "tpx3", *arguments, *ends(daemon), stdin=subprocess.PIPE)
    piece = chunk(0, np.full(8000, 0xB << 60 | 5 << 20, np.uint64))
    with feeder.popen.stdin as camera:
        for _ in range(3000):
            camera.write(piece)
        assert feeder.memory_bytes("VmHWM") < 0.75 * 3000 * len(piece)
    feeder.wait()
    assert daemon.snapshot().valid[0, 5] == 3000 * 8000


def test_frames_are_cut_into_datagrams(daemon_for, folder, rng):
    measurement, path = Measurement(rng, count=1500), folder / "run.tpx3"
    path.write_bytes(measurement.encode())
    arguments = [path, *SHAPE, "--bin-ns=200000"]
    daemon = daemon_for(*arguments, **{"ingest.bind": [f"udp://127.0.0.1:{free_port()}"]})
    feed(daemon, *arguments, "--datagram-bytes=664")
    assert_sum(daemon, measurement.pixels(), measurement.flight_bins(200_000))
    assert daemon.counters()["messages_received"] >= 1500 / 100


def test_frames_go_through_shared_memory(daemon_for, folder, rng):
    measurement, path = Measurement(rng, count=1500), folder / "run.tpx3"
    path.write_bytes(measurement.encode())
    arguments = [path, *SHAPE, "--bin-ns=200000"]
    daemon = daemon_for(*arguments, **{"ingest.bind": [f"shm://{folder}/events"]})
    feed(daemon, *arguments)
    assert_sum(daemon, measurement.pixels(), measurement.flight_bins(200_000))


def test_more_bins_than_a_short_word_holds(start_daemon, folder, rng):
    measurement, path = Measurement(rng), folder / "run.tpx3"
    measurement.y[:] = 0
    path.write_bytes(measurement.encode())
    shape = {"detector.rows": 256, "detector.columns": 256, "detector.pixel_count": 256}
    daemon = start_daemon(shape | {"detector.bins": 40_000, "histogram.window": 0})
    feed(daemon, path, "--bins=40000", "--bin-ns=50", "--speed=0")
    bins, total = measurement.flight_bins(50), daemon.get("sum/all")
    assert_array_equal(total.valid, np.bincount(bins[bins >= 0])[:40_000])
    assert total.invalid[0] == (bins < 0).sum()


def test_a_cut_and_damaged_file_plays_what_is_whole(daemon_for, folder):
    path = folder / "run.tpx3"
    chunks = [chunk(0, [0xB << 60 | tot << 20] * 10) for tot in range(4)]
    path.write_bytes(chunks[0] + chunks[1][3:] + chunks[2] + chunks[3][:-11])
    arguments = [path, *SHAPE, "--measure=tot"]
    daemon = daemon_for(*arguments)
    done = feed(daemon, *arguments, status=1)
    assert "damaged at byte 88; 85 bytes in 1 place" in done.stderr
    assert "it ends at byte 338" in done.stderr
    assert_array_equal(daemon.snapshot().valid[0, :4], [10, 0, 10, 8])


def test_hits_of_chips_outside_the_layout_reach_the_ledger(daemon_for, folder, rng):
    measurement, path = Measurement(rng, chips=4), folder / "run.tpx3"
    path.write_bytes(measurement.encode())
    daemon = daemon_for(path, *SHAPE, "--chips=1")
    assert "give --chips 4" in feed(daemon, path, *SHAPE, "--chips=1", status=1).stderr
    assert daemon.counters()["events_foreign"] == (measurement.chip > 0).sum()


def test_a_daemon_of_another_shape_or_none_gets_nothing(daemon, folder):
    path = folder / "run.tpx3"
    path.write_bytes(chunk(0, [0xB << 60]))
    assert "it needs: pixhistd -s detector.rows=256" in feed(daemon, path, status=1).stderr
    assert daemon.counters()["messages_received"] == 0
    nowhere = [f"--to=ipc://{folder}/nobody", "--timeout=0.2"]
    assert "no daemon" in pixhist("feed", "tpx3", path, *nowhere, status=1).stderr


@pytest.mark.parametrize(
    ("contents", "options", "status", "message"),
    [
        (b"", [], 1, "is not raw Timepix3 data"),
        (b"\x1f\x8b" * 999, [], 1, "If it is compressed"),
        (chunk(0, [0xB << 60]), [], 0, "try --measure tot"),
        (chunk(0, [0xB << 60, 0x6B << 56]), [], 0, "try --edge tdc2-falling"),
        (chunk(0, [0xA << 60]), [], 1, "counting mode"),
        (chunk(0, []), ["--bin-ns=10"], 0, "false peaks; 9.375 is one"),
        (chunk(0, []), ["--chips=2"], 64, "--chips takes 1 or 4"),
        (chunk(0, []), ["--listen"], 64, "--listen needs"),
    ],
    ids=range(8),
)
def test_a_mistake_is_named(folder, contents, options, status, message):
    path = folder / "run.tpx3"
    path.write_bytes(contents)
    assert message in pixhist("feed", "tpx3", path, "--check", *options, status=status).stderr


def test_the_measured_chip_gives_its_known_counts(daemon_for, data):
    arguments = [data / "Tantalum_IronPowder.tpx3", *SHAPE, "--bin-ns=5e6"]
    daemon = daemon_for(*arguments)
    assert "read 505721 hits and 100 tdc1-rising edges" in feed(daemon, *arguments).stdout
    snapshot = daemon.snapshot()
    known = [431_005, 62_288, 8_456, 1_999, 1_224, 15, 22, 23, 6, 38, 640, 0, 0, 0, 0, 0]
    assert (snapshot.valid.sum(axis=0).tolist(), snapshot.invalid.sum()) == (known, 5)
    image = (snapshot.valid + snapshot.invalid).sum(axis=1).reshape(256, 256)
    assert (image.sum(axis=0) @ np.arange(256), image.sum(axis=1) @ np.arange(256)) == (
        64_904_167,
        63_569_589,
    )


def test_the_measured_quad_gives_its_known_counts(daemon_for, data):
    arguments = [data / "Example_1kHz_5frames.tpx3", *SHAPE, "--bin-ns=1e5"]
    daemon = daemon_for(*arguments)
    assert "read 34 hits and 2704 tdc1-rising edges" in feed(daemon, *arguments).stdout
    quadrants = daemon.snapshot().valid.reshape(2, 256, 2, -1).sum(axis=(1, 3))
    assert quadrants.tolist() == [[0, 5], [8, 21]]


def test_the_manual_has_every_flag():
    flags = re.compile(r"--[a-z][a-z-]+")
    page = (Path(__file__).parents[2] / "docs/timepix3.md").read_text()
    offered = set(flags.findall(pixhist("feed", "--help").stdout)) - {"--help"}
    assert offered and offered <= set(flags.findall(page))


@pytest.mark.no_sanitizer
@pytest.mark.parametrize(("mode", "row"), [("decode", "feed --check"), ("daemon", "is exact")])
def test_the_benchmark_runs(mode, row):
    """It checks its own results. Its pace is not judged."""
    script = Path(__file__).parents[2] / "tools/bench/timepix3.py"
    options = [f"--bin={program('pixhist').parent}", "--hits=2e6", "--repeats=1", "--bins=16"]
    done = subprocess.run(
        [sys.executable, script, mode, *options],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0 and row in done.stdout, done.stdout + done.stderr
