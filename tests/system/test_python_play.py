"""`python -m pixhist play`: real and made-up files arrive at the daemon, event for event."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pixhist
import pytest
from harness import PATIENCE_S, assert_ledger
from numpy.testing import assert_array_equal
from pixhist._playlist import arrange
from pixhist._readers import Choice, FileError, read

pytestmark = pytest.mark.no_sanitizer  # Only Python is under test.


def run_play(*arguments, status=0):
    command = [sys.executable, "-m", "pixhist", "play", *map(str, arguments)]
    source = Path(pixhist.__file__).parents[1]
    done = subprocess.run(command, cwd=source, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def endpoints(daemon):
    return "--to", daemon.ingest[0], "--control", daemon.control


@pytest.fixture
def play(start_daemon):
    """Plays a file to a daemon with the settings that it asks for, and returns the whole sum."""

    def play(path, *options):
        words = run_play(path, "--settings", *options).stdout.split()
        daemon = start_daemon(dict(word.split("=") for word in words[1::2]))
        log = run_play(path, *endpoints(daemon), "--speed", 0, *options).stderr
        snapshot = daemon.snapshot()
        n_events = int(snapshot.valid.sum() + snapshot.invalid.sum())
        assert "100%" in log and f"The daemon binned {n_events:,} events" in log
        assert_ledger(daemon.settle(), events_binned=n_events, frames_incomplete=0)
        return snapshot

    return play


def test_hydraharp(play, data):
    summed = play(data / "v20.ht3", "--frame-ms", 1000)
    assert summed.valid.sum(axis=1).tolist() == [7_102, 26_648, 3_085, 7_306]
    records = np.fromfile(data / "v20.ht3", "<u4", offset=800)
    times = records[records >> 31 == 0] >> 10 & 0x7FFF
    assert_array_equal(summed.valid.sum(axis=0), np.bincount(times, minlength=32768))
    assert (summed.frames, summed.calibration["scale"]) == (10, pytest.approx(0.016))


def test_becker_and_hickl(play, data):
    summed = play(data / "test_noise.spc")
    assert (summed.valid.sum(), summed.invalid.sum()) == (6_114, 1_087)
    assert_array_equal(np.flatnonzero(summed.valid)[[0, -1]], [720, 3535])
    assert arrange(read(data / "test_noise.spc")).notes[0].startswith("18,910 overflow")


def test_unnamed_arrays(play, data):
    totals = play(data / "bh_spc132.npz").valid.sum(axis=1)
    assert totals.tolist() == [56_499, 23_038, 0, 0, 0, 0, 0, 0, 79_468, 24_652]


def test_neutron_events(play, data):
    h5py = pytest.importorskip("h5py")
    path = data / "SANS_test_reduced.hdf5"
    sizes = np.diff(arrange(read(path)).edges)
    assert (len(sizes), sizes[0], sizes.sum()) == (300, 794, 237_078)
    assert arrange(read(path)).settings["ingest.queue"] > 300
    totals = play(path, "--bins", 16, "--frame-ms", 15_000).valid.sum(axis=1)
    with h5py.File(path) as file:
        pixels = file["raw_data_1/detector_1_events/event_id"][()]
    assert_array_equal(totals, np.bincount(pixels, minlength=len(totals)))


def test_ptu(play, folder, rng):
    ptufile = pytest.importorskip("ptufile")
    image = rng.poisson(1, (3, 4, 2, 64)).astype("u2")
    ptufile.imwrite(folder / "SCAN.PTU", image, global_resolution=1e-8, tcspc_resolution=25e-12)
    summed = play(folder / "SCAN.PTU")
    assert_array_equal(summed.valid, image.sum(axis=(0, 1)))
    assert summed.calibration["unit"] == "ns"


def test_an_image_played_with_its_settings_is_recorded(start_daemon, start_pixhist, folder, rng):
    h5py, ptufile = pytest.importorskip("h5py"), pytest.importorskip("ptufile")
    image = rng.poisson(1, (2, 3, 4, 2, 64)).astype("u2")
    ptufile.imwrite(folder / "scan.ptu", image, global_resolution=1e-8, tcspc_resolution=25e-12)
    play = (folder / "scan.ptu", "--image", "--channel", 1)
    words = run_play(*play, "--settings").stdout.split()
    daemon = start_daemon(dict(word.split("=") for word in words[1::2]))
    sources = ("--from", daemon.publish, "--exposures", daemon.bulk)
    recorder = start_pixhist("record", *sources, "--until-last", folder / "scan.nxs")
    daemon.wait_for_topics("peaks", "exposure")
    run_play(*play, *endpoints(daemon))
    recorder.wait()
    with h5py.File(folder / "scan.nxs") as file:
        assert_array_equal(file["entry/exposures/valid"], [image[:, :, :, 1].sum(axis=0)])
    assert "maps.period=400.0" in words


def test_what_is_left_out_is_said(start_daemon, folder):
    ids = [900_000, 900_001] * 100 + [5]
    path = write_nexus(folder / "a.nxs", event_id=ids, event_time_offset=range(201))
    daemon = start_daemon({"detector.rows": 1, "detector.columns": 2})
    log = run_play(path, "--bank", "--range", "0..149", *endpoints(daemon)).stderr
    assert "Left out 1 events outside the pixels\nLeft out 50 events outside the bins" in log
    assert "The daemon binned 150 events" in log


def test_named_arrays_with_wide_bins_and_unsorted_times(play, folder):
    arrays = {"pixel": [1, 0, 1], "bin": [40_000, 7, 7], "invalid": [0, 1, 0]}
    np.savez(folder / "own.npz", **arrays, time_ns=[10**18 + 350_000_000, 10**18, 10**18 + 1])
    summed = play(folder / "own.npz")
    assert np.argwhere(summed.valid).tolist() == [[1, 7], [1, 40_000]]
    assert np.argwhere(summed.invalid).tolist() == [[0, 7]]
    assert summed.frames == 4


def write_nexus(path, groups=("bank",), **changes):
    fields = {"event_id": [2, 0, 1], "event_time_offset": [0, 3000, 15_999]}
    fields |= {"event_index": [0, 2, 2], "event_time_zero": [1000, 1020, 1040]} | changes
    with pytest.importorskip("h5py").File(path, "w") as file:
        for name in groups:
            group = file.create_group(f"entry/{name}")
            group.attrs["NX_class"] = np.bytes_("NXevent_data")
            group.update(fields)
            group["event_time_zero"].attrs["units"] = "milliseconds"
            group["event_time_offset"].attrs["units"] = "ns; $(x)"
    return path


def test_nexus_pulses_are_frames_and_its_unit_stays_text(folder):
    path = write_nexus(folder / "two.nxs", ["a", "b"])
    playlist = arrange(read(path, choice=Choice(group="/entry/b")), bins=16)
    frames = [(pixel.tolist(), words.tolist(), at) for pixel, words, at in playlist.frames()]
    assert frames == [([2, 0], [0, 3], 0), ([], [], 20_000_000), ([1], [15], 40_000_000)]
    printed = run_play(path, "--group", "entry/a", "--bins", 16, "--settings").stdout
    assert "scale=1000.0 -s calibration.offset=499.5 -s calibration.unit=ns____x_\n" in printed
    with pytest.raises(FileError, match=r"--group must name .*: entry/a, entry/b"):
        read(path)
    notes = read(write_nexus(folder / "bad.nxs", event_index=[0, 4, 2])).notes
    assert notes[0].startswith("event_index does not rise")


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": [1]}, "needs the arrays pixel and bin.*send_histograms"),
        ({"pixel": [1, 2], "bin": [1]}, "one length"),
        ({"pixel": [], "bin": []}, "no events"),
        ({"pixel": [-1], "bin": [1]}, "from 0 up"),
        ({"pixel": [0], "bin": [np.nan]}, "finite"),
        ({"pixel": [0, 2**21], "bin": [1, 1]}, "a daemon has 1,048,576"),
        ({"pixel": [0, 0], "bin": [1, 1], "time_ns": [0, 2**62]}, "longer --frame-ms"),
        ({"pixel": [0], "bin": np.array([{}])}, "cannot be read as npz"),
    ],
)
def test_arrays_that_make_no_sense_are_refused(folder, arrays, cause):
    np.savez(folder / "bad.npz", **arrays)
    with pytest.raises(FileError, match=cause):
        arrange(read(folder / "bad.npz"))


@pytest.mark.parametrize("suffix", [".ptu", ".ht3", ".spc", ".nxs", ".npz", ".txt"])
def test_a_file_of_another_kind_is_refused(folder, suffix):
    (folder / f"notes{suffix}").write_text("These are not events.\n" * 100)
    with pytest.raises(FileError):
        read(folder / f"notes{suffix}")


def test_a_daemon_that_lacks_the_files_settings_is_reported(daemon, start_daemon, folder):
    np.savez(folder / "wide.npz", pixel=[0, 1, 500], bin=[1, 5000, 1])
    play = (folder / "wide.npz", "--speed", 0)
    log = run_play(*play, *endpoints(daemon), status=1).stderr
    assert "events_foreign 1, events_out_of_range 1" in log
    other = ("--to", daemon.ingest[0], "--control", start_daemon().control, "--timeout", 1)
    assert "received 0 of 3 events" in run_play(*play, *other, status=1).stderr


def test_a_file_that_is_binned_unlike_the_daemon_gets_a_warning(start_daemon, folder):
    path = write_nexus(folder / "a.nxs")
    settings = {"detector.rows": 1, "detector.columns": 3, "detector.bins": 16}
    settings |= {"calibration.scale": 1000, "calibration.offset": 499.5}
    daemon = start_daemon(settings | {"calibration.unit": "ns; $(x)"})
    play = (path, "--bins", 16, *endpoints(daemon))
    assert "Warning" not in run_play(*play).stderr
    log = run_play(*play, "--range", "0..31999", "--columns", 1).stderr
    assert "has calibration.scale=1000.0, and this file needs 2000.0" in log
    assert "has detector.columns=3, and this file needs 1" in log


def test_failures_have_a_message_and_an_exit_status(folder):
    np.savez(folder / "one.npz", pixel=[0], bin=[1])
    nowhere = ["--to", f"ipc://{folder}/none", "--timeout", 0.1]
    assert "No such file" in run_play(folder / "absent.npz", *nowhere, status=1).stderr
    assert "took no events" in run_play(folder / "one.npz", *nowhere, status=1).stderr
    assert "--bins" in run_play(folder / "one.npz", "--bins", 3, status=64).stderr
    assert "needs --image" in run_play(folder / "one.npz", "--channel", 0, status=64).stderr
    assert "rising range" in run_play(folder / "one.npz", "--range", "5..1", status=64).stderr


@pytest.mark.parametrize(("bins", "frames"), [(256, None), (256, 3), (40_000, None)])
def test_histograms_arrive_count_for_count(start_daemon, rng, bins, frames):
    shape = {"detector.rows": 2, "detector.columns": 3, "detector.bins": bins}
    daemon = start_daemon(shape | {"histogram.window": 0})
    peaks = daemon.subscribe("peaks")
    valid, invalid = rng.poisson(0.3, (2, 2, 3, bins))
    valid[0, 1] = invalid[0, 1] = 0
    with pixhist.Sender(daemon.ingest[0]) as sender:
        number = sender.send_histograms(valid * 1.0, invalid, frames=frames, frame=0, last=True)
        results = peaks.take(frames or 1)
    assert (results[-1].frame, results[-1].last) == (number, True)
    assert np.ptp(np.diff([0] + [int(r.valid.sum() + r.invalid.sum()) for r in results])) <= 1
    snapshot = daemon.snapshot()
    assert_array_equal(snapshot.valid, valid.reshape(6, bins))
    assert_array_equal(snapshot.invalid, invalid.reshape(6, bins))


def test_histograms_too_large_for_a_slot_take_several_frames(start_daemon):
    shape = {"detector.rows": 1, "detector.columns": 1, "detector.bins": 16}
    daemon = start_daemon(shape | {"histogram.window": 0, "frames.slot_mib": None})
    with pixhist.Sender(daemon.ingest[0]) as sender:
        with pytest.warns(UserWarning, match="in 2 frames"):
            sender.send_histograms(np.full((1, 16), 1_100_000), last=True)
        with pixhist.Control(daemon.control, timeout=PATIENCE_S) as control:
            control.wait_for(sender)
            assert_array_equal(control.snapshot().valid, 1_100_000)


def test_waiting_for_a_frame_that_went_elsewhere_times_out(start_daemon):
    here, there = start_daemon(), start_daemon()
    with pixhist.Sender(there.ingest[0], run=0) as sender, pixhist.Control(here.control) as control:
        with pytest.raises(ValueError, match="not sent a whole frame"):
            control.wait_for(sender)
        sender.send_histograms([[1]])
        control.timeout = 0.3
        with pytest.raises(TimeoutError):
            control.wait_for(sender)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"cube": [1, 2]}, r"\[pixels, bins\]"),
        ({"cube": [[1, -2]]}, "not -2 to 1"),
        ({"cube": [[np.nan]]}, "counts lie in"),
        ({"cube": [[0.5]]}, "whole counts"),
        ({"cube": [[1]], "invalid": [[1, 1]]}, "invalid is"),
        ({"cube": [[1]], "frames": 0}, "1 or more"),
        ({"cube": [[1]], "frames": 2, "more": True}, "one frame"),
    ],
)
def test_what_is_no_histogram_is_refused(folder, arguments, cause):
    with pixhist.Sender(f"ipc://{folder}/none") as sender, pytest.raises(ValueError, match=cause):
        sender.send_histograms(**arguments)
