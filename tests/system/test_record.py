"""`pixhist record`: what the file holds, and that it survives however the recorder ends."""

import json
import re
import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from harness import BINS, LAST, PIXELS, Events, Process, histogram, pixhist, program, wait_until
from harness.publisher import Publisher, peaks_fields
from numpy.testing import assert_array_equal

h5py = pytest.importorskip("h5py")


@pytest.fixture
def publisher(folder):
    with Publisher(f"ipc://{folder}/publish") as publisher:
        yield publisher


@pytest.fixture
def path(folder):
    return folder / "run.nxs"


@pytest.fixture
def record(publisher, path, start_pixhist):
    """Starts a recorder of the stand-in publisher, which then sends its settings."""

    def start(*arguments, **options):
        recorder = start_pixhist(
            "record", "--from", publisher.endpoint, path, *arguments, **options
        )
        recorder.wait_for_line("recording .* to ")  # It subscribes before it makes the file.
        publisher.wait_for("peaks")
        publisher.send_settings()
        return recorder

    return start


def read(path, name):
    with h5py.File(path) as file:
        return file[f"entry/{name}"][()]


def assert_whole_frames(path, least):
    """Every field has the same frames, from 0 on, as the stand-in publisher makes them."""
    with h5py.File(path) as file:
        peaks = {name: field[()] for name, field in file["entry/peaks"].items()}
    frames = np.arange(len(peaks["frame"]))
    assert len(frames) >= least
    assert_array_equal(peaks["frame"], frames)
    assert_array_equal(peaks["position"][:, 0, 1, 0], frames + 1)
    assert_array_equal(peaks["valid"][:, -1, -1], frames)
    assert_array_equal(read(path, "first_peak/position"), peaks["position"][..., 0])
    assert {len(peaks[name]) for name in peaks.keys() - {"row", "column", "peak"}} == {len(frames)}


def test_the_file_holds_what_the_daemon_published(start_daemon, start_pixhist, path, rng):
    calibration = {"calibration.scale": 0.5, "calibration.offset": 3.0, "calibration.unit": "µm"}
    daemon = start_daemon(calibration | {"histogram.mode": "block", "histogram.window": 3})
    recorder = start_pixhist(
        "record", "--from", daemon.publish, "--exposures", daemon.bulk, "--until-last", path
    )
    daemon.wait_for_topics("peaks", "exposure", "calibration")
    peaks = daemon.subscribe("peaks", "sum/all")
    events = [Events.returns(rng, rng.uniform(20, 230, PIXELS)) for _ in range(5)]
    daemon.send(
        *(e.encode(frame=f, time_ns=f + 7, flags=LAST * (f == 4)) for f, e in enumerate(events))
    )
    sent = [result for result in peaks.take(10) if result.topic == "peaks"]
    recorder.wait()

    with h5py.File(path) as file:
        assert file.attrs["format_version"] == 1
        entry = file["entry"]
        on_the_group = {"version", "unit", "rows", "columns", "bins", "first_pixel", "pixel_count"}
        for key in sent[0].keys() - on_the_group:
            expected = np.array([result[key] for result in sent])
            assert_array_equal(entry["peaks"][key][()].reshape(expected.shape), expected, key)
        assert entry["peaks/value"].attrs["units"] == "µm"
        assert json.loads(entry["settings/settings_0/data"][()]) == daemon.status()["config"]
        for name in ("calibration", "exposure_calibration"):
            noted = entry[f"{name}/{name}_0"]
            assert [noted[key][()] for key in ("index", "scale", "offset")] == [0, 0.5, 3]
        blocks = [sum(histogram(e).valid for e in block) for block in (events[:3], events[3:])]
        assert_array_equal(entry["exposures/valid"][()].reshape(2, PIXELS, BINS), blocks)
        assert "end_time" in entry


def test_nexusformat_finds_the_default_plot(record, publisher, path):
    nexus = pytest.importorskip("nexusformat.nexus")
    recorder = record("--frames", 3)
    publisher.send_frames(range(5), rows=2, columns=8)
    recorder.wait()
    data = nexus.nxload(path).plottable_data
    assert (data.nxsignal.nxname, data.nxsignal.shape) == ("position", (3, 2, 8, 4))
    assert [axis.nxname for axis in data.nxaxes] == ["frame", "row", "column", "peak"]
    assert data.is_plottable()


@pytest.mark.parametrize(
    ("first", "count", "shape", "axis", "numbers"),
    [(8, 8, (2, 4), "row", [2, 3]), (3, 3, (1, 3), "pixel", [3, 4, 5])],
)
def test_a_share_keeps_its_place(record, publisher, path, first, count, shape, axis, numbers):
    recorder = record("--frames", 1)
    publisher.send_frames([0], first_pixel=first, pixel_count=count)
    recorder.wait()
    assert read(path, "peaks/position").shape == (1, *shape, 4)
    assert_array_equal(read(path, f"peaks/{axis}"), numbers)


