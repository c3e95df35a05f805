"""Events are binned exactly, in any layout and on any detector; a bad message costs only itself."""

import struct

import numpy as np
import pytest
from harness import (
    BY_PIXEL,
    BY_SHOT,
    COUNTED,
    LAYOUTS,
    LIST,
    MORE,
    PIXELS,
    Events,
    assert_ledger,
    header,
    histogram,
)

METHODS = ("global", "shared")
WORDS = bytes(2 * PIXELS)


def counted(*counts):
    return struct.pack(f"<{len(counts)}I", *counts)


MALFORMED = {
    "empty": b"",
    "cut inside the header": header()[:63],
    "two ZeroMQ parts": [header(event_count=PIXELS), WORDS],
    "a good message with a second part": [header(), b""],
    "two good messages as parts": [header(), header()],
    "magic": header(magic=b"pxhe"),
    "version 0": header(version=0),
    "version 2": header(version=2),
    "version big-endian": header(version=256),
    "header_bytes 48": header(header_bytes=48, event_count=8, pixel_count=8),
    "header_bytes 72": header(header_bytes=72),
    "header_bytes past the end": header(header_bytes=128)[:64],
    "layout 4": header(layout=4),
    "word_bytes 0": header(word_bytes=0),
    "word_bytes 1": header(word_bytes=1, event_count=2 * PIXELS) + WORDS,
    "word_bytes 8": header(word_bytes=8, event_count=4, pixel_count=4) + WORDS,
    "no pixels": header(pixel_count=0),
    "no pixels in a list": header(pixel_count=0, layout=LIST),
    "a byte short": header(event_count=PIXELS) + WORDS[1:],
    "a byte over": header(event_count=PIXELS) + WORDS + b"\0",
    "unequal chunks": header(event_count=PIXELS, pixel_count=3) + WORDS,
    "part of a shot": header(event_count=PIXELS, pixel_count=3, layout=BY_SHOT) + WORDS,
    "no table of counts": header(event_count=PIXELS, layout=COUNTED) + WORDS,
    "no table of pixels": header(event_count=PIXELS, layout=LIST) + WORDS,
    "counts too low": header(event_count=16, pixel_count=2, layout=COUNTED) + counted(8, 7) + WORDS,
    "counts that wrap": (
        header(event_count=16, pixel_count=2, layout=COUNTED) + counted(2**32 - 1, 17) + WORDS
    ),
    "a payload size that wraps": header(event_count=2**31, pixel_count=1),
    "a table size that wraps": header(pixel_count=2**30, layout=COUNTED),
}


def test_a_malformed_message_costs_only_itself(daemon, rng):
    peaks = daemon.subscribe("peaks")
    events = Events.random(rng)
    before, after = events.modules(8)
    for frame, (fault, message) in enumerate(MALFORMED.items()):
        daemon.send(before.encode(frame=frame), message, after.encode(frame=frame))
        result = peaks.receive()
        assert (result.frame, result.complete) == (frame, True), fault
        histogram(events).assert_totals(result)
        counters = daemon.settle()
        assert counters["messages_malformed"] == frame + 1, fault
        assert counters["events_received"] == counters["events_binned"] == (frame + 1) * len(events)
    assert counters["connections_lost"] == 0
    daemon.wait_for_line("messages_malformed")
    assert 1 <= daemon.log.count("messages_malformed") < len(MALFORMED)


def test_room_for_later_versions_is_skipped(daemon, rng):
    events = Events.random(rng)
    reserved_set = bytearray(events.encode(frame=0))
    reserved_set[50:64] = b"\xff" * 14
    messages = [bytes(reserved_set), events.encode(frame=1, flags=0xFFFC)]
    messages += [events.encode(LIST, frame=2, header_bytes=80)]
    messages += [events.encode(frame=3, header_bytes=65_520)]
    for frame, message in enumerate(messages):
        daemon.send(message)
        assert daemon.settle()["frames_published"] == frame + 1
        snapshot = daemon.snapshot()
        assert snapshot.complete and not snapshot.last
        histogram(events).assert_counts(snapshot)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "rows, columns, bins",
    [(1, 1, 16), (3, 7, 512), (21, 1, 1001), (2, 3, 8192), (1, 5, 65_536), (33, 35, 17)],
)
def test_every_layout_and_word_size_is_binned_exactly(
    start_daemon, rng, rows, columns, bins, method
):
    shape = {"detector.rows": rows, "detector.columns": columns, "detector.bins": bins}
    daemon = start_daemon(shape | {"histogram.method": method})
    peaks = daemon.subscribe("peaks")
    pixels = range(rows * columns)
    ledger = histogram(Events.of([[]]), shape).ledger
    cases = [(layout, dtype) for layout in LAYOUTS for dtype in (np.uint16, np.uint32)]
    for frame, (layout, dtype) in enumerate(cases):
        per_pixel = 37 if layout in (BY_PIXEL, BY_SHOT) else rng.integers(0, 75, len(pixels))
        top = min(bins + 3, 2 ** (8 * np.dtype(dtype).itemsize - 1))
        events = Events.random(rng, pixels, per_pixel, top, dtype)
        events = events[rng.permutation(len(events))]
        expected = histogram(events, shape)
        ledger += expected.ledger

        daemon.send(events.encode(layout, frame=frame))
        expected.assert_totals(peaks.receive())
        assert_ledger(daemon.settle(), ledger)
        expected.assert_counts(daemon.snapshot())


