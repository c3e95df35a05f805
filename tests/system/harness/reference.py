"""The histograms and the ledger, worked out plainly with numpy."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.testing import assert_array_equal

from .events import BINS, COLUMNS, ROWS

LEDGER = (
    "events_binned",
    "events_foreign",
    "events_late",
    "events_dropped",
    "events_duplicate",
    "events_masked",
    "events_ignored",
    "events_out_of_range",
)


@dataclass(eq=False)
class Histograms:
    """Counts as [pixel_count, bins], and where each event belongs in the ledger."""

    valid: np.ndarray
    invalid: np.ndarray
    ledger: Counter

    def __add__(self, other):
        return Histograms(
            self.valid + other.valid, self.invalid + other.invalid, self.ledger + other.ledger
        )

    def assert_counts(self, result):
        """Checks a snapshot or an exposure, bin by bin."""
        assert_array_equal(result.valid, self.valid)
        assert_array_equal(result.invalid, self.invalid)

    def assert_totals(self, peaks):
        """Checks the totals of a `peaks` message."""
        assert_array_equal(peaks.valid, self.valid.sum(axis=1))
        assert_array_equal(peaks.invalid, self.invalid.sum(axis=1))


def histogram(events, settings=None):
    """What a daemon makes of one message's events, given the settings that it was started with."""
    setting = (settings or {}).get
    bins = setting("detector.bins", BINS)
    first = setting("detector.first_pixel", 0)
    detector_pixels = setting("detector.rows", ROWS) * setting("detector.columns", COLUMNS)
    n_pixels = setting("detector.pixel_count", detector_pixels - first)
    mine = range(max(first, events.covers.start), min(first + n_pixels, events.covers.stop))

    word = events.word.astype(np.int64)
    bin_, invalid = _split_words(word, 8 * events.word.itemsize, setting)
    ignore_mask, ignore_value = setting("events.ignore_mask", 0), setting("events.ignore_value", 0)
    reasons = {  # An event goes under the first that applies.
        "events_foreign": (events.pixel < mine.start) | (events.pixel >= mine.stop),
        "events_masked": np.isin(events.pixel, setting("detector.mask", [])),
        "events_ignored": (word & ignore_mask == ignore_value) & (ignore_mask != 0),
        "events_out_of_range": bin_ >= bins,
    }
    ledger = Counter()
    kept = np.ones(len(events), bool)
    for name, applies in reasons.items():
        ledger[name] = int(np.sum(kept & applies))
        kept &= ~applies
    ledger["events_binned"] = int(kept.sum())

    if setting("events.reverse", False):
        bin_ = bins - 1 - bin_
    counts = np.zeros((2, n_pixels, bins), np.int64)
    np.add.at(counts, (invalid[kept], events.pixel[kept] - first, bin_[kept]), 1)
    return Histograms(counts[0], counts[1], ledger)


def _split_words(word, word_bits, setting):
    """Each word's bin, and 1 where it is invalid."""
    shift = setting("events.bin_shift", 0)
    flag_bit = setting("events.flag_bit", word_bits - 1)
    means = setting("events.flag_means", "invalid")
    end = flag_bit if means != "none" and flag_bit > shift else word_bits
    bin_ = word >> shift & (1 << setting("events.bin_bits", end - shift)) - 1
    flag = word >> flag_bit & 1
    return bin_, {"invalid": flag, "valid": 1 - flag, "none": 0 * flag}[means]


def assert_ledger(counters, expected=(), **more):
    """Checks the counters that are named, and that the ledger's other entries are zero."""
    wanted = dict.fromkeys(LEDGER, 0) | dict(expected) | more
    assert {name: counters[name] for name in wanted} == wanted
