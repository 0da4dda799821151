"""Shorten the benchmarking loops of Triton and of `torch.compile` when their events give predicted time.

Those loops repeat a call until a budget of the GPU's time is spent, to average out noise. Predicted time has no noise,
and a thousand repeats that take a GPU a tenth of a second would take the host many minutes. The loops' own
flushes of L2 are marked, so that the profile can keep them apart.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from warplens.dropin.clock.flushes import flushing

_FUNCTIONS = {
    "triton.testing": ("do_bench", "do_bench_cudagraph"),
    "torch._inductor.runtime.benchmarking": ("InductorBenchmarker.benchmark_gpu",),
}
_LIMITS = {"warmup": 0.01, "rep": 0.2, "estimation_iters": 1, "memory_warmup_iters": 0, "benchmark_iters": 1}
"""The largest value for each parameter of those functions: milliseconds for Triton's, and repeats for PyTorch's."""
_MEASURED = {"do_bench": "fn", "benchmark_gpu": "_callable"}
"""For each function whose only work of its own is to flush L2, the parameter with the function that it measures."""


def shorten_loops() -> None:
    """Replace the functions: now if their modules have been imported, and otherwise before anything can import them."""
    sys.meta_path.insert(0, _Finder())
    for name in _FUNCTIONS.keys() & sys.modules.keys():
        _patch(sys.modules[name])


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _patch(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _FUNCTIONS else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


def _patch(module: ModuleType) -> None:
    """A release that lacks one of the functions is left as it is."""
    for path in _FUNCTIONS[module.__name__]:
        class_name, _, name = path.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        if function := getattr(owner, name, None):
            setattr(owner, name, _shortened(function, _MEASURED.get(name)))


def _shortened(benchmark: Callable[..., Any], measured: str | None) -> Callable[..., Any]:
    signature = inspect.signature(benchmark)

    @functools.wraps(benchmark)
    def shortened(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        for name in _LIMITS.keys() & bound.arguments.keys():
            bound.arguments[name] = min(bound.arguments[name], _LIMITS[name])
        if measured in bound.arguments:
            bound.arguments[measured] = flushing(False)(bound.arguments[measured])
        with flushing(measured in bound.arguments):
            return benchmark(*bound.args, **bound.kwargs)

    return shortened
