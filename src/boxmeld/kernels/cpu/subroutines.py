"""Decorators for functions that only kernels call.

`numba.njit` would optimise each one with all that it calls and turn it into machine code, only to
do so again in every caller. These stop at LLVM IR and leave the rest to the kernel, which cuts
the time to a first result by a third.
"""

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing import Signature
from numba.extending import lower_builtin, type_callable

from boxmeld.kernels.cpu import interrupts


class _LinkOnlyLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _subroutine(function: Callable[..., Any], nrt: bool, forceinline: bool) -> Callable[..., Any]:
    @cache
    def compile_for(*kinds: Any) -> Any:
        interrupts.deliver()
        flags = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.error_model, flags.nrt, flags.forceinline = "numpy", nrt, forceinline
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _LinkOnlyLibrary(target.codegen(), function.__name__)
        return compiler.compile_extra(typing, target, function, kinds, None, flags, {}, library)

    @wraps(function)
    def signature_for(*kinds: Any) -> Signature:
        return compile_for(*map(types.unliteral, kinds)).signature

    def lower(context: Any, builder: Any, signature: Signature, values: Any) -> Any:
        compiled = compile_for(*signature.args)
        context.add_linking_libs([compiled.library])
        return context.call_internal(builder, compiled.fndesc, signature, values)

    type_callable(function)(lambda context: signature_for)
    lower_builtin(function, types.VarArg(types.Any))(lower)
    return function


Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

# Only those that allocate need Numba's reference counts.
allocating: Decorator = partial(_subroutine, nrt=True, forceinline=False)
helper: Decorator = partial(_subroutine, nrt=False, forceinline=False)
inline: Decorator = partial(_subroutine, nrt=False, forceinline=True)
