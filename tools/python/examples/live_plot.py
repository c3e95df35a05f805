"""A live range image: the position of each pixel's strongest return."""

import argparse
import itertools

import matplotlib.pyplot as plt
import pixhist

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("endpoint", nargs="?", default="tcp://127.0.0.1:5711")
parser.add_argument("--frames", type=int, help="stop after drawing this many")
parser.add_argument("--save", metavar="FILE", help="save the last picture")
options = parser.parse_args()

# latest=True skips the frames that come while one is being drawn, so the picture never lags.
with pixhist.Subscriber(options.endpoint, latest=True) as frames:
    figure, axes = plt.subplots()
    picture = axes.imshow(next(frames).image("position")[..., 0])
    figure.colorbar(picture, label="position (bins)")
    for frame in itertools.islice(frames, options.frames):
        picture.set_data(frame.image("position")[..., 0])
        picture.autoscale()
        axes.set_title(f"frame {frame.frame}")
        plt.pause(0.02)
        if not plt.fignum_exists(figure.number):
            break
if options.save:
    figure.savefig(options.save)
