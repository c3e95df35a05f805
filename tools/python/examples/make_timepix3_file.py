"""Writes a simulated X-ray fluorescence image as a raw Timepix3 file of one chip.

The sample has a ring of copper, a bar of molybdenum and a disc of tin, on an alloy of all three.
As on a real chip, each pixel has its own gain and offset, and the hits are not in order of time.
"""

import argparse

import numpy as np

LINES_KEV = np.array([8.05, 17.48, 25.27])  # K-alpha of Cu, Mo and Sn.
TICKS_PER_S = 40_000_000
CHUNK_WORDS = 1000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", metavar="FILE")
sizes = range(8, 257)
parser.add_argument(
    "--size", type=int, default=48, choices=sizes, metavar="N", help="light N x N pixels (48)"
)
options = parser.parse_args()
rng = np.random.default_rng(3)

row, column = np.indices((options.size, options.size)).reshape(2, -1)
u, v = (column + 0.5) / options.size, (row + 0.5) / options.size
ring = abs(np.hypot(u - 0.5, v - 0.5) - 0.36) < 0.07
bar = (abs(u + v - 1) < 0.1) & (abs(u - v) < 0.8)
disc = np.hypot(u - 0.38, v - 0.38) < 0.1
counts = rng.poisson(120 + 400 * np.stack([ring, bar, disc], axis=1))
pixel, line = np.divmod(rng.permutation(np.repeat(np.arange(counts.size), counts.ravel())), 3)

gain, offset = rng.normal(3.5, 0.2, len(row)), rng.normal(8, 1.5, len(row))
tot = np.rint(offset[pixel] + gain[pixel] * rng.normal(LINES_KEV[line], 0.6)).astype(np.uint64)
x, y = (np.stack([column, row])[:, pixel] + (256 - options.size) // 2).astype(np.uint64)
# Two seconds, in which a hit is read out up to a millisecond after it arrived.
read_out = np.linspace(0, 2 * TICKS_PER_S, len(pixel), endpoint=False)
ticks = np.maximum(read_out - rng.uniform(0, TICKS_PER_S / 1000, len(pixel)), 0).astype(np.uint64)

address = (x >> 1) << 9 | (y >> 2) << 3 | (x & 1) << 2 | y & 3
words = np.uint64(0xB << 60) | address << 44 | (ticks & 0x3FFF) << 30 | tot << 20 | ticks >> 14
with open(options.file, "wb") as file:
    for start in range(0, len(words), CHUNK_WORDS):
        chunk = words[start : start + CHUNK_WORDS].astype("<u8").tobytes()
        file.write(b"TPX3\0\0" + len(chunk).to_bytes(2, "little") + chunk)
print(f"{options.file}: {len(words)} hits in {options.size} x {options.size} pixels")
