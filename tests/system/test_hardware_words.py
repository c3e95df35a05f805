"""The events.* settings read a device's own words, so a front end can forward them untouched."""

import numpy as np
import pytest
from harness import BY_PIXEL, LAYOUTS, LIST, PIXELS, Events, assert_ledger, histogram
from numpy.testing import assert_array_equal

ONE_PIXEL = {"detector.rows": 1, "detector.columns": 1}
RANGE, IGNORED = "events_out_of_range", "events_ignored"

# Settings, the word's type, and where each word belongs among 256 bins: worked out by hand.
FORMATS = {
    "default": (
        {},
        np.uint16,
        {0: "v0", 0xFF: "v255", 0x100: RANGE, 0x7FFF: RANGE, 0x8005: "i5", 0x8100: RANGE},
    ),
    "default, 32 bits": (
        {},
        np.uint32,
        {7: "v7", 0x8007: RANGE, 0x1_0007: RANGE, 0x8000_0007: "i7", 0xFFFF_FFFF: RANGE},
    ),
    "bin_shift": ({"bin_shift": 4}, np.uint16, {0x12F: "v18", 0x8FF0: "i255", 0x1000: RANGE}),
    "bin_bits": ({"bin_bits": 6}, np.uint16, {0x7FC1: "v1", 0xFFFF: "i63"}),
    "flag above the bin": ({"flag_bit": 8}, np.uint16, {0xFE03: "v3", 0x0104: "i4"}),
    "flag below the bin": (
        {"flag_bit": 0, "bin_shift": 8},
        np.uint16,
        {0xFFFE: "v255", 0x8001: "i128"},
    ),
    "flag means valid": ({"flag_means": "valid"}, np.uint16, {0x8009: "v9", 0x000A: "i10"}),
    "no flag": ({"flag_means": "none"}, np.uint16, {0x0009: "v9", 0x8009: RANGE}),
    "no flag, 32 bits": (
        {"flag_means": "none", "bin_shift": 24},
        np.uint32,
        {0xFF00_0000: "v255", 0x0100_0001: "v1"},
    ),
    "a no-fire code": (
        {"ignore_mask": 0xFFFF, "ignore_value": 0xFFFF},
        np.uint16,
        {0xFFFF: IGNORED, 0xFFFE: RANGE, 0: "v0"},
    ),
    "zero is no event": ({"ignore_mask": 0xFF}, np.uint16, {0: IGNORED, 0x8100: IGNORED, 1: "v1"}),
    "a marker in the top bits": (
        {"ignore_mask": 0xC000_0000, "ignore_value": 0xC000_0000},
        np.uint32,
        {0xC000_0001: IGNORED, 0x8000_0001: "i1", 0x4000_0001: RANGE},
    ),
    "reverse": ({"reverse": True}, np.uint16, {0: "v255", 0x80FF: "i0", 0x100: RANGE}),
}


def prefixed(settings):
    return {f"events.{key}": value for key, value in settings.items()}


@pytest.mark.parametrize("settings, dtype, places", FORMATS.values(), ids=FORMATS)
def test_each_word_goes_where_the_settings_say(start_daemon, settings, dtype, places):
    daemon = start_daemon(ONE_PIXEL | prefixed(settings))
    daemon.send(Events.of([list(places)], dtype=dtype).encode())
    counters = daemon.settle()
    snapshot = daemon.snapshot()

    found = [f"v{bin_}" for bin_ in np.repeat(range(256), snapshot.valid[0])]
    found += [f"i{bin_}" for bin_ in np.repeat(range(256), snapshot.invalid[0])]
    found += [RANGE] * counters[RANGE] + [IGNORED] * counters[IGNORED]
    assert sorted(found) == sorted(places.values())


@pytest.mark.parametrize("method", ["global", "shared"])
def test_the_settings_work_together_in_every_layout(start_daemon, rng, method):
    settings = prefixed({"bin_shift": 3, "bin_bits": 9, "flag_bit": 1, "flag_means": "valid"})
    settings |= prefixed({"ignore_mask": 0x6000, "ignore_value": 0x2000, "reverse": True})
    settings |= {"detector.bins": 400, "detector.mask": [2], "histogram.method": method}
    daemon = start_daemon(settings | {"histogram.window": 0})
    expected = histogram(Events.of([[]]), settings)
    cases = [(layout, dtype) for layout in LAYOUTS for dtype in (np.uint16, np.uint32)]
    for frame, (layout, dtype) in enumerate(cases):
        words = rng.integers(0, np.iinfo(dtype).max, (PIXELS, 301), dtype, endpoint=True)
        events = Events.of(words, dtype=dtype)
        expected += histogram(events, settings)
        daemon.send(events.encode(layout, frame=frame))
    assert_ledger(daemon.settle(), expected.ledger)
    expected.assert_counts(daemon.snapshot())


def test_sixteen_bit_words_without_a_flag_reach_the_last_of_65536_bins(start_daemon):
    daemon = start_daemon(ONE_PIXEL | {"detector.bins": 65_536, "events.flag_means": "none"})
    daemon.send(Events.of([np.arange(65_536)]).encode())
    assert_ledger(daemon.settle(), events_binned=65_536)
    assert_array_equal(daemon.snapshot().valid, 1)


def test_a_real_fluorescence_decay_arrives_with_its_channel_totals(start_daemon, data):
    with np.load(data / "bh_spc132.npz") as arrays:
        events = Events(arrays["arr_0"].astype(int), arrays["arr_1"].astype(np.uint16))
    settings = {"detector.bins": 4096, "histogram.window": 0}
    daemon = start_daemon(settings)
    peaks = daemon.subscribe("peaks")
    for frame, piece in enumerate(np.array_split(np.arange(len(events)), 10)):
        daemon.send(events[piece].encode(LIST, frame=frame))

    result = peaks.take(10)[-1]
    totals = {pixel: total for pixel, total in enumerate(result.valid) if total}
    assert totals == {0: 56_499, 1: 23_038, 8: 79_468, 9: 24_652}
    assert_ledger(daemon.settle(), events_binned=len(events))
    histogram(events, settings).assert_counts(daemon.snapshot())


def test_real_becker_hickl_records_are_forwarded_untouched(start_daemon, data):
    overflow = 0xC000_0000
    settings = prefixed({"bin_shift": 16, "bin_bits": 12, "flag_bit": 31, "reverse": True})
    settings |= prefixed({"ignore_mask": overflow, "ignore_value": overflow})
    daemon = start_daemon(ONE_PIXEL | settings | {"detector.bins": 4096})
    peaks = daemon.subscribe("peaks")
    records = np.fromfile(data / "test_noise.spc", "<u4")[1:]
    daemon.send(Events.of([records], dtype=np.uint32).encode(BY_PIXEL))

    result = peaks.receive()
    assert (result.valid[0], result.invalid[0], result.count[0]) == (6114, 1087, 0)
    assert_ledger(daemon.settle(), events_binned=6114 + 1087, events_ignored=18_910)
    listed_times = np.loadtxt(data / "test_noise.asc", usecols=1, dtype=int)
    assert_array_equal(daemon.snapshot().valid[0], np.bincount(listed_times, minlength=4096))
