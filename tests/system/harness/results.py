"""Decodes what the daemon publishes."""

import cbor2
import numpy as np

MISSING, MASKED, SATURATED, NO_CHUNK = 1, 2, 4, 8

SHAPE_TAG = 40
DTYPES = {64: "u1", 69: "<u2", 70: "<u4", 71: "<u8", 85: "<f4", 86: "<f8"}


class Result(dict):
    """A message's map, with numpy arrays. Keys read as attributes too: result.frame."""

    topic = None

    def __getattr__(self, key):
        if key not in self:
            raise AttributeError(f"no {key!r} among {sorted(self)}")
        return self[key]


def decode(message, *, has_topic=True):
    """A published message, or without a topic, a snapshot."""
    topic, _, body = message.partition(b"\0") if has_topic else (b"", b"", message)
    result = Result(_with_arrays(cbor2.loads(body)))
    result.topic = topic.decode()
    return result


def _with_arrays(item):
    if isinstance(item, dict):
        return {key: _with_arrays(value) for key, value in item.items()}
    if not isinstance(item, cbor2.CBORTag):
        return item
    assert item.tag == SHAPE_TAG, "every array comes with its shape"
    shape, typed = item.value
    return np.frombuffer(typed.value, DTYPES[typed.tag]).reshape(shape)


def cube_histograms(cube):
    """A `cube` message's valid and invalid histograms, each [pixel_count, bins]."""
    dense = np.zeros((cube.pixel_count, 2 * cube.bins), np.int64)
    rows = np.repeat(np.arange(cube.pixel_count), np.diff(cube.indptr.astype(np.int64)))
    dense[rows, cube.indices] = cube.data
    return dense[:, : cube.bins], dense[:, cube.bins :]
