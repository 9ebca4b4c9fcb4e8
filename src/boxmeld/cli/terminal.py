"""What the commands print. Names from users' files are never taken as markup or control codes."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

_out = Console(markup=False, highlight=False, emoji=False)
_err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def _one_line(text: object) -> str:
    shown = "".join(char if char.isprintable() else " " for char in str(text))
    return " ".join(shown.split()).encode(_out.encoding, "backslashreplace").decode(_out.encoding)


def say(text: str) -> None:
    _out.print(_one_line(text), soft_wrap=True)


def complain(cause: object) -> None:
    _err.print(f"boxmeld: {_one_line(cause)}", soft_wrap=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(f"{c:5.2f}" if isinstance(c, float) else _one_line(c) for c in row))
    _out.print(table)
