"""`pixhist bench` on a small load. Its figures are checked for sense, never for size."""

import json
import os
import subprocess
from pathlib import Path

import pytest

SMALL = ["--rows", "2", "--columns", "3", "--bins", "512", "--seconds", "0.02"]


def bench(*arguments):
    program = Path(os.environ.get("PIXHIST_BIN", "build/bin")) / "pixhist"
    command = [program, "bench", *SMALL, "--wire-seconds", "0.1", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_every_figure_is_measured_and_set_against_its_ceiling():
    done = bench("--json")
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    figures = report["figures"]
    assert report["ok"]
    assert report["load"] == {"pixels": 6, "events": 1000, "bins": 512, "lanes": 4}
    assert {"global", "window", "list", "pixels_memory", "cpu_1", "p99", "idle"} <= set(figures)
    assert {figures[name]["base"] for name in ("crowded", "uneven", "periodic", "pooled")} == {
        "sum"
    }
    assert {figures[name]["base"] for name in ("mean", "together_sum", "spectrum")} == {"maps_base"}
    assert figures["receipt_p50"]["value"] > 0
    assert figures["daemon"]["base"] == "bare"
    assert figures["daemon_chunks"]["base"] == "bare_chunks"
    for figure in figures.values():
        if "base" in figure:
            ratio = figure["value"] / figures[figure["base"]]["value"]
            assert figure["ratio"] == pytest.approx(ratio, rel=1e-4)
    assert 0 < report["carries_frames_per_second"] < figures["daemon"]["value"]


def test_the_udp_section_counts_its_datagrams():
    done = bench("--json", "--only", "udp", "--events", "3000", "--lanes", "2")
    assert done.returncode == 0, done.stdout + done.stderr
    values = {name: figure["value"] for name, figure in json.loads(done.stdout)["figures"].items()}
    # Two of these pixels don't fit in 8 KB. All that is sent fits even a capped buffer at 100/s.
    assert (values["udp_100_sent"], values["udp_500_sent"]) == (10 * 6, 50 * 6)
    assert values["udp_100_lost"] == values["udp_100_counted"] == 0
    assert values["udp_500_counted"] <= values["udp_500_lost"]


def test_the_text_ends_with_the_load_that_the_machine_carries():
    done = bench("--only", "wire")
    assert done.returncode == 0, done.stderr
    assert "this machine carries" in done.stdout.split("\n\n")[-1]
    assert "From the ring" not in done.stdout


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("events.reverse=true", "returns were found"), ("detector.mask=[1]", "lost events")],
)
def test_wrong_results_give_no_figure(setting, cause):
    done = bench("-s", setting)
    assert done.returncode == 1
    assert cause in done.stderr
    assert "frames/s" not in done.stdout


EVERY_TOPIC = [
    f"--topic={topic}"
    for topic in (
        "peaks",
        "points",
        "map/counts",
        "map/mean",
        "map/phasor",
        "sum/all",
        "spectrum/all",
    )
]


@pytest.mark.parametrize(
    "load",
    [
        ["--frame-events", "300", "-s", "histogram.window=0"],
        ["--layout", "by-shot", "-s", "histogram.window=7", "-s", "histogram.mode=block"],
    ],
)
def test_it_advises_on_the_users_own_topics_and_layout(load):
    done = bench(*EVERY_TOPIC, *load, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert {"global", "daemon", "receipt_p99"} <= set(report["figures"])
    assert "crowded" not in report["figures"]
    assert report["carries_frames_per_second"] > 0


@pytest.mark.parametrize(
    ("topic", "setting", "cause"),
    [
        ("map/mean", "events.reverse=true", "the map of pixel 0 is wrong"),
        ("map/phasor", "events.reverse=true", "the map of pixel 0 is wrong"),
        ("map/counts", "events.flag_means=valid", "the map of pixel 0 is wrong"),
        ("sum/all", "events.flag_means=valid", "valid events"),
        ("spectrum/all", "spectrum.start=100", "valid events"),
    ],
)
def test_each_topic_is_checked_against_the_events(topic, setting, cause):
    done = bench("--frame-events", "300", "--topic", topic, "-s", setting)
    assert done.returncode == 1
    assert cause in done.stderr


def test_a_mistake_in_the_command_is_named():
    section, setting = bench("--only", "rings"), bench("-s", "compute.stream=2")
    assert "no section 'rings'" in section.stderr
    assert "compute.streams" in setting.stderr
    topic = bench("--topic", "cube")
    assert "can't time 'cube'" in topic.stderr
    assert 0 not in (section.returncode, setting.returncode, topic.returncode)
