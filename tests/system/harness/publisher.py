"""Stands in for the daemon's publish socket, where a test needs gaps or bad messages on cue."""

import cbor2
import numpy as np
import zmq

from .events import BINS, COLUMNS, ROWS
from .results import DTYPES, SHAPE_TAG
from .sockets import _Peer, open_socket

TAGS = {np.dtype(name): tag for tag, name in DTYPES.items()}


def _encode_array(encoder, array):
    elements = cbor2.CBORTag(TAGS[array.dtype], array.tobytes())
    encoder.encode(cbor2.CBORTag(SHAPE_TAG, [array.shape, elements]))


def peaks_fields(frame, *, rows=ROWS, columns=COLUMNS, first_pixel=0, pixel_count=None, **changes):
    """A `peaks` map in which each pixel has one peak, at its own number plus the frame's."""
    n = pixel_count or rows * columns - first_pixel
    position = np.full((n, 4), np.nan, "f4")
    position[:, 0] = np.arange(first_pixel, first_pixel + n) + frame
    fields = {"sequence": frame, "rows": rows, "columns": columns, "bins": BINS, "run": 0}
    fields |= {"first_pixel": first_pixel, "pixel_count": n, "frame": frame, "first_frame": frame}
    fields |= {"frames": 1, "complete": True, "last": False, "time_ns": 0, "received_ns": frame}
    fields |= dict.fromkeys(["position", "counts", "width", "background", "significance"], position)
    fields |= {"valid": np.full(n, frame, "u8"), "invalid": np.zeros(n, "u8"), "latency_ns": 1}
    fields |= {"count": np.ones(n, "u1"), "flags": np.zeros(n, "u1")}
    return fields | {"frames_present": np.ones(n, "u4")} | changes


class Publisher(_Peer):
    """Its sends wait for a slow subscriber, so that a test decides what is lost."""

    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.instance = 1
        self.socket = open_socket(zmq.XPUB, xpub_nodrop=1)
        self.socket.bind(endpoint)

    def wait_for(self, topic):
        while self.socket.recv() != b"\1" + topic.encode() + b"\0":
            pass

    def send(self, topic, fields):
        fields = {"version": 1, "instance": self.instance, "sequence": 0} | fields
        self.socket.send(topic.encode() + b"\0" + cbor2.dumps(fields, default=_encode_array))

    def send_frames(self, numbers, **changes):
        for frame in numbers:
            self.send("peaks", peaks_fields(frame, **changes))

    def send_settings(self, config=None, calibration=None):
        self.send("calibration", {"calibration": calibration})
        self.send("status", {"config": config or {}})
