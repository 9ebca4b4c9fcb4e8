"""The `boxmeld` command. Commands import what they need as they run, so that help is quick."""

import atexit
import gc
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from boxmeld.cli import commands
from boxmeld.cli.terminal import complain
from boxmeld.core.errors import BoxmeldError, BoxmeldWarning, command_line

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
    """Returns the command's exit status. Bad input gets one line, and a bug a traceback."""
    if arguments is None:
        arguments = sys.argv[1:]
        atexit.register(gc.freeze)  # spares a last collection over all that was imported
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        complain(f"{error} See --help.")
        return 2
    try:
        with command_line(), _notes_as_lines():
            return command(*bound.args, **bound.kwargs) or 0
    except BoxmeldError as error:
        complain(error)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError:
        complain("out of memory; split the input by image")
    except KeyboardInterrupt:
        complain("interrupted")
        return 130
    return 1


@contextmanager
def _notes_as_lines() -> Iterator[None]:
    """Each distinct `BoxmeldWarning` becomes one line, with no place in the source."""
    usual, note = warnings.showwarning, cache(complain)

    def show(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if issubclass(category, BoxmeldWarning):
            note(str(message))
        else:
            usual(message, category, *args, **kwargs)

    with warnings.catch_warnings():
        warnings.simplefilter("always", BoxmeldWarning)
        warnings.showwarning = show
        yield
