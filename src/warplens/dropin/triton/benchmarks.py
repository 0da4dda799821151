"""Shorten the loops of Triton's `do_bench` when its events give predicted time.

`do_bench` repeats a call until a budget of the GPU's time is spent, to average out noise. Predicted time has no noise,
and a thousand repeats that take a GPU a tenth of a second would take the host many minutes.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any

_BUDGETS = {"warmup": 0.01, "rep": 0.2}
"""The most milliseconds for each of the parameters that set a budget."""


class _Loader(SourceFileLoader):
    def exec_module(self, module: Any) -> None:
        super().exec_module(module)
        module.do_bench = _shortened(module.do_bench)
        module.do_bench_cudagraph = _shortened(module.do_bench_cudagraph)


class ImportHook:
    """Finds `triton.testing`, so that its functions are replaced before any program has imported them."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "triton.testing" else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


def _shortened(benchmark: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(benchmark)

    @functools.wraps(benchmark)
    def shortened(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        for name in _BUDGETS.keys() & bound.arguments.keys():
            bound.arguments[name] = min(bound.arguments[name], _BUDGETS[name])
        return benchmark(*bound.args, **bound.kwargs)

    return shortened
