"""Client for pixhistd: results out (Subscriber), events in (Sender) and commands (Control)."""

from . import calibrate
from ._calibration import Calibration
from ._control import CommandError, Control
from ._maps import CountMap, MeanMap, PhasorMap, Points, Spectrum
from ._results import (
    MASKED,
    MISSING,
    NO_CHUNK,
    SATURATED,
    Cube,
    Exposure,
    Frame,
    Histogram,
    Result,
)
from ._sender import Sender, make_words
from ._subscriber import Subscriber
from ._wire import ProtocolError

__version__ = "0.1.0"

__all__ = [
    "MASKED",
    "MISSING",
    "NO_CHUNK",
    "SATURATED",
    "Calibration",
    "CommandError",
    "Control",
    "CountMap",
    "Cube",
    "Exposure",
    "Frame",
    "Histogram",
    "MeanMap",
    "PhasorMap",
    "Points",
    "ProtocolError",
    "Result",
    "Sender",
    "Spectrum",
    "Subscriber",
    "calibrate",
    "make_words",
]
