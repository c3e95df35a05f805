"""The read-out benchmark runs, and finds every topic's contents right. Its pace is not judged."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import program

TOOLS = Path(__file__).resolve().parents[2] / "tools"


@pytest.mark.no_sanitizer
def test_every_topic_matches_the_totals(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TOOLS / "python/src"), prepend=os.pathsep)
    load = ["--seconds=2", "--rate=20", "--rows=4", "--columns=5", "--bins=512", "--events=100"]
    command = [sys.executable, TOOLS / "bench/readout.py", f"--bin={program('pixhistd').parent}"]
    done = subprocess.run(
        [*command, *load, "--lanes=2", "--stride=1", "--set=frames.timeout_ms=10000"],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["cube", "40", "40", "0", "40", "40"] in rows, done.stdout + done.stderr
    assert ["exposure", "2", "2", "0", "2", "2"] in rows
    assert "Nothing was lost." in done.stdout
