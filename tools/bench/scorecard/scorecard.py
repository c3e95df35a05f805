"""Scores the daemon's peak search on faint returns, crowded spectra and real files, beside scipy.

Exits with 1 if the search misses a limit. Needs scipy, h5py, the Python package (pip install
tools/python) and, for the plots, matplotlib.
"""

import argparse
import sys
from pathlib import Path

import by_daemon
import measured
import numpy as np
import rows
import spectra
from by_scipy import Scipy, prominent
from rows import ROWS, Array, Row, Score

GIVEN, AUTOMATIC = "sigma given", "automatic"
TOLD, FIXED = "scipy, told the truth", "scipy, one setting"
OURS, PROMINENT = "pixhist", "scipy, by prominence"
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
        self.files: dict[str, tuple[Array, dict[str, Array]]] = {}  # Histograms and positions.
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

    def measure_spectra(self, gain: int) -> None:
        histograms, truth = spectra.draw(gain, -(-self.trials // 4), self.rng)
        peaks = self.daemon.search(histograms, n_peaks=spectra.MAX_LINES)
        scores = {OURS: spectra.score(truth, peaks)}
        if self.with_scipy:
            scores[PROMINENT] = spectra.score(truth, prominent(histograms, spectra.MAX_LINES), 1)
        print(f"{len(truth)} spectra, counts x {gain}")
        for name, score in scores.items():
            counted = f"{score.counted:7.1f}%" if name == OURS else f"{'-':>8}"
            print(f"  {name:24}{score.found:7.1f}%{score.false:7.1f}%{counted}", flush=True)
        self.missed += [f"spectra, counts x {gain}: {fault}" for fault in scores[OURS].faults()]

    def measure_file(self, file: measured.Measurement, folder: Path) -> None:
        histograms = np.atleast_2d(file.read(folder))
        positions = {OURS: self.daemon.search(histograms, n_peaks=file.n_peaks).position}
        if self.with_scipy:
            positions[PROMINENT] = prominent(histograms, file.n_peaks).position
        self.files[file.name] = histograms, positions
        print(file.name)
        for name, own in positions.items():
            found, wanted = file.score(histograms, own)
            print(f"  {name:24}{found:8} of {wanted} {'lines' if file.lines else 'clear tops'}")
            if name == OURS and found < measured.LEAST_FOUND * wanted:
                self.missed.append(file.name)

    def measure(self, folder: Path | None) -> None:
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
        print("\nCrowded spectra: clear lines found, spectra with a false peak, counts within 15%")
        for gain in spectra.GAINS:
            self.measure_spectra(gain)
        if folder:
            print("\nMeasured histograms")
            for file in measured.MEASUREMENTS:
                self.measure_file(file, folder)
        print("\n" + ("\n".join(f"MISSED {one}" for one in self.missed) or "Every limit holds."))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default="build/bin", help="pixhistd's folder")
    parser.add_argument("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    parser.add_argument("--trials", type=int, default=2000, help="scenes a row (default 2000)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without-scipy", action="store_true", help="score only the daemon")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw a chart")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="also score the real files")
    parser.add_argument("--plot-data", type=Path, metavar="FILE", help="also draw their peaks")
    arguments = parser.parse_args()
    if arguments.plot_data and not arguments.data:
        parser.error("--plot-data needs --data")
    if arguments.trials < 1 or arguments.seed < 0:
        parser.error("--trials must be 1 or more, and --seed 0 or more")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    try:
        with by_daemon.running(arguments.programs / "pixhistd", arguments.backend) as daemon:
            scorecard = Scorecard(daemon, arguments)
            scorecard.measure(arguments.data)
    except (OSError, RuntimeError) as error:
        print(f"scorecard: {error}", file=sys.stderr)
        return 1
    if arguments.plot or arguments.plot_data:
        import chart  # Only this needs matplotlib.

        if arguments.plot:
            chart.draw_chart(scorecard.scores, arguments.plot)
        if arguments.plot_data:
            chart.draw_files(scorecard.files, arguments.plot_data)
    return 1 if scorecard.missed else 0


if __name__ == "__main__":
    sys.exit(main())
