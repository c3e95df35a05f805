"""Shows the measured rows as a table."""

from typing import Any

from large import LOADS
from worker import Row

Report = dict[str, Any]

JOBS = {"peaks": "Histograms and four peaks", "histograms": "Histograms alone"}
OWN = "pixhist"

# The figures of `pixhist bench` that have peers, with their scope and method.
_OWN_GPU = {
    "global_kernels": ("kernels alone", "global atomics"),
    "shared_kernels": ("kernels alone", "shared atomics"),
    "global": ("with copies", "global atomics"),
    "shared": ("with copies", "shared atomics"),
}
_OWN_CPU = {"cpu_1": ("one core", "CPU back end")}


def _own_large_row(name: str, value: float, backend: str) -> Row:
    """The figure of a load for a GPU is in us a frame, and that of any other in M events/s."""
    if not LOADS[name].for_gpu:
        scope, method, time_us = "one core", "CPU back end", LOADS[name].events / value
    elif backend == "cuda":
        scope, method, time_us = "with copies", "CUDA back end", value
    else:
        scope, method, time_us = "all cores", "CPU back end", value
    row = {"peer": OWN, "state": "ok", "job": "sum", "load": name, "note": "checked"}
    return row | {"scope": scope, "method": method, "us_per_frame": time_us}


def own_rows(bench: Report, report: Report) -> list[Row]:
    if "large" in report:
        rows = [
            _own_large_row(name, figure["value"], bench["backend"])
            for name in report["large"]
            if "value" in (figure := bench["figures"].get(name, {}))
        ]
        if not rows:
            raise ValueError("it has none of these loads; give --only large --only cpu_large")
        return rows
    load = report["load"]
    if any(bench["load"][key] != value for key, value in load.items()):
        raise ValueError(f"it measured {bench['load']}, and the peers {load}")
    wanted = _OWN_CPU | (_OWN_GPU if bench["backend"] == "cuda" else {})
    common = {"peer": OWN, "state": "ok", "job": "peaks", "note": "checked"}
    return [
        common | {"scope": scope, "method": method, "us_per_frame": 1e6 / figure["value"]}
        for name, (scope, method) in wanted.items()
        if "value" in (figure := bench["figures"].get(name, {}))
    ]


def _title(row: Row) -> str:
    if row["job"] == "sum":
        return f"{row['load']}: {LOADS[row['load']]}"
    return f"{JOBS[row['job']]}, {row['scope']}"


def sections(report: Report) -> dict[str, list[Row]]:
    """The rows that can be compared, under their titles, fastest first."""
    order = [*JOBS, *LOADS]
    timed = [row for row in report["rows"] if row["state"] == "ok"]
    timed.sort(key=lambda row: (order.index(row.get("load", row["job"])), row["us_per_frame"]))
    groups: dict[str, list[Row]] = {}
    for row in timed:
        groups.setdefault(_title(row), []).append(row)
    return groups


def _line(row: Row, best_us: float) -> str:
    time_us = row["us_per_frame"]
    method, rate = row["method"], f"{1e6 / time_us:9,.1f} frames/s"
    if row["job"] == "sum":
        method += f", {row['scope']}"
        rate = f"{LOADS[row['load']].events / time_us:9,.2f} M events/s"
    figures = f"{time_us:11,.0f} us {rate} {time_us / best_us:7.1f} x"
    return f"  {row['peer']:<16}{method:<42}{figures}  {row['note']}"


def table(report: Report) -> str:
    if "large" in report:
        lines = ["Median time to add a frame to the sum and bring back its count map"]
    else:
        load = "{pixels} pixels, {events} events a pixel, {bins} bins".format(**report["load"])
        lines = [f"Median time for a frame of {load}"]
    for title, rows in sections(report).items():
        lines += ["", title, *(_line(row, rows[0]["us_per_frame"]) for row in rows)]
    lines.append("")
    for row in report["rows"]:
        if row["state"] != "ok":
            name = ", ".join(filter(None, (row["peer"], row.get("method"), row.get("load"))))
            lines.append(f"{name}: {row['state']} ({row['note']})")
    lines += dict.fromkeys(row["about"] for row in report["rows"] if "about" in row)
    return "\n".join(lines)
