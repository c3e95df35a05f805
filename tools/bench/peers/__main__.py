"""Times other libraries on the reference load or the large loads, and checks their results."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

from large import LOADS
from report import Report, own_rows, table
from scene import BINS, EVENTS, PIXELS
from worker import LARGE_PEERS, PEERS, Row

ALL_PEERS = PEERS | LARGE_PEERS


def _collect(name: str, worker: subprocess.Popen[str], deadline: float) -> list[Row]:
    try:
        output = worker.communicate(timeout=max(deadline - time.monotonic(), 0.1))[0]
        note = f"its process ended with status {worker.returncode}"
    except subprocess.TimeoutExpired:
        os.killpg(worker.pid, signal.SIGKILL)
        output = worker.communicate()[0]
        note = "it had not finished at --time-limit"
    rows = [json.loads(line) for line in output.splitlines() if line.startswith('{"peer"')]
    if worker.returncode:
        rows.append({"peer": ALL_PEERS[name][0], "state": "failed", "note": note})
    return rows


def run_peers(names: list[str], pixels: int, large: list[str], time_limit: float) -> list[Row]:
    """Each peer has a process of its own, so that a crash or a CUDA error costs only that peer."""
    deadline = time.monotonic() + time_limit
    script = Path(__file__).with_name("worker.py")
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with contextlib.ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory())
        workers = {}
        for name in dict.fromkeys(names):
            command = [sys.executable, str(script), name, f"{folder}/lock", str(pixels), *large]
            workers[name] = subprocess.Popen(
                command, stdout=subprocess.PIPE, text=True, env=environment, process_group=0
            )
            cleanup.callback(workers[name].kill)
        return [row for name, worker in workers.items() for row in _collect(name, worker, deadline)]


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 tools/bench/peers", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=ALL_PEERS, help="the peers to run")
    add("--large", nargs="*", choices=LOADS, help="time sums of large detectors (default all)")
    add("--pixels", type=int, default=PIXELS, help="pixels in the frame (default %(default)s)")
    add("--time-limit", type=float, default=300, help="seconds for all peers (default %(default)s)")
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--load", type=Path, metavar="FILE", help="measure nothing: show what --json printed")
    add("--beside", type=Path, metavar="FILE", help="add the output of `pixhist bench --json`")
    add("--chart", type=Path, metavar="FILE", help="also draw the table (needs matplotlib)")
    arguments = parser.parse_args()
    if not 1 <= arguments.pixels <= 16 * PIXELS:
        parser.error(f"--pixels takes 1 to {16 * PIXELS}")
    arguments.large = list(LOADS) if arguments.large == [] else arguments.large or []
    peers = LARGE_PEERS if arguments.large else PEERS
    arguments.only = arguments.only or [name for name in peers if name != "torch-cpu"]
    if not set(arguments.only) <= set(peers):
        parser.error(f"--only takes {', '.join(peers)} with this load")
    return arguments


def _measure(arguments: argparse.Namespace) -> Report:
    rows = run_peers(arguments.only, arguments.pixels, arguments.large, arguments.time_limit)
    if arguments.large:
        return {"version": 1, "large": arguments.large, "rows": rows}
    load = {"pixels": arguments.pixels, "events": EVENTS, "bins": BINS}
    return {"version": 1, "load": load, "rows": rows}


def main() -> int:
    arguments = _parse_arguments()
    report = json.loads(arguments.load.read_bytes()) if arguments.load else _measure(arguments)
    if arguments.beside:
        try:
            report["rows"] += own_rows(json.loads(arguments.beside.read_bytes()), report)
        except ValueError as error:
            sys.exit(f"{arguments.beside}: {error}")
    if arguments.chart:
        import_module("chart").draw(report, arguments.chart)
    print(json.dumps(report, indent=1) if arguments.json else table(report))
    return int(any(row["state"] == "failed" for row in report["rows"]))


if __name__ == "__main__":
    sys.exit(main())
