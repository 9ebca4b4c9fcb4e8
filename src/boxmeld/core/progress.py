"""Progress bars on the error stream."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_shown: ContextVar["Progress | None"] = ContextVar("shown", default=None)


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields the function that moves the bar on by one step. One within another goes beneath it."""
    if (bars := _shown.get()) is not None:
        task = bars.add_task(description, total=total)
        try:
            yield lambda: bars.advance(task)
        finally:
            bars.remove_task(task)
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as own:
        first = own.add_task(description, total=total)
        _shown.set(own)
        try:
            yield lambda: own.advance(first)
        finally:
            _shown.set(None)
