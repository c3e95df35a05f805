"""Picks the sums that hold exactly N frames from after a trigger. Pure logic.

A reset alone can't do that, since a frame that is open or waiting joins the new sum. So each
frame's result is looked at: the frame is *fresh* if its first message came after the trigger, and a
sum is an image if it has N frames and the latest N were fresh. Frames are counted by the results'
`sequence`, as their own numbers may have gaps or start again.
"""

from .._wire import Fields


class Trigger:
    """Times are Unix time on the bridge's host.

    start_ns:  a frame must begin to arrive after this.
    period_ns: the least time from the start of one image to that of the next.
    """

    def __init__(self, n_frames: int, start_ns: int, period_ns: int = 0) -> None:
        self.progress = 0  # The frames so far of the next image.
        self._n_frames = n_frames
        self._start_ns = start_ns
        self._period_ns = period_ns
        self._began_ns = start_ns
        self._clock_lead_ns = 0
        self._first_fresh: int | None = None
        self._spoilt: tuple[int, int, int] | None = None

    def is_image(self, result: Fields, now_ns: int) -> bool:
        """Takes each result in turn. No frame is in two images."""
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
        if not self.progress == result["frames"] == self._n_frames:
            return False
        self._first_fresh, self.progress = None, 0
        if self._period_ns:
            self._start_ns = self._began_ns + self._period_ns
        return True

    def needs_reset(self, result: Fields) -> bool:
        """For a sum without bound, after is_image(): can it never become the next image?

        It says so once for each sum, since more of its results may be on their way at the reset.
        """
        if self.progress == result["frames"] < self._n_frames:
            self._spoilt = None
            return False
        self.progress = 0
        before, self._spoilt = (
            self._spoilt,
            (result["run"], result["first_frame"], result["frames"]),
        )
        return not before or before[:2] != self._spoilt[:2] or before[2] >= result["frames"]
