"""`python -m pixhist calibrate ...`: makes a calibration file or a mask file from the sum."""

import argparse
import os
import shlex
from collections.abc import Callable
from pathlib import Path

import numpy as np

from .._control import DEFAULT_ENDPOINT, Control
from ..calibrate import Gains, Mask, Outcome, gains, mask, offsets
from ..calibrate._mask import DEFAULT_FACTOR
from .common import Commands, Parser, Progress, number

_LISTED = 8
_SURE_LINES = 4
_FINITE = number(float, -1e30, 1e30)


def _line(text: str) -> tuple[float, float | None]:
    value, at, near = text.partition("@")
    try:
        return _FINITE(value), _FINITE(near) if at else None
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not one line, such as 661.7 or 661.7@1750"
        ) from None


def register(commands: Commands) -> None:
    about = "make a calibration file or a mask file from the daemon's sum"
    parser = commands.add_parser("calibrate", help=about, description=about)
    parser.set_defaults(run=_calibrate)
    kinds = parser.add_subparsers(required=True, dest="kind")

    def add(
        name: str, about: str, make: Callable[[Control, argparse.Namespace], Outcome]
    ) -> Parser:
        kind = kinds.add_parser(name, help=about, description=f"Finds {about}.")
        kind.set_defaults(make=make)
        kind.add_argument("file", type=Path, metavar="FILE", help="the file to write")
        kind.add_argument("-f", "--force", action="store_true", help="overwrite FILE")
        text = f"the daemon's control socket; once for each shard (default {DEFAULT_ENDPOINT})"
        kind.add_argument("--control", metavar="ENDPOINT", action="append", help=text)
        kind.connection_options()
        return kind

    flat = add("offsets", "each pixel's offset, from a flat target at a known value", _offsets)
    text = "the target's value, such as its distance"
    flat.add_argument("--value", metavar="X", type=_FINITE, required=True, help=text)
    flat.option("--scale", "X", "the value of one bin (default: the daemon's calibration)", _FINITE)
    known = add("gains", "each pixel's gain and offset, from two or more known lines", _gains)
    text = "a line's value, and if need be about its bin in a typical pixel; once for each line"
    known.add_argument(
        "--line", metavar="VALUE[@BIN]", type=_line, action="append", required=True, help=text
    )
    for each in (flat, known):
        each.option("--unit", "TEXT", "the values' unit, for the command that is printed")
    faulty = add("mask", "hot and dead pixels, from a flat field or the dark", _mask)
    text = "how many times faster or slower than its neighbours such a pixel counts"
    faulty.option("--factor", "X", text, number(float, 1.01, 1e9), DEFAULT_FACTOR)


def _offsets(control: Control, options: argparse.Namespace) -> Outcome:
    return offsets(control, options.value, scale=options.scale)


def _gains(control: Control, options: argparse.Namespace) -> Outcome:
    near = {value: position for value, position in options.line if position is not None}
    values = [value for value, _ in options.line]
    return gains(control, values, near=near, progress=Progress("step").show)


def _mask(control: Control, options: argparse.Namespace) -> Outcome:
    return mask(control, factor=options.factor)


def _some(pixels: np.ndarray) -> str:
    listed = ", ".join([*map(str, pixels[:_LISTED]), *["..."] * (len(pixels) > _LISTED)])
    return f"{len(pixels):,} ({listed})" if listed else "0"


def _report_gains(outcome: Gains) -> None:
    fitted = outcome.offset[:, None] + outcome.gain[:, None] * outcome.position
    for value, position, own in zip(outcome.lines, outcome.position.T, fitted.T, strict=True):
        found = np.isfinite(position)
        text = f"Line {value:g}: in {found.sum():,} pixels"
        if found.any():
            text += f", typically at bin {np.median(position[found]):.1f}"
        if found.any() and len(outcome.lines) > 2:
            text += f", which the fit makes {np.median(own[found]):.6g}"
        print(text)
    for name, values in ("Gain", outcome.gain), ("Offset", outcome.offset):
        print(f"{name}: {values.min():.5g} to {values.max():.5g}, median {np.median(values):.5g}")
    if len(outcome.lines) < _SURE_LINES:
        print("Check the bins above: so few values can fit the wrong lines.")


def _report(outcome: Outcome) -> None:
    n_failed = sum(map(len, outcome.failed.values()))
    print(f"Frames in the sum: {outcome.frames:,}")
    print(f"Pixels done: {len(outcome.done):,}")
    print(f"Pixels not done: {n_failed:,}")
    for reason, pixels in outcome.failed.items():
        print(f"  {_some(pixels)}: {reason}")
    if isinstance(outcome, Mask):
        print(f"Hot: {_some(outcome.hot)}\nDead: {_some(outcome.dead)}")
        print(f"Masked before, and kept: {_some(outcome.kept)}")
    if isinstance(outcome, Gains) and len(outcome.done):
        _report_gains(outcome)


def _say_how_to_use(outcome: Outcome, endpoints: list[str], options: argparse.Namespace) -> None:
    path = os.path.abspath(options.file)
    if isinstance(outcome, Mask):
        settings = [f"detector.mask_file={path}"]
    else:
        settings = [f"calibration.file={path}", "calibration.scale=none", "calibration.offset=none"]
        settings += [f"calibration.unit={options.unit}"] if options.unit else []
    keys = {"--server-key": options.server_key, "--key": options.key}
    access = [f"{name}={key}" for name, key in keys.items() if key]
    print(f"Wrote {options.file}. To put it in force, with the file on the daemon's host:")
    for endpoint in endpoints:
        print(" ", shlex.join(["pixhist", "ctl", "--control", endpoint, *access, "set", *settings]))
    print("To keep it after a restart, make the same settings in the configuration file.")


def _calibrate(options: argparse.Namespace) -> None:
    if os.path.lexists(options.file) and not options.force:
        raise FileExistsError(f"{options.file} exists; --force overwrites it")
    endpoints = options.control or [DEFAULT_ENDPOINT]
    keys = {"server_key": options.server_key, "key": options.key}
    with Control(endpoints, timeout=options.timeout, **keys) as control:
        outcome = options.make(control, options)
    _report(outcome)
    outcome.save(options.file, overwrite=options.force)
    _say_how_to_use(outcome, endpoints, options)
