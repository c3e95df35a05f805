"""`python -m pixhist COMMAND`."""

import sys

from . import __version__
from ._commands import calibrate, epics, kafka, play
from ._commands.common import Parser, say
from ._control import CommandError
from ._readers import FileError
from ._wire import ProtocolError


def main() -> int:
    parser = Parser(prog="python -m pixhist")
    parser.add_argument("--version", action="version", version=f"pixhist {__version__}")
    commands = parser.add_subparsers(required=True, dest="command")
    play.register(commands)
    calibrate.register(commands)
    kafka.register(commands)
    epics.register(commands)
    options = parser.parse_args()
    name = f"pixhist {options.command}"
    try:
        options.run(options)
    except FileError as error:
        say(f"{name}: {options.file}: {error}")
    except (OSError, ValueError, CommandError, ProtocolError) as error:
        say(f"{name}: {error}")
    except KeyboardInterrupt:
        say(f"\n{name}: stopped before the end")
    else:
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main())
