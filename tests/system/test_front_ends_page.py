"""The pages for front-end authors and for the tools stay true, and the C example works."""

import re
from pathlib import Path

import numpy as np
import pytest
from harness import Process, pixhist, program
from numpy.testing import assert_allclose, assert_array_equal

ROOT = Path(__file__).resolve().parents[2]
PAGE = (ROOT / "docs/front-ends.md").read_text()


@pytest.mark.parametrize("shared", [False, True], ids=["tcp", "shm"])
def test_the_example_front_end_delivers_its_returns(start_daemon, folder, shared):
    default_detector = dict.fromkeys(["detector.rows", "detector.columns", "detector.bins"])
    lanes = {"ingest.bind": [f"shm://{folder}/events"]} if shared else {}
    daemon = start_daemon(default_detector | lanes, tcp=True)
    peaks = daemon.subscribe("peaks")
    with Process([program("example-front-end"), daemon.ingest[0], 2]) as example:
        example.wait()
    pixel = np.arange(4096)
    for number, frame in enumerate(peaks.take(2)):
        assert (frame.frame, frame.complete, frame.last) == (number, True, number == 1)
        assert_array_equal(frame.valid, 30 + 3 * (pixel % 8))
        assert_array_equal(frame.invalid, 1)
        assert_allclose(frame.position[:, 0], 1000 + pixel, atol=0.1)


def test_the_page_quotes_the_example_as_it_is():
    quotes = re.findall(r"```c\n(.*?)```", PAGE, re.DOTALL)
    assert quotes
    assert all(quote in (ROOT / "examples/front_end.c").read_text() for quote in quotes)


def test_the_page_explains_every_counter(daemon):
    rows = re.findall(r"^\| `(\w+)` \|(?: [^|]+ \|){3}$", PAGE.partition("## Counters")[2], re.M)
    assert rows == list(daemon.counters())


@pytest.mark.parametrize("command", ["sim", "watch", "ctl", "soak"])
def test_the_tools_page_has_every_flag(command):
    flags = re.compile(r"--[a-z][a-z-]+")
    offered = set(flags.findall(pixhist(command, "--help").stdout))
    assert offered
    assert offered <= set(flags.findall((ROOT / "docs/tools.md").read_text()))
