"""The peak search on each back end: a slice of its scorecard, awkward shapes and real spectra."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import measured
import numpy as np
import pytest
import rows
import spectra
from harness import COUNTED, Daemon, header, program
from numpy.testing import assert_allclose, assert_array_equal
from rows import BINS, ROWS, Peaks

TOOLS = Path(__file__).resolve().parents[2] / "tools"
PIXELS = 100
X = np.arange(BINS)
FLAT = rows.BACKGROUNDS["flat"]
KEYS = ("position", "counts", "width", "background", "significance")


class Searcher:
    """Sends histograms to a daemon as events, one for each pixel, and gives back their peaks."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.peaks = daemon.subscribe("peaks")
        self.frame = 0

    def __call__(self, histograms, sigma=0):
        """A histogram shorter than the detector's is searched in a gate of its own length."""
        histograms = np.atleast_2d(histograms).astype(np.int64)
        n_pixels, n_bins = histograms.shape
        self.daemon.set({"peaks.sigma": sigma, "peaks.last_bin": n_bins - 1})
        totals = np.pad(histograms.sum(axis=1), (0, PIXELS - n_pixels)).astype("<u4")
        words = np.repeat(np.tile(np.arange(n_bins, dtype="<u2"), n_pixels), histograms.ravel())
        fields = {"frame": self.frame, "pixel_count": PIXELS, "event_count": len(words)}
        self.daemon.send(header(layout=COUNTED, **fields) + totals.tobytes() + words.tobytes())
        self.frame += 1
        result = self.peaks.receive()
        assert_array_equal(result.valid, totals)
        for key in KEYS:
            assert_array_equal(np.isfinite(result[key]), np.arange(4) < result.count[:, None])
        for key in ("count", *KEYS):
            result[key] = result[key][:n_pixels]
        return result


def settings_for(backend, n_bins=BINS):
    shape = {"detector.rows": 1, "detector.columns": PIXELS, "detector.bins": n_bins}
    return shape | {"frames.ring": 2, "frames.slot_mib": 48, "compute.backend": backend}


@pytest.fixture(scope="module")
def search(backend):
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(Path(folder), settings_for(backend)) as daemon,
    ):
        daemon.start()
        yield Searcher(daemon)


def gaussian(position, sigma, photons, n_bins=BINS):
    return photons * rows.pulse(position, sigma, np.arange(n_bins))


def box(first, last, height):
    return height * ((first <= X) & (last >= X))


def drawn(rng, mean, n=20):
    return rng.poisson(mean, (n, len(mean)))


def assert_peaks(result, positions, within):
    """Nine histograms in ten have just these peaks; the rest is left to chance."""
    in_order = np.sort(result.position, axis=1)[:, : len(positions)]
    right = (result.count == len(positions)) & (np.abs(in_order - positions) <= within).all(axis=1)
    assert right.mean() >= 0.9, result.position


# ---- The scorecard ----


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_a_slice_of_the_scorecard_holds_within_its_own_uncertainty(search, rng, row):
    trials = 20 if row.background == "dense" else PIXELS
    histograms, truth = rows.draw(row, trials, rng)
    for sigma, floor in ((row.sigma, row.floor_given), (0, row.floor_automatic)):
        result = search(histograms, sigma)
        score = rows.score(row, truth, Peaks(result.position, result.counts, result.width))
        assert score.found >= floor - 2 * np.sqrt(floor * (100 - floor) / trials)
        assert score.false * trials <= 2000
        if len(row.photons) == 1:
            assert score.error <= rows.ERROR_OVER_BOUND * (1 + 2 / np.sqrt(2 * trials))
        if row.photons[0] >= rows.BRIGHT:
            assert (score.counts, score.width) == pytest.approx((1, 1), abs=rows.BIAS)


@pytest.mark.parametrize("background", ["flat", "slope"])
def test_false_peaks_are_rare(search, rng, background):
    batches = (rows.draw_background(background, PIXELS, rng) for _ in range(10))
    assert sum(int(search(batch).count.sum()) for batch in batches) <= 3


def run_benchmark(script, *options):
    folder = Path(program("pixhistd")).parent
    command = [sys.executable, TOOLS / "bench/scorecard" / script, "--programs", folder, *options]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)


