"""Drives the real programs from outside, through a client that shares no code with them.

    def test_totals_are_exact(start_daemon, rng):
        daemon = start_daemon({"histogram.window": 2})
        peaks = daemon.subscribe("peaks")
        events = Events.random(rng)
        daemon.send(events.encode(frame=0))
        assert_array_equal(peaks.receive().valid, histogram(events).valid.sum(axis=1))
        assert daemon.settle()["events_binned"] == len(events)

PIXHIST_BIN names the folder of the programs (default build/bin), and PIXHIST_DATA that of the
real measurements. With PIXHIST_BACKEND=cuda, a daemon that cannot use a GPU fails its test instead
of taking the CPU. The fixtures are in conftest.py.
"""

from .daemon import Daemon, config_text, free_port, free_tcp_endpoint
from .events import (
    BINS,
    BY_PIXEL,
    BY_SHOT,
    COLUMNS,
    COUNTED,
    LAST,
    LAYOUTS,
    LIST,
    MORE,
    PIXELS,
    ROWS,
    Events,
    header,
)
from .maps import Curves, Windows, assert_phasor, assert_same_bits, assert_spectrum, region_of
from .process import PATIENCE_S, Process, pixhist, pixhistd, program, sanitizer, wait_until
from .reference import LEDGER, Histograms, assert_ledger, histogram
from .results import MASKED, MISSING, NO_CHUNK, SATURATED, Result, cube_histograms, decode
from .sockets import FrontEnd, Subscriber, idle_connections, open_socket, streaming

__all__ = [
    "BINS",
    "BY_PIXEL",
    "BY_SHOT",
    "COLUMNS",
    "COUNTED",
    "LAST",
    "LAYOUTS",
    "LEDGER",
    "LIST",
    "MASKED",
    "MISSING",
    "MORE",
    "NO_CHUNK",
    "PATIENCE_S",
    "PIXELS",
    "ROWS",
    "SATURATED",
    "Curves",
    "Daemon",
    "Events",
    "FrontEnd",
    "Histograms",
    "Process",
    "Result",
    "Subscriber",
    "Windows",
    "assert_ledger",
    "assert_phasor",
    "assert_same_bits",
    "assert_spectrum",
    "config_text",
    "cube_histograms",
    "decode",
    "free_port",
    "free_tcp_endpoint",
    "header",
    "histogram",
    "idle_connections",
    "open_socket",
    "pixhist",
    "pixhistd",
    "program",
    "region_of",
    "sanitizer",
    "streaming",
    "wait_until",
]
