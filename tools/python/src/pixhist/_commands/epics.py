"""`python -m pixhist epics`: serves one daemon over PVAccess."""

import argparse
import ipaddress
import re
import signal
from collections.abc import Sequence

from .._control import DEFAULT_ENDPOINT as DEFAULT_CONTROL
from .._control import Control
from .._subscriber import DEFAULT_ENDPOINT as DEFAULT_RESULTS
from .common import Commands, number, say


def register(commands: Commands) -> None:
    about = "serve a daemon over EPICS PVAccess, under areaDetector's names"
    epics = commands.add_parser("epics", help=about, description=about)
    epics.set_defaults(run=_serve)
    add = epics.add_argument
    add(
        "--prefix", required=True, type=_prefix, help="the start of each PV's name, such as BL1:PX:"
    )
    add(
        "--from",
        dest="results",
        metavar="ENDPOINT",
        default=DEFAULT_RESULTS,
        help="the daemon's publish.bind (default %(default)s)",
    )
    add(
        "--control",
        metavar="ENDPOINT",
        default=DEFAULT_CONTROL,
        help="its control.bind (default %(default)s)",
    )
    add(
        "--listen",
        metavar="ADDRESS",
        type=_address,
        action="append",
        default=[],
        help="serve on this address of the host, where anyone may then change the daemon's "
        "settings; it can be repeated (default EPICS_PVAS_INTF_ADDR_LIST, or else 127.0.0.1)",
    )
    catch_up_help = "seconds that an acquisition waits for a daemon that is behind its input"
    epics.option("--catch-up", "S", catch_up_help, number(float, 0, 1e6), default=5)
    dead_help = "seconds without a status after which the daemon counts as dead"
    epics.option("--dead-after", "S", dead_help, number(float, 0.1, 1e6), default=3)
    epics.connection_options()


def _prefix(text: str) -> str:
    if not re.fullmatch(r"[\w:;{}<>\[\]+-]{1,100}", text, re.ASCII):
        raise argparse.ArgumentTypeError("it takes 1 to 100 letters, digits and _-+:;[]<>{}")
    return text


def _address(text: str) -> str:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no IP address; 0.0.0.0 takes all") from None
    return f"[{address}]" if address.version == 6 else str(address)


def _serve(options: argparse.Namespace) -> None:
    try:
        from ..epics._bridge import Bridge
        from ..epics._feed import Feed
        from ..epics._link import Link, Patience
        from ..epics._pvs import PvTable
    except ImportError as error:
        raise ValueError(f"it needs {error.name}: pip install 'pixhist[epics]'") from error

    def log(text: str) -> None:
        say(f"pixhist epics: {text}")

    keys = {"server_key": options.server_key, "key": options.key}

    def subscribe(topics: Sequence[str]) -> Feed:
        return Feed(options.results, topics, **keys)

    subscribe([]).close()  # A bad --from is an error now, and not at the first trigger.
    table = PvTable(options.prefix)
    patience = Patience(options.timeout, min(options.dead_after, options.timeout), options.catch_up)
    with Control(options.control, **keys) as control:
        bridge = Bridge(table, Link(control, subscribe, patience), log)
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda *_: bridge.stop())
        bridge.connect()
        with table.served(options.listen) as where:
            log(f"serving {options.prefix} on {where}")
            bridge.run()
