"""Draws each peer's best method: a panel for each scope that finds peaks, or each large load."""

from pathlib import Path

from large import LOADS
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from report import OWN, Report, sections
from worker import Row


def _panel(axes: Axes, rows: list[Row]) -> None:
    rates: dict[str, float] = {}
    for row in rows:
        name = f"{OWN}, {row['method']}" if row["peer"] == OWN else row["peer"]
        rates.setdefault(name, 1e6 / row["us_per_frame"])
    colours = ["#1f6fb2" if name.startswith(OWN) else "#a0a7ae" for name in rates]
    bars = axes.barh(list(rates), list(rates.values()), height=0.65, color=colours)
    labels = [f"{rate:,.{0 if rate >= 100 else 1}f}" for rate in rates.values()]
    axes.bar_label(bars, labels, padding=4)
    subject = LOADS[rows[0]["load"]] if "load" in rows[0] else rows[0]["scope"]
    axes.set_title(f"Frames a second, {subject}", loc="left", fontsize=11, fontweight="bold")
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(report: Report, path: Path) -> None:
    panels = [rows for rows in sections(report).values() if rows[0]["job"] != "histograms"]
    figure = Figure(figsize=(8, 1.4 * max(len(panels), 1)), layout="constrained")
    for index, rows in enumerate(panels, 1):
        _panel(figure.add_subplot(len(panels), 1, index), rows)
    figure.savefig(path, dpi=110)
