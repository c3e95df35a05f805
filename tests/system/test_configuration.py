"""pixhistd's command line, the files that it reads, and the ones that ship with it."""

import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from harness import PIXELS, Events, free_port, pixhistd, wait_until
from numpy.testing import assert_allclose

ROOT = Path(__file__).resolve().parents[2]


def printed(*arguments, **options):
    return pixhistd("--print-config", *arguments, **options).stdout


def printed_keys():
    """Each key, and whether it is live."""
    return {
        f"{group}.{name}": help_.endswith("(live)")
        for group, body in re.findall(r"^(\w+) = {(.*?)^};", printed(), re.S | re.M)
        for help_, name in re.findall(r"# (.*)\n    (\w+) = ", body)
    }


def test_help_version_and_bad_usage():
    assert "--print-config" in pixhistd("--help").stdout
    assert re.fullmatch(r"pixhistd \d+\.\d+\.\d+\n", pixhistd("--version").stdout)
    for arguments in (["--frobnicate"], ["-c"], ["a.conf"], ["-c", "a.conf", "-c", "b.conf"]):
        assert "--help" in pixhistd(*arguments, status=64).stderr


@pytest.mark.parametrize("action", [[], ["--check"], ["--print-config"]])
def test_a_bad_file_exits_with_78_and_says_where(folder, action):
    path = folder / "bad.conf"
    path.write_text("detector = {\n  bins = 8;\n};\n")
    done = pixhistd("-c", path, *action, status=78)
    fault = "detector.bins: 8 is out of range; allowed: an integer from 16 to 65536"
    assert f"{path}:2: {fault}" in done.stderr
    assert not done.stdout


def test_what_is_no_text_file_is_refused(folder):
    os.mkfifo(folder / "fifo")
    (folder / "wide").write_text("peaks = { count = 2; };", encoding="utf-16")
    with (folder / "huge").open("w") as huge:
        huge.truncate(17 << 20)
    causes = {".": "regular", "fifo": "regular", "absent": "No such", "wide": "UTF-8"}
    for name, cause in (causes | {"huge": "over 16 MiB"}).items():
        assert cause in pixhistd("-c", folder / name, "--check", status=78).stderr


def test_includes_and_paths_are_relative_to_their_own_file(folder):
    (folder / "site").mkdir()
    (folder / "site/k.csv").write_text("pixel,bin,value\n*,0,0\n*,1,2\n")
    (folder / "site/common.conf").write_text('calibration = { file = "k.csv"; };')
    (folder / "a.conf").write_text('@include "site/common.conf"\npeaks = { count = 2; };\n')
    text = printed("-c", folder / "a.conf", "-s", "peaks.count=3", cwd="/")
    assert f'file = "{folder}/site/k.csv";' in text
    assert " count = 3;" in text


def test_a_fault_is_traced_through_includes(folder):
    inner, outer = folder / "inner.conf", folder / "outer.conf"
    outer.write_text('# one\n@include "inner.conf"\n\npeaks = { count = 0; };\n')
    for text, message in {
        "\n\nframes = { ring = 1; };": f"{inner}:3: frames.ring",
        "\n\n\n\n\n\nframes = {};\n": f"{outer}:4: peaks.count",
        "\n/* open": f"{inner}:2: this /* comment",
        '@include "outer.conf"': "include itself",
    }.items():
        inner.write_text(text)
        assert message in pixhistd("-c", outer, "--check", status=78).stderr


def test_localhost_can_be_bound(start_daemon):
    endpoint = f"tcp://localhost:{free_port()}"
    assert (
        start_daemon({"control.bind": endpoint}).status()["config"]["control"]["bind"] == endpoint
    )


def test_threads_run_on_the_cores_given(start_daemon):
    core = max(os.sched_getaffinity(0))
    daemon = start_daemon({"ingest.cores": [core]})
    if os.sched_getaffinity(0) == {core}:
        pytest.skip("there is only one core")

    def pinned():
        tasks = Path(f"/proc/{daemon.pid}/task").iterdir()
        on_core = [task for task in tasks if os.sched_getaffinity(int(task.name)) == {core}]
        return {(task / "comm").read_text().strip() for task in on_core}

    # ZeroMQ's threads pin and name themselves once they run.
    wait_until(lambda: {"ZMQbg/IO/0", "lane"} <= pinned(), "the lane's two threads on that core")


@pytest.mark.parametrize(
    ("group", "thread"), [("ingest", "lane"), ("compute", "submit"), ("publish", "collect")]
)
def test_a_core_outside_the_inherited_mask_can_be_given(start_daemon, group, thread):
    inherited, isolated = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
    if inherited == isolated:
        pytest.skip("there is only one core")
    daemon = start_daemon({f"{group}.cores": [isolated]}, wrapper=["taskset", "-c", inherited])
    masks = {
        (task / "comm").read_text().strip(): os.sched_getaffinity(int(task.name))
        for task in Path(f"/proc/{daemon.pid}/task").iterdir()
    }
    assert (masks[thread], os.sched_getaffinity(daemon.pid)) == ({isolated}, {inherited})
    refused = pixhistd("--check", "-s", f"{group}.cores=[1023]", status=78)
    assert f"{group}.cores: core 1023 does not exist" in refused.stderr


def test_the_commented_file_holds_every_default():
    """To renew it, put the output of --print-config under its heading."""
    expected = re.sub(r" # comes to \S+", "", printed())
    shipped = (ROOT / "config/pixhistd.conf").read_text()
    assert shipped[shipped.index("\ndetector = {") + 1 :] == expected


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("*.conf")), ids=lambda p: p.name)
def test_each_shipped_file_loads_and_reads_back(path, folder):
    (folder / "again.conf").write_text(printed("-c", path))
    assert printed("-c", folder / "again.conf") == printed("-c", path)


def test_the_manual_lists_every_setting_and_which_are_live():
    manual = (ROOT / "docs/configuration.md").read_text()
    listed = {}
    for key, live in re.findall(r"^\| `(\w+\.\w+)`( \(live\))? \|", manual, re.M):
        groups = ["ingest", "publish", "control"] if key.startswith("GROUP") else [""]
        listed |= {key.replace("GROUP", group): bool(live) for group in groups}
    assert listed == printed_keys()


def test_a_calibration_file_is_read_when_named_and_only_then(start_daemon, folder, rng):
    path = folder / "k.csv"
    path.write_text("\ufeffPixel;Bin;Value\r\n*;0;0\r\n*;200;50,0\r\n3;200;1\r\n3;0;201\r\n")
    daemon = start_daemon({"calibration.file": path, "calibration.unit": "µm"}, by_file=True)
    peaks = daemon.subscribe("peaks")
    events = Events.returns(rng, np.full(PIXELS, 100.0))

    def next_frame(frame):
        daemon.send(events.encode(frame=frame))
        result = peaks.receive()
        assert result.unit == "µm"
        return result.position[:, 0], result.value[:, 0]

    path.write_text("pixel,bin,value\n*,0,0\n")
    daemon.set({"peaks.threshold": 6})
    refusal = daemon.request("set", values={"calibration.file": str(path)})
    assert f"{path}:2: pixel * has only one knot" in refusal["error"]
    position, value = next_frame(0)
    assert_allclose(value, np.where(np.arange(PIXELS) == 3, 201 - position, position / 4), 1e-6)

    path.write_text("pixel,bin,value\n*,0,0\n*,1,3\n")
    daemon.signal(signal.SIGHUP)
    daemon.wait_for_line("reloaded")
    position, value = next_frame(1)
    assert_allclose(value, 3 * position, 1e-6)
