"""On a GPU, results are exact when large messages come well before their frame is complete.

That is when the daemon preloads, given two or more streams. No output shows whether it did, so
these tests cannot either: tests/unit/test_assembly_threads.c shows that the pieces are handed out,
and tests/backend/test_histograms.c that the GPU takes them.
"""

import pytest
from harness import Events, histogram

LEFT, RIGHT = range(8), range(8, 16)
PER_PIXEL = 60_000  # Nearly 1 MB for half of the pixels.
ROOMY = {"frames.slot_mib": 2, "frames.timeout_ms": 10_000}

pytestmark = pytest.mark.parametrize("backend", ["cuda"], indirect=True)


def halves(rng):
    return [Events.random(rng, covers=side, per_pixel=PER_PIXEL) for side in (LEFT, RIGHT)]


@pytest.mark.parametrize("streams", [1, 2])
def test_a_snapshot_shows_the_last_frame_while_the_next_comes_in(
    start_daemon, backend, rng, streams
):
    daemon = start_daemon(ROOMY | {"compute.backend": backend, "compute.streams": streams})
    peaks = daemon.subscribe("peaks")
    before = None
    for frame in range(4):
        left, right = halves(rng)
        daemon.send(left.encode(frame=frame))
        daemon.wait_for_sent()
        if before:
            before.assert_counts(daemon.snapshot())
        daemon.send(right.encode(frame=frame))
        before = histogram(left + right)
        before.assert_totals(peaks.receive())


def test_frames_that_overlap_and_a_window_that_changes_under_them(start_daemon, backend, rng):
    daemon = start_daemon(ROOMY | {"compute.backend": backend, "compute.streams": 2})
    peaks = daemon.subscribe("peaks")
    frames = [halves(rng) for _ in range(4)]
    for frame in (1, 0, 2, 3):
        daemon.send(frames[frame][0].encode(frame=frame))
        daemon.wait_for_sent()
    daemon.set({"histogram.window": 2})
    wholes = [histogram(left + right) for left, right in frames]
    for frame, (_, right) in enumerate(frames):
        daemon.send(right.encode(frame=frame))
        expected = wholes[frame] + wholes[frame - 1] if frame else wholes[0]
        expected.assert_totals(peaks.receive())
        expected.assert_counts(daemon.snapshot())
