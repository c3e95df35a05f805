"""Scores the daemon's peak search on simulated histograms, beside scipy and the Cramer-Rao bound.

Exits with 1 if the search misses a limit. Needs scipy, the Python package (pip install
tools/python) and, for --plot, matplotlib.
"""

import argparse
import sys
from pathlib import Path

import by_daemon
import numpy as np
import rows
from by_scipy import Scipy
from rows import ROWS, Row, Score

GIVEN, AUTOMATIC = "sigma given", "automatic"
TOLD, FIXED = "scipy, told the truth", "scipy, one setting"
FIXED_SIGMA = 2
NOISE_TRIALS = {"flat": 10, "slope": 10, "dense": 2}  # For each trial of a row.


class Scorecard:
    def __init__(self, daemon: by_daemon.Daemon, arguments: argparse.Namespace) -> None:
        self.daemon = daemon
        self.trials: int = arguments.trials
        self.with_scipy = not arguments.without_scipy
        self.rng = np.random.default_rng(arguments.seed)
        self.told: dict[tuple[str, float], Scipy] = {}
        self.fixed = Scipy(FIXED_SIGMA)
        self.scores: dict[Row, dict[str, Score]] = {}
        self.missed: list[str] = []

    def measure_background(self, name: str) -> None:
        """Counts the daemon's false peaks, and sets scipy's thresholds."""
        noise = rows.draw_background(name, NOISE_TRIALS[name] * self.trials, self.rng)
        sigmas = sorted({row.sigma for row in ROWS if row.background == name})
        for sigma in [0, *sigmas]:
            peaks = self.daemon.search(noise, sigma)
            rate = 1000 * np.count_nonzero(~np.isnan(peaks.position)) / len(noise)
            what = f"{name}, sigma {sigma or AUTOMATIC}"
            print(f"{what:46}{rate:6.2f} of {len(noise)} histograms", flush=True)
            if rate > rows.FALSE_ON_BACKGROUND[name]:
                self.missed.append(f"{what}: false peaks")
        if self.with_scipy:
            for sigma in sigmas:
                self.told[name, sigma] = Scipy(sigma, rows.BACKGROUNDS[name]).calibrated(noise)
            if name == "flat":
                self.fixed = self.fixed.calibrated(noise)

    def measure_row(self, row: Row) -> None:
        histograms, truth = rows.draw(row, self.trials, self.rng)
        peaks = {
            GIVEN: self.daemon.search(histograms, row.sigma),
            AUTOMATIC: self.daemon.search(histograms, 0),
        }
        if self.with_scipy:
            peaks[TOLD] = self.told[row.background, row.sigma].search(histograms)
            peaks[FIXED] = self.fixed.search(histograms)
        self.scores[row] = {name: rows.score(row, truth, own) for name, own in peaks.items()}
        print(f"{row.name} (bound {rows.cramer_rao(row, truth[:, 0]):.2f} bins)")
        for name, score in self.scores[row].items():
            figures = (score.error, score.counts, score.width)
            ratios = "".join(f"{'-':>8}" if np.isnan(one) else f"{one:8.2f}" for one in figures)
            print(f"  {name:24}{score.found:7.1f}%{score.false:8.1f}{ratios}", flush=True)
            if name in (GIVEN, AUTOMATIC):
                faults = rows.faults(row, score, given=name == GIVEN)
                self.missed += [f"{row.name}, {name}: {fault}" for fault in faults]

    def measure(self) -> None:
        status = self.daemon.control.status()
        print(f"The {status['backend']} back end on {status['device']}\n")
        print("False peaks for 1000 histograms of background alone")
        for name in rows.BACKGROUNDS:
            self.measure_background(name)
        print(f"\n{self.trials} scenes a row. False peaks are for 1000 scenes, the position error")
        print("is over the bound, and the median counts and width are over the truth.")
        print(f"{'':26}{'found':>8}{'false':>8}{'error':>8}{'counts':>8}{'width':>8}")
        for row in ROWS:
            self.measure_row(row)
        print("\n" + ("\n".join(f"MISSED {one}" for one in self.missed) or "Every limit holds."))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default="build/bin", help="pixhistd's folder")
    parser.add_argument("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    parser.add_argument("--trials", type=int, default=2000, help="scenes a row (default 2000)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without-scipy", action="store_true", help="score only the daemon")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw a chart")
    arguments = parser.parse_args()
    if arguments.trials < 1 or arguments.seed < 0:
        parser.error("--trials must be 1 or more, and --seed 0 or more")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    try:
        with by_daemon.running(arguments.programs / "pixhistd", arguments.backend) as daemon:
            scorecard = Scorecard(daemon, arguments)
            scorecard.measure()
    except (OSError, RuntimeError) as error:
        print(f"scorecard: {error}", file=sys.stderr)
        return 1
    if arguments.plot:
        from chart import draw_chart  # Only this needs matplotlib.

        draw_chart(scorecard.scores, arguments.plot)
    return 1 if scorecard.missed else 0


if __name__ == "__main__":
    sys.exit(main())
