"""Draws the scorecard, and measured histograms with their peaks."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rows import ERROR_OVER_BOUND, Array, Row, Score

STYLES = [("#0072b2", "o"), ("#56b4e9", "o"), ("#d55e00", "s"), ("#e69f00", "s")]


def draw_chart(scores: dict[Row, dict[str, Score]], path: Path) -> None:
    figure = Figure(figsize=(10, 5), layout="constrained")
    found, error = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    places = np.arange(len(scores))
    for i, name in enumerate(next(iter(scores.values()))):
        colour, marker = STYLES[i]
        own = [by_search[name] for by_search in scores.values()]
        errors = [np.nan if row.gap else by_search[name].error for row, by_search in scores.items()]
        heights = places + 0.18 * (i - 1.5)
        found.plot([one.found for one in own], heights, marker, color=colour, ms=5, label=name)
        error.plot(errors, heights, marker, color=colour, ms=5)
    error.axvline(1, color="black", linewidth=1, label="Cramér-Rao bound")
    error.axvline(ERROR_OVER_BOUND, color="black", linewidth=1, linestyle=":", label="limit")
    found.set_yticks(places, [row.name for row in scores])
    found.set_ylim(len(scores) - 0.5, -0.5)
    found.set_xlabel("scenes found (%)")
    error.set_xlabel("position error / bound")
    for axes in (found, error):
        axes.grid(axis="x", alpha=0.3)
        for place in places[::2]:
            axes.axhspan(place - 0.5, place + 0.5, color="black", alpha=0.04, linewidth=0)
    figure.legend(loc="outside upper center", ncols=6, frameon=False, columnspacing=1)
    figure.savefig(path, dpi=110)


def draw_files(files: dict[str, tuple[Array, dict[str, Array]]], path: Path) -> None:
    """Of a file with many histograms, the first and the middle one of those with most peaks."""
    panels = []
    for name, (histograms, positions) in files.items():
        n_peaks = np.isfinite(next(iter(positions.values()))).sum(axis=1)
        fullest = np.flatnonzero(n_peaks == n_peaks.max())
        for i in sorted({fullest[0], fullest[len(fullest) // 2]}):
            panels.append((name, histograms[i], {by: own[i] for by, own in positions.items()}))
    figure = Figure(figsize=(10, 7), layout="constrained")
    for place, (name, histogram, marks) in enumerate(panels, 1):
        axes = figure.add_subplot(-(-len(panels) // 2), 2, place, title=name, yscale="log")
        bins = np.arange(len(histogram))
        axes.plot(bins, np.where(histogram > 0, histogram, np.nan), color="0.3", linewidth=0.6)
        for i, (by, own) in enumerate(marks.items()):
            heights = np.interp(own, bins, histogram) * 1.6 * 2**i
            axes.plot(own, heights, "v", color=STYLES[2 * i][0], ms=5, label=by)
    figure.supxlabel("bin")
    figure.supylabel("counts")
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
