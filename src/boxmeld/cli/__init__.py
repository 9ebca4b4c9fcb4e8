"""The `boxmeld` command. Commands import what they need as they run, so that help is quick."""

import atexit
import gc
import sys
from collections.abc import Sequence
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter

from boxmeld.cli import commands
from boxmeld.cli.terminal import complain

app = App(
    name="boxmeld",
    help="Fuse, evaluate, tune and draw the boxes of object detectors.",
    version=lambda: version("boxmeld"),
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
    result_action="return_value",
)
for place, (name, command) in enumerate(commands.COMMANDS.items()):
    app.command(command, name=name, sort_key=place)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. Bad input gets one line, not a traceback."""
    if arguments is None:
        arguments = sys.argv[1:]
        atexit.register(gc.freeze)  # spares a last collection over all that torch has imported
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        complain(f"{error} See --help.")
        return 2
    try:
        return command(*bound.args, **bound.kwargs) or 0
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error)
    except (ValueError, TypeError, ImportError) as error:
        complain(error)
    except MemoryError:
        complain("out of memory; split the input by image")
    except KeyboardInterrupt:
        complain("interrupted")
        return 130
    return 1