@pytest.mark.no_sanitizer
def test_the_benchmark_prints_every_row_and_draws_its_chart(tmp_path):
    done = run_benchmark("scorecard.py", "--trials", "3", "--plot", tmp_path / "chart.png")
    assert done.returncode == ("MISSED" in done.stdout), done.stderr
    assert all(row.name in done.stdout for row in ROWS), done.stderr
    assert done.stdout.count("scipy, told the truth") == len(ROWS)
    assert done.stdout.count("scipy, by prominence") == len(spectra.GAINS)
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.no_sanitizer
def test_the_benchmark_scores_and_draws_the_measured_files(tmp_path, data):
    options = ["--data", data, "--plot-data", tmp_path / "files.png"]
    done = run_benchmark("scorecard.py", "--trials", "1", *options)
    assert done.returncode == ("MISSED" in done.stdout), done.stderr
    assert "1582 of 1582 clear tops" in done.stdout, done.stderr
    assert not any(f"MISSED {file.name}" in done.stdout for file in measured.MEASUREMENTS)
    assert (tmp_path / "files.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.no_sanitizer
def test_a_sum_of_streamed_lidar_events_is_exact_and_has_its_clear_tops(data):
    done = run_benchmark("stream.py", data, "--rows", "1", "--seconds", "1")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "6400000 of 6400000 events in the sum" in done.stdout


# ---- Shapes ----

NO_PEAK = {
    "empty": 0 * X,
    "constant": 0 * X + 50,
    "ramp": X // 80,
    "gate opens": box(2000, BINS, 30),
    "gate opens on little": box(2000, BINS, 1),
    "gate opens and closes": box(700, 3500, 20),
    "steep decay": np.rint(5000 * np.exp(-X / 100)),
}


@pytest.mark.parametrize("sigma", [0, 2])
@pytest.mark.parametrize("shape", NO_PEAK)
def test_a_continuum_has_no_peak(search, rng, shape, sigma):
    assert search(NO_PEAK[shape], sigma).count == 0
    assert_peaks(search(drawn(rng, NO_PEAK[shape], 10), sigma), [], 0)


@pytest.mark.parametrize(
    ("first", "last", "height", "within"),
    [
        (0, 0, 1000, 0.05),
        (1, 1, 1000, 0.05),
        (BINS - 1, BINS - 1, 1000, 0.05),
        (4000, 4004, 100, 0.05),
        (4000, 4039, 100, 0.2),
    ],
)
def test_a_spike_or_a_clipped_top_is_one_peak_at_its_middle(
    search, rng, first, last, height, within
):
    assert_peaks(search(drawn(rng, FLAT) + box(first, last, height)), [(first + last) / 2], within)


@pytest.mark.parametrize("level", [0, 7])
@pytest.mark.parametrize("places", [(1000, 2000, 3000, 4000, 5000), (37, 137, 901, 4444, 8100)])
def test_equal_peaks_come_in_order_of_position(search, places, level):
    assert_allclose(search(level + 500 * np.isin(X, places)).position[0], places[:4], atol=1e-3)


@pytest.mark.parametrize("count", [70_000, 20_000_000])
def test_a_full_bin_keeps_its_count(search, count):
    result = search(box(1234, 1234, count))
    assert (result.count[0], result.position[0, 0], result.counts[0, 0]) == (1, 1234, count)


def test_a_return_two_bins_wide_with_a_million_counts_is_placed_finely(search, rng):
    assert_peaks(search(drawn(rng, FLAT + gaussian(700.3, 0.5, 1e6), 3)), [700.3], 0.02)


@pytest.mark.parametrize("sigma", [0, 2])
@pytest.mark.parametrize(("photons", "in_tail", "length"), [(1e3, 0.3, 30), (5e4, 0.7, 200)])
def test_a_return_with_a_long_tail_is_one_peak(search, rng, photons, in_tail, length, sigma):
    tail = np.where(X >= 3000, np.exp(-np.abs(X - 3000) / length) / length, 0)
    mean = FLAT + gaussian(3000, 2, photons * (1 - in_tail)) + photons * in_tail * tail
    assert_peaks(search(drawn(rng, mean), sigma), [3000], 1.5)


@pytest.mark.parametrize("photons", [3000, 300_000])
@pytest.mark.parametrize("sigma", [60, 200])
def test_a_wide_peak_is_one_peak_of_that_width(search, rng, sigma, photons):
    result = search(drawn(rng, FLAT + gaussian(4000, sigma, photons), 10))
    assert_peaks(result, [4000], 5 * sigma / np.sqrt(photons))
    assert_allclose(result.width[:, 0], sigma, rtol=0.1)
    assert_allclose(result.counts[:, 0], photons, rtol=0.1)


def test_of_two_dozen_peaks_the_most_significant_win_and_not_the_sharpest(search, rng):
    places = 200 + 335 * np.arange(24)
    strong = [3, 10, 11, 20]
    mean = 2 + sum(
        gaussian(place, 25, 8000) if i in strong else gaussian(place, (1, 3, 9)[i % 3], 600)
        for i, place in enumerate(places)
    )
    assert_peaks(search(drawn(rng, mean)), places[strong], 2)


def test_a_line_on_a_hump_is_a_peak_of_its_own(search, rng):
    mean = 1 + gaussian(1000, 100, 1e5) + gaussian(1050, 2, 1500)
    assert_peaks(search(drawn(rng, mean)), [1000, 1050], 3)


def test_a_peak_on_a_steep_continuum_is_found(search, rng):
    mean = 1 + 1e4 * np.exp(-X / 60) + gaussian(100, 3, 3000)
    assert_peaks(search(drawn(rng, mean, 10)), [100], 1)


def test_uneven_bins_make_no_peaks_in_the_background_and_hide_none(search, rng):
    mean = (100 + gaussian(5000, 4, 20_000)) * rng.uniform(0.5, 1.5, BINS)
    result = search(drawn(rng, mean, 5))
    assert_allclose(result.position[:, 0], 5000, atol=1.5)
    assert_allclose(result.background[:, 0], 100, rtol=0.1)
    assert np.nanmax(np.abs(result.position - 5000)) < 12


# ---- Real histograms ----


def test_a_spad_response_has_its_three_returns_and_no_peak_at_its_step(search, data):
    result = search(measured.spad_response(data))
    assert_allclose(result.position[0, :3], [3881.4, 4104.5, 5586.3], atol=1.5)
    assert not (result.position < 3800).any()


def test_a_gamma_spectrum_with_its_own_gain_gives_the_known_energies(start_daemon, backend, data):
    lines = (data / "Mendocino_07-10-13_Acq-10-10-13.Spe").read_text().splitlines()
    offset, gain = map(float, lines[lines.index("$ENER_FIT:") + 1].split())
    calibration = {
        "calibration.scale": gain,
        "calibration.offset": offset,
        "calibration.unit": "keV",
    }
    search = Searcher(start_daemon(settings_for(backend) | calibration))
    result = search(measured.germanium(data))
    assert result.unit == "keV"
    for position in (3860.1, 1350.2, 6908.7):
        assert np.nanmin(np.abs(result.position[0] - position)) <= 0.5
    for energy in (1460.8, 2614.5):
        assert np.nanmin(np.abs(result.value[0] - energy)) <= 0.3


def test_a_fluorescence_decay_is_the_first_peak(search, data):
    assert 780 < search(measured.fluorescence(data)).position[0, 0] < 900


def test_real_noise_has_no_peak(search, start_daemon, backend, data):
    records = np.fromfile(data / "test_noise.spc", "<u4")[1:]
    times = 4095 - (records[records >> 30 == 0] >> 16 & 4095)
    assert search(np.bincount(times, minlength=4096)).count == 0

    records = np.fromfile(data / "v20.ht3", "<u4", offset=800)
    photons = records[records >> 31 == 0]
    channels = [photons[photons >> 25 == channel] for channel in range(4)]
    histograms = [np.bincount(own >> 10 & 32767, minlength=32768) for own in [photons, *channels]]
    assert_array_equal(Searcher(start_daemon(settings_for(backend, 32768)))(histograms).count, 0)
