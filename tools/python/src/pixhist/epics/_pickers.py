"""Two ways to pick the sums that hold exactly N frames from after a trigger. Pure logic.

Each is given the results in turn, and puts no frame in two images. `period_ns` is the least time
from one image to the next.
"""

from .._wire import Fields


class BlockPicker:
    """For the daemon's blocks of N frame numbers, from a reset that no older frame has followed.

    It needs only each block's last result, which the daemon sends however it thins the others.
    """

    def __init__(self, n_frames: int, period_ns: int) -> None:
        self.has_failed = False  # The first block was short, as all may be if numbers have gaps.
        self._n_frames = n_frames
        self._period_ns = period_ns
        self._first_block: tuple[int, int] | None = None
        self._due_ns = 0

    def is_image(self, result: Fields) -> bool:
        if result["frames"] == self._n_frames and result["received_ns"] >= self._due_ns:
            self._due_ns = result["received_ns"] + self._period_ns
            return True
        block = result["run"], result["first_frame"]
        self._first_block = self._first_block or block
        has_gap = result["frame"] - result["first_frame"] >= result["frames"]
        self.has_failed = not self._due_ns and (has_gap or block != self._first_block)
        return False


class FramePicker:
    """For a sliding window of N frames or a sum without bound, and the result of every frame.

    A frame is *fresh* if its first message came after `start_ns`, in Unix time on the bridge's
    host. A sum is an image if it has N frames and the latest N were fresh. They are counted by the
    results' `sequence`, as their own numbers may have gaps or start again. A result that
    was fetched has none, and counts only if it continues a sum that is known to be fresh.
    """

    def __init__(self, n_frames: int, period_ns: int, start_ns: int) -> None:
        self.progress = 0  # The frames so far of the next image.
        self._n_frames = n_frames
        self._period_ns = period_ns
        self._start_ns = self._began_ns = start_ns
        self._clock_lead_ns = 0
        self._first_fresh: int | None = None
        self._fresh_sum: tuple[int, int] | None = None  # Its run and first frame.
        self._spoilt: tuple[int, int, int] | None = None

    def is_image(self, result: Fields, now_ns: int) -> bool:
        if result["sequence"] is None:
            return self._is_fetched_image(result)
        # A result that comes from the future shows that the daemon's clock leads by that much.
        sent_ns = result["received_ns"] + result["latency_ns"]
        self._clock_lead_ns = max(self._clock_lead_ns, sent_ns - now_ns)
        received_ns = result["received_ns"] - self._clock_lead_ns
        if received_ns <= self._start_ns:
            self._first_fresh, self.progress = None, 0
            return False
        if self._first_fresh is None:
            self._first_fresh, self._began_ns = result["sequence"], received_ns
        n_fresh = result["sequence"] - self._first_fresh + 1
        self.progress = min(n_fresh, result["frames"])
        is_fresh = self.progress == result["frames"]
        self._fresh_sum = (result["run"], result["first_frame"]) if is_fresh else None
        return is_fresh and self._takes_image()

    def _is_fetched_image(self, result: Fields) -> bool:
        if not self.progress or self._fresh_sum != (result["run"], result["first_frame"]):
            return False
        self.progress = result["frames"]
        if self.progress == self._n_frames:  # Results of its frames may still be on their way.
            self._start_ns = result["received_ns"] - self._clock_lead_ns
        return self._takes_image()

    def _takes_image(self) -> bool:
        if self.progress != self._n_frames:
            return False
        self._first_fresh, self.progress = None, 0
        if self._period_ns:
            self._start_ns = max(self._start_ns, self._began_ns + self._period_ns)
        return True

    def needs_reset(self, result: Fields) -> bool:
        """For a sum without bound, after is_image(): can it never become the next image?

        It says so once for each sum, since more of its results may be on their way at the reset.
        """
        if self.progress == result["frames"] < self._n_frames:
            self._spoilt = None
            return False
        self.progress = 0
        before = self._spoilt
        self._spoilt = result["run"], result["first_frame"], result["frames"]
        return not before or before[:2] != self._spoilt[:2] or before[2] >= result["frames"]
