"""Times one Kafka bridge into a daemon, and scipp making the same histogram of the same messages.

The bridge is the shipped one, with librdkafka's consumer replaced by ev44 messages in memory. Its
time runs from its start to the run's last frame in the daemon's sum. Needs the Python package with
its extra `kafka`, and scipp for the comparison.
"""

import argparse
import contextlib
import importlib.util
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pixhist
from confluent_kafka import TopicPartition
from numpy.typing import NDArray
from pixhist.kafka._bridge import Bridge
from pixhist.kafka._ledger import Ledger
from pixhist.kafka._settings import Settings
from readout import free_endpoints
from streaming_data_types import deserialise_ev44, serialise_ev44, serialise_pl72

MESSAGE_EVENTS = 12_400
PARTITIONS = 3
PERIOD_MS = 71
START_MS = 10**12


class Timing(NamedTuple):
    events: int
    wall_s: float
    cpu_s: float


class Message(NamedTuple):
    content: bytes
    number: int
    position: int

    def value(self) -> bytes:
        return self.content

    def partition(self) -> int:
        return self.number

    def offset(self) -> int:
        return self.position

    def timestamp(self) -> tuple[int, int]:
        return 1, START_MS

    def error(self) -> None:
        return None


class MemoryConsumer:
    """What the bridge uses of confluent_kafka.Consumer."""

    def __init__(self, topics: dict[str, list[list[bytes]]]) -> None:
        self._topics = topics
        self._unread: Iterator[Message] = iter(())

    def list_topics(self, name: str, timeout: float) -> Any:
        found = SimpleNamespace(error=None, partitions=range(len(self._topics[name])))
        return SimpleNamespace(topics={name: found})

    def get_watermark_offsets(self, where: TopicPartition, **_: object) -> tuple[int, int]:
        return 0, len(self._topics[where.topic][where.partition])

    def offsets_for_times(self, asked: list[TopicPartition], timeout: float) -> list[Any]:
        return [TopicPartition(own.topic, own.partition, 0) for own in asked]

    def assign(self, places: list[TopicPartition]) -> None:
        (where,) = places
        log = self._topics[where.topic][where.partition]
        self._unread = (Message(log[i], where.partition, i) for i in range(where.offset, len(log)))

    def poll(self, timeout: float) -> Message | None:
        return next(self._unread, None)

    def close(self) -> None:
        pass


class RunEndedError(Exception):
    pass


