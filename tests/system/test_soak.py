"""`pixhist soak` and `tools/run-demo`, which start daemons of their own."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE_S, Process, pixhist, program

SMALL = ("--rows", 4, "--columns", 4, "--bins", 1024, "-s", "frames.slot_mib=1")
ROOT = Path(__file__).resolve().parents[2]


def test_a_soak_has_every_fault_and_balances():
    # Sanitizers hold on to freed memory, so growth is not judged here.
    done = pixhist("soak", *SMALL, "--frames", 600, "--rate", 400, "--max-growth", 1e6, "--json")
    outcome = json.loads(done.stdout)
    sent, counters = outcome["sent"], outcome["seen"]["counters"]
    assert outcome["ok"] is True
    assert min(sent[fault] for fault in ("lost", "duplicated", "reordered", "silenced")) > 0
    assert (sent["frames"], sent["restarts"]) == (600, 2)
    assert counters["events_received"] == sent["events"] > counters["events_binned"] > 0


def test_a_scan_with_stalls_and_restarts_publishes_each_frame_once():
    scan = ("--run-frames", 3, "--frames", 900, "--rate", 400, "--stall-every", 450)
    others = ("--loss", 0, "--duplicates", 0, "--reorder", 0, "--outage-every", 0)
    done = pixhist("soak", *SMALL, *scan, *others, "--max-growth", 1e6, "--json")
    outcome = json.loads(done.stdout)
    assert [outcome["sent"][key] for key in ("runs", "stalls", "restarts")] == [301, 2, 2]
    assert outcome["seen"]["repeated"] == 0
    assert outcome["seen"]["counters"]["events_late"] > 0


def test_a_daemon_that_loses_more_than_the_faults_explain_fails_the_soak():
    # A frame's fourth message does not fit its slot.
    load = (
        "--events",
        40_000,
        "--frames",
        10,
        "--max-growth",
        1e6,
        "-s",
        "frames.timeout_ms=10000",
    )
    faults = ("--duplicates", 0.2, "--loss", 0, "--outage-every", 0, "--restart-every", 0)
    outcome = json.loads(pixhist("soak", *SMALL, *load, *faults, "--json", status=1).stdout)
    assert outcome["sent"]["duplicated"] > 0
    assert outcome["seen"]["counters"]["events_dropped"] > 0
    assert {"losses", "frames"} <= set(outcome["failures"])


@pytest.mark.no_sanitizer
def test_the_memory_that_is_judged_is_the_daemons(start_pixhist):
    # The long ring makes the daemon far larger than the soak itself.
    soak = start_pixhist("soak", *SMALL, "--rate", 100, "-s", "frames.ring=256", "--json")
    pid = re.search(r"process (\d+)", soak.wait_for_line("sending"))[1]
    status = Path(f"/proc/{pid}/status").read_text()
    resident_mib = int(re.search(r"VmRSS:\s*(\d+) kB", status)[1]) / 1024
    soak.stop()
    outcome, _ = json.JSONDecoder().raw_decode(soak.log, soak.log.index("{\n"))
    memory = outcome["host_memory"]
    for key in ("early_mib", "late_mib", "peak_mib"):
        assert memory[key] == pytest.approx(resident_mib, rel=0.25)


@pytest.mark.no_sanitizer
def test_results_that_do_not_resume_fail_the_soak():
    # Each restart comes before the daemon can have followed the one before.
    restarts = ("--restart-every", 30, "--restart-as", "same-run", "--loss", 0, "--outage-every", 0)
    done = pixhist("soak", *SMALL, *restarts, "--rate", 400, "--seconds", 7, "--json", status=1)
    assert "recovery" in json.loads(done.stdout)["failures"]


@pytest.mark.no_sanitizer
def test_a_stuck_queue_that_is_still_filling_is_no_leak():
    load = ("--rows", 16, "--columns", 16, "--bins", 16, "--events", 50, "--scene", "noise")
    no_faults = ("--loss", 0, "--outage-every", 0, "--restart-every", 0)
    pace = ("--rate", 1000, "--frames", 3000, "--warm-up", 0, "--max-growth", 16)
    # A short queue keeps the sender, and so the sampling, from ending long before a slow daemon.
    settings = ("-s", "frames.slot_mib=1", "-s", "ingest.queue=4")
    done = pixhist("soak", *load, *no_faults, *pace, *settings)
    assert re.search(r"host memory +filling the stuck subscriber's queue", done.stdout)


def test_settings_reach_the_daemon_and_a_bad_one_is_named():
    done = pixhist("soak", *SMALL, "-s", "frames.rink=4", status=78)
    assert "frames.ring" in done.stderr


def test_it_finds_the_daemon_on_the_path_and_stops_at_a_signal(folder):
    alone = shutil.copy(program("pixhist"), folder)
    command = [alone, "soak", *SMALL, "--rate", 100, "-s", "histogram.window=3"]
    with Process(command, {"PATH": str(folder)}) as soak:
        soak.wait(status=1)
        assert "cannot run pixhistd" in soak.log
    path = f"{program('pixhistd').parent}:{os.environ['PATH']}"
    with Process([*command, "--max-growth", 1e6], {"PATH": path}) as soak:
        soak.wait_for_line("sending")
        soak.stop()
        assert re.search(r"ledger +balanced", soak.log)
        assert "the daemon sums frames" in soak.log


def test_a_daemon_that_dies_fails_the_soak(start_pixhist):
    soak = start_pixhist("soak", *SMALL, "--rate", 100)
    os.kill(int(re.search(r"process (\d+)", soak.wait_for_line("sending"))[1]), signal.SIGKILL)
    soak.wait(status=1)
    assert "pixhistd died" in soak.log


def test_the_demo_ends_by_itself_with_found_against_true_peaks():
    done = subprocess.run(
        [ROOT / "tools/run-demo", "--seconds", "1", "--size", "8", "--rate", "10"],
        env=os.environ | {"PIXHIST_BIN": str(program("pixhist").parent)},
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for pattern in ("a smaller load", r"viewer +http://127\.0\.0\.1:\d+/", "found within one bin"):
        assert re.search(pattern, done.stdout)
