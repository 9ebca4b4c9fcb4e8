"""Holds Ctrl-C back while Numba compiles or loads a kernel, until a point where it is safe.

Numba calls Python from LLVM and from destructors, where a KeyboardInterrupt would be lost, or
would leave a kernel half made.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

_held: list[Callable[[], object]] = []


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def held_back() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if not (_is_main_thread() and callable(handler)):
        yield
        return
    signal.signal(signal.SIGINT, lambda *args: _held.append(partial(handler, *args)))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        deliver()


def deliver() -> None:
    """Runs the program's own handler now, if a signal has come."""
    if _held and _is_main_thread():
        handle = _held[-1]
        _held.clear()
        handle()
