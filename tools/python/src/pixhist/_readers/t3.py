"""Decodes PicoQuant's T3 records, of which PTU and HT3 files are made."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .measurement import Records

PICOHARP, HYDRAHARP_1, HYDRAHARP_2 = 0x00010303, 0x00010304, 0x01010304
RECORD_TYPES = (PICOHARP, HYDRAHARP_1, HYDRAHARP_2, 0x00010305, 0x00010306, 0x00010307)


@dataclass
class Block:
    """Each array has one entry for each record."""

    first: int  # The first record's number in the file.
    sync: NDArray[np.int64]  # Laser periods since the start.
    photon: NDArray[np.bool_]
    channel: NDArray[Any]  # Of a photon, from 0.
    dtime: NDArray[Any]  # Of a photon.
    markers: NDArray[Any]  # A mask; 0 in photons and overflows.


def _picoharp(words: NDArray[np.uint32], first: int) -> tuple[Block, NDArray[Any]]:
    channel, dtime = (words >> 28).astype(np.uint8), (words >> 16).astype(np.uint16) & 0xFFF
    special = channel == 15
    # The inputs are 1 to 4. Like ptufile, gather any other number in a fifth channel.
    channel = np.minimum(channel - np.uint8(1), 4)
    block = Block(first, words.astype(np.int64) & 0xFFFF, ~special, channel, dtime, dtime * special)
    return block, (special & (dtime == 0)) * np.int64(1 << 16)


def _hydraharp(words: NDArray[np.uint32], first: int, counted: bool) -> tuple[Block, NDArray[Any]]:
    top, dtime = (words >> 25).astype(np.uint8), (words >> 10).astype(np.uint16) & 0x7FFF
    sync, overflow = words.astype(np.int64) & 0x3FF, top == 127
    overflows = overflow * np.maximum(sync, 1) if counted else overflow
    markers = (top & 15) * (top >> 4 == 4)
    return Block(first, sync * ~overflow, top < 64, top, dtime, markers), overflows * np.int64(1024)


def decode(records: Records, record_type: int) -> Iterator[Block]:
    first = wrapped = 0
    for words in records:
        if record_type == PICOHARP:
            block, wraps = _picoharp(words, first)
        else:
            block, wraps = _hydraharp(words, first, counted=record_type != HYDRAHARP_1)
        wraps[0] += wrapped
        np.cumsum(wraps, out=wraps)
        block.sync += wraps
        first, wrapped = first + len(words), int(wraps[-1])
        yield block
