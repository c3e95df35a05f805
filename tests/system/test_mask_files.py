"""detector.mask_file adds to detector.mask, and is read when it is named or at a reload."""

import signal

import numpy as np
import pytest
from harness import MASKED, PIXELS, Events, pixhistd

ONE_EACH = Events.of([[9]] * PIXELS)


@pytest.fixture
def path(folder):
    path = folder / "mask.csv"
    path.write_text("# Lid on.\npixel,reason\n2,hot\n11,dead\n")
    return path


def next_frame(daemon):
    """Sends one, and returns the masked pixels and the number of frames in the sum."""
    daemon.send(ONE_EACH.encode(frame=daemon.counters()["frames_published"]))
    daemon.settle()
    result = daemon.get("map/counts")
    assert list(result.counts[:, 0]) == [result.frames * (own != MASKED) for own in result.flags]
    return list(result.first_pixel + np.flatnonzero(result.flags)), result.frames


def test_a_shard_takes_its_own_pixels_from_both_lists(start_daemon, path):
    lists = {"detector.mask_file": path, "detector.mask": [3, 5, 11]}
    daemon = start_daemon(lists | {"detector.first_pixel": 4})
    assert next_frame(daemon) == ([5, 11], 1)
    assert daemon.counters()["events_masked"] == 2


def test_set_reads_the_file_only_when_it_names_it(start_daemon, path):
    daemon = start_daemon({"histogram.window": 0})
    assert next_frame(daemon) == ([], 1)
    daemon.set({"detector.mask_file": str(path)})
    assert next_frame(daemon) == ([2, 11], 1)
    daemon.set({"detector.mask_file": str(path), "detector.mask": [2]})
    assert next_frame(daemon) == ([2, 11], 2)
    path.write_text("7\n")
    daemon.set({"detector.mask": [0]})
    assert next_frame(daemon) == ([0, 2, 11], 1)
    daemon.set({"detector.mask_file": str(path)})
    assert next_frame(daemon) == ([0, 7], 1)
    daemon.set({"detector.mask_file": None})
    assert next_frame(daemon) == ([0], 1)


def test_a_reload_reads_it_again_and_a_bad_one_changes_nothing(start_daemon, path):
    settings = {"histogram.window": 0, "detector.mask_file": f"../{path.name}"}
    daemon = start_daemon(settings, by_file=True)
    assert next_frame(daemon) == ([2, 11], 1)
    path.write_text("7\n16\n")
    daemon.signal(signal.SIGHUP)
    daemon.wait_for_line('reload failed.*mask.csv:2: "16" is outside the detector')
    reply = daemon.request("set", values={"detector.mask_file": str(path)})
    assert "detector.mask_file" in reply["error"] and "mask.csv:2" in reply["error"]
    assert next_frame(daemon) == ([2, 11], 2)
    path.write_text("7\n")
    daemon.signal(signal.SIGHUP)
    daemon.wait_for_line("reloaded")
    assert next_frame(daemon) == ([7], 1)


def test_check_reports_a_file_that_is_bad_or_absent(path):
    pixhistd("--check", "-s", f"detector.mask_file={path}")
    path.write_text("row,column\n1,2\n")
    for name, cause in [(path, "mask.csv:2"), (f"{path}x", "No such"), (path.parent, "regular")]:
        error = pixhistd("--check", "-s", f"detector.mask_file={name}", status=78).stderr
        assert "detector.mask_file" in error and cause in error
