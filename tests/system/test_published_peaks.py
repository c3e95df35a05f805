"""The peaks.* and calibration.* settings reach the published peaks."""

import numpy as np
import pytest
from harness import PIXELS, Events
from numpy.testing import assert_allclose, assert_array_equal

PHOTONS = {200.25: 4000, 50.5: 1000, 130.75: 250}  # By position, strongest first.
INVALID_POSITION = 90.0
KNOTS = "pixel,bin,value\n5,60,6\n5,100,10\n5,140,30\n6,0,0\n6,1,-1\n"


@pytest.fixture
def scene(rng):
    """In every pixel: three valid returns and an invalid one, on about 3 valid counts a bin."""
    events = Events.random(rng, per_pixel=1000)
    for position, photons in PHOTONS.items():
        events += Events.returns(rng, [position] * PIXELS, photons)
    invalid = Events.returns(rng, [INVALID_POSITION] * PIXELS, 2000)
    return events + Events(invalid.pixel, invalid.word | 0x8000)


@pytest.fixture
def searched(start_daemon, scene):
    """Gives the scene's `peaks` message from a new daemon with those settings."""

    def search(settings):
        daemon = start_daemon(settings)
        peaks = daemon.subscribe("peaks")
        daemon.send(scene.encode())
        return peaks.receive()

    return search


def assert_positions(result, positions):
    assert_array_equal(result.count, len(positions))
    assert_allclose(result.position[:, : len(positions)], [positions] * PIXELS, atol=0.7)


@pytest.mark.parametrize("count", [1, 4, 8])
def test_peaks_come_most_significant_first_and_unused_places_are_nan(searched, count):
    result = searched({"peaks.count": count})
    found = min(count, len(PHOTONS))
    assert_positions(result, list(PHOTONS)[:found])
    for key in ("position", "counts", "width", "background", "significance"):
        assert result[key].shape == (PIXELS, count)
        assert_array_equal(np.isnan(result[key]), [np.arange(count) >= found] * PIXELS)
    assert (np.diff(result.significance[:, :found]) < 0).all()

    assert result.position[:, 0].mean() == pytest.approx(200.25, abs=0.05)
    assert np.median(result.counts[:, 0]) == pytest.approx(4000, rel=0.1)
    assert np.median(result.width[:, 0]) == pytest.approx(2, rel=0.1)
    assert np.median(result.background[:, 0]) == pytest.approx(800 / 256, rel=0.5)


LIVE = [
    ({"peaks.first_bin": 100}, [200.25, 130.75]),
    ({"peaks.last_bin": 170}, [130.75]),
    ({"peaks.first_bin": 0, "peaks.last_bin": 255, "peaks.histogram": "invalid"}, [90]),
    ({"peaks.histogram": "both"}, [200.25, 90, 50.5, 130.75]),
    ({"peaks.histogram": "valid", "peaks.sigma": 2}, list(PHOTONS)),
    ({"peaks.threshold": 1000}, []),
]


@pytest.mark.parametrize("window", [1, 0])
def test_the_gate_and_the_histogram_searched_can_be_changed_live(start_daemon, scene, window):
    daemon = start_daemon({"histogram.window": window})
    peaks = daemon.subscribe("peaks")
    for frame, (values, positions) in enumerate(LIVE):
        daemon.set(values)
        daemon.reset()
        daemon.send(scene.encode(frame=frame))
        result = peaks.receive()
        assert_positions(result, positions)
        assert (result.valid + result.invalid).sum() == len(scene), "the gate is for the search"


def test_no_peak_is_less_significant_than_the_threshold(searched):
    significance = searched({}).significance
    between = (significance[:, 1].min() + significance[:, 2].max()) / 2
    result = searched({"peaks.threshold": float(between)})
    assert_positions(result, list(PHOTONS)[:2])
    assert np.nanmin(result.significance) >= between


def test_scale_and_offset_give_values_in_the_users_unit(searched):
    result = searched(
        {"calibration.scale": -0.25, "calibration.offset": 3, "calibration.unit": "µs"}
    )
    assert result.unit == "µs"
    assert result.value.dtype == np.float32
    assert_allclose(result.value, 3 - 0.25 * result.position, rtol=1e-6)


@pytest.mark.parametrize("others", ["", "*,0,100\n*,256,612\n"], ids=["listed only", "with *"])
def test_knots_are_joined_by_lines_that_go_on_past_the_ends(searched, folder, others):
    (folder / "knots.csv").write_text(KNOTS + others)
    result = searched({"calibration.file": folder / "knots.csv", "detector.first_pixel": 4})
    position = result.position

    expected = 100 + 2 * position if others else np.full_like(position, np.nan)
    expected[5 - 4] = np.interp(position[5 - 4], [0, 100, 300], [0, 10, 110])
    expected[6 - 4] = -position[6 - 4]
    assert_allclose(result.value, expected, rtol=1e-5)


def test_exposures_and_snapshots_carry_the_calibration_in_force(start_daemon, scene, folder):
    (folder / "knots.csv").write_text(KNOTS)
    settings = {"calibration.file": folder / "knots.csv", "calibration.unit": "keV"}
    daemon = start_daemon(settings | {"histogram.mode": "block"})
    exposures, announced = daemon.subscribe("exposure"), daemon.subscribe("calibration")
    daemon.send(scene.encode())

    for result in (exposures.receive(), daemon.snapshot(), announced.receive()):
        calibration = result.calibration
        assert calibration["unit"] == "keV"
        assert calibration["knot_count"].tolist() == [0] * 5 + [3, 2] + [0] * 9
        own = calibration["knot_start"][5] + np.arange(3)
        assert calibration["knot_bin"][own].tolist() == [60, 100, 140]
        assert calibration["knot_value"][own].tolist() == [6, 10, 30]


def test_a_calibration_set_live_is_announced_and_applied(daemon, scene):
    peaks, announced = daemon.subscribe("peaks"), daemon.subscribe("calibration")
    assert announced.receive().calibration is None
    daemon.set({"calibration.scale": 0.5, "calibration.offset": -1, "calibration.unit": "m"})
    expected = {"scale": 0.5, "offset": -1, "unit": "m"}
    assert announced.receive().calibration == expected
    assert daemon.subscribe("calibration").receive().calibration == expected

    daemon.send(scene.encode())
    result = peaks.receive()
    assert_allclose(result.value, result.position / 2 - 1, rtol=1e-6)
    assert daemon.snapshot().calibration == expected
