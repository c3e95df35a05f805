"""peaks.pool and peaks.periodic, set live, with each layout and kind of sum."""

import numpy as np
import pytest
from harness import BINS, COLUMNS, LAYOUTS, PIXELS, ROWS, Events
from numpy.testing import assert_allclose, assert_array_equal

PHOTONS = 400
SUMS = {
    "frames": {},
    "shared atomics": {"histogram.method": "shared"},
    "unbounded": {"histogram.window": 0},
    "sliding": {"histogram.window": 2},
    "block": {"histogram.window": 2, "histogram.mode": "block"},
}
FRAMES_SUMMED = {"unbounded": [1, 2, 3], "sliding": [1, 2, 2], "block": [1, 2, 1]}


def pooled_pixels(side, present):
    """How many of the pixels that are present lie in the square around each."""
    row, column = np.divmod(np.arange(PIXELS), COLUMNS)
    apart = np.maximum(np.abs(row - row[:, None]), np.abs(column - column[:, None]))
    return (apart <= side // 2) @ present.astype(int)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", SUMS)
def test_both_are_live_and_leave_the_totals_alone(start_daemon, backend, rng, kind, layout):
    daemon = start_daemon(SUMS[kind] | {"compute.backend": backend})
    peaks = daemon.subscribe("peaks")
    changes = [(1, True), (3, True), (1, False)]
    for frame, (side, periodic) in enumerate(changes):
        daemon.set({"peaks.pool": side, "peaks.periodic": periodic})
        events = Events.of(np.rint(rng.normal(0, 3, (PIXELS, PHOTONS))) % BINS)
        daemon.send(events.encode(layout, frame=frame))
        result = peaks.receive()
        own = PHOTONS * FRAMES_SUMMED.get(kind, [1, 1, 1])[frame]
        assert_array_equal(result.valid, own)
        assert_array_equal(result.count, 1 if periodic else 2)
        if periodic:
            assert_allclose((result.position[:, 0] + 100) % BINS, 100, atol=0.7)
            assert_allclose(result.counts[:, 0], own * pooled_pixels(side, np.ones(PIXELS)), 0.02)


@pytest.mark.parametrize("side", [3, 5, 9])
def test_a_pool_takes_the_daemons_own_unmasked_pixels(start_daemon, backend, rng, side):
    share, masked = np.arange(2, 13), 6
    settings = {"detector.first_pixel": 2, "detector.pixel_count": 11, "detector.mask": [masked]}
    daemon = start_daemon(settings | {"peaks.pool": side, "compute.backend": backend})
    peaks = daemon.subscribe("peaks")
    daemon.send(Events.returns(rng, [100] * PIXELS, PHOTONS).encode())
    result = peaks.receive()
    present = np.isin(range(PIXELS), share[share != masked])
    expected = np.where(present, PHOTONS * pooled_pixels(side, present), np.nan)
    assert_allclose(result.counts[:, 0], expected[share], rtol=0.02)
    assert_array_equal(result.valid, PHOTONS * present[share])


def test_a_pool_finds_a_surface_that_is_too_faint_for_one_pixel(start_daemon, backend, rng):
    daemon = start_daemon({"histogram.window": 0, "compute.backend": backend})
    peaks = daemon.subscribe("peaks")
    faint = Events.random(rng, per_pixel=30) + Events.returns(rng, [100] * PIXELS, photons=5)
    daemon.send(faint.encode(frame=0))
    assert peaks.receive().count.sum() < ROWS
    daemon.set({"peaks.pool": 5})
    daemon.send(faint[:0].encode(frame=1))
    assert_allclose(peaks.receive().position[:, 0], 100, atol=2)


def test_the_ends_that_are_joined_are_the_gates(start_daemon, backend, rng):
    gate = {"peaks.first_bin": 50, "peaks.last_bin": 199, "peaks.periodic": True}
    daemon = start_daemon(gate | {"compute.backend": backend})
    peaks = daemon.subscribe("peaks")
    on_seam = Events.of(50 + np.rint(rng.normal(-2, 3, (PIXELS, PHOTONS))) % 150)
    daemon.send((on_seam + Events.returns(rng, [20] * PIXELS)).encode())
    result = peaks.receive()
    assert_array_equal(result.count, 1)
    assert_allclose(result.position[:, 0], 198, atol=0.7)


@pytest.mark.parametrize("side", [0, 2, 8, 11])
def test_a_pool_with_no_middle_or_too_many_pixels_is_refused(daemon, side):
    reply = daemon.request("set", values={"peaks.pool": side})
    assert not reply["ok"]
    assert "peaks.pool" in reply["error"]
