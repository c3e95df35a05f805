"""Times `pixhist feed tpx3` on a generated quad at the camera's limit of 120 million hits/s.

`decode` reads, decodes, sorts and bins on one core, beside tpx3awkward if that is installed.
`daemon` feeds a daemon of its own flat out, checks the histogram that results, and shows the
busiest threads of both.
Needs numpy; `daemon` also needs pyzmq and cbor2.
"""

import argparse
import contextlib
import io
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

TICKS_PER_S = 40_000_000
BLOCK_TICKS = 25 << 14  # Whole steps of the SPIDR time, so that a block is easily moved in time.
BLOCK_HITS = 120_000_000 * BLOCK_TICKS // TICKS_PER_S
EDGE_TICKS = BLOCK_TICKS // 10  # 1.024 ms
DISORDER_TICKS = 54_000  # 1.35 ms, the most that a measured quad has shown.
CHUNK_WORDS = 1119  # As Serval's.
PEER_HITS = 5 * BLOCK_HITS
PATIENCE_MS = 120_000

Threads = dict[tuple[str, str], float]  # CPU seconds, by number and name.


@dataclass(frozen=True)
class Stream:
    path: Path
    hits: int
    options: list[str]
    histogram: NDArray[np.int64]


def chunks(words: NDArray[np.uint64], ticks: NDArray[Any], chip: NDArray[Any]) -> NDArray[Any]:
    """Each chip's words in the order of `ticks`, in chunks that take turns."""
    order, found = np.argsort(ticks), []
    for number in range(4):
        own = order[chip[order] == number]
        for start in range(0, len(own), CHUNK_WORDS):
            part = own[start : start + CHUNK_WORDS]
            header = np.array([8 * len(part) << 48 | number << 32 | 0x33585054], np.uint64)
            found.append((ticks[part[-1]], np.concatenate([header, words[part]])))
    return np.concatenate([chunk for _, chunk in sorted(found, key=lambda pair: pair[0])])


