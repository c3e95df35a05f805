"""Maps, points, spectra and the sum, as `record`, `ctl` and a C program hand them on."""

import json
import subprocess

import numpy as np
import pytest
from harness import (
    BINS,
    COLUMNS,
    LAST,
    PATIENCE_S,
    PIXELS,
    ROWS,
    Events,
    decode,
    histogram,
    pixhist,
    program,
    wait_until,
)
from harness.publisher import Publisher, peaks_fields
from numpy.testing import assert_array_equal

h5py = pytest.importorskip("h5py")

SETTINGS = {
    "histogram.window": 0,
    "maps.windows": ["all", "Fe/Kβ:100..255"],
    "calibration.scale": 0.5,
    "calibration.unit": "keV",
}
GROUPS = {
    "map/counts": "map_counts",
    "map/mean": "map_mean",
    "map/phasor": "map_phasor",
    "points": "points",
    "spectrum/all": "spectrum_all",
    "spectrum/0-1,2-3": "spectrum_0_1_2_3",
    "sum/all": "sum_all",
    "hist/5": "hist_5",
    "peaks": "peaks",
}
STORED_ONCE = {"version", "rows", "columns", "bins", "first_pixel", "pixel_count"}
STORED_ONCE |= {"unit", "names", "start", "step"}


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(SETTINGS)


@pytest.fixture
def path(folder):
    return folder / "run.nxs"


@pytest.fixture
def events(rng):
    return Events.returns(rng, rng.uniform(20, 230, PIXELS)) + Events.random(rng)


@pytest.fixture
def finished(daemon, events):
    """A daemon that is idle after a run of one frame."""
    daemon.send(events.encode(flags=LAST))
    daemon.settle()
    return daemon


def ctl(daemon, *arguments, **options):
    return pixhist("ctl", "--control", daemon.control, *arguments, **options)


def topic_options(topics):
    return [word for topic in topics for word in ("--topic", topic)]


def assert_plottable(entry):
    """Each NXdata group's signals and axes exist and fit one another, as NeXus demands."""
    assert entry[entry.attrs["default"]].attrs["NX_class"] == "NXdata"
    for group in (own for own in entry.values() if own.attrs.get("NX_class") == "NXdata"):
        shape = group[group.attrs["signal"]].shape
        for name in group.attrs.get("auxiliary_signals", []):
            assert group[name].shape == shape
        for name in group.attrs["axes"]:
            assert group[name].shape == (shape[group.attrs[f"{name}_indices"]],), group.name


def as_stored(results, key):
    if results[0].topic == "points" and np.ndim(results[0][key]):
        return np.concatenate([result[key] for result in results])
    rows = np.array([result[key] for result in results])
    return rows.swapaxes(1, 2) if "names" in results[0] and rows.ndim == 3 else rows


@pytest.mark.parametrize("flags", [[], ["--compress"]])
def test_a_recording_holds_what_each_topic_published(daemon, start_pixhist, path, events, flags):
    options = [*topic_options(GROUPS), *flags, "--until-last"]
    recorder = start_pixhist("record", "--from", daemon.publish, *options, path)
    daemon.wait_for_topics(*GROUPS)
    subscriber = daemon.subscribe(*GROUPS, "hist/0")
    # The first frame has no points, and its counts have a narrower type than the others'.
    frames = [events[:0], events, events]
    daemon.send(*(own.encode(frame=n, flags=LAST * (n == 2)) for n, own in enumerate(frames)))
    published = subscriber.take(3 * (len(GROUPS) + 1))
    recorder.wait()

    with h5py.File(path) as file:
        entry = file["entry"]
        assert_plottable(entry)
        assert entry.attrs["default"] == "map_counts"
        for topic, name in GROUPS.items():
            results = [result for result in published if result.topic == topic]
            assert entry[name].attrs["topic"] == topic
            for key in results[0].keys() - STORED_ONCE:
                expected = as_stored(results, key)
                assert_array_equal(entry[name][key][()].reshape(expected.shape), expected, key)

        assert list(entry["map_counts/names"].asstr()) == ["all", "Fe/Kβ"]
        iron = 2 * histogram(events).valid[:, 100:].sum(axis=1)
        assert_array_equal(entry["map_counts/counts"][2, 1], iron.reshape(ROWS, COLUMNS))
        assert entry["spectrum_all/value"].attrs["units"] == "keV"
        assert_array_equal(entry["spectrum_all/value"], 0.5 * np.arange(BINS))
        points = entry["points"]
        assert_array_equal(points["point_count"], [0, PIXELS, PIXELS])
        assert_array_equal(points["first_point"], [0, 0, PIXELS])
        assert_array_equal(points["row"][()] * COLUMNS + points["column"], points["pixel"])


