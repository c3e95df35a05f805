"""Streams events drawn from a lidar chip's measured histograms into a daemon that sums them.

Exits with 1 unless nothing is lost and the last frame's peaks hold the clear tops of the sum. At
the default size it takes a GPU and about twelve cores.
"""

import argparse
import multiprocessing
import sys
import time
from pathlib import Path

import by_daemon
import measured
import numpy as np
import pixhist
from rows import Array
from tops import tops_found

COLUMNS, EVENTS, RATE = 64, 1000, 100
MODULE_ROWS = 4  # Each module is a process with a lane of its own.
QUANTILES = 2**16
LEAD_S = 0.5  # For each module to get ready.


def send_module(lane: str, shapes: Array, first_pixel: int, start: float, n_frames: int) -> None:
    """Draws every frame anew: a sum of repeated frames is rougher than counts ever are."""
    shares = (np.arange(QUANTILES) + 0.5) / QUANTILES
    tables = [np.searchsorted(own.cumsum() / own.sum(), shares).astype("u1") for own in shapes]
    table, offsets = np.concatenate(tables), QUANTILES * np.arange(len(shapes))[:, None]
    generator = np.random.SFC64(first_pixel)
    with pixhist.Sender(lane, run=1, first_pixel=first_pixel) as sender:
        for frame in range(n_frames):
            picks = generator.random_raw((len(shapes), EVENTS // 4)).view(np.uint16)
            words = table.take(offsets + picks)
            time.sleep(max(start + frame / RATE - time.monotonic(), 0))
            sender.send(words, last=frame == n_frames - 1)


def stream(service: by_daemon.Service, shapes: Array, n_frames: int) -> bool:
    start, size = time.monotonic() + LEAD_S * (1 + len(service.lanes)), MODULE_ROWS * COLUMNS
    for lane, first in zip(service.lanes, range(0, len(shapes), size), strict=True):
        module = (lane, shapes[first : first + size], first, start, n_frames)
        multiprocessing.get_context("spawn").Process(target=send_module, args=module).start()
    n_complete = 0
    for _ in range(n_frames):
        frame = service.subscriber.receive(by_daemon.PATIENCE_S)
        n_complete += frame.complete
    seconds = time.monotonic() - start
    histograms = service.control.snapshot().valid
    n_summed, n_sent = int(histograms.sum()), n_frames * len(shapes) * EVENTS
    found, n_tops = tops_found(histograms, frame.position)
    print(f"The {service.control.status()['backend']} back end, {len(shapes)} pixels")
    print(f"{n_complete} of {n_frames} frames complete in {seconds:.2f} s")
    print(f"{n_summed} of {n_sent} events in the sum")
    print(f"{found} of its {n_tops} clear tops have a peak")
    return n_complete == n_frames and n_summed == n_sent and found >= measured.LEAST_FOUND * n_tops


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of bust.json")
    parser.add_argument("--programs", type=Path, default="build/bin", help="pixhistd's folder")
    parser.add_argument("--rows", type=int, default=64, help="of 64 pixels (default 64)")
    parser.add_argument("--seconds", type=int, default=60, help="at 100 frames/s (default 60)")
    arguments = parser.parse_args()
    if min(arguments.rows, arguments.seconds) < 1:
        parser.error("--rows and --seconds must be 1 or more")
    try:
        histograms = measured.lidar_chip(arguments.data)
        shapes = histograms[np.arange(arguments.rows * COLUMNS) % len(histograms)]
        settings: dict[str, object] = {
            "detector.rows": arguments.rows,
            "detector.columns": COLUMNS,
            "detector.bins": shapes.shape[1],
            "histogram.window": 0,
        }
        n_modules = -(-arguments.rows // MODULE_ROWS)
        with by_daemon.started(arguments.programs / "pixhistd", settings, n_modules) as service:
            return 0 if stream(service, shapes, arguments.seconds * RATE) else 1
    except (OSError, RuntimeError) as error:
        print(f"stream: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
