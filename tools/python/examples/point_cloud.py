"""Writes every return of one frame as a PLY point cloud, which MeshLab and CloudCompare open."""

import argparse

import numpy as np
import pixhist

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file")
parser.add_argument("endpoint", nargs="?", default="tcp://127.0.0.1:5711")
parser.add_argument("--field-of-view", type=float, default=20, help="across the columns, degrees")
parser.add_argument("--control", metavar="ENDPOINT", help="take the sum now, not the next frame")
options = parser.parse_args()

if options.control:
    with pixhist.Control(options.control) as control:
        frame = control.get("peaks")
else:
    with pixhist.Subscriber(options.endpoint, timeout=30) as frames:
        frame = next(frames)

# Ranges are in the calibration's unit if the daemon has one, and else in bins.
ranges = frame.image(frame.position if frame.value is None else frame.value)
found = np.isfinite(ranges)
row, column, _ = np.nonzero(found)

# A pinhole camera that looks along z, with y up.
focal_length = frame.columns / 2 / np.tan(np.radians(options.field_of_view / 2))
x, y = column - (frame.columns - 1) / 2, (frame.rows - 1) / 2 - row
rays = np.column_stack([x, y, np.full(len(x), focal_length)])
points = rays * (ranges[found] / np.linalg.norm(rays, axis=1))[:, None]

properties = "".join(f"property float {name}\n" for name in ("x", "y", "z", "intensity"))
header = f"ply\nformat ascii 1.0\nelement vertex {len(points)}\n{properties}end_header"
table = np.column_stack([points, frame.image("counts")[found]])
np.savetxt(options.file, table, "%.6g", header=header, comments="")
print(f"{len(points)} points of frame {frame.frame} are in {options.file}")
