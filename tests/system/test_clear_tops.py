"""Peaks that anyone can see, with any number of counts, on each back end.

The histograms go straight into a sum, through tests/backend/search_histograms.c. The rule of clear
tops is judged by scipy."""

import struct
import subprocess

import measured
import numpy as np
import pytest
import spectra
from harness import program
from numpy.testing import assert_allclose, assert_array_equal
from rows import Peaks, pulse
from shapes import draw_histogram
from tops import clear_tops, is_clear, tops_found

MAX_PEAKS = 8


@pytest.fixture
def search(backend):
    if not program("search_histograms").exists():
        pytest.skip("search_histograms is built only with the tests")

    def run(histograms, periodic=False, sigma=0):
        histograms = np.atleast_2d(histograms).astype("<u8")
        request = struct.pack("<IIIf", *histograms.shape, periodic, sigma) + histograms.tobytes()
        answer = subprocess.check_output([program("search_histograms"), backend], input=request)
        return Peaks(*np.frombuffer(answer, "<f4").reshape(3, -1, MAX_PEAKS).astype(float))

    return run


def lines(n_bins, *each):
    """Gaussians, each given as position, sigma and counts."""
    return sum(counts * pulse(place, sigma, np.arange(n_bins)) for place, sigma, counts in each)


def drawn(rng, mean, n=20):
    return rng.poisson(mean, (n, len(mean)))


def by_position(peaks, n_peaks):
    """Positions and counts, where every histogram must have just so many peaks."""
    assert_array_equal(np.isfinite(peaks.position).sum(axis=1), n_peaks)
    order = np.argsort(peaks.position)[:, :n_peaks]
    return (np.take_along_axis(own, order, 1) for own in (peaks.position, peaks.counts))


def may_be_plateau(histogram, top):
    """A top that stays above half its height for about a third of the gate may be a continuum."""
    low = np.flatnonzero(np.pad(histogram, 1) < top.height / 2) - 1
    start, end = low[low < top.place].max(), low[low > top.place].min()
    return np.count_nonzero(histogram[start + 1 : end] <= top.height) > len(histogram) / 3.5