def make_messages(arguments: argparse.Namespace) -> list[bytes]:
    """Uniform in pixel and time, which is the hardest on a cache."""
    rng = np.random.default_rng(0)
    return [
        serialise_ev44(
            "bank",
            number,
            [(START_MS + number // arguments.pulse_messages * PERIOD_MS) * 10**6],
            [0],
            rng.integers(arguments.bins * arguments.bin_ns, size=MESSAGE_EVENTS),
            rng.integers(arguments.rows * arguments.columns, size=MESSAGE_EVENTS) + 1,
        )
        for number in range(arguments.pulses * arguments.pulse_messages)
    ]


def by_bridge(messages: list[bytes], to: str, control: str, bin_ns: int) -> Timing:
    def log(text: str) -> None:
        if "has ended" in text:
            raise RunEndedError

    topics = {
        "events": [messages[number::PARTITIONS] for number in range(PARTITIONS)],
        "runs": [[serialise_pl72("job", "", START_MS, START_MS + 10**9)]],
    }
    unused: dict[str, Any] = dict.fromkeys(("results", "status", "source", "name"))
    settings = Settings(
        **unused,
        brokers="",
        properties={},
        events="events",
        runs="runs",
        first_id=1,
        bin_ns=bin_ns,
        start="run",
        hold_ms=0,  # Or the run's end would wait for more.
        hold_mib=256,
        interval=1,
        to=to,
        control=control,
        timeout=60,
        server_key=None,
        key=None,
    )
    ledger = Ledger(log)
    with (
        mock.patch("pixhist.kafka._topic.Consumer", lambda _: MemoryConsumer(topics)),
        contextlib.ExitStack() as cleanup,
    ):
        wall, cpu = time.perf_counter(), time.process_time()
        with contextlib.suppress(RunEndedError):
            Bridge(settings, ledger, cleanup).serve()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return Timing(ledger.counters["events_sent"], wall, cpu)


def by_scipp(
    messages: list[bytes], at_once: int, arguments: argparse.Namespace
) -> tuple[Timing, NDArray[Any]]:
    """Groups by pixel and then makes histograms, `at_once` messages at a time."""
    import scipp

    ids = scipp.arange("id", 1, arguments.rows * arguments.columns + 1, dtype="int32", unit=None)
    edges = scipp.arange("tof", arguments.bins + 1, dtype="int32", unit="ns") * arguments.bin_ns
    total = None
    wall, cpu = time.perf_counter(), time.process_time()
    for first in range(0, len(messages), at_once):
        batch = [deserialise_ev44(message) for message in messages[first : first + at_once]]
        pixel = np.concatenate([own.pixel_id for own in batch])
        flight = np.concatenate([own.time_of_flight for own in batch])
        events = scipp.DataArray(
            scipp.ones(sizes={"event": len(pixel)}, dtype="float32", unit="counts"),
            coords={
                "id": scipp.array(dims=["event"], values=pixel, unit=None),
                "tof": scipp.array(dims=["event"], values=flight, unit="ns"),
            },
        )
        counts = events.group(ids).hist(tof=edges.to(dtype="int32")).data
        if total is None:
            total = counts
        else:
            total += counts
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    assert total is not None
    return Timing(len(messages) * MESSAGE_EVENTS, wall, cpu), total.values


def by_numpy(messages: list[bytes], arguments: argparse.Namespace) -> NDArray[Any]:
    counts = np.zeros(arguments.rows * arguments.columns * arguments.bins, np.int64)
    for own in map(deserialise_ev44, messages):
        cells = (own.pixel_id - 1).astype(np.int64) * arguments.bins
        np.add.at(counts, cells + own.time_of_flight // arguments.bin_ns, 1)
    return counts.reshape(-1, arguments.bins)


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def show(name: str, timing: Timing) -> None:
    rates = (timing.events / 1e6 / max(seconds, 1e-3) for seconds in timing[1:])
    print(f"{name:<28}{timing.events:>14,}" + "".join(f"{rate:>12.2f}" for rate in rates))


def measure(arguments: argparse.Namespace) -> bool:
    messages = make_messages(arguments)
    to, publish, control = free_endpoints(3)
    settings = [f"detector.{key}={getattr(arguments, key)}" for key in ("rows", "columns", "bins")]
    settings += [f"ingest.bind={to}", f"publish.bind={publish}", f"control.bind={control}"]
    settings += ["histogram.window=0", *arguments.set]
    command = [arguments.bin / "pixhistd", *(word for own in settings for word in ("-s", own))]
    with subprocess.Popen(command) as daemon, pixhist.Control(control, timeout=60) as client:
        try:
            backend = client.status()["backend"]
            before = cpu_seconds(daemon.pid)
            bridge = by_bridge(messages, to, control, arguments.bin_ns)
            daemon_cpu_s = cpu_seconds(daemon.pid) - before
            found = client.snapshot().valid
        finally:
            daemon.terminate()
    print(f"{'million events':<28}{'events':>14}{'a second':>12}{'a CPU s':>12}")
    show("bridge", bridge)
    show(f"daemon ({backend})", bridge._replace(cpu_s=daemon_cpu_s))
    show("both", bridge._replace(cpu_s=bridge.cpu_s + daemon_cpu_s))
    is_exact = np.array_equal(found, by_numpy(messages, arguments))
    if importlib.util.find_spec("scipp"):
        show("scipp, each message", by_scipp(messages[:20], 1, arguments)[0])
        timing, counts = by_scipp(messages, arguments.pulse_messages, arguments)
        show("scipp, each pulse", timing)
        is_exact &= np.array_equal(found, counts)
    else:
        print("scipp is not installed")
    print(f"The load average is {os.getloadavg()[0]:.1f}.")
    print("Every bin agrees." if is_exact else "FAILED: the histograms differ.")
    return is_exact


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the programs' folder")
    for name, default, text in [
        ("pulses", 56, "how many to send"),
        ("pulse-messages", 288, "messages in each; 288 at 14 Hz are 50 million events/s"),
        ("rows", 64, "the detector's rows"),
        ("columns", 64, "its columns"),
        ("bins", 8192, "its bins"),
        ("bin-ns", 8720, "their width"),
    ]:
        parser.add_argument(f"--{name}", type=int, default=default, metavar="N", help=text)
    parser.add_argument(
        "-s", "--set", action="append", default=[], metavar="KEY=VALUE", help="for the daemon"
    )
    arguments = parser.parse_args()
    if any(isinstance(value, int) and value < 1 for value in vars(arguments).values()):
        parser.error("every number is 1 or more")
    try:
        return 0 if measure(arguments) else 1
    except OSError as error:
        sys.exit(f"kafka_bridge: {error}")


if __name__ == "__main__":
    sys.exit(main())
