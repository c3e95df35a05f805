"""Shows the measured rows as a table."""

from typing import Any

from worker import Row

Report = dict[str, Any]

JOBS = {"peaks": "Histograms and four peaks", "histograms": "Histograms alone"}
OWN = "pixhist"

# The figures of `pixhist bench` that have peers, with their scope and method.
_OWN_GPU = {
    "global_kernels": ("kernels alone", "global atomics"),
    "shared_kernels": ("kernels alone", "shared memory"),
    "global": ("with copies", "global atomics"),
    "shared": ("with copies", "shared memory"),
}
_OWN_CPU = {"cpu_1": ("one core", "CPU back end")}


def own_rows(bench: Report, load: dict[str, int]) -> list[Row]:
    if any(bench["load"][key] != value for key, value in load.items()):
        raise ValueError(f"it measured {bench['load']}, and the peers {load}")
    wanted = _OWN_CPU | (_OWN_GPU if bench["backend"] == "cuda" else {})
    common = {"peer": OWN, "state": "ok", "job": "peaks", "note": "checked"}
    return [
        common | {"scope": scope, "method": method, "us_per_frame": 1e6 / figure["value"]}
        for name, (scope, method) in wanted.items()
        if "value" in (figure := bench["figures"].get(name, {}))
    ]


def sections(report: Report) -> dict[tuple[str, str], list[Row]]:
    """The rows that can be compared, by job and scope, fastest first."""
    timed = [row for row in report["rows"] if row["state"] == "ok"]
    timed.sort(key=lambda row: (list(JOBS).index(row["job"]), row["us_per_frame"]))
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in timed:
        groups.setdefault((row["job"], row["scope"]), []).append(row)
    return groups


def _line(row: Row, best_us: float) -> str:
    time_us = row["us_per_frame"]
    figures = f"{time_us:11,.0f} us {1e6 / time_us:9,.1f} frames/s {time_us / best_us:7.1f} x"
    return f"  {row['peer']:<16}{row['method']:<42}{figures}  {row['note']}"


def table(report: Report) -> str:
    load = "{pixels} pixels, {events} events a pixel, {bins} bins".format(**report["load"])
    lines = [f"Median time for a frame of {load}"]
    for (job, scope), rows in sections(report).items():
        lines += [
            "",
            f"{JOBS[job]}, {scope}",
            *(_line(row, rows[0]["us_per_frame"]) for row in rows),
        ]
    lines.append("")
    for row in report["rows"]:
        if row["state"] != "ok":
            name = ", ".join(filter(None, (row["peer"], row.get("method"))))
            lines.append(f"{name}: {row['state']} ({row['note']})")
    lines += dict.fromkeys(row["about"] for row in report["rows"] if "about" in row)
    return "\n".join(lines)
