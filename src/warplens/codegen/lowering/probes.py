"""Emit probes, which count threads for coverage. Each worker has counters of its own, so no addition is atomic."""

from collections.abc import Iterable

from warplens.analysis.cfg.flow import Probe
from warplens.codegen.lowering.accesses import WORKER
from warplens.codegen.lowering.values import Lowering
from warplens.ir.nodes import is_constant
from warplens.native.writer import FunctionWriter
from warplens.runtime.state import WorkerState


def emit(values: Lowering, probes: Iterable[Probe]) -> None:
    """Emit a block's probes. No check may fail after them, and no register may have been stored before."""
    for counter, when in probes:
        if not is_constant(when, 0):
            add_lanes(values.out, counter, values.executing(when))


def add_lanes(out: FunctionWriter, counter: int | str, lanes: str) -> None:
    """Add the number of lanes in a mask to a counter."""
    place = out.value(f"getelementptr i64, ptr {out.field('ptr', WORKER, WorkerState, 'counters')}, i64 {counter}")
    threads = out.widen(out.call("i32", "llvm.ctpop.i32", ("i32", lanes)))
    out.store("i64", out.value(f"add i64 {out.load('i64', place)}, {threads}"), place)
