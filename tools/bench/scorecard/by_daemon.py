"""The shipped search, reached as a user reaches it: events go to a pixhistd and peaks come back."""

import contextlib
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pixhist
from rows import BINS, Array, Peaks

PIXELS = 25  # The most histograms in a frame.
SLOT_MIB = 64
SLOT_EVENTS = (SLOT_MIB - 1) * 2**20 // 2
MAX_PEAKS = 8
PATIENCE_S = 60.0


@dataclass
class Daemon:
    sender: pixhist.Sender
    subscriber: "pixhist.Subscriber[pixhist.Frame]"
    control: pixhist.Control

    def search(self, histograms: Array, sigma: float = 0, n_peaks: int = 4) -> Peaks:
        """Histograms shorter than the detector's are searched in a gate of their own length."""
        n_bins = histograms.shape[1]
        self.control.set({"peaks.sigma": sigma, "peaks.last_bin": n_bins - 1})
        found = []
        while len(histograms):
            fitting = np.cumsum(histograms[:PIXELS].sum(axis=1)) <= SLOT_EVENTS
            batch, histograms = np.split(histograms, [int(fitting.sum()) or 1])
            totals = np.pad(batch.sum(axis=1), (0, PIXELS - len(batch)))
            bins = np.tile(np.arange(n_bins, dtype=np.uint16), len(batch))
            self.sender.send_counted(totals, np.repeat(bins, batch.ravel()))
            frame = self.subscriber.receive(PATIENCE_S)
            if not np.array_equal(frame.valid, totals):
                raise RuntimeError("the daemon did not bin the events that were sent")
            found.append(np.stack([frame.position, frame.counts, frame.width])[:, : len(batch)])
        return Peaks(*np.concatenate(found, axis=1)[:, :, :n_peaks])


@dataclass
class Service:
    lanes: list[str]
    subscriber: "pixhist.Subscriber[pixhist.Frame]"
    control: pixhist.Control


@contextlib.contextmanager
def started(program: Path, settings: dict[str, object], n_lanes: int = 1) -> Iterator[Service]:
    """A daemon on endpoints of its own."""
    with contextlib.ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pixhist-"))
        names = ("out", "control", *range(n_lanes))
        publish, command, *lanes = (f"ipc://{folder}/{name}" for name in names)
        settings = settings | {
            "peaks.count": MAX_PEAKS,
            "frames.timeout_ms": 10_000,
            "ingest.bind": ",".join(lanes),
            "publish.bind": publish,
            "control.bind": command,
        }
        words = [word for key, value in settings.items() for word in ("-s", f"{key}={value}")]
        log = Path(folder, "log")
        stderr = cleanup.enter_context(log.open("w"))
        process = cleanup.enter_context(subprocess.Popen([program, *words], stderr=stderr))
        cleanup.callback(process.terminate)
        subscriber = cleanup.enter_context(pixhist.Subscriber(publish))
        control = cleanup.enter_context(pixhist.Control(command, timeout=1))
        deadline = time.monotonic() + PATIENCE_S
        while not is_publishing(control):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{program} did not start:\n{log.read_text()}")
            time.sleep(0.01)
        yield Service(
            lanes, subscriber, cleanup.enter_context(pixhist.Control(command, timeout=PATIENCE_S))
        )


@contextlib.contextmanager
def running(program: Path, backend: str) -> Iterator[Daemon]:
    settings = {
        "detector.rows": 1,
        "detector.columns": PIXELS,
        "detector.bins": BINS,
        "frames.ring": 2,
        "frames.slot_mib": SLOT_MIB,
        "compute.backend": backend,
    }
    with (
        started(program, settings) as service,
        pixhist.Sender(service.lanes[0], timeout=PATIENCE_S) as sender,
    ):
        yield Daemon(sender, service.subscriber, service.control)


def is_publishing(control: pixhist.Control) -> bool:
    with contextlib.suppress(TimeoutError):
        return "peaks" in control.status()["topics"]
    return False
