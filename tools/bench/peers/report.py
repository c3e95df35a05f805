"""Shows the measured rows as a table."""

from typing import Any

from worker import Row

Report = dict[str, Any]

JOBS = {"peaks": "Histograms and four peaks", "histograms": "Histograms alone"}


def sections(report: Report) -> dict[tuple[str, str], list[Row]]:
    """The rows that can be compared, by job and scope, fastest first."""
    timed = [row for row in report["rows"] if row["state"] == "ok"]
    timed.sort(key=lambda row: (list(JOBS).index(row["job"]), row["us_per_frame"]))
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in timed:
        groups.setdefault((row["job"], row["scope"]), []).append(row)
    return groups


def _line(row: Row) -> str:
    time_us = row["us_per_frame"]
    figures = f"{time_us:11,.0f} us {1e6 / time_us:9,.1f} frames/s"
    return f"  {row['peer']:<16}{row['method']:<42}{figures}  {row['note']}"


def table(report: Report) -> str:
    load = "{pixels} pixels, {events} events a pixel, {bins} bins".format(**report["load"])
    lines = [f"Median time for a frame of {load}"]
    for (job, scope), rows in sections(report).items():
        lines += ["", f"{JOBS[job]}, {scope}", *map(_line, rows)]
    lines.append("")
    for row in report["rows"]:
        if row["state"] != "ok":
            name = ", ".join(filter(None, (row["peer"], row.get("method"))))
            lines.append(f"{name}: {row['state']} ({row['note']})")
    lines += dict.fromkeys(row["about"] for row in report["rows"] if "about" in row)
    return "\n".join(lines)
