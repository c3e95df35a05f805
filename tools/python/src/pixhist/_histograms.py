"""Turns histograms back into events, for Sender.send_histograms."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MAX_BINS, _MAX_COUNT = 65_536, 2**32 - 1
_FRAME_BYTES = 31 << 20  # The default frames.slot_mib, less room for the messages' headers.


def _checked(name: str, counts: ArrayLike) -> NDArray[Any]:
    array = np.asarray(counts)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} holds counts, not {array.dtype}")
    if array.ndim not in (2, 3) or array.size == 0:
        raise ValueError(f"{name} is [pixels, bins] or [rows, columns, bins], not {array.shape}")
    if array.shape[-1] > _MAX_BINS:
        raise ValueError(f"{name} has {array.shape[-1]} bins, and a daemon at most {_MAX_BINS}")
    if not 0 <= array.min().item() <= array.max().item() <= _MAX_COUNT:
        raise ValueError(f"counts lie in 0 to {_MAX_COUNT}, not {array.min()} to {array.max()}")
    if array.dtype.kind == "f" and (array != np.rint(array)).any():
        raise ValueError(f"{name} holds whole counts, not fractions")
    return array


class Unbinned:
    """The events of histograms, dealt out in turn to `n_frames` frames."""

    def __init__(self, cube: ArrayLike, invalid: ArrayLike | None, n_frames: int | None) -> None:
        counts = _checked("cube", cube)
        n_bins = counts.shape[-1]
        if invalid is not None:
            if np.shape(invalid) != counts.shape:
                raise ValueError(f"invalid is {np.shape(invalid)}, and cube {counts.shape}")
            counts = np.concatenate([counts, _checked("invalid", invalid)], axis=-1)
        counts = counts.reshape(-1, counts.shape[-1])
        pixel, column = counts.nonzero()
        dtype, flag = ("<u2", 2**15) if n_bins <= 2**15 else ("<u4", 2**31)
        # For each bin that has counts, its word and the number of its first event.
        self._words = np.where(column < n_bins, column, column - n_bins + flag).astype(dtype)
        self._first_event = np.append(0, np.cumsum(counts[pixel, column].astype(np.int64)))
        self._first_bin = np.searchsorted(pixel, np.arange(len(counts) + 1))
        if n_frames is not None and n_frames < 1:
            raise ValueError(f"frames is 1 or more, not {n_frames}")
        self.n_frames = n_frames or self._frames_needed(len(counts))

    def _frames_needed(self, n_pixels: int) -> int:
        n_events = int(self._first_event[-1])
        room = max(_FRAME_BYTES - 4 * n_pixels, _FRAME_BYTES // 2) // self._words.itemsize
        n_frames = max(-(-n_events // room), 1)
        if n_frames > 1:
            warnings.warn(
                f"{n_events:,} counts do not fit the default frames.slot_mib, so they go in "
                f"{n_frames} frames, which the daemon must sum; give frames= to choose",
                stacklevel=4,
            )
        return n_frames

    def __iter__(self) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Each frame's count for each pixel, and its words."""
        for frame in range(self.n_frames):
            dealt = (self._first_event + frame) // self.n_frames
            yield np.diff(dealt[self._first_bin]), np.repeat(self._words, np.diff(dealt))