@pytest.mark.parametrize(
    ("topic", "change"),
    [("map/counts", {"maps.windows": ["all", "Cu:9..20"]}), ("spectrum/all", {"spectrum.step": 2})],
)
def test_other_windows_or_another_axis_start_a_new_file(
    daemon, start_pixhist, path, events, topic, change
):
    recorder = start_pixhist("record", "--from", daemon.publish, "-t", topic, "--frames", 2, path)
    daemon.wait_for_topics(topic)
    daemon.send(events.encode(frame=0))
    daemon.settle()
    daemon.set(change)
    daemon.send(events.encode(frame=1))
    recorder.wait()
    for frame, own in enumerate([path, path.with_name("run-0001.nxs")]):
        with h5py.File(own) as file:
            assert_array_equal(file["entry"][GROUPS[topic]]["frame"], [frame])


def test_a_frame_that_lacks_a_topic_is_lost_as_a_whole(start_pixhist, folder, path):
    counts = {"names": ["all"], "counts": np.ones((PIXELS, 1), "u1")}
    with Publisher(f"ipc://{folder}/publish") as publisher:
        options = topic_options(["peaks", "map/counts"])
        recorder = start_pixhist(
            "record", "--from", publisher.endpoint, *options, "--frames", 2, path
        )
        wanted = {b"\1peaks\0", b"\1map/counts\0"}
        wait_until(lambda: wanted.discard(publisher.socket.recv()) or not wanted)
        publisher.send_settings()
        for frame, topics in enumerate(["both", "peaks", "map/counts", "both"]):
            if topics != "map/counts":
                publisher.send_frames([frame])
            if topics != "peaks":
                publisher.send("map/counts", peaks_fields(frame) | counts)
        recorder.wait()
    with h5py.File(path) as file:
        assert list(file["entry/peaks/frame"]) == list(file["entry/map_counts/frame"]) == [0, 3]
        assert list(file["entry/gaps/lost"]) == [2]


@pytest.mark.parametrize(
    ("topics", "status"),
    [(["map/count"], 64), (["cube"], 64), (["points"] * 2, 64), (["peaks", "spectrum/0-9,0-9"], 1)],
)
def test_record_names_a_topic_that_it_cannot_have(daemon, path, topics, status):
    done = pixhist("record", "--from", daemon.publish, *topic_options(topics), path, status=status)
    assert f"'{topics[-1]}'" in done.stderr


@pytest.mark.parametrize("flags", [[], ["--compress"]])
def test_a_snapshot_is_saved_with_its_totals_and_settings(finished, events, path, flags):
    ctl(finished, "snapshot", "--nexus", path, *flags)
    expected = histogram(events)
    with h5py.File(path) as file:
        entry = file["entry"]
        assert_plottable(entry)
        assert entry.attrs["default"] == "image"
        assert entry["exposures/valid"].compression == ("gzip" if flags else None)
        for name in ("valid", "invalid"):
            cube = getattr(expected, name).reshape(1, ROWS, COLUMNS, BINS)
            assert_array_equal(entry["exposures"][name], cube)
        assert_array_equal(entry["image/valid"], expected.valid.sum(axis=1).reshape(ROWS, COLUMNS))
        assert_array_equal(entry["histogram/valid"], expected.valid.sum(axis=0))
        assert entry["exposure_calibration/exposure_calibration_0/scale"][()] == 0.5
        assert json.loads(entry["settings/settings_0/data"][()]) == finished.status()["config"]