@pytest.mark.parametrize("sigma", [0, 2])
@pytest.mark.parametrize("n_bins", [64, 100, 256, 1000, 4096, 8192, 30_000, 65_536])
def test_each_clear_top_of_any_shape_has_a_peak(search, rng, n_bins, sigma):
    histograms = [draw_histogram(n_bins, rng) for _ in range(min(300, 2_000_000 // n_bins))]
    peaks = search(histograms, sigma=sigma)
    assert_array_equal(peaks.counts > 0, np.isfinite(peaks.position))
    has_room = np.isnan(peaks.position[:, -1])
    held = {
        (i, top): top.holds(peaks.position[i])
        for i in np.flatnonzero(has_room)
        for top in clear_tops(histograms[i])
        if not may_be_plateau(histograms[i], top)
    }
    assert len(held) > len(histograms)
    assert [missed for missed, holds in held.items() if not holds] == []


@pytest.mark.parametrize("counts", [1e5, 1e7, 1e9])
@pytest.mark.parametrize("sigma", [1, 4, 30])
@pytest.mark.parametrize("gap", [3.6, 4, 5, 7])
def test_two_returns_with_a_valley_are_two_peaks_and_none_between(search, rng, gap, sigma, counts):
    places = [700, 700 + np.ceil(gap * sigma)]
    mean = 20 + lines(2048, *((place, sigma, counts * sigma) for place in places))
    assert is_clear(mean.max(), mean[700 : int(places[1])].min())
    position, _ = by_position(search(drawn(rng, mean, 5)), 2)
    assert_allclose(position, [places] * 5, atol=0.3 * sigma)


@pytest.mark.parametrize("gain", spectra.GAINS)
def test_a_slice_of_the_crowded_spectra_holds_its_limits(search, rng, gain):
    histograms, truth = spectra.draw(gain, 300, rng)
    assert spectra.score(truth, search(histograms)).faults() == []


def test_a_weak_line_between_strong_ones_is_found(search, rng):
    """Like the K lines of chromium, iron and nickel in steel."""
    steel = [
        (420, 5, 9e4),
        (462, 5.5, 2e4),
        (500, 5.5, 4e5),
        (553, 6, 5e4),
        (588, 6, 4e4),
        (650, 6.5, 5e3),
    ]
    position, counts = by_position(search(drawn(rng, 10 + lines(2048, *steel))), len(steel))
    assert_allclose(position, [[line[0] for line in steel]] * 20, atol=0.5)
    assert_allclose(counts, [[line[2] for line in steel]] * 20, rtol=0.1)


@pytest.mark.parametrize("n_lines", [4, 6, 8])
def test_lines_in_a_row_are_not_each_others_background(search, rng, n_lines):
    places = 500 + 36 * np.arange(n_lines)
    mean = 5 + lines(2048, *((place, 6, 20_000) for place in places))
    position, counts = by_position(search(drawn(rng, mean)), n_lines)
    assert_allclose(position, [places] * 20, atol=0.5)
    assert_allclose(counts, 20_000, rtol=0.05)


def test_a_hump_on_a_tail_has_counts_if_it_is_a_peak(search, rng):
    x = np.arange(750)

    def spectrum():
        tail = (x > 60) * 5000 * np.exp((60 - x) / rng.uniform(50, 90))
        hump = (250, rng.uniform(10, 25), rng.uniform(1000, 9000))
        shelf = 400 / (1 + np.exp((x - 300) / 20))
        return rng.poisson(60 + tail + shelf + lines(750, (60, 4, 30_000), hump))

    histograms = [spectrum() for _ in range(200)]
    peaks = search(histograms)
    assert_array_equal(peaks.counts > 0, np.isfinite(peaks.position))
    for histogram, position in zip(histograms, peaks.position, strict=True):
        assert clear_tops(histogram)[0].holds(position[:1])


def test_a_step_elsewhere_does_not_make_a_wide_pulse_a_plateau(search, rng):
    mean = lines(4096, (1400, 800, 5e6)) + 2000 * (np.arange(4096) > 3000)
    assert (np.nanmin(abs(search(drawn(rng, mean)).position - 1400), axis=1) < 200).all()


@pytest.mark.parametrize("photons", [30_000, 3_000_000])
def test_a_decay_in_fine_bins_is_one_peak(search, rng, photons):
    delays = rng.normal(1200, 250, (5, photons)) + rng.exponential(3500, (5, photons))
    histograms = [np.bincount(own.astype(int) % 32768, minlength=32768) for own in delays]
    position, _ = by_position(search(histograms), 1)
    assert ((position > 1200) & (position < 4300)).all(), "its width at half height"


@pytest.mark.parametrize(("sigma", "inside", "least"), [(2, 2, 0.99), (4, 4, 0.95), (16, 32, 0.8)])
@pytest.mark.parametrize("end", [0, 8191])
def test_a_pulse_just_inside_an_end_of_the_gate_is_found(search, rng, end, sigma, inside, least):
    place = abs(end - inside)
    peaks = search(drawn(rng, 1000 / 8192 + lines(8192, (place, sigma, 300)), 100))
    assert (np.abs(peaks.position[:, 0] - place) < 0.6 * sigma).mean() >= least
    assert np.isfinite(peaks.position[:, 1]).sum() <= 2


@pytest.mark.parametrize("sigma", [2, 8, 40])
@pytest.mark.parametrize("place", [0, 1023.3, 3.5, 500])
def test_a_periodic_gate_places_a_pulse_on_its_seam_like_any_other(search, rng, place, sigma):
    mean = 1 + lines(1024, *((place + turn, sigma, 2000) for turn in (-1024, 0, 1024)))
    position, counts = by_position(search(drawn(rng, mean, 50), periodic=True), 1)
    error = (position - place + 512) % 1024 - 512
    assert np.sqrt(np.mean(error**2)) < 1.5 * sigma / np.sqrt(2000)
    assert ((position >= -0.5) & (position < 1023.5)).all()
    assert np.median(counts) == pytest.approx(2000, rel=0.03)


def test_a_lidar_chips_clear_tops_have_their_peaks(search, data):
    histograms = measured.lidar_chip(data)
    found, n_tops = tops_found(histograms, search(histograms).position)
    assert n_tops == 1582
    assert found >= 0.98 * n_tops


@pytest.mark.parametrize("channel", [0, 1, 8, 9])
def test_a_fluorescence_decay_is_one_peak(search, rng, data, channel):
    photons = np.load(data / "bh_spc132.npz")
    decay = np.bincount(photons["arr_1"][photons["arr_0"] == channel], minlength=4096)
    position = search(rng.binomial(decay, 0.9, (50, 4096))).position
    assert_array_equal(((position > 750) & (position < 1500)).sum(axis=1), 1)


def test_a_scintillators_lines_are_found_on_its_steep_continuum(search, data):
    position = search(measured.sodium_iodide(data)).position[0]
    for line in (107, 185, 210, 228, 401):
        assert np.nanmin(np.abs(position - line)) <= 3


@pytest.mark.parametrize("n_events", [10**6, 10**8])
def test_clear_tops_outrank_the_ripples_of_a_long_sum(search, rng, data, n_events):
    """Drawn from a measured histogram, a long sum makes each ripple of its noise significant."""
    shapes = measured.lidar_chip(data)
    sums = rng.multinomial(n_events, shapes / shapes.sum(axis=1, keepdims=True))
    found, n_tops = tops_found(sums, search(sums).position)
    assert found >= 0.98 * n_tops
