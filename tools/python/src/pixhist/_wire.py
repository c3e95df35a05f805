"""Turns the CBOR map of a result into a dict whose arrays are numpy's."""

import io
from typing import Any

import cbor2
import numpy as np
from numpy.typing import NDArray

Fields = dict[str, Any]

VERSION = 1
_SHAPED_ARRAY = 40
_ELEMENT_TYPES = {64: "u1", 69: "<u2", 70: "<u4", 71: "<u8", 85: "<f4", 86: "<f8"}


class ProtocolError(Exception):
    """A peer sent something that is not a pixhist result of a version that this package reads."""


def decode(message: bytes, start: int = 0) -> Fields:
    stream = io.BytesIO(message)  # A slice would copy an exposure's hundreds of megabytes.
    stream.seek(start)
    try:
        fields = _with_arrays(cbor2.load(stream))
    except (cbor2.CBORDecodeError, ValueError, TypeError) as error:
        raise ProtocolError(f"a result is malformed: {error}") from error
    if not isinstance(fields, dict):
        raise ProtocolError("a result is not a CBOR map")
    if fields.get("version") != VERSION:
        raise ProtocolError(
            f"a result has version {fields.get('version')!r}, and this package reads {VERSION}"
        )
    return fields


def _with_arrays(item: Any) -> Any:
    # A walk after decoding, because the arguments of cbor2's tag hook differ between its versions.
    if isinstance(item, dict):
        return {key: _with_arrays(value) for key, value in item.items()}
    if isinstance(item, cbor2.CBORTag) and item.tag == _SHAPED_ARRAY:
        return _array(*item.value)
    return item


def _array(shape: list[int], elements: object) -> NDArray[Any] | None:
    if not isinstance(elements, cbor2.CBORTag) or elements.tag not in _ELEMENT_TYPES:
        return None  # Under a key that a later daemon has added.
    return np.frombuffer(elements.value, _ELEMENT_TYPES[elements.tag]).reshape(shape)
