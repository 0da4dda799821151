"""Make cuTile compile a kernel without TMA, through its own hint, if the driver would have to make its tensor maps.

The maps of such a kernel are hidden parameters, which NVIDIA's driver fills in through an undocumented interface.
"""

import contextvars
import functools
import importlib
from types import ModuleType
from typing import Any

from warplens.dropin.loading import imports
from warplens.dropin.session import blind_spot
from warplens.readers.binary.cubin import Cubin

_NOTE = (
    "cuTile kernels that use TMA on a GPU were compiled with `allow_tma=False` here, so their machine code and their "
    "times are not the GPU's"
)
_is_tma_forbidden = contextvars.ContextVar("is_tma_forbidden", default=False)


@functools.cache
def _intercept_hints() -> None:
    context = importlib.import_module("cuda.tile._ir2bytecode").BytecodeContext
    hints = context.load_store_hints

    def load_store_hints(self: Any, latency: int | None, allow_tma: bool | None) -> Any:
        return hints(self, latency, False if _is_tma_forbidden.get() else allow_tma)

    context.load_store_hints = load_store_hints


def _adapt(execution: ModuleType) -> None:
    """Wrap the compilation that a launch asks for. A kernel that is exported to a file stays as it is."""
    compile_kernel = getattr(getattr(execution, "kernel", None), "_compile", None)
    if compile_kernel is None:
        return

    def compile_for_launch(*arguments: Any, **options: Any) -> Any:
        result = compile_kernel(*arguments, **options)
        cubin, symbol, *_ = result
        if not Cubin(cubin).has_hidden_parameters(symbol):
            return result
        _intercept_hints()
        blind_spot(_NOTE)
        context = contextvars.copy_context()
        context.run(_is_tma_forbidden.set, True)
        return context.run(compile_kernel, *arguments, **options)

    execution.kernel._compile = compile_for_launch  # noqa: SLF001


def prepare() -> None:
    """Adapt cuTile, now or when it is imported."""
    imports.after_import("cuda.tile._execution", _adapt)
