"""Pixel numbers are detector-wide; a daemon bins those that are its own and not masked."""

import numpy as np
import pytest
from harness import (
    LAYOUTS,
    LIST,
    MASKED,
    MORE,
    PIXELS,
    Events,
    assert_ledger,
    cube_histograms,
    header,
    histogram,
)
from numpy.testing import assert_array_equal

SHARE = {"detector.first_pixel": 5, "detector.pixel_count": 6}


@pytest.mark.parametrize("method", ["global", "shared"])
@pytest.mark.parametrize(
    "settings",
    [{"detector.mask": [0, 7, 8, 15]}, SHARE, SHARE | {"detector.mask": [1, 6]}],
    ids=["mask", "share", "both"],
)
def test_only_its_own_unmasked_pixels_are_binned(start_daemon, rng, settings, method):
    daemon = start_daemon(settings | {"histogram.method": method, "histogram.window": 0})
    expected = histogram(Events.of([[]]), settings)
    for frame, layout in enumerate(LAYOUTS):
        events = Events.random(rng, range(PIXELS + 3), bins=300)
        daemon.send(*(module.encode(layout, frame=frame) for module in events.modules(7)))
        expected += histogram(events, settings)
    assert_ledger(daemon.settle(), expected.ledger, frames_published=4, frames_incomplete=0)
    expected.assert_counts(daemon.snapshot())


def test_masked_pixels_are_flagged_and_not_awaited(start_daemon, rng):
    daemon = start_daemon({"detector.mask": [0, 14, 15], "frames.timeout_ms": 60_000})
    peaks = daemon.subscribe("peaks")
    daemon.send(Events.returns(rng, [100] * 14).encode())
    result = peaks.receive()
    masked = np.isin(range(PIXELS), [0, 14, 15])
    assert result.complete
    assert_array_equal(result.flags, MASKED * masked)
    assert_array_equal(result.frames_present, ~masked)
    assert_array_equal(result.count, ~masked)


def test_a_list_entry_outside_its_messages_range_is_foreign(daemon):
    pixel = np.array([3, 4, 7, 8, PIXELS, 2**32 - 1])
    events = Events(pixel, np.full(len(pixel), 9, np.uint16), range(4, 8))
    daemon.send(events.encode(LIST, flags=MORE), header(part=1, first_pixel=4, pixel_count=4))
    daemon.send(header(pixel_count=4), header(first_pixel=8, pixel_count=8))
    assert_ledger(daemon.settle(), events_binned=2, events_foreign=4, frames_incomplete=0)
    assert np.flatnonzero(daemon.snapshot().valid[:, 9]).tolist() == [4, 7]
    daemon.wait_for_line("events_foreign")


def test_pixel_numbers_do_not_wrap(daemon, rng):
    wrapping = header(first_pixel=2**32 - 2, pixel_count=4, event_count=4) + bytes(8)
    events = Events.random(rng)
    daemon.send(wrapping, events.encode(LIST, pixel_count=2**32 - 1))
    assert daemon.settle()["events_binned"] == len(events)
    histogram(events).assert_counts(daemon.snapshot())


def test_an_event_goes_under_the_first_reason_that_applies(start_daemon):
    ignored, out_of_range = 0x7FFF, 0x7FFE
    settings = {"events.ignore_mask": 0xFFFF, "events.ignore_value": ignored}
    daemon = start_daemon(SHARE | settings | {"detector.mask": [4, 5]})
    # Pixel 4 is foreign, 5 is masked and 6 is neither.
    events = Events.of([[ignored, out_of_range, 1]] * 3, first_pixel=4)
    daemon.send(events.encode(), events.encode(), header(first_pixel=7, pixel_count=4))
    daemon.settle()
    daemon.send(events.encode())
    assert_ledger(
        daemon.settle(),
        events_foreign=9,
        events_late=6,
        events_duplicate=6,
        events_masked=3,
        events_ignored=1,
        events_out_of_range=1,
        events_binned=1,
    )


def test_a_shares_topics_use_detector_wide_numbers(start_daemon, rng):
    daemon = start_daemon(SHARE)
    subscribers = [daemon.subscribe(topic) for topic in ("peaks", "hist/6", "sum/0-2,2-3", "cube")]
    events = Events.random(rng)
    daemon.send(events.encode())

    peaks, pixel, region, cube = (subscriber.receive() for subscriber in subscribers)
    whole = histogram(events)
    assert (peaks.rows, peaks.columns, peaks.first_pixel, peaks.pixel_count) == (4, 4, 5, 6)
    histogram(events, SHARE).assert_totals(peaks)
    assert_array_equal(pixel.valid, whole.valid[6])
    assert_array_equal(region.valid, whole.valid[[6, 7, 10]].sum(axis=0))
    assert_array_equal(cube_histograms(cube)[0], whole.valid[5:11])


def test_shares_together_equal_one_daemon_bit_for_bit(start_daemon, rng):
    events = Events.returns(rng, rng.uniform(20, 230, (PIXELS, 2))) + Events.random(rng)
    results = []
    for share in ({}, {"detector.pixel_count": 7}, {"detector.first_pixel": 7}):
        daemon = start_daemon(share)
        peaks = daemon.subscribe("peaks")
        daemon.send(events.encode())
        results.append(peaks.receive())

    whole, low, high = results
    assert whole.count.all()
    for key in (key for key, value in whole.items() if isinstance(value, np.ndarray)):
        assert low[key].tobytes() + high[key].tobytes() == whole[key].tobytes(), key
