"""The example in config/shards: two daemons that split one detector."""

from pathlib import Path

import numpy as np
from harness import Events
from numpy.testing import assert_array_equal

EXAMPLE = Path(__file__).resolve().parents[2] / "config/shards"
SETTINGS = {
    "detector.rows": 64,
    "detector.columns": 64,
    "histogram.window": 2,
    "compute.backend": "auto",
    "compute.device": 0,
    "metrics.listen": "off",
}
PIXELS = range(64 * 64)
FRAMES = 3


def test_the_halves_together_equal_a_single_daemon(start_daemon, rng):
    def start_half(name):
        # Puts the file on the command line, where the settings above and the endpoints override it.
        return start_daemon(SETTINGS, wrapper=["sh", "-c", 'exec "$@" -c "$0"', EXAMPLE / name])

    whole, upper, lower = start_daemon(SETTINGS), start_half("upper.conf"), start_half("lower.conf")
    subscribers = [daemon.subscribe("peaks") for daemon in (whole, upper, lower)]
    positions = rng.uniform(20, 230, len(PIXELS))
    for frame in range(FRAMES):
        events = Events.returns(rng, positions, 30) + Events.random(rng, PIXELS, 10)
        whole.send(events.encode(frame=frame))
        upper.send(events.within(PIXELS[:2048]).encode(frame=frame))
        lower.send(events.encode(frame=frame))  # It may be sent everything, and picks its share.

    for expected, *halves in zip(*(own.take(FRAMES) for own in subscribers), strict=True):
        assert [(half.frame, half.first_pixel) for half in halves] == [
            (expected.frame, first) for first in (0, 2048)
        ]
        assert expected.count.mean() > 0.9
        for key in (key for key, value in expected.items() if isinstance(value, np.ndarray)):
            assert_array_equal(np.concatenate([half[key] for half in halves]), expected[key], key)
    binned = [daemon.settle()["events_binned"] for daemon in (whole, upper, lower)]
    assert binned[0] == binned[1] + binned[2]
