"""A spectrum's axis, and how many spectra are served."""

import numpy as np
import pytest
from harness import (
    BINS,
    PIXELS,
    Curves,
    Events,
    assert_spectrum,
    header,
    histogram,
    region_of,
    wait_until,
)
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def expected(daemon, rng):
    """The histograms of the one frame that `daemon` has been sent."""
    events = Events.random(rng, per_pixel=300)
    daemon.send(events.encode())
    daemon.settle()
    return histogram(events)


def axis(spectrum):
    return pytest.approx((spectrum.start, spectrum.step, len(spectrum.valid)))


def test_on_the_bins_own_axis_it_is_the_plain_sum(daemon, expected):
    cases = [(None, None, -0.5, 1), (0.1, 3, 2.95, 1), (-0.3, 80, 80 - 0.3 * 255.5, -1)]
    for scale, offset, start, order in cases:
        daemon.set({"calibration.scale": scale, "calibration.offset": offset})
        daemon.set({"calibration.unit": "keV"})
        spectrum = daemon.get("spectrum/all")
        assert axis(spectrum) == (start, abs(scale or 1), BINS)
        assert spectrum.unit == ("keV" if scale else "bin")
        assert_array_equal(spectrum.valid, expected.valid.sum(axis=0)[::order])
        assert_array_equal(spectrum.invalid, expected.invalid.sum(axis=0)[::order])


def test_the_automatic_axis_just_covers_every_pixels_curve(daemon, expected, folder, rng):
    curves = Curves.random(rng)
    daemon.set({"calibration.file": curves.write(folder / "knots.csv")})
    ends = curves.at([-0.5, BINS - 0.5])
    spectrum = daemon.get("spectrum/all")
    assert axis(spectrum) == (np.nanmin(ends), (np.nanmax(ends) - np.nanmin(ends)) / BINS, BINS)
    assert_allclose(spectrum.valid.sum(), expected.valid[~np.isnan(ends[:, 0])].sum(), 1e-12)
    shown = daemon.status()["config"]["spectrum"]
    assert axis(spectrum) == (shown["start"], shown["step"], shown["bins"])


def test_what_is_left_automatic_follows_from_the_rest(daemon, expected):
    daemon.set({"calibration.scale": 0.5, "calibration.offset": 0.25})  # From 0 to 128.
    cases = {
        (28, None, None): (28, 0.5, 200),
        (None, 3, None): (0, 3, 43),
        (None, None, 10): (0, 12.8, 10),
        (-2, None, 13): (-2, 10, 13),
        (100, 0.07, None): (100, 0.07, 400),
        (None, 0.01, 65_536): (0, 0.01, 65_536),
        (50.1, 1000, 1): (50.1, 1000, 1),
        (500, 1, 4): (500, 1, 4),
    }
    for (start, step, bins), worked_out in cases.items():
        daemon.set({"spectrum.start": start, "spectrum.step": step, "spectrum.bins": bins})
        spectrum = daemon.get("spectrum/0-3,1-1")
        assert axis(spectrum) == worked_out
        assert_spectrum(spectrum, expected, Curves.line(0.5, 0.25), region_of("spectrum/0-3,1-1"))


def test_each_pixels_gain_keeps_a_line_as_narrow_as_it_is(daemon, folder, rng):
    gains = rng.uniform(0.08, 0.12, PIXELS)
    curves = Curves([([0, 100], [0, 100 * gain]) for gain in gains])
    daemon.set({"calibration.file": curves.write(folder / "knots.csv")})
    spectra = daemon.subscribe("spectrum/all")
    daemon.send(Events.of(np.rint(rng.normal(14, 0.34, (PIXELS, 2000)) / gains[:, None])).encode())
    spectrum = spectra.receive()
    centres = spectrum.start + spectrum.step * (np.arange(BINS) + 0.5)
    mean = np.average(centres, weights=spectrum.valid)
    spread = np.sqrt(np.average((centres - mean) ** 2, weights=spectrum.valid))
    assert (mean, spread) == pytest.approx((14, 0.34), abs=0.01)


def test_an_impossible_axis_is_refused_by_the_settings_name(daemon):
    cases = [("start", 255.5), ("step", 0), ("step", -1), ("step", 1e-3), ("start", -70_000)]
    for name, value in [*cases, ("bins", 0), ("bins", 65_537), ("start", "low")]:
        reply = daemon.request("set", values={f"spectrum.{name}": value})
        assert f"spectrum.{name}" in reply["error"], reply
    assert daemon.status()["config"]["spectrum"] == {"start": -0.5, "step": 1, "bins": BINS}


def test_every_topic_is_served_at_once_up_to_the_limits(start_daemon, rng):
    daemon = start_daemon({"histogram.window": 0})
    spans = [f"{first}-{last}" for last in range(4) for first in range(last + 1)]
    regions = [f"{rows},{columns}" for rows in spans for columns in spans]
    topics = ["peaks", "points", "map/counts", "map/mean", "map/phasor"]
    topics += [f"sum/{name}" for name in regions[:64]]
    topics += [f"spectrum/{name}" for name in regions[-8:]]
    subscriber = daemon.subscribe(*map(str, rng.permutation(topics)))
    subscriber.socket.subscribe(b"spectrum/all\0")
    daemon.wait_for_line('"spectrum/all".*limit')
    subscriber.socket.subscribe(b"hist/0\0")
    daemon.wait_for(topics_refused=2)

    events = Events.random(rng)
    daemon.send(events.encode())
    results, expected = subscriber.take(len(topics)), histogram(events)
    assert {result.topic for result in results} == set(topics)
    for result in results:
        if result.topic.startswith(("sum/", "spectrum/")):
            assert_array_equal(result.valid, expected.valid[region_of(result.topic)].sum(axis=0))
    assert_array_equal(daemon.get("spectrum/all").valid, expected.valid.sum(axis=0))

    for topic in ("spectrum/all", topics[-1]):
        subscriber.socket.unsubscribe(topic.encode() + b"\0")
    wait_until(lambda: topics[-1] not in daemon.status()["topics"])
    latecomer = daemon.subscribe("spectrum/all")
    daemon.send(header(frame=1))
    assert_array_equal(latecomer.receive().valid, expected.valid.sum(axis=0))


def test_the_new_topics_need_their_exact_names(daemon):
    subscriber = daemon.subscribe("calibration")
    refused = [b"map/count\0", b"map/counts", b"points", b"spectrum/0-4,0-3\0", b"spectrum/\0"]
    for prefix in (b"map/", b"spectrum/", b"p", *refused):
        subscriber.socket.subscribe(prefix)
    daemon.wait_for_line('"map/count".*map/counts')
    assert daemon.wait_for(topics_refused=len(refused))["topics_refused"] == len(refused)
    assert set(daemon.status()["topics"]) == {"calibration", "peaks"}