def test_gaps_and_restarts_are_written_down(record, publisher, path):
    recorder = record("--frames", 6)
    publisher.send_frames([10, 11, 15, 16])
    publisher.instance = 2
    publisher.send_frames([2])
    publisher.send_settings({"peaks": {"threshold": 6.5}})
    publisher.send_frames([3])
    recorder.wait()
    assert_array_equal(read(path, "gaps/index"), [2, 4])
    assert_array_equal(read(path, "gaps/lost"), [3, 2])
    assert_array_equal(read(path, "restarts/index"), [4])
    assert read(path, "settings/settings_1/index") == 4
    assert json.loads(read(path, "settings/settings_1/data")) == {"peaks": {"threshold": 6.5}}
    assert "6 frames (5 lost)" in recorder.log


def test_exposures_are_those_of_the_frames_although_ids_come_again(record, publisher, folder, path):
    frames = [{"frame": frame, "received_ns": n} for n, frame in enumerate([0, 1, 2, 0, 1, 0])]
    counts = dict.fromkeys(["valid", "invalid"], np.zeros((PIXELS, BINS), "u4"))
    with Publisher(f"ipc://{folder}/bulk") as bulk:
        recorder = record("--exposures", bulk.endpoint, "--frames", 5)
        bulk.wait_for("exposure")
        for n, own in enumerate(frames):
            publisher.send("peaks", peaks_fields(**own, sequence=n + (n >= 4)))
        recorder.wait_for_line("never reached")  # So it has all its frames.
        for n, own in enumerate(frames):
            bulk.send("exposure", peaks_fields(**own, sequence=n) | counts)
        recorder.wait()
    assert_array_equal(read(path, "exposures/received_ns"), range(5))


def test_it_warns_at_once_of_a_daemon_that_makes_no_exposures(record, publisher, folder):
    recorder = record("--exposures", f"ipc://{folder}/bulk")
    publisher.send_settings({"histogram": {"mode": "sliding"}})
    recorder.wait_for_line("makes no exposures until")
    recorder.assert_running()


def test_a_change_of_calibration_is_noted_where_it_came(record, publisher, path):
    recorder = record("--frames", 4)
    knots = {"knot_start": np.zeros(PIXELS, "u4"), "knot_count": np.full(PIXELS, 2, "u4")}
    knots |= {"knot_bin": np.array([0, 9], "f4"), "knot_value": np.array([1, 5], "f4")}
    publisher.send_frames([0, 1])
    publisher.send("calibration", {"calibration": knots | {"unit": "keV"}})
    publisher.send_frames([2], value=np.ones((PIXELS, 4), "f4"), unit="keV")
    publisher.send("status", {"config": {"calibration": {"unit": "keV"}}})
    publisher.send_frames([3])
    recorder.wait()
    assert_array_equal(read(path, "peaks/value")[:, 0, 0, 0], [np.nan, np.nan, 1, np.nan])
    assert read(path, "calibration/calibration_1/index") == 2
    assert read(path, "settings/settings_1/index") == 2
    for name, values in knots.items():
        assert_array_equal(read(path, f"calibration/calibration_1/{name}"), values)


def test_rotation_loses_no_frame_and_each_file_has_the_settings(record, publisher, folder):
    recorder = record("--frames", 8, "--rotate-frames", 4)
    publisher.send_frames(range(10))
    recorder.wait()
    assert sorted(file.name for file in folder.glob("*.nxs")) == ["run-0001.nxs", "run.nxs"]
    for name, frames in (("run.nxs", range(4)), ("run-0001.nxs", range(4, 8))):
        assert_array_equal(read(folder / name, "peaks/frame"), frames)
        assert read(folder / name, "settings/settings_0/index") == 0


@pytest.mark.parametrize("limit", [("--rotate-mib", 1), ("--rotate-seconds", 0.001)])
def test_rotation_by_size_and_time(record, publisher, folder, path, limit):
    recorder = record("--frames", 8, *limit)
    for frame in range(8):
        publisher.send_frames([frame], rows=64, columns=64)
        time.sleep(0.002)
    recorder.wait()
    files = [path, *sorted(folder.glob("run-*.nxs"))]
    assert len(files) > 1
    assert_array_equal(np.concatenate([read(file, "peaks/frame") for file in files]), range(8))


def test_another_shape_or_unit_starts_a_new_file(record, publisher, folder):
    recorder = record("--frames", 3)
    value = np.ones((8, 4), "f4")
    publisher.send_frames([0])
    publisher.send_frames([1], rows=2, value=value, unit="m")
    publisher.send_frames([2], rows=2, value=value, unit="mm")
    recorder.wait()
    shapes = [read(folder / f"run{n}.nxs", "peaks/count").shape for n in ("", "-0001", "-0002")]
    assert shapes == [(1, 4, 4), (1, 2, 4), (1, 2, 4)]


def test_a_bad_message_costs_only_itself(record, publisher, path):
    recorder = record("--frames", 2)
    publisher.send_frames([0])
    publisher.socket.send(b"peaks\0\xbf")
    for fault in ({"bins": None, "flags": np.zeros(3, "u1")}, {"version": 2}, {"columns": 2**63}):
        publisher.send("peaks", peaks_fields(1) | fault)
    publisher.send_frames([1], added_later=[1, 2])
    recorder.wait()
    assert "left out" in recorder.log
    assert_whole_frames(path, 2)