def test_a_snapshot_replaces_a_file_only_when_asked_and_once_it_is_whole(finished, path):
    path.write_text("precious")
    assert "--force" in ctl(finished, "snapshot", "--nexus", path, status=1).stderr
    command = ["prlimit", "--fsize=4096", program("pixhist"), "ctl", "--control", finished.control]
    done = subprocess.run([*command, "snapshot", "-f", "--nexus", path], capture_output=True)
    assert (done.returncode, b"File too large" in done.stderr) == (1, True)
    assert path.read_text() == "precious"
    ctl(finished, "snapshot", "-f", "--nexus", path)
    assert h5py.is_hdf5(path)
    assert not list(path.parent.glob(".*"))


def without_repeated_keys(pairs):
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def test_get_prints_and_saves_every_topic(finished, folder):
    saved = folder / "result.cbor"
    for topic in [*GROUPS, "status", "calibration"]:
        assert ctl(finished, "get", topic).stdout
        text = ctl(finished, "get", topic, saved, "--json", "-f").stdout
        printed = json.loads(text, object_pairs_hook=without_repeated_keys)
        result = decode(saved.read_bytes(), has_topic=False)
        assert printed.keys() == result.keys() | {"ok"}
        assert printed["ok"] is True
        for key, value in finished.get(topic).items():
            if isinstance(value, np.ndarray):
                assert_array_equal(result[key], value)
                assert_array_equal(np.array(printed[key], value.dtype), value)


def test_get_sums_up_each_window(finished, events):
    counts = histogram(events).valid[:, 100:].sum(axis=1)
    *_, window, line = ctl(finished, "get", "map/counts").stdout.splitlines()
    assert window == 'window "Fe/Kβ"'
    assert line.split()[-4:] == f"{counts.max()} pixel {counts.argmax()} {counts.sum()}".split()


def test_ctl_names_a_bad_topic_or_window(finished):
    for topic in ("map/count", "spectrum/0-9,0-9", "cube"):
        assert f'"{topic}"' in ctl(finished, "get", topic, status=1).stderr
    for window in ("Fe:6.6..6.2", "Fe:6.2"):
        done = ctl(finished, "set", f"maps.windows=all,{window}", status=1)
        assert f'"{window}"' in done.stderr


@pytest.mark.parametrize(
    ("topic", "heading", "columns"),
    [
        ("map/counts", "pixel all Fe/Kβ", lambda result: [range(PIXELS), *result.counts.T]),
        ("map/mean", "pixel all Fe/Kβ", lambda result: [range(PIXELS), *result.mean.T]),
        ("map/phasor", "pixel g s", lambda result: [range(PIXELS), result.g, result.s]),
        ("points", "pixel position counts", lambda own: [own.pixel, own.position, own.counts]),
        ("spectrum/all", "keV valid", lambda result: [np.arange(BINS) / 2 - 0.25, result.valid]),
    ],
)
def test_a_c_program_reads_the_topic_with_libpixhist(daemon, events, topic, heading, columns):
    command = [program("example-subscriber"), daemon.publish, topic]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as reader:
        try:
            daemon.wait_for_topics(topic)
            daemon.send(events.encode())
            first, *lines = reader.communicate(timeout=PATIENCE_S)[0].splitlines()
        finally:
            reader.kill()
    assert reader.returncode == 0
    assert first.split() == heading.split()
    assert_array_equal(np.loadtxt(lines).T, columns(daemon.get(topic)))
