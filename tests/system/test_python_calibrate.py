"""`python -m pixhist calibrate`: its files, put in force as it says, set a detector right."""

import shlex
import subprocess
import sys
from pathlib import Path

import harness
import numpy as np
import pixhist
import pytest
from harness import LAST, PATIENCE_S, PIXELS, Events
from numpy.testing import assert_allclose, assert_array_equal
from pixhist import calibrate

pytestmark = pytest.mark.no_sanitizer  # Only Python is under test.

SHARES = [{"detector.first_pixel": 7}, {"detector.pixel_count": 7}]


def run(daemons, *arguments, status=0):
    endpoints = [word for daemon in daemons for word in ("--control", daemon.control)]
    command = [sys.executable, "-W", "error", "-m", "pixhist", "calibrate", *arguments, *endpoints]
    source = Path(pixhist.__file__).parents[1]
    done = subprocess.run(
        map(str, command), cwd=source, capture_output=True, text=True, timeout=PATIENCE_S
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def put_in_force(log):
    for line in log.splitlines():
        if line.startswith("  pixhist ctl"):
            harness.pixhist(*shlex.split(line)[1:])


@pytest.fixture
def measure(start_daemon, request):
    """Daemons that have summed the events, and one client of them all."""

    def measure(events, settings=None, shares=({},)):
        common = {"histogram.window": 0, "frames.slot_mib": 8, "frames.ring": 2} | (settings or {})
        daemons = [start_daemon(common | share) for share in shares]
        for daemon in daemons:
            daemon.send(events.encode(flags=LAST))
            daemon.wait_for(frames_published=1)
        control = pixhist.Control([daemon.control for daemon in daemons], timeout=PATIENCE_S)
        request.addfinalizer(control.close)
        return daemons, control

    return measure


def spread(rng, counts, gain, offset, n_bins):
    """Shares a spectrum's events among pixels, each with its own gain and offset."""
    channel = np.arange(len(counts)).repeat(counts) + rng.uniform(-0.5, 0.5, counts.sum())
    pixel = rng.integers(0, len(gain), len(channel))
    bins = np.rint(channel * gain[pixel] + offset[pixel])
    return Events(pixel, bins.astype("u2"), range(len(gain)))[(bins >= 0) & (bins < n_bins)]


def without(events, *pixels):
    return events[~np.isin(events.pixel, pixels)]


def failures(outcome):
    return {reason.split(";")[0]: pixels.tolist() for reason, pixels in outcome.failed.items()}


def line_shape(axis, counts, value, reach):
    """The centre and the sigma of a Gaussian on a straight background."""
    optimize = pytest.importorskip("scipy.optimize")
    near = abs(axis - value) < reach

    def model(x, centre, sigma, height, level, slope):
        return height * np.exp(-(((x - centre) / sigma) ** 2) / 2) + level + slope * (x - value)

    start = [value, reach / 5, np.ptp(counts[near]), counts[near].min(), 0]
    return optimize.curve_fit(model, axis[near], counts[near], start)[0][:2]


def read_spe(path):
    words = path.read_text().partition("$DATA:")[2].split()
    return np.array(words[2 : int(words[1]) + 3], int)


# ---- Offsets ----


def test_offsets_flatten_a_target_on_shards(measure, folder, rng):
    events = without(Events.returns(rng, rng.uniform(40, 120, PIXELS), 2000), 2, 9)
    events += Events.random(rng, range(9, 10), 300) + Events.returns(rng, [200], 1800, 2, 12)
    settings = {"calibration.scale": 0.5, "detector.mask": [5]}
    daemons, control = measure(events, settings, SHARES)
    path = folder / "it's flat.csv"
    log = run(daemons, "offsets", path, "--value", 30, "--unit", "m; rm")
    assert "Pixels done: 12\nPixels not done: 4\n  1 (5): masked\n  1 (2): no counts\n" in log
    assert "1 (9): no peak reaches" in log and "1 (12): two peaks of like strength" in log
    assert "# 2 not done: no counts" in path.read_text()
    put_in_force(log)
    peaks = control.get("peaks")
    expected = np.where(np.isin(range(PIXELS), [2, 5, 9, 12]), np.nan, 30)
    assert_allclose(peaks.value[:, 0], expected, atol=1e-4)
    assert peaks.unit == "m; rm"
    assert np.ptp(control.calibration().apply([10, 20], 8)) == pytest.approx(5)


def test_offsets_keep_the_shape_of_each_curve(measure, folder, rng):
    (folder / "bent.csv").write_text("8,0,0\n8,100,50\n8,200,60\n9,0,9\n9,9,0\n")
    settings = {"calibration.file": folder / "bent.csv", "detector.pixel_count": 3}
    _, control = measure(Events.returns(rng, [150] * PIXELS), settings, SHARES[:1])
    curves = calibrate.offsets(control, [1, 2, 3])
    assert failures(curves) == {"no curve in the calibration in force": [7]}
    curves.save(folder / "shifted.csv")
    control.set({"calibration.file": folder / "shifted.csv"})
    assert_allclose(control.get("peaks").value[1:, 0], [2, 3], atol=1e-4)
    assert_allclose(np.diff(control.calibration().apply([0, 100, 200], 1)), [50, 10], atol=1e-4)


def test_offsets_of_a_measured_impulse_response(measure, data, folder, rng):
    h5py = pytest.importorskip("h5py")
    with h5py.File(data / "capture_direct.mat") as file:
        counts = rng.binomial(file["out"][()].ravel()[3400:4424].astype(int), 0.01)
    delays = rng.uniform(-100, 100, PIXELS)
    _, control = measure(
        spread(rng, counts, np.ones(PIXELS), delays, 1024), {"detector.bins": 1024}
    )
    curves = calibrate.offsets(control, 0, scale=8)
    errors_ps = curves.value[curves.bin == 0] + 8 * delays
    assert len(curves.done) == PIXELS and errors_ps.std() < 1
    curves.save(folder / "delays.csv")
    control.set({"calibration.file": folder / "delays.csv", "spectrum.step": 8})
    spectrum = control.get("spectrum/all")
    true = line_shape(8.0 * (np.arange(1024) - counts.argmax()), counts, 0, 120)[1]
    assert line_shape(spectrum.axis(), spectrum.valid, 0, 120)[1] == pytest.approx(true, rel=0.03)


# ---- Gains ----


def fluorescence(rng, heights):
    """Lines at these energies, at 40 channels a keV."""
    channel = np.arange(1024)
    lines = (n * np.exp(-(((channel - 40 * kev) / 3.5) ** 2) / 2) for kev, n in heights.items())
    return rng.poisson(50 + sum(lines))


def test_gains_come_from_weak_lines_among_strong_ones(measure, folder, rng):
    heights = {3.7: 6000, 5.9: 900, 8.05: 9000, 8.9: 1500, 13.9: 5000, 17.5: 700, 19.6: 3000}
    gain, offset = rng.uniform(0.8, 1.2, PIXELS), rng.uniform(-15, 15, PIXELS)
    events = without(spread(rng, fluorescence(rng, heights), gain, offset, 1024), 0, 3, 11, 12)
    events += Events.random(rng, range(3, 4), 200_000, 1024)
    events += Events.returns(rng, [[60, 75, 100, 990]], 5000, first_pixel=11)
    events += Events.returns(rng, [[30, 44]], 5000, first_pixel=12)
    daemons, control = measure(events, {"detector.bins": 1024}, SHARES)
    with pytest.raises(ValueError, match=r"may be 8.05@\d+ 17.5@\d+, or .* give their bins"):
        calibrate.gains(control, [8.05, 17.5])  # 3.7 and 8.05 have the same ratio.

    shares = []
    found = calibrate.gains(control, [17.5, 5.9, 8.9], progress=lambda n, of: shares.append(n / of))
    assert shares == sorted(shares) and len(shares) > PIXELS and shares.index(1) == len(shares) - 1
    assert failures(found) == {
        "no counts": [0],
        "fewer than two lines stand out": [3],
        "its lines are not in the pattern that the others have": [12],
        "fewer than two of the known lines stand out": [11],
    }
    assert_allclose(found.gain, 1 / (40 * gain[found.done]), rtol=0.003)
    assert_allclose(found.offset, -(offset / gain)[found.done] / 40, atol=0.03)

    low, high = (f"{kev}@{40 * kev * np.median(gain):.0f}" for kev in (5.9, 17.5))
    log = run(daemons, "gains", folder / "gains.csv", "--line", low, "--line", high)
    assert "Pixels not done: 4" in log and "Line 5.9: in 12 pixels" in log and "100%" in log
    put_in_force(log)
    assert_allclose(control.get("peaks").value[found.done, 0], 8.05, atol=0.03)


@pytest.mark.parametrize(
    ("name", "lines", "channel", "reach"),
    [
        ("Mendocino_07-10-13_Acq-10-10-13.Spe", [351.9, 609.3, 911.2, 2614.5], 3860, 12),
        ("digibase_5min_30_1.spe", [1173.2, 1332.5, 1460.8, 2614.5], 186, 13),
    ],
    ids=["germanium", "NaI"],
)
def test_a_measured_line_regains_its_width(measure, data, folder, rng, name, lines, channel, reach):
    counts = read_spe(data / name)
    gain, offset = rng.uniform(0.8, 1.2, PIXELS), rng.uniform(0, 10, PIXELS)
    n_bins = len(counts) * 5 // 4
    _, control = measure(spread(rng, counts, gain, offset, n_bins), {"detector.bins": n_bins})
    found = calibrate.gains(control, lines)
    assert len(found.done) == PIXELS
    found.save(folder / "gains.csv")
    kev_per_channel = np.median(found.gain * gain)
    control.set({"calibration.file": folder / "gains.csv", "spectrum.step": kev_per_channel})
    spectrum = control.get("spectrum/all")
    kev = min(1460.8, 1173.2, key=lambda kev: abs(kev - channel * kev_per_channel))
    centre, sigma = line_shape(spectrum.axis(), spectrum.valid, kev, reach * kev_per_channel)
    true = line_shape(np.arange(len(counts)), counts, channel, reach)[1] * kev_per_channel
    assert centre == pytest.approx(kev, abs=true / 4)
    assert sigma == pytest.approx(true, rel=0.04)


# ---- Masks ----


def test_a_mask_has_the_hot_and_the_dead_and_keeps_the_masked(measure, folder, rng):
    rate = np.tile(np.linspace(100, 900, 12), (12, 1))  # Uneven light is no fault.
    rate[:, 4], rate[0, 0], rate[7, 8:10], rate[9, 9] = 0, 3000, 20_000, 30
    events = Events.random(rng, range(144), rng.poisson(rate).ravel())
    settings = {"detector.rows": 12, "detector.columns": 12, "detector.mask": [50]}
    daemons, control = measure(events, settings, SHARES)
    log = run(daemons, "mask", folder / "mask.csv")
    assert "Pixels not done: 0\nHot: 3 (0, 92, 93)\nDead: 13 (4, 16," in log
    control.set({"detector.mask": []})
    put_in_force(log)
    for daemon in daemons:
        daemon.send(events.encode(run=1, flags=LAST))
        daemon.wait_for(frames_published=2)
    masked = np.flatnonzero(control.get("peaks").flags & pixhist.MASKED)
    assert_array_equal(masked, sorted([0, 50, 92, 93, 117, *range(4, 144, 12)]))


def test_clusters_are_masked_whole_and_their_sound_neighbours_are_not(measure, rng):
    rate = np.full((32, 32), 200)
    rate[4:14, 8:18], rate[18:28, 18:28], rate[:, 1:3] = 0, 4000, 0
    events = Events.random(rng, range(1024), rng.poisson(rate).ravel())
    found = calibrate.mask(measure(events, {"detector.rows": 32, "detector.columns": 32})[1])
    assert_array_equal(found.hot, np.flatnonzero(rate > 200))
    assert_array_equal(found.dead, np.flatnonzero(rate == 0))


def test_the_dark_shows_hot_pixels_but_no_dead_ones(measure, rng):
    counts = np.zeros(40, int)
    counts[[3, 20]] = 2, 50
    settings = {"detector.rows": 1, "detector.columns": 42, "frames.timeout_ms": 50}
    found = calibrate.mask(measure(Events.random(rng, range(40), counts), settings)[1])
    assert (found.hot.tolist(), found.dead.tolist(), found.done.tolist()) == ([20], [], [3, 20])
    assert failures(found)["no data came from its front end"] == [40, 41]
    assert len(failures(found)["too few counts around it to tell whether it is dead"]) == 38


def test_a_timepix_image_has_only_the_hot_pixels_that_were_added(measure, data, rng):
    words = np.fromfile(data / "Tantalum_IronPowder.tpx3", "<u8")
    address = (words[words >> 60 == 0xB] >> 44 & 0xFFFF).astype(int)
    column, row = (address >> 9) * 2 + (address >> 2 & 1), (address >> 3 & 63) * 4 + (address & 3)
    hot = np.sort(rng.choice(65536, 20, replace=False))
    pixel = np.concatenate([row * 256 + column, hot.repeat(80)])
    settings = {"detector.rows": 256, "detector.columns": 256, "detector.bins": 16}
    _, control = measure(Events(pixel, np.zeros(len(pixel), "u2"), range(65536)), settings)
    found = calibrate.mask(control)
    assert_array_equal(found.hot, hot)
    assert not len(found.dead)


# ---- Refusals ----


def test_a_file_is_replaced_only_when_asked_and_with_a_result(measure, folder, rng):
    daemons, control = measure(Events.random(rng, per_pixel=400))
    path = folder / "precious.csv"
    path.write_text("mine")
    assert "--force overwrites" in run(daemons, "mask", path, status=1)
    with pytest.raises(FileExistsError):
        calibrate.mask(control).save(path)
    log = run(daemons, "gains", path, "-f", "--line", 1, "--line", 2, status=1)
    assert "Pixels not done: 16" in log and "nothing to save" in log
    assert path.read_text() == "mine"
    put_in_force(run(daemons, "mask", path, "--force"))
    assert control.status()["config"]["detector"]["mask_file"] == str(path)
    assert "not one line" in run(daemons, "gains", path, "--line", "1,2", status=64)


def test_bad_requests_name_their_cause(measure, rng):
    _, control = measure(Events.returns(rng, [[50, 200]] * PIXELS))
    refusals = {
        "give the scale": lambda: calibrate.offsets(control, 1),
        "other than 0": lambda: calibrate.offsets(control, 1, scale=0),
        "one finite number, or 16": lambda: calibrate.offsets(control, [1, 2], scale=1),
        "two or more lines": lambda: calibrate.gains(control, [5, 5]),
        "show 2 lines, not 3": lambda: calibrate.gains(control, [1, 2, 3]),
        "no straight axis.* bins 50, 200": lambda: calibrate.gains(control, [1, 4], near={1: 120}),
        "bin below 256": lambda: calibrate.gains(control, [1, 4], near={1: 300}),
        "above 1": lambda: calibrate.mask(control, factor=1),
        "peaks.pool": lambda: (
            control.set({"peaks.pool": 3}) or calibrate.offsets(control, 1, scale=1)
        ),
        "sum is empty": lambda: control.reset() or calibrate.mask(control),
    }
    for cause, call in refusals.items():
        with pytest.raises(ValueError, match=cause):
            call()
