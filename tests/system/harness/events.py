"""Events, and the messages that carry them in each layout."""

import struct
from dataclasses import dataclass, replace

import numpy as np

# The detector that tests get unless they ask for another.
ROWS, COLUMNS, BINS = 4, 4, 256
PIXELS = ROWS * COLUMNS

BY_PIXEL, COUNTED, BY_SHOT, LIST = LAYOUTS = range(4)
MORE, LAST = 1, 2


def header(
    *,
    magic=b"PXHE",
    version=1,
    header_bytes=64,
    run=0,
    frame=0,
    time_ns=0,
    first_pixel=0,
    pixel_count=PIXELS,
    event_count=0,
    layout=BY_PIXEL,
    word_bytes=2,
    flags=0,
    part=0,
):
    """Packs the fields unchecked, so that it makes bad headers too."""
    packed = struct.pack(
        "<4sHHQQQIIIBBHH14x",
        *(magic, version, header_bytes, run, frame, time_ns),
        *(first_pixel, pixel_count, event_count, layout, word_bytes, flags, part),
    )
    return packed.ljust(header_bytes, b"\xee")


@dataclass(frozen=True, eq=False)
class Events:
    """Each event's pixel and word (uint16 or uint32), and the range of pixels that they cover."""

    pixel: np.ndarray
    word: np.ndarray
    covers: range = range(PIXELS)

    @classmethod
    def of(cls, words, first_pixel=0, dtype=np.uint16):
        """From one list of words for each pixel in turn. The lists may differ in length."""
        covers = range(first_pixel, first_pixel + len(words))
        pixel = np.repeat(covers, [len(own) for own in words])
        return cls(pixel, np.concatenate([np.asarray(own, dtype) for own in words]), covers)

    @classmethod
    def random(cls, rng, covers=range(PIXELS), per_pixel=40, bins=BINS, dtype=np.uint16):
        """Flat noise, a fifth of it invalid. `per_pixel` is one count for all, or one for each."""
        pixel = np.repeat(covers, per_pixel)
        invalid = (rng.random(len(pixel)) < 0.2).astype(dtype)
        word = rng.integers(0, bins, len(pixel), dtype) | invalid << (8 * invalid.itemsize - 1)
        return cls(pixel, word, covers)

    @classmethod
    def returns(cls, rng, positions, photons=200, sigma=2.0, first_pixel=0):
        """Valid events in Gaussian pulses at `positions`, which has a row for each pixel."""
        centres = np.repeat(np.reshape(positions, (len(positions), -1)), photons, axis=1)
        return cls.of(np.rint(rng.normal(centres, sigma)), first_pixel)

    def __len__(self):
        return len(self.word)

    def __add__(self, other):
        start = min(self.covers.start, other.covers.start)
        stop = max(self.covers.stop, other.covers.stop)
        return Events(
            np.concatenate([self.pixel, other.pixel]),
            np.concatenate([self.word, other.word]),
            range(start, stop),
        )

    def __getitem__(self, index):
        """Some of the events, still covering the same pixels."""
        return replace(self, pixel=self.pixel[index], word=self.word[index])

    def within(self, covers):
        """The events of a range of pixels, covering just those."""
        inside = (self.pixel >= covers.start) & (self.pixel < covers.stop)
        return replace(self[inside], covers=covers)

    def modules(self, size):
        """Splits the events by ranges of `size` pixels; the last may be smaller."""
        starts = range(0, len(self.covers), size)
        return [self.within(self.covers[start : start + size]) for start in starts]

    def encode(self, layout=COUNTED, **fields):
        """One message. The fields are header()'s: frame, run, flags, part, time_ns ..."""
        own = {
            "first_pixel": self.covers.start,
            "pixel_count": len(self.covers),
            "event_count": len(self),
            "word_bytes": self.word.itemsize,
        }
        return header(layout=layout, **own | fields) + self._payload(layout)

    def _payload(self, layout):
        if layout == LIST:
            return self.pixel.astype("<u4").tobytes() + self.word.tobytes()
        counts = np.bincount(self.pixel - self.covers.start, minlength=len(self.covers))
        words = self.word[np.argsort(self.pixel, kind="stable")]
        if layout == COUNTED:
            return counts.astype("<u4").tobytes() + words.tobytes()
        assert counts.min() == counts.max(), "this layout needs equal chunks"
        rows = words.reshape(len(counts), counts[0])
        return (rows.T if layout == BY_SHOT else rows).tobytes()