def write_stream(path: Path, hits: float, measure: str, n_bins: int) -> Stream:
    """One block of random hits over and over, later each time and in other pixels."""
    rng = np.random.default_rng(1)
    ticks, address, tot, fine = (
        rng.integers(low, high, BLOCK_HITS, np.uint64)
        for low, high in [(1, BLOCK_TICKS), (0, 1 << 16), (1, 1024), (0, 16)]
    )
    words = address << 44 | (ticks & 0x3FFF) << 30 | tot << 20 | fine << 16 | ticks >> 14
    edges = np.arange(0, BLOCK_TICKS, EDGE_TICKS, dtype=np.uint64).repeat(4)
    block = chunks(
        np.concatenate([np.uint64(0xB << 60) | words, np.uint64(0x6F << 56 | 32) | edges << 12]),
        np.concatenate([ticks + rng.uniform(0, DISORDER_TICKS, BLOCK_HITS), edges]),
        np.concatenate([rng.integers(0, 4, BLOCK_HITS), np.arange(len(edges)) % 4]),
    )
    is_hit = (block >> 60 == 0xB).astype(np.uint64)
    step = is_hit * (BLOCK_TICKS >> 14) + (block >> 60 == 6) * np.uint64(BLOCK_TICKS << 12)
    n_blocks = max(round(hits / BLOCK_HITS), 1)
    with path.open("wb") as file:
        for shuffle in rng.integers(0, 1 << 16, n_blocks, np.uint64):
            (block ^ is_hit * (shuffle << np.uint64(44))).tofile(file)
            block += step
    bins = tot if measure == "tot" else (16 * ticks - fine) % (16 * EDGE_TICKS) // 640
    width = 1024 // n_bins
    histogram = n_blocks * np.bincount(bins.astype(np.int64) // width, minlength=n_bins)
    options = ["feed", "tpx3", str(path), f"--measure={measure}", "--frame-ms=10"]
    options += [f"--bins={n_bins}", f"--bin-ns={width * (25 if measure == 'tot' else 1000)}"]
    return Stream(path, n_blocks * BLOCK_HITS, options, histogram)


@dataclass(frozen=True)
class Run:
    wall_s: float
    cpu_s: float
    threads: Threads
    output: str


def read_threads(pid: int) -> Threads:
    found = {}
    with contextlib.suppress(OSError):  # They end at any moment.
        for task in Path(f"/proc/{pid}/task").iterdir():
            name, _, rest = (task / "stat").read_text().partition("(")[2].rpartition(")")
            found[task.name, name] = sum(map(int, rest.split()[11:13])) / os.sysconf("SC_CLK_TCK")
    return found


def timed(*command: object) -> Run:
    def cpu_s() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    began, cpu_before, output = time.monotonic(), cpu_s(), None
    threads: Threads = {}
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        while output is None:
            try:
                output = process.communicate(timeout=0.03)[0]
            except subprocess.TimeoutExpired:
                threads |= read_threads(process.pid)
    if process.returncode:
        sys.exit(f"{output}{command[0]} failed with status {process.returncode}")
    return Run(time.monotonic() - began, cpu_s() - cpu_before, threads, output)


def show(name: str, hits: int, wall_s: float, cpu_s: float) -> None:
    print(f"{name:<28}{hits / wall_s / 1e6:12.1f}{hits / cpu_s / 1e6:16.1f}", flush=True)


def show_threads(whose: str, threads: Threads, hits: int, wall_s: float) -> None:
    busiest = sorted(threads.items(), key=lambda item: -item[1])[:6]
    shares = [f"{name} {s / wall_s:.0%} ({s / hits * 1e9:.1f})" for (_, name), s in busiest if s]
    print(f"  {whose} threads, share of a core (ns a hit): {', '.join(shares)}", flush=True)


def time_peer(stream: Stream) -> None:
    try:
        from tpx3awkward.processing.decoding import decode_tpx3_binary
    except ImportError:
        print("tpx3awkward is not installed")
        return
    words = np.fromfile(stream.path, "<u8", PEER_HITS)
    with contextlib.redirect_stdout(io.StringIO()):  # It remarks on the lack of global times.
        decode_tpx3_binary(words[:10_000], tdc=True)  # Compiles it.
        began, cpu_before = time.monotonic(), time.process_time()
        hits, _ = decode_tpx3_binary(words, tdc=True)
    show("tpx3awkward", len(hits), time.monotonic() - began, time.process_time() - cpu_before)


def decode(stream: Stream, options: argparse.Namespace) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for _ in range(options.repeats):
        run = timed(options.bin / "pixhist", *stream.options, "--check")
        if not run.output.startswith(f"read {stream.hits} hits") or "out of order" in run.output:
            sys.exit(f"{run.output}That is not what the stream holds.")
        show("pixhist feed --check", stream.hits, run.wall_s, run.cpu_s)
    time_peer(stream)


def free_endpoints(count: int) -> list[str]:
    with contextlib.ExitStack() as probes:
        servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        return [f"tcp://127.0.0.1:{probes.enter_context(own).getsockname()[1]}" for own in servers]


@contextlib.contextmanager
def running(*command: object) -> Iterator[int]:
    with subprocess.Popen(list(map(str, command))) as process:
        try:
            yield process.pid
        finally:
            process.terminate()


def feed_daemon(stream: Stream, options: argparse.Namespace) -> None:
    import cbor2
    import zmq

    ingest, publish, control = free_endpoints(3)
    ingest = options.to or ingest
    pixhist = options.bin / "pixhist"
    own = [f"ingest.bind={ingest}", f"publish.bind={publish}", f"control.bind={control}"]
    settings = timed(pixhist, *stream.options, "--settings").output.split()
    settings += [f"--set={setting}" for setting in [*own, "publish.rate=10", *options.set]]
    with (
        running(options.bin / "pixhistd", *settings) as daemon,
        zmq.Context() as context,
        context.socket(zmq.REQ) as requests,
        context.socket(zmq.SUB) as maps,
    ):
        requests.rcvtimeo, requests.linger, maps.conflate = PATIENCE_MS, 0, True
        requests.connect(control)
        maps.connect(publish)
        maps.subscribe(b"map/counts\0")  # As a live display would.

        def ask(**request: str) -> list[bytes]:
            requests.send_json(request)
            return requests.recv_multipart()

        status = json.loads(ask(command="status")[0])
        for _ in range(options.repeats):
            ends = [f"--to={ingest}", f"--control={control}", "--speed=0"]
            before = read_threads(daemon)
            run = timed(pixhist, *stream.options, *ends)
            spent = {key: s - before.get(key, 0) for key, s in read_threads(daemon).items()}
            _, elements = cbor2.loads(ask(command="get", topic="sum/all")[1])["valid"].value
            if not np.array_equal(np.frombuffer(elements.value, "<u8"), stream.histogram):
                sys.exit(f"{run.output}The daemon's histogram is not the stream's.")
            show(f"into pixhistd ({status['backend']})", stream.hits, run.wall_s, run.cpu_s)
            show_threads("the feeder's", run.threads, stream.hits, run.wall_s)
            show_threads("the daemon's", spent, stream.hits, run.wall_s)
        print(f"Every bin is exact. The daemon ran on {status['device']}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("mode", choices=["decode", "daemon"])
    add("--bin", type=Path, default=Path("build/bin"), help="the programs' folder (build/bin)")
    add("--hits", type=float, default=120e6, help="8 bytes each, in a temporary file (120e6)")
    add("--measure", choices=["tof", "tot"], default="tof")
    add("--bins", type=int, choices=[16, 64, 256, 1024], default=1024)
    add("--repeats", type=int, default=3)
    add("--to", metavar="ENDPOINT", help="the daemon's ingest.bind (a free TCP port)")
    add("-s", "--set", action="append", default=[], metavar="KEY=VALUE", help="for the daemon")
    options = parser.parse_args()
    if not 0 < options.hits <= 3e9:
        parser.error("--hits must be at most 3e9, which is 25 s")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "quad.tpx3")
        stream = write_stream(path, options.hits, options.measure, options.bins)
        print(f"{stream.hits:,} hits; load average {os.getloadavg()[0]:.1f}")
        print(f"{'million hits':<28}{'a second':>12}{'a CPU second':>16}", flush=True)
        (decode if options.mode == "decode" else feed_daemon)(stream, options)


if __name__ == "__main__":
    main()
