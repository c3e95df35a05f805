"""The EPICS bridge's choice of sums, on results that a real daemon gives only by chance."""

import pytest
from pixhist.epics._pickers import BlockPicker, FramePicker

MS = 10**6


def result(frame, frames, first_frame=None, lead_ms=0):
    """Frame k comes at 10 k ms, and its result goes out 1 ms later."""
    return {
        "run": 0,
        "sequence": frame,
        "frame": frame,
        "frames": frames,
        "first_frame": frame - frames + 1 if first_frame is None else first_frame,
        "received_ns": (10 * frame + lead_ms) * MS,
        "latency_ns": MS,
    }


def images_of_a_sliding_window(picker, frames, **options):
    return [k for k in frames if picker.is_image(result(k, 3, **options), (10 * k + 1) * MS)]


@pytest.mark.parametrize("lead_ms", [0, 3_600_000])
def test_frames_are_fresh_by_the_bridges_clock(lead_ms):
    picker = FramePicker(3, 0, 45 * MS)
    assert images_of_a_sliding_window(picker, range(2, 14), lead_ms=lead_ms) == [7, 10, 13]


def test_a_result_that_was_lost_does_not_count_as_fresh():
    assert images_of_a_sliding_window(FramePicker(3, 0, 45 * MS), [2, 5, 6, 9]) == [9]


def test_a_fetched_sum_counts_once_and_only_if_its_start_was_fresh():
    fetched = result(7, 3) | {"sequence": None}
    assert not FramePicker(3, 0, 45 * MS).is_image(fetched, 99 * MS)
    for start_ms, is_image in [(45, True), (55, False)]:
        picker = FramePicker(3, 0, start_ms * MS)
        assert not any(picker.is_image(result(k, k - 4), 99 * MS) for k in (5, 6))
        assert picker.is_image(fetched, 99 * MS) == is_image
        assert images_of_a_sliding_window(picker, range(7, 11)) == [10 if is_image else 8]


def test_the_period_spaces_the_images():
    assert images_of_a_sliding_window(FramePicker(3, 95 * MS, 5 * MS), range(30)) == [3, 13, 23]
    picker = BlockPicker(2, 95 * MS)
    assert [k for k in range(1, 30, 2) if picker.is_image(result(k, 2))] == [1, 11, 21]
    assert not picker.has_failed


def test_a_spoilt_sum_is_reset_once():
    picker = FramePicker(3, 0, 5 * MS)
    outcomes = [
        (picker.is_image(each, each["received_ns"] + MS), picker.needs_reset(each))
        for each in (result(0, 1), result(1, 2), result(2, 3), result(3, 1), result(6, 4))
    ]
    assert outcomes == [(False, needs) for needs in (True, False, False, False, True)]


@pytest.mark.parametrize("second", [result(2, 2, first_frame=0), result(20, 1)])
def test_blocks_are_given_up_if_the_first_is_short(second):
    picker = BlockPicker(4, 0)
    assert not picker.is_image(result(0, 1)) and not picker.has_failed
    assert not picker.is_image(second) and picker.has_failed
