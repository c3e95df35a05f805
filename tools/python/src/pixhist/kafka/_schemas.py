"""Tells a topic's own messages from others, and from those that cannot be read."""

import struct
from typing import Any

from streaming_data_types import DESERIALISERS

# Facilities mix these into the topics of events and runs. Older event schemas are not among them,
# since to pass over those in silence would lose events.
_HARMLESS = (DESERIALISERS.keys() | {"pu00"}) - {"ev42", "ev43"}


class BadMessageError(Exception):
    """The text says what is wrong with it."""


def unpack(value: bytes, *wanted: str) -> Any | None:
    """The message's fields, or None if it has a harmless schema that is not wanted."""
    schema = value[4:8].decode("latin-1")
    if schema not in wanted:
        if schema in _HARMLESS:
            return None
        raise BadMessageError(f"its schema is {schema!a}, not {' or '.join(wanted)}")
    try:
        return DESERIALISERS[schema](value)
    except (struct.error, ValueError, TypeError, AttributeError, IndexError) as error:
        raise BadMessageError(f"it is damaged {schema}: {error}") from error
