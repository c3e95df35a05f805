"""The daemon's topics, and the class that each one's results have."""

import re
from typing import NamedTuple

from ._maps import CountMap, MeanMap, PhasorMap, Points, Spectrum
from ._results import Cube, Exposure, Frame, Histogram, Result


class Topic(NamedTuple):
    kind: type[Result] | None  # None leaves a dict, which is each daemon's own.
    queue: int  # How many messages a subscriber holds by default.


_REGION = r"(all|[0-9]+(-[0-9]+)?,[0-9]+(-[0-9]+)?)"
_TOPICS = {
    "peaks": Topic(Frame, 500),
    "points": Topic(Points, 500),
    "map/counts": Topic(CountMap, 500),
    "map/mean": Topic(MeanMap, 500),
    "map/phasor": Topic(PhasorMap, 500),
    r"hist/(0|[1-9][0-9]*)": Topic(Histogram, 500),
    f"sum/{_REGION}": Topic(Histogram, 500),
    f"spectrum/{_REGION}": Topic(Spectrum, 500),
    "exposure": Topic(Exposure, 4),
    "cube": Topic(Cube, 32),
    "status|calibration": Topic(None, 100),
}


def look_up(name: str, n_endpoints: int) -> Topic:
    """The topic of this name, if it can be had from so many daemons."""
    topic = next((t for pattern, t in _TOPICS.items() if re.fullmatch(pattern, name)), None)
    if topic is None:
        raise ValueError(
            f"{name!r} is no topic; there are peaks, points, map/counts, map/mean, map/phasor, "
            "hist/PIXEL, sum/REGION, spectrum/REGION, exposure, cube, status and calibration; "
            "a region is all, or ROW-ROW,COLUMN-COLUMN"
        )
    if topic.kind is None and n_endpoints > 1:
        raise ValueError(f"{name} is each daemon's own, so it takes one endpoint")
    return topic
