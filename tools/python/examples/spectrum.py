"""Plots what one pixel has summed so far, against its own calibrated axis."""

import argparse

import matplotlib.pyplot as plt
import pixhist

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("endpoint", nargs="?", default="tcp://127.0.0.1:5712", help="for control")
parser.add_argument("--pixel", type=int, default=0)
parser.add_argument("--save", metavar="FILE", help="save the plot, and do not show it")
options = parser.parse_args()

with pixhist.Control(options.endpoint) as control:
    snapshot = control.snapshot()
axis, counts = snapshot.axis(options.pixel), snapshot.valid[snapshot.row(options.pixel)]
print(f"{counts.sum()} counts; the fullest bin is at {axis[counts.argmax()]:g} {snapshot.unit}")

figure, axes = plt.subplots()
axes.step(axis, counts, where="mid")
axes.set(xlabel=snapshot.unit, ylabel="counts", yscale="symlog")
axes.set_title(f"pixel {options.pixel}, {snapshot.frames} frames")
if options.save:
    figure.savefig(options.save)
else:
    plt.show()