@pytest.mark.parametrize("name", ["run.nxs", "run-0001.nxs"])
def test_nothing_is_overwritten_unasked(publisher, record, folder, path, name):
    (folder / name).write_text("precious")
    refused = pixhist(
        "record", "--from", "ipc://" + str(folder / "none"), "--rotate-mib", 1, path, status=1
    )
    assert f"{name} exists; --force" in refused.stderr
    assert (folder / name).read_text() == "precious"
    recorder = record("--force", "--frames", 2, "--rotate-frames", 1)
    publisher.send_frames([0, 1])
    recorder.wait()
    assert len(read(folder / name, "peaks/frame")) == 1


def test_force_spares_a_file_that_is_being_recorded(record, publisher, path):
    recorder = record("--frames", 2)
    publisher.send_frames([0])
    recorder.wait_for_line("recording")
    assert (
        "has it open"
        in pixhist("record", "-f", "--from", publisher.endpoint, path, status=1).stderr
    )
    publisher.send_frames([1])
    recorder.wait()
    assert_whole_frames(path, 2)


def test_a_silent_endpoint_is_an_error_when_the_time_is_up(folder, path):
    done = pixhist("record", "--from", f"ipc://{folder}/none", "--seconds", 0.1, path, status=1)
    assert "is pixhistd running" in done.stderr


def flushed_frames(path):
    """How many frames a reader would find if the recorder died now."""
    copy = shutil.copy(path, path.with_suffix(".copy"))
    try:
        return len(read(copy, "peaks/frame"))
    except (KeyError, OSError):  # The copy was taken during a flush.
        return 0


@pytest.mark.parametrize(
    ("number", "flags"),
    [(signal.SIGINT, []), (signal.SIGTERM, []), (signal.SIGKILL, []), (signal.SIGKILL, ["-z"])],
)
def test_a_signal_leaves_a_file_that_plain_h5py_opens(record, publisher, path, number, flags):
    recorder = record(*flags)
    publisher.send_frames(range(300), rows=16)
    wait_until(lambda: flushed_frames(path) == 300, "a flush")
    publisher.send_frames(range(300, 600), rows=16)
    recorder.signal(number)
    recorder.wait(-number if number == signal.SIGKILL else 0)
    assert_whole_frames(path, 300)
    with h5py.File(path) as file:
        assert ("end_time" in file["entry"]) == (number != signal.SIGKILL)


@pytest.mark.parametrize("force", [False, True])
def test_a_kill_before_any_write_leaves_no_file_or_one_that_opens(
    record, publisher, path, spy, force
):
    if force:
        path.write_text("old")
    recorder = record("--frames", 3, *["--force"] * force, env=spy | {"SPY_FILE": str(path)})
    publisher.send_frames(range(3))
    recorder.wait()
    moments = sorted(path.parent.glob("run.nxs.*"))
    assert moments
    for moment in moments:
        if force and moment.read_bytes() == b"old":
            continue
        with h5py.File(moment) as file:
            assert file.attrs["format_version"] == 1
    assert not list(path.parent.glob(".*"))


def test_compression_shrinks_a_sparse_detector_and_changes_no_value(record, publisher, path):
    recorder = record("--frames", 4, "--compress")
    publisher.send_frames(range(4), rows=128, columns=128)
    recorder.wait()
    assert_whole_frames(path, 4)
    with h5py.File(path) as file:
        assert file["entry/peaks/position"].compression == "gzip"
        plain_bytes = sum(field.nbytes for field in file["entry/peaks"].values())
    assert path.stat().st_size < plain_bytes / 10


def test_a_limit_on_the_size_of_files_is_a_clear_error(record, publisher, path):
    recorder = record(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20,) * 2))
    publisher.send_frames(range(20), rows=64, columns=64)
    recorder.wait(1)
    assert f"cannot write {path}: File too large" in recorder.log
    assert_whole_frames(path, 3)


def test_a_full_disk_is_a_clear_error_and_keeps_the_frames_so_far(publisher, folder, path):
    disk = folder / "disk"
    disk.mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = 'mount -t tmpfs -o size=4m tmpfs "$0"'
    if subprocess.run([*private, mount, disk], capture_output=True).returncode:
        pytest.skip("cannot mount a small file system here")
    script = mount + '; "$@"; status=$?; cp "$0/run.nxs" "$0/.."; exit $status'
    command = [program("pixhist"), "record", "--from", publisher.endpoint, disk / "run.nxs"]
    with Process([*private, script, disk, *command]) as recorder:
        publisher.wait_for("peaks")
        publisher.send_frames(range(20), rows=64, columns=64)
        recorder.wait(1)
        assert "run.nxs: No space left on device" in recorder.log
        assert "HDF5" not in recorder.log
        assert_whole_frames(path, int(re.search(r"recorded (\d+) frames", recorder.log)[1]))
    assert_whole_frames(path, 3)
