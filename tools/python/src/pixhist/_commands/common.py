"""What the commands share: options, and lines for the user."""

import argparse
import math
import os
import sys
import time
from collections.abc import Callable
from typing import NoReturn, TypeAlias

_BAR_WIDTH = 30


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(os.EX_USAGE, f"{self.prog}: {message}; see --help\n")

    def option(
        self,
        name: str,
        metavar: str,
        text: str,
        kind: Callable[[str], object] = str,
        default: float | None = None,
    ) -> None:
        text += "" if default is None else " (default %(default)s)"
        self.add_argument(name, metavar=metavar, help=text, type=kind, default=default)

    def connection_options(self) -> None:
        self.option("--timeout", "S", "seconds to wait for the daemon", number(float, 0.1, 1e6), 30)
        self.option("--server-key", "KEY", "use CURVE: the daemon's public key, or its file")
        self.option("--key", "FILE", "this client's secret key, for CURVE")


Commands: TypeAlias = "argparse._SubParsersAction[Parser]"


def number(kind: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not from {low} to {high}")
        return kind(text)

    return number


def say(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


class Progress:
    """A bar on a terminal, and elsewhere a line now and then."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._live = sys.stderr.isatty()
        self._period = 0.1 if self._live else 5.0
        self._shown = -math.inf

    def show(self, done: int, total: int) -> None:
        if done < total and time.monotonic() < self._shown + self._period:
            return
        self._shown = time.monotonic()
        bar = "#" * (_BAR_WIDTH * done // total)
        text = f"[{bar:.<{_BAR_WIDTH}}] {done / total:4.0%}  {self._label} {done} of {total}"
        say(text, "\r" if self._live and done < total else "\n")
