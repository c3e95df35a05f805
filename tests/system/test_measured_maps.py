"""Maps and spectra of real measurements, against the readers of their own fields."""

import numpy as np
import pytest
from harness import LAST, LIST, Events
from numpy.testing import assert_allclose, assert_array_equal


def play(daemon, frames, n_pixels):
    """Each frame is its events' pixels and bins."""
    for frame, (pixel, bins) in enumerate(frames):
        events = Events(pixel, bins.astype(np.uint16), range(n_pixels))
        daemon.send(events.encode(LIST, frame=frame, flags=LAST * (frame == len(frames) - 1)))
    return daemon.settle()


def test_a_lifetime_image(start_daemon, data):
    ptufile = pytest.importorskip("ptufile")
    phasor = pytest.importorskip("phasorpy.phasor")
    with ptufile.PtuFile(data / "ptu_stack_FLIM_z1.ptu") as file:
        stack = file.decode_image(channel=-1, keepdims=False)
        bin_ns = 1e9 * file.tcspc_resolution
        period = 1 / (file.syncrate * file.tcspc_resolution)
    _, rows, columns, bins = stack.shape
    shape = {"detector.rows": rows, "detector.columns": columns, "detector.bins": bins}
    daemon = start_daemon(shape | {"histogram.window": 0, "calibration.scale": bin_ns})
    frames = []
    for image in stack:
        cells = np.flatnonzero(image)
        frames.append(np.divmod(np.repeat(cells, image.ravel()[cells]), bins))
    assert play(daemon, frames, rows * columns)["events_binned"] == 150_363

    decays = stack.sum(axis=0, dtype=np.uint16).reshape(-1, bins)
    counts = decays.sum(axis=1)
    lit = counts > 0
    mean, result = daemon.get("map/mean"), daemon.get("map/phasor")
    assert_array_equal(result.counts, counts)
    assert_array_equal(np.isnan([mean.value[:, 0], result.g, result.s]), [~lit] * 3)
    assert_allclose(mean.value[lit, 0], decays[lit] @ np.arange(bins) * bin_ns / counts[lit], 3e-7)
    _, g, s = phasor.phasor_from_signal(decays[lit], axis=1, dtype=np.float64)
    assert_allclose([result.g[lit], result.s[lit]], [g, s], 0, 2e-7)

    daemon.set({"maps.period": period})  # The laser's is no whole number of bins.
    result = daemon.get("map/phasor")
    exact = decays[lit] @ np.exp(2j * np.pi * np.arange(bins) / period) / counts[lit]
    assert_allclose([result.g[lit], result.s[lit]], [exact.real, exact.imag], 0, 2e-7)


def test_neutrons_in_windows_of_time_of_flight(start_daemon, data):
    h5py = pytest.importorskip("h5py")
    with h5py.File(data / "SANS_test_reduced.hdf5") as file:
        group = file["raw_data_1/detector_1_events"]
        pixel, time_us = group["event_id"][()], group["event_time_offset"][()].astype(float)
        starts = group["event_index"][::10].astype(int)
    n_pixels = int(pixel.max()) + 1
    windows = {"fast": (0, 20), "thermal": (15, 55), "cold": (55, 110)}
    settings = {"detector.rows": 1, "detector.columns": n_pixels, "detector.bins": 22}
    settings |= {"calibration.scale": 5, "calibration.offset": 2.5, "calibration.unit": "ms"}
    settings |= {"maps.windows": [f"{name}:{low}..{high}" for name, (low, high) in windows.items()]}
    settings |= {"maps.unit": "value", "histogram.window": 0, "publish.every": 100}
    daemon = start_daemon(settings)
    maps = daemon.subscribe("map/counts")
    frames = zip(np.split(pixel, starts[1:]), np.split(time_us // 5000, starts[1:]), strict=True)
    assert play(daemon, list(frames), n_pixels)["events_binned"] == 237_078

    result = maps.until(lambda result: result.last)[-1]
    for counts, (low, high) in zip(result.counts.T, windows.values(), strict=True):
        inside = (time_us >= 1000 * low) & (time_us < 1000 * high)
        assert inside.sum() > 1000
        assert_array_equal(counts, np.bincount(pixel[inside], minlength=n_pixels))
    spectrum = daemon.get("spectrum/all")
    assert (spectrum.start, spectrum.step, spectrum.unit) == (0, 5, "ms")
    assert_array_equal(spectrum.valid, np.histogram(time_us, 22, (0, 110_000))[0])


def test_a_gamma_line_seen_by_pixels_of_unequal_gain(start_daemon, data, folder, rng):
    lines = (data / "Mendocino_07-10-13_Acq-10-10-13.Spe").read_text().split("$DATA:")[1].split()
    measured, kev = np.array(lines[2 : 2 + 8192], int), 0.378444
    energies = (np.repeat(np.arange(8192), measured) + rng.uniform(-0.5, 0.5, measured.sum())) * kev
    energies = energies[abs(energies - 1460) < 100]  # Around potassium-40.
    gains, pixel = kev * rng.uniform(0.97, 1.03, 16), rng.integers(0, 16, len(energies))
    knots = folder / "gains.csv"
    knots.write_text("".join(f"{p},0,0\n{p},1000,{1000 * g:.6f}\n" for p, g in enumerate(gains)))
    axis = {"spectrum.start": -kev / 2, "spectrum.step": kev}
    sizes = {"detector.bins": 8192, "frames.slot_mib": 4}
    daemon = start_daemon(axis | sizes | {"calibration.file": knots})
    play(daemon, [(pixel, np.rint(energies / gains[pixel]))], 16)

    spectrum, plain = daemon.get("spectrum/all").valid, daemon.get("sum/all").valid
    top = spectrum.argmax()
    line = slice(top - 10, top + 11)
    assert top * kev == pytest.approx(1460.8, abs=1)
    assert spectrum[line].sum() == pytest.approx(measured[line].sum(), rel=0.005)
    assert spectrum.max() > 0.9 * measured[line].max() > 2 * plain.max()
