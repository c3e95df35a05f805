"""Reads histograms out of a running daemon in every way at once, and checks that none is lost.

The simulator feeds a daemon that sums exposures of one second. One client takes `cube` every
frame, another the exposures, and a third 16 pixels and `sum/all`. A fourth takes `peaks`, whose
totals the others' contents must match. Needs the Python package (pip install tools/python).
"""

import argparse
import contextlib
import multiprocessing
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pixhist
from numpy.typing import NDArray

PATIENCE_S = 20.0
LEAST_PACE = 0.98  # A daemon that holds the simulator back loses nothing, but has not kept up.


@dataclass(frozen=True)
class Plan:
    programs: Path
    ingest: list[str]
    publish: str
    bulk: str
    control: str
    rate: int
    frames: int
    watched: list[int]


@dataclass
class Tally:
    """What a client saw of one topic: for each frame checked, a digest of its message."""

    received: int = 0
    gaps: int = 0
    digests: dict[int, int] = field(default_factory=dict)


@dataclass
class Timing:
    """For each frame, when its first message came and how long after its last it was published."""

    received_ns: list[int] = field(default_factory=list)
    latency_ns: list[int] = field(default_factory=list)


def digest(totals: NDArray[Any]) -> int:
    """A weighted sum, so that the digests of frames add up to that of their sum."""
    weights = np.arange(totals.size, dtype=np.uint64) * np.uint64(2654435761) % np.uint64(2**20)
    return int(totals.ravel().astype(np.uint64) @ (weights + np.uint64(1)))


def contents(result: pixhist.Cube | pixhist.Exposure | pixhist.Histogram) -> int:
    if isinstance(result, pixhist.Cube):
        totals = np.zeros(result.pixel_count, np.uint32)
        filled = result.indptr[:-1] < result.indptr[1:]
        totals[filled] = np.add.reduceat(result.data, result.indptr[:-1][filled], dtype=np.uint32)
        return digest(totals)
    return digest(np.stack([result.valid.sum(axis=-1), result.invalid.sum(axis=-1)]))


def until_last(subscriber: "pixhist.Subscriber[Any]") -> Iterator[Any]:
    with contextlib.suppress(TimeoutError):
        for result in subscriber:
            yield result
            if result.last:
                return


def take_histograms(endpoint: str, topics: list[str], stride: int) -> dict[str, Tally]:
    subscribers = {own: pixhist.Subscriber(endpoint, own, timeout=PATIENCE_S) for own in topics}
    streams = {topic: until_last(subscriber) for topic, subscriber in subscribers.items()}
    tallies = {topic: Tally() for topic in topics}
    while streams:
        for topic, stream in list(streams.items()):
            if result := next(stream, None):
                tallies[topic].received += 1
                if result.frame % stride == 0:
                    tallies[topic].digests[result.frame] = contents(result)
            else:
                tallies[topic].gaps = subscribers[topic].gaps
                subscribers[topic].close()
                del streams[topic]
    return tallies


def take_peaks(plan: Plan) -> tuple[dict[str, Tally], Timing]:
    """What each topic should hold, going by the totals in `peaks`."""
    expected: dict[str, Tally] = defaultdict(Tally)
    running: dict[int, int] = {}
    timing = Timing()
    with pixhist.Subscriber(plan.publish, timeout=PATIENCE_S) as subscriber:
        for peaks in until_last(subscriber):
            totals = np.stack([peaks.valid, peaks.invalid])
            running[peaks.frame] = digest(totals.sum(axis=0))
            before = running.get(peaks.frame - 1) if peaks.frames > 1 else 0
            due = {f"hist/{pixel}": digest(totals[:, pixel]) for pixel in plan.watched}
            due |= {"sum/all": digest(totals.sum(axis=1))}
            if before is not None:
                due["cube"] = running[peaks.frame] - before
            if peaks.frames == plan.rate:
                due["exposure"] = digest(totals)
            for topic, value in due.items():
                expected[topic].digests[peaks.frame] = value
            timing.received_ns.append(peaks.received_ns)
            timing.latency_ns.append(peaks.latency_ns)
    return dict(expected), timing


def free_endpoints(count: int) -> list[str]:
    with contextlib.ExitStack() as cleanup:
        probes = [
            cleanup.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"tcp://127.0.0.1:{probe.getsockname()[1]}" for probe in probes]


@contextlib.contextmanager
def running_daemon(plan: Plan, arguments: argparse.Namespace) -> Iterator[pixhist.Control]:
    settings = [f"detector.{key}={vars(arguments)[key]}" for key in ("rows", "columns", "bins")]
    settings += ["histogram.mode=block", f"histogram.window={plan.rate}"]
    settings += [f"ingest.bind={','.join(plan.ingest)}", f"control.bind={plan.control}"]
    settings += [f"publish.bind={plan.publish}", f"publish.bulk_bind={plan.bulk}", *arguments.set]
    command = [str(plan.programs / "pixhistd"), *(f"--set={setting}" for setting in settings)]
    with (
        subprocess.Popen(command) as daemon,
        pixhist.Control(plan.control, timeout=PATIENCE_S) as control,
    ):
        try:
            yield control
        finally:
            daemon.terminate()


