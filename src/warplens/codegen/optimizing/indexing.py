"""Load an array's elements in line, when their indices are not affine but lie in short runs.

Such an address is a uniform base plus a multiple of an index. Only the indices are then needed: the base selects the
window, and no lane has to add with a carry. Whether the indices lie in runs is checked each time. It is tried only
once the instruction's routine, which serves every other case, has needed two runs, and until it meets scattered words.
"""

from collections.abc import Iterator
from typing import NamedTuple

from warplens.codegen.blocks.fusion import MemoryEffect
from warplens.codegen.lowering import accesses, windows
from warplens.codegen.lowering.prefetching import prefetch_if_steady, runs_hint
from warplens.codegen.lowering.runs import Indices, Runs
from warplens.codegen.lowering.values import WHOLE_WARP, Lowering
from warplens.codegen.lowering.vectors import WORDS
from warplens.codegen.optimizing.affine import plus
from warplens.codegen.optimizing.grouping import without_carry
from warplens.ir import ops
from warplens.ir.effects import Load, Space
from warplens.ir.nodes import Node, constant, is_constant
from warplens.ir.rules import make
from warplens.ir.types import BOOL, U32
from warplens.program.arch import WARP_SIZE

_STRIDES_AHEAD = 4  # Only the ends of a group are prefetched, and they must reach each line in time.


class IndexedLoad(NamedTuple):
    """A load from the 64-bit base `high` and `low`, plus `indices` times `scale`, plus `displacement`."""

    load: Load
    low: Node
    high: Node
    indices: Node
    scale: int
    is_signed: bool
    displacement: int


def as_indexed(effect: MemoryEffect) -> IndexedLoad | None:
    """Recognise a plain load of a global word by an index, or return None."""
    if not isinstance(effect, Load):
        return None
    access = effect.access
    if access.space is not Space.GLOBAL or access.size != 4 or access.volatile or access.partial:
        return None
    high, displacement = without_carry(access.low, access.high)
    low = plus(access.low, -displacement)
    if low.op is not ops.ADD or low.args[0].uniform == low.args[1].uniform:
        return None
    offset, base = sorted(low.args, key=lambda arg: arg.uniform)
    terms = list(_addends(high))
    varying = [term for term in terms if not term.uniform]
    carries = {make(ops.ZEXT, U32, make(ops.ULT, BOOL, low, arg)) for arg in low.args}
    upper = [term for term in varying if term not in carries]
    if len(varying) - len(upper) != 1:
        return None
    window = constant(U32, 0)
    for term in (term for term in terms if term.uniform):
        window = make(ops.ADD, U32, window, term)
    for index, shift in _shifted_words(offset):
        for is_signed in (False, True):
            if upper == _shifted_out(index, shift, is_signed):
                return IndexedLoad(effect, base, window, index, 1 << shift, is_signed, displacement)
    return None


def _addends(total: Node) -> Iterator[Node]:
    stack = [total]
    while stack:
        node = stack.pop()
        if node.op is ops.ADD and not node.uniform:
            stack += node.args
        else:
            yield node


def _shifted_words(offset: Node) -> Iterator[tuple[Node, int]]:
    """Yield the ways in which a word is another one, shifted left by at most two bits."""
    yield offset, 0
    if offset.op in (ops.SHL, ops.MUL):
        for shift in (1, 2):
            if is_constant(offset.args[1], shift if offset.op is ops.SHL else 1 << shift):
                yield offset.args[0], shift


def _shifted_out(index: Node, shift: int, is_signed: bool) -> list[Node]:
    """Return the high word of an index that is extended and shifted left, or nothing if that is zero."""
    if not (shift or is_signed):
        return []
    return [make(ops.ASHR if is_signed else ops.LSHR, U32, index, constant(U32, min(32 - shift, 31)))]


def emit(values: Lowering, pc: int, indexed: IndexedLoad) -> None:
    """Emit an indexed load for a whole warp, with a call of its routine for any case that is not served in line."""
    out = values.out
    load = indexed.load
    wide = Lowering(out, values.host, WHOLE_WARP, values.host.vector_lanes)
    mask = values.executing(load.access.when)
    addresses = [values.lanes(load.access.low), values.lanes(load.access.high)]  # LLVM sinks these to their use.
    index, low, high = map(values.value_of, (indexed.indices, indexed.low, indexed.high))
    general, end = out.fresh(), out.fresh()
    out.require(out.value(f"icmp ne i32 {out.load('i32', runs_hint(out, pc))}, 0"), general, likely=False)
    if mask != WHOLE_WARP:
        out.require(out.value(f"icmp eq i32 {mask}, {WHOLE_WARP}"), general)
    parts = [out.pick("i32", WARP_SIZE, index, wide.lanes_of(group)) for group in wide.groups]
    origin = out.value(f"add i64 {out.widen(low)}, {indexed.displacement}")
    indices = Indices(parts, origin, indexed.scale, "sext" if indexed.is_signed else "zext")
    runs = Runs(wide, windows.window(out, Space.GLOBAL, high, general), indices, general)
    prefetch_if_steady(out, pc, runs.pointers[0], runs.ends, _STRIDES_AHEAD)
    in_line = f"[{out.concatenate('i32', wide.width, runs.load())}, %{out.current}]"
    out.jump(end)
    out.start(general)
    called = f"[{accesses.call_for_word(values, pc, load.access, mask, addresses)}, %{out.current}]"
    out.jump(end)
    out.start(end)
    values.define(load.results[0], out.value(f"phi {WORDS} {in_line}, {called}"))
