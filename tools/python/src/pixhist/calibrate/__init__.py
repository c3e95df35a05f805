"""Calibrations made from the daemon's sum, and saved as the files that the daemon reads."""

from ._gains import gains
from ._mask import mask
from ._offsets import offsets
from ._outcome import Curves, Gains, Mask, Outcome

__all__ = ["Curves", "Gains", "Mask", "Outcome", "gains", "mask", "offsets"]
