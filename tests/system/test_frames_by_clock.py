"""With the clock cut, pixels run free and each chunk joins the frame that is open."""

import time

import numpy as np
from harness import (
    BY_PIXEL,
    LAST,
    MASKED,
    MISSING,
    MORE,
    NO_CHUNK,
    PIXELS,
    Events,
    assert_ledger,
    histogram,
)
from numpy.testing import assert_array_equal

CLOCK = {"frames.cut": "clock"}
# The first frame outlasts the test, so all that is sent joins it, and a stop publishes it.
SLOW_CLOCK = CLOCK | {"frames.rate": 0.05}


def chunk(rng, pixel, n_events=10):
    return Events.random(rng, range(pixel, pixel + 1), n_events)


def final_frame(daemon, peaks):
    daemon.wait_for_sent()
    daemon.stop()
    return peaks.receive()


def test_a_pixel_may_have_several_chunks_in_a_frame_or_none(start_daemon, rng):
    daemon = start_daemon(SLOW_CLOCK | {"detector.mask": [15]})
    peaks = daemon.subscribe("peaks")
    sent = Events.of([[]])
    for pixel, counters in {0: [0], 1: [500, 501, 502], 7: [2**40, 2**40 + 1]}.items():
        for counter in counters:
            events = chunk(rng, pixel)
            daemon.send(events.encode(frame=counter))
            sent += events

    result = final_frame(daemon, peaks)
    assert (result.frame, result.complete) == (0, True)
    histogram(sent).assert_totals(result)
    assert result.flags.tolist() == [0, 0, *[NO_CHUNK] * 5, 0, *[NO_CHUNK] * 7, MASKED]


def test_a_repeated_chunk_is_a_duplicate_and_any_other_break_is_flagged(start_daemon, rng):
    # Each pixel's (chunk counter, part, flags) in turn; how many are binned; its flags.
    pixels = [
        ([(4, 0, 0), (5, 0, 0)], 2, 0),
        ([(4, 0, MORE), (4, 1, 0), (5, 0, 0)], 3, 0),
        ([(4, 0, 0), (4, 0, 0), (5, 0, 0)], 2, 0),
        ([(4, 0, MORE), (4, 0, MORE), (4, 1, 0)], 2, 0),
        ([(4, 0, 0), (6, 0, 0)], 2, MISSING),
        ([(4, 0, 0), (5, 0, 0), (4, 0, 0)], 3, MISSING),
        ([(4, 0, MORE), (4, 2, 0)], 2, MISSING),
        ([(4, 0, MORE), (5, 0, 0)], 2, MISSING),
        ([(4, 0, 0), (5, 1, 0)], 2, MISSING),
    ]
    daemon = start_daemon(SLOW_CLOCK)
    peaks = daemon.subscribe("peaks")
    for pixel, (messages, _, _) in enumerate(pixels):
        for counter, part, flags in messages:
            daemon.send(chunk(rng, pixel).encode(frame=counter, part=part, flags=flags))

    result = final_frame(daemon, peaks)
    found = zip((result.valid + result.invalid) // 10, result.flags, strict=True)
    assert list(found)[: len(pixels)] == [(binned, flags) for _, binned, flags in pixels]
    assert result.complete is False


def test_a_chunk_counter_is_followed_from_frame_to_frame(start_daemon, rng):
    daemon = start_daemon(CLOCK)
    peaks = daemon.subscribe("peaks")
    events = chunk(rng, 3)
    flags = []
    for counters in ([0], [0, 1], [3], [4]):
        daemon.send(*(events.encode(frame=counter) for counter in counters))
        flags.append(peaks.until(lambda result: result.valid[3])[-1].flags[3])
    assert flags == [0, 0, MISSING, 0]
    assert_ledger(daemon.settle(), events_binned=40, events_duplicate=10, frames_incomplete=1)


def test_frame_numbers_follow_the_clock_and_empty_frames_are_not_published(start_daemon, rng):
    rate = 50
    daemon = start_daemon(CLOCK | {"frames.rate": rate})
    peaks = daemon.subscribe("peaks")
    start = time.monotonic()
    daemon.send(chunk(rng, 0).encode(frame=70))
    assert peaks.receive().frame == 0
    assert peaks.poll(10 / rate) is None

    daemon.send(chunk(rng, 0).encode(frame=71))
    result = peaks.receive()
    assert result.sequence == 1
    assert 10 <= result.frame <= (time.monotonic() - start) * rate
    assert_ledger(daemon.settle(), events_binned=20, frames_published=2)


def test_each_run_is_numbered_from_zero(start_daemon, rng):
    daemon = start_daemon(CLOCK | {"histogram.window": 0})
    peaks = daemon.subscribe("peaks")
    events = chunk(rng, 0)
    for run in (5, 6):
        daemon.send(events.encode(run=run, frame=0))
        first = peaks.receive()
        assert (first.run, first.frame, first.frames, first.last) == (run, 0, 1, False)
        daemon.send(events.encode(run=run, frame=1, flags=LAST))
        second = peaks.receive()
        assert (second.run, second.frames, second.last) == (run, 2, True)
        assert first.complete and second.complete


def test_a_full_slot_closes_a_frame_early_and_loses_nothing(start_daemon, rng):
    daemon = start_daemon(SLOW_CLOCK)
    peaks = daemon.subscribe("peaks")
    events = chunk(rng, 0, 200_000)  # Two fit in a slot.
    daemon.send(*(events.encode(frame=counter) for counter in range(5)))

    results = [*peaks.take(2), final_frame(daemon, peaks)]
    assert [result.frame for result in results] == [0, 1, 2]
    assert [(own.valid[0] + own.invalid[0]) / len(events) for own in results] == [2, 2, 1]
    assert all(result.complete for result in results)


def test_pixels_that_each_send_chunks_at_their_own_rate_add_up_exactly(start_daemon, rng):
    daemon = start_daemon(CLOCK | {"histogram.window": 0, "ingest.queue": 1000}, lanes=2)
    rates = np.geomspace(1, 50, PIXELS)
    order = rng.choice(PIXELS, 1500, p=rates / rates.sum())
    chunks = [chunk(rng, pixel, 1000) for pixel in range(PIXELS)]
    n_chunks = np.zeros(PIXELS, int)
    for pixel in order:
        daemon.send(chunks[pixel].encode(BY_PIXEL, frame=n_chunks[pixel]), lane=pixel % 2)
        n_chunks[pixel] += 1

    assert_ledger(daemon.settle(), events_binned=1000 * len(order), frames_incomplete=0)
    once, snapshot = histogram(sum(chunks[1:], chunks[0])), daemon.snapshot()
    assert_array_equal(snapshot.valid, once.valid * n_chunks[:, None])
    assert_array_equal(snapshot.invalid, once.invalid * n_chunks[:, None])
