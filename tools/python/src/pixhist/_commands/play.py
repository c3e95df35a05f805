"""`python -m pixhist play FILE`: sends a real measurement to the daemon."""

import argparse
import contextlib
import math
import re
import time
from pathlib import Path
from typing import Any

import numpy as np

from .._control import DEFAULT_ENDPOINT as DEFAULT_CONTROL
from .._control import Control
from .._playlist import DEFAULT_FRAME_MS, MAX_BINS, MAX_PIXELS, MIN_BINS, Playlist, arrange
from .._readers import FORMATS, Choice, read
from .._receipt import LOSSES, Receipt
from .._sender import DEFAULT_ENDPOINT, Sender
from .common import Commands, Progress, number, say

_UNCALIBRATED: dict[str, Any] = {
    "calibration.scale": 1,
    "calibration.offset": 0,
    "calibration.unit": "",
}


def _limits(text: str) -> tuple[float, float]:
    with contextlib.suppress(ValueError):
        low, high = map(float, text.split(".."))
        if -1e30 < low < high < 1e30:
            return low, high
    raise argparse.ArgumentTypeError(f"{text!r} is not a rising range, such as 0..19999")


def register(commands: Commands) -> None:
    about = "send a PTU, HT3, SPC, NeXus event or .npz file to the daemon, as one run"
    play = commands.add_parser("play", help=about, description=about)
    play.set_defaults(run=_play, refuse=play.error)
    play.add_argument("file", type=Path, metavar="FILE")
    add = play.option
    add("--to", "ENDPOINT", f"the daemon's ingest endpoint (default {DEFAULT_ENDPOINT})")
    control_help = "its control endpoint, to wait for it and check its counts; or off"
    add("--control", "ENDPOINT", f"{control_help} (default {DEFAULT_CONTROL}; with --to, off)")
    play.add_argument(
        "--settings", action="store_true", help="only print the options that pixhistd needs"
    )
    add("--speed", "X", "times real time; 0 is flat out", number(float, 0, 1e9), default=1)
    frame_help = f"the length of a frame (default {DEFAULT_FRAME_MS:g}, or one pulse or scan)"
    add("--frame-ms", "MS", frame_help, number(float, 0.001, 1e9))
    add("--bins", "N", "rebin to this many bins", number(int, MIN_BINS, MAX_BINS))
    add("--range", "LOW..HIGH", "play only these times, in the file's unit", _limits)
    add("--columns", "N", "the pixels in a row of the detector", number(int, 1, MAX_PIXELS))
    play.add_argument("--format", choices=FORMATS, type=str.lower, help="if the suffix misleads")
    add("--group", "PATH", "the NXevent_data group, if there are several")
    bank_help = "number a NeXus bank's pixels from 0, in the shape of its detector_number"
    play.add_argument("--bank", action="store_true", help=bank_help)
    play.add_argument("--image", action="store_true", help="play a scanned PTU file as its image")
    channel_help = "with --image, only this channel, from 0 (default: all, added)"
    add("--channel", "N", channel_help, number(int, 0, 63))
    play.connection_options()


def _daemon_options(playlist: Playlist) -> str:
    # A unit is the file's own text. Each setting must stay one plain word on a command line.
    words = [re.sub(r"[^\w.=+/-]", "_", f"{k}={v}") for k, v in playlist.settings.items()]
    return " ".join(f"-s {word}" for word in words)


def _compare(playlist: Playlist, config: dict[str, Any]) -> None:
    """Says where the daemon takes the file's pixels or bins for others. No counter shows that."""
    found = _UNCALIBRATED | {
        f"{group}.{key}": value
        for group in config
        for key, value in config[group].items()
        if value is not None
    }
    needed: dict[str, Any] = _UNCALIBRATED | playlist.settings
    names = ["detector.rows", "detector.columns", "maps.period"]
    # A file of curves, or another unit, is the user's own calibration.
    if "calibration.file" not in found and found["calibration.unit"] == needed["calibration.unit"]:
        names += ["calibration.scale", "calibration.offset"]
    for name in names:
        has, needs = found.get(name), needed.get(name)
        if has is not None and needs is not None and not math.isclose(has, needs, rel_tol=1e-4):
            say(f"Warning: the daemon has {name}={has}, and this file needs {needs}")


def _send(playlist: Playlist, sender: Sender, speed: float) -> tuple[int, int]:
    """Returns how many events it sent, and how many of them were invalid."""
    n_frames, n_events, n_invalid = len(playlist.time_ns), 0, 0
    progress = Progress("frame")
    began = 0.0
    for done, (pixel, words, time_ns) in enumerate(playlist.frames(), 1):
        if speed and done > 1:
            time.sleep(max(began + time_ns / 1e9 / speed - time.monotonic(), 0))
        sender.send_list(pixel, words, playlist.pixel_count, time_ns=time_ns, last=done == n_frames)
        if done == 1:  # The clock starts once the daemon is there.
            began = time.monotonic()
        n_events += len(words)
        n_invalid += int(np.count_nonzero(words >> 8 * words.itemsize - 1))
        progress.show(done, n_frames)
    return n_events, n_invalid


def _check_arrival(n_frames: int, n_events: int, receipt: Receipt, patience: float) -> None:
    progress = Progress("the daemon has done")
    rise = receipt.collect(
        n_events, patience, lambda done: progress.show(min(done, n_frames - 1), n_frames)
    )
    progress.show(n_frames, n_frames)
    if losses := ", ".join(f"{name} {rise[name]:,}" for name in LOSSES if rise[name]):
        raise ValueError(f"the daemon counted {losses}: does it have the settings above?")
    say(f"The daemon binned {rise['events_binned']:,} events")


def _events(n_events: int, n_invalid: int) -> str:
    return f"{n_events - n_invalid:,} valid and {n_invalid:,} invalid events"


def _open(options: argparse.Namespace) -> Playlist:
    if options.channel is not None and not options.image:
        options.refuse("--channel needs --image")
    choice = Choice(options.group, options.image, options.channel, options.bank)
    return arrange(
        read(options.file, options.format, choice),
        frame_ms=options.frame_ms,
        bins=options.bins,
        limits=options.range,
        columns=options.columns,
        bank=options.bank,
    )


def _play(options: argparse.Namespace) -> None:
    playlist = _open(options)
    n_frames = len(playlist.time_ns)
    say(f"{options.file}: {_events(int(playlist.edges[-1]), playlist.n_invalid)}")
    for note in playlist.notes:
        say(f"  {note}")
    if options.settings:
        print(_daemon_options(playlist))
        return
    say(f"The daemon for this file: pixhistd {_daemon_options(playlist)}")
    keys = {"server_key": options.server_key, "key": options.key}
    to = options.to or DEFAULT_ENDPOINT
    control_at = options.control or ("off" if options.to else DEFAULT_CONTROL)
    with contextlib.ExitStack() as clients:
        receipt = None
        if control_at != "off":
            control = clients.enter_context(Control(control_at, timeout=options.timeout, **keys))
            _compare(playlist, control.status()["config"])
            receipt = Receipt(control)
        sender = clients.enter_context(Sender(to, timeout=options.timeout, **keys))
        n_events, n_invalid = _send(playlist, sender, options.speed)
        for reason, count in (+playlist.left_out).items():
            say(f"Left out {count:,} events {reason}")
        if receipt:  # Still connected, since a daemon that lags can lose the tail of a closed one.
            _check_arrival(n_frames, n_events, receipt, options.timeout)
    say(f"Sent {_events(n_events, n_invalid)} in {n_frames:,} frames to {to}")
