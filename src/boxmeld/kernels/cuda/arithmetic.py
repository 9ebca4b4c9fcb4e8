"""The formulas compiled for Triton, and the primitives that they are built from there."""

from typing import Any, TypeAlias

import triton
import triton.language as tl

from boxmeld.kernels.binding import bind_formulas

IS_INTERPRETED = triton.knobs.runtime.interpret

# The interpreter runs Python as it is, and its wrapper would take longer than these functions.
device_function: Any = (lambda function: function) if IS_INTERPRETED else triton.jit

# Triton evaluates annotations as kernel code, where only its own types are allowed.
Pointer: TypeAlias = tl.tensor
Int: TypeAlias = tl.tensor
Block: TypeAlias = tl.tensor  # a value in each lane, or a tuple of such


@device_function
def divide(a: Block, b: Block) -> Block:
    """IEEE division, as on the CPU. Triton's `/` is approximate in float32."""
    return tl.div_rn(a, b) if a.dtype == tl.float32 else a / b


@device_function
def atan2(y: Block, x: Block) -> Block:
    """For x, y >= 0. Each step cubes the error; the interpreter has no libdevice to ask."""
    angle = divide(y, x + y) * 1.5707963267948966
    for _ in tl.static_range(2):
        c, s = tl.cos(angle), tl.sin(angle)
        angle += divide(y * c - x * s, x * c + y * s)
    return angle


def _builtin(name: str) -> Any:
    """The interpreter swaps the functions of `tl` while it runs, so it must look them up late."""
    return (lambda *args: getattr(tl, name)(*args)) if IS_INTERPRETED else getattr(tl, name)


_BUILTINS = ("cos", "exp", "floor", "maximum", "minimum", "sin", "sqrt", "where")

formulas = bind_formulas(
    {
        **{name: _builtin(name) for name in _BUILTINS},
        **dict.fromkeys(("Box", "Code", "Flag", "Real", "Reals", "Shape"), Block),
        "atan2": atan2,
        "divide": divide,
    },
    device_function,
    (lambda value: value) if IS_INTERPRETED else tl.constexpr,
)