def widened(events):
    word = events.word.astype(np.uint32)
    return Events(events.pixel, word & 0x7FFF | word >> 15 << 31, events.covers)


def in_parts(rng, events, frame):
    """The events shuffled into one to four parts, each in a layout and word size of its own."""
    pieces = np.array_split(rng.permutation(len(events)), rng.integers(1, 5))
    for part, piece in enumerate(pieces):
        own = widened(events[piece]) if rng.integers(2) else events[piece]
        flags = MORE if part < len(pieces) - 1 else 0
        yield own.encode(rng.choice([COUNTED, LIST]), frame=frame, part=part, flags=flags)


def published_bits(daemon, rng, frames, way):
    subscriber = daemon.subscribe("peaks", "sum/all")
    for frame, events in enumerate(frames):
        if way in LAYOUTS:
            daemon.send(events.encode(way, frame=frame))
            continue
        for index, module in enumerate(events.modules(way["module"])):
            daemon.send(*in_parts(rng, module, frame), lane=index % len(daemon.ingest))
    results = sorted(subscriber.take(2 * len(frames)), key=lambda own: (own.frame, own.topic))
    daemon.settle()
    assert all(result.count.all() for result in results if result.topic == "peaks")
    return [
        {key: value.tobytes() for key, value in result.items() if isinstance(value, np.ndarray)}
        for result in [*results, daemon.snapshot()]
    ]


@pytest.mark.parametrize("window", [1, 3])
def test_results_are_the_same_bits_however_events_are_sent(start_daemon, rng, window):
    positions = rng.uniform(20, 230, (PIXELS, 2))
    frames = [Events.returns(rng, positions, 60) + Events.random(rng) for _ in range(6)]

    def bits(way, method, streams, lanes=1):
        settings = {"histogram.window": window, "histogram.method": method}
        settings |= {"compute.streams": streams, "compute.threads": streams}
        daemon = start_daemon(settings, lanes=lanes)
        found = published_bits(daemon, rng, frames, way)
        daemon.stop()
        return found

    plain = bits(BY_PIXEL, "global", streams=1)
    assert bits(BY_PIXEL, "shared", streams=4) == plain
    assert bits(BY_SHOT, "shared", streams=2) == plain
    assert bits({"module": 1}, "global", streams=7, lanes=3) == plain
    assert bits({"module": 5}, "shared", streams=3, lanes=2) == plain


@pytest.mark.parametrize("method", METHODS)
def test_no_count_wraps_at_sixteen_bits(start_daemon, method):
    daemon = start_daemon({"detector.rows": 1, "detector.columns": 2, "histogram.method": method})
    peaks = daemon.subscribe("peaks")
    cases = [(BY_PIXEL, 65_535, 1), (BY_PIXEL, 65_536, 1), (COUNTED, 70_000, 1)]
    cases += [(BY_SHOT, 70_000, 1), (LIST, 70_000, 1), (BY_PIXEL, 30_000, 3), (LIST, 100, 1)]
    for frame, (layout, n_events, n_parts) in enumerate(cases):
        events = Events.of([[100] * n_events, [0x8000 | 100] * n_events])
        for part in range(n_parts):
            flags = MORE if part < n_parts - 1 else 0
            daemon.send(events.encode(layout, frame=frame, part=part, flags=flags))

        total = n_events * n_parts
        result = peaks.receive()
        assert (result.valid.tolist(), result.invalid.tolist()) == ([total, 0], [0, total])
        assert result.counts[0, 0] == pytest.approx(total, rel=0.05)
        daemon.settle()
        snapshot = daemon.snapshot()
        assert snapshot.valid[0, 100] == snapshot.invalid[1, 100] == total
        assert snapshot.valid.sum() == snapshot.invalid.sum() == total


def test_a_frame_may_come_as_thousands_of_small_messages(start_daemon, rng):
    settings = {"detector.rows": 64, "detector.columns": 64, "detector.bins": 16}
    daemon = start_daemon(settings | {"ingest.queue": 1000})
    events = Events.random(rng, range(4096), per_pixel=3, bins=16)
    words = events.word.reshape(4096, 3)
    for pixel in rng.permutation(4096):
        daemon.send(header(first_pixel=pixel, pixel_count=1, event_count=3) + words[pixel].data)
    assert_ledger(daemon.settle(), events_binned=len(events), frames_incomplete=0)
    histogram(events, settings).assert_counts(daemon.snapshot())
