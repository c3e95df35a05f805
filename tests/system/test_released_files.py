"""Files that earlier releases wrote still load, and replay to the results that they gave then.

PIXHIST_RELEASED names a folder with one folder for each release. Each holds pixhistd.conf with the
files that it names, the capture events.pxhc, and results.nxs, the release's recording of it.
"""

import json
import os
from pathlib import Path

import pytest
from harness import Daemon, Process, pixhist, pixhistd, program
from harness.daemon import DEFAULTS
from numpy.testing import assert_allclose, assert_array_equal

h5py = pytest.importorskip("h5py")

# What depends on the time, the host or the version, and not on the events.
OF_THE_OCCASION = {"start_time", "end_time", "date", "received_ns", "latency_ns", "instance"}
OF_THE_OCCASION |= {"backend", "device", "daemon_version", "creator_version"}
# A better search may change these.
ESTIMATES = {"position", "value", "counts", "width", "background", "significance"}
SHIFT_BINS = 0.5


def releases():
    if not os.environ.get("PIXHIST_RELEASED"):
        reason = "PIXHIST_RELEASED does not name a folder of released files"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    found = sorted(filter(Path.is_dir, Path(os.environ["PIXHIST_RELEASED"]).resolve().iterdir()))
    assert found, "the folder that PIXHIST_RELEASED names has no release"
    return [pytest.param(path, id=path.name) for path in found]


@pytest.fixture(scope="module", params=releases())
def release(request):
    return request.param


@pytest.fixture(scope="module")
def old(release):
    with h5py.File(release / "results.nxs") as file:
        yield file


@pytest.fixture(scope="module")
def new(release, old, backend, tmp_path_factory):
    """Today's recording of the release's capture, with the release's settings."""
    folder = tmp_path_factory.mktemp("replay")
    path = folder / "results.nxs"
    settings = dict.fromkeys(DEFAULTS) | {"compute.backend": backend}
    with_file = ["sh", "-c", 'exec "$@" -c "$0"', release / "pixhistd.conf"]
    with Daemon(folder, settings, tcp=True, wrapper=with_file) as daemon:
        daemon.start()
        sources = ["--from", daemon.publish, "--exposures", daemon.bulk]
        frames = ["--frames", len(old["entry/peaks/frame"])]
        with Process([program("pixhist"), "record", *sources, *frames, path]) as recorder:
            daemon.wait_for_topics("peaks", "exposure")
            pixhist("replay", "--to", daemon.ingest[0], release / "events.pxhc")
            recorder.wait()
    with h5py.File(path) as file:
        yield file


def contents(file):
    """Every group and dataset by its path, the root included."""
    found = {"/": file["/"]}
    file.visititems(found.__setitem__)
    return found


def test_the_configuration_and_the_capture_are_accepted(release):
    pixhistd("-c", release / "pixhistd.conf", "--check")
    pixhist("replay", "--check", release / "events.pxhc")


def test_a_new_recording_has_every_dataset_and_attribute(old, new):
    for path, item in contents(old).items():
        assert type(new.get(path)) is type(item), path
        if isinstance(item, h5py.Dataset):
            assert (new[path].dtype, new[path].shape) == (item.dtype, item.shape), path
        assert set(item.attrs) <= set(new[path].attrs), path
        for name in item.attrs.keys() - OF_THE_OCCASION:
            assert_array_equal(new[path].attrs[name], item.attrs[name], f"{path}@{name}")


def test_histograms_totals_and_calibration_are_the_same(old, new):
    assert old["entry/exposures/valid"][()].any()
    for path, item in contents(old).items():
        exact = Path(path).name not in OF_THE_OCCASION | ESTIMATES
        if exact and isinstance(item, h5py.Dataset) and not path.startswith("entry/settings"):
            assert_array_equal(new[path][()], item[()], path)


def test_the_peaks_are_within_a_fraction_of_a_bin(old, new):
    assert old["entry/peaks/count"][()].any()
    position = "entry/peaks/position"
    assert_allclose(new[position][()], old[position][()], rtol=0, atol=SHIFT_BINS)


def test_the_recorded_settings_mean_the_same(old, new):
    then, now = (json.loads(file["entry/settings/settings_0/data"][()]) for file in (old, new))
    for group, settings in then.items():
        assert settings.keys() <= now[group].keys(), group
    for group in ("detector", "events", "frames", "histogram", "peaks"):
        assert {name: now[group][name] for name in then[group]} == then[group]
