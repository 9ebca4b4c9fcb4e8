"""Compiles the kernels that Python calls, and caches them on disk."""

import gc
import hashlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from llvmlite.binding import get_host_cpu_name

from boxmeld.kernels.cpu import interrupts


@cache
def compiled(function: Any, *variant: Hashable) -> Callable[..., Any]:
    """`function` as a kernel. Pass a different `variant` for each set of argument types.

    A kernel may return only numbers. To return an array Numba runs Python code, and crashes if
    Ctrl-C arrives there.

    Each variant is cached under a name of its own, because processes that add to one Numba
    cache index at once can mix up its entries. The name also covers all kernel sources, since
    Numba notices a change only in the file of the function itself.
    """
    cpu = numba.config.CPU_NAME or get_host_cpu_name()
    digest = hashlib.sha256(repr((variant, cpu, numba.config.BOUNDSCHECK)).encode())
    folder = Path(__file__).parent
    for source in sorted([*folder.glob("*.py"), *folder.parent.glob("*.py")]):
        digest.update(source.read_bytes())
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:16]}"
    kernel = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(copy)
    with suppress(RuntimeError):  # no writable folder: compile once per process instead
        kernel.enable_caching()
    kernel.compile = interrupts.held_back()(_collector_paused()(kernel.compile))
    return kernel


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba makes so many objects that rescanning all of torch's would take a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
