"""`python -m pixhist kafka`: events from Kafka into the daemon, and its results back."""

import argparse
import contextlib
import dataclasses
import re
import signal
from pathlib import Path
from typing import Any

from .._control import DEFAULT_ENDPOINT as DEFAULT_CONTROL
from .._sender import DEFAULT_ENDPOINT
from .common import Commands, number, say

_MAX_PROPERTIES_BYTES = 2**20


def _topic(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not 1 to 249 of A-Z a-z 0-9 . _ -")
    return text


def _property(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise argparse.ArgumentTypeError("a property is KEY=VALUE")  # The text may be a password.
    return key.strip(), value.strip()


def _properties_file(name: str) -> list[tuple[str, str]]:
    try:
        with Path(name).open("rb") as file:
            content = file.read(_MAX_PROPERTIES_BYTES + 1)
        if len(content) > _MAX_PROPERTIES_BYTES:
            raise argparse.ArgumentTypeError(f"{name} is larger than 1 MiB")
        lines = content.decode("utf-8-sig").splitlines()
    except OSError as error:
        raise argparse.ArgumentTypeError(f"{name}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise argparse.ArgumentTypeError(f"{name} is not UTF-8") from error
    properties = []
    for line_number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith(("#", "!")):
            try:
                properties.append(_property(line))
            except argparse.ArgumentTypeError as error:
                raise argparse.ArgumentTypeError(f"{name}:{line_number}: {error}") from None
    return properties


def register(commands: Commands) -> None:
    about = "feed the daemon with ev44 events from Kafka, and publish its results as da00"
    kafka = commands.add_parser("kafka", help=about, description=about)
    kafka.set_defaults(run=_serve, refuse=kafka.error)
    add, argument = kafka.option, kafka.add_argument
    argument("--brokers", required=True, metavar="HOST:PORT,...", help="the cluster")
    argument("--events", required=True, metavar="TOPIC", type=_topic, help="where ev44 comes from")
    add("--source", "NAME", "take only this source_name (default all)")
    add("--first-id", "N", "the id of the detector's pixel 0", number(int, 0, 2**31 - 2**20), 1)
    bin_help = "a bin's width in flight time (default: the bins span 1/14 s)"
    add("--bin-ns", "NS", bin_help, number(float, 1, 2**31 - 1))
    add("--runs", "TOPIC", "where pl72 and 6s4t come from (default: one endless run)", _topic)
    start_help = "read from now on, all that the broker has, or the current run (default latest)"
    starts = ("latest", "earliest", "run")
    argument("--start", choices=starts, type=str.lower, default="latest", help=start_help)
    add("--results", "TOPIC", "where da00 goes (default nowhere)", _topic)
    add("--status", "TOPIC", "where x5f2 goes (default: with the results)", _topic)
    add("--name", "NAME", "the results' source_name (default pixhist, or pixhist-FIRST_PIXEL)")
    add("--interval", "S", "seconds between results", number(float, 0.01, 3600), 1)
    add("--hold-ms", "MS", "how long a pulse waits for its messages", number(float, 0, 1e6), 1500)
    add("--hold-mib", "MIB", "the room for pulses that wait", number(int, 1, 2**20), 256)
    x_help = "a property of librdkafka; may be repeated"
    argument("-X", action="append", default=[], metavar="KEY=VALUE", type=_property, help=x_help)
    add("--properties", "FILE", "such properties, one on each line: for secrets", _properties_file)
    add("--to", "ENDPOINT", f"the daemon's ingest endpoint (default {DEFAULT_ENDPOINT})")
    add("--control", "ENDPOINT", f"its control endpoint (default {DEFAULT_CONTROL})")
    kafka.connection_options()
    kafka.set_defaults(timeout=10)


def _serve(options: argparse.Namespace) -> None:
    if options.start == "run" and not options.runs:
        options.refuse("--start run needs --runs")
    if bool(options.to) != bool(options.control):
        options.refuse("--to and --control go together, since both must be of one daemon")
    if not options.brokers.strip(", "):
        options.refuse("--brokers names no broker")
    try:
        from ..kafka._bridge import Bridge
        from ..kafka._ledger import Ledger
        from ..kafka._settings import Settings
    except ImportError as error:
        raise ValueError(f"{error}; it comes with: pip install 'pixhist[kafka]'") from error

    given: dict[str, Any] = vars(options) | {
        "properties": dict((options.properties or []) + options.X),
        "status": options.status or options.results,
        "to": options.to or DEFAULT_ENDPOINT,
        "control": options.control or DEFAULT_CONTROL,
    }
    settings = Settings(**{own.name: given[own.name] for own in dataclasses.fields(Settings)})
    ledger = Ledger(lambda text: say(f"pixhist kafka: {text}"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as cleanup:
        Bridge(settings, ledger, cleanup).serve()
    totals = [f"{name} {count:,}" for name, count in ledger.counters.items() if count]
    ledger.say(", ".join(["stopped", *totals]))