def wait_for_topics(control: pixhist.Control, topics: set[str]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while absent := topics - set(control.status()["topics"]):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the daemon saw no subscription to {', '.join(sorted(absent))}")
        time.sleep(0.05)


def simulate(plan: Plan, arguments: argparse.Namespace) -> None:
    options = {key: vars(arguments)[key] for key in ("rows", "columns", "bins", "events")}
    options |= {"rate": plan.rate, "frames": plan.frames, "modules": len(plan.ingest)}
    words = [f"--{key}={value}" for key, value in options.items()]
    words += [f"--to={endpoint}" for endpoint in plan.ingest]
    subprocess.run([plan.programs / "pixhist", "sim", *words], check=True)


def report_topics(plan: Plan, seen: dict[str, Tally], expected: dict[str, Tally]) -> bool:
    print(f"\n{'topic':<12}{'due':>8}{'received':>10}{'gaps':>7}{'checked':>9}{'match':>7}")
    all_well = True
    for topic, tally in seen.items():
        due = plan.frames // plan.rate if topic == "exposure" else plan.frames
        wanted = expected.get(topic, Tally()).digests
        matching = sum(wanted.get(frame) == value for frame, value in tally.digests.items())
        checked = len(tally.digests)
        print(f"{topic:<12}{due:>8}{tally.received:>10}{tally.gaps:>7}{checked:>9}{matching:>7}")
        all_well &= tally.received == due and matching == checked > 0
    return all_well


def report_daemon(plan: Plan, status: dict[str, Any]) -> bool:
    counters = status["counters"]
    print(f"\nback end: {status['backend']} ({status['device']})")
    print(", ".join(f"{name} {value}" for name, value in counters.items()))
    return bool(
        counters["frames_published"] == plan.frames
        and counters["frames_incomplete"] == 0
        and counters["events_binned"] == counters["events_received"]
    )


def report_timing(plan: Plan, timing: Timing) -> bool:
    if len(timing.received_ns) < 2:
        return False
    published_ns = np.add(timing.received_ns, timing.latency_ns)
    pace = 1e9 * (len(published_ns) - 1) / int(published_ns[-1] - published_ns[0])
    p50, p99, most = np.percentile(timing.latency_ns, [50, 99, 100]) / 1e6
    print(f"{pace:.1f} frames/s; latency p50 {p50:.2f}, p99 {p99:.2f}, max {most:.2f} ms")
    return pace >= LEAST_PACE * plan.rate


def measure(plan: Plan, arguments: argparse.Namespace) -> bool:
    watching = [*(f"hist/{pixel}" for pixel in plan.watched), "sum/all"]
    clients = [
        (plan.bulk, ["cube"], arguments.stride),
        (plan.bulk, ["exposure"], 1),
        (plan.publish, watching, 1),
    ]
    with (
        running_daemon(plan, arguments) as control,
        ProcessPoolExecutor(len(clients) + 1, multiprocessing.get_context("spawn")) as pool,
    ):
        control.status()
        futures = [pool.submit(take_histograms, *client) for client in clients]
        peaks = pool.submit(take_peaks, plan)
        wait_for_topics(control, {"peaks", "cube", "exposure", *watching})
        simulate(plan, arguments)
        seen = {topic: tally for future in futures for topic, tally in future.result().items()}
        expected, timing = peaks.result()
        whole = report_topics(plan, seen, expected) & report_daemon(plan, control.status())
        kept_up = report_timing(plan, timing)
    print("\nNothing was lost." if whole else "\nFAILED: something was lost or wrong.")
    print("It kept up." if kept_up else f"FAILED: it did not hold {plan.rate} frames/s.")
    return whole and kept_up


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the programs' folder")
    for name, default, text in [
        ("seconds", 60, "how long to send"),
        ("rate", 100, "frames a second"),
        ("rows", 64, "the detector's rows"),
        ("columns", 64, "its columns"),
        ("bins", 8192, "its bins"),
        ("events", 1000, "events per pixel and frame"),
        ("lanes", 1, "ingest endpoints, each with a module of its own"),
        ("stride", 4, "check one cube in N: one core cannot add up 100 of these a second"),
    ]:
        parser.add_argument(f"--{name}", type=int, default=default, metavar="N", help=text)
    parser.add_argument(
        "-s", "--set", action="append", default=[], metavar="KEY=VALUE", help="for the daemon"
    )
    arguments = parser.parse_args()
    if any(isinstance(value, int) and value < 1 for value in vars(arguments).values()):
        parser.error("every number is 1 or more")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    publish, bulk, control, *ingest = free_endpoints(3 + arguments.lanes)
    spread = np.linspace(0, arguments.rows * arguments.columns - 1, 16, dtype=int)
    frames, watched = arguments.seconds * arguments.rate, np.unique(spread).tolist()
    plan = Plan(arguments.bin, ingest, publish, bulk, control, arguments.rate, frames, watched)
    try:
        all_well = measure(plan, arguments)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"readout: {error}")
    return 0 if all_well else 1


if __name__ == "__main__":
    sys.exit(main())
