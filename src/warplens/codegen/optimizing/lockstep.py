"""Emit code that runs a whole round of a thread block, when all its warps are about to run the same trace.

Most of a simple warp's time goes to scalar work: indices, assumptions and bounds checks. Here that is done once for the
round, in vectors that have a lane for each *warp*. If every check holds, a loop then does each warp's vector work, in
the scheduler's order, so that nothing can tell the difference. If any fails, nothing has happened yet, and the warps
run one by one as usual.
"""

import functools

from warplens.codegen.lowering import probes, windows
from warplens.codegen.lowering.values import WARP, WHOLE_WARP, Lowering
from warplens.codegen.optimizing import body
from warplens.codegen.optimizing.grouped_accesses import GroupedAccesses
from warplens.codegen.optimizing.grouping import AccessGroup
from warplens.codegen.optimizing.pattern_tables import of_vectors
from warplens.codegen.optimizing.traces import Trace, is_known_early
from warplens.ir import ops
from warplens.ir.effects import Store
from warplens.ir.nodes import Node, Substitution, build, leaf, walk
from warplens.ir.types import BOOL, U32
from warplens.native.host import Host
from warplens.native.records import layout, offset_of, size_of
from warplens.native.writer import FunctionWriter, vector
from warplens.program.arch import ALL_LANES
from warplens.runtime.control import lockstep
from warplens.runtime.state import TIME_SLICE_INSTRUCTIONS, Barrier, Block, Next, Warp

_NARROW = 8
_SHORT_ROUND_BYTES = 8192  # A round that moves no more than this is soon followed by the next, as in a loop.


class Lockstep:
    """Emits one trace for blocks of `warps` whole warps. The first warp runs it, or else branches to `otherwise`."""

    def __init__(self, out: FunctionWriter, host: Host, trace: Trace, warps: int, otherwise: str) -> None:
        self._out = out
        self._trace = trace
        self._warps = warps
        self._otherwise = otherwise
        self._across = Lowering(out, host, WHOLE_WARP, _NARROW if warps <= _NARROW else host.vector_lanes)
        """Lowers scalars with a lane for each warp. The last warp fills any lanes that are left over."""
        self._groups = range(-(-warps // self._across.width))
        self._for_each_warp = Substitution(
            lambda node, args: build(node.op, node.type, *args, detail=node.detail), self._gathered
        )
        self._block = out.field("ptr", WARP, Warp, "block")
        self._members: list[str] = []

    def emit(self, start: int, width: int) -> None:
        """Emit the round that starts at the instruction `start`. A warp's own vectors have `width` lanes."""
        out = self._out
        trace = self._trace
        self._require_all_at(start)
        self._require(trace.assumptions)
        found = {group: self._check(group) for group in trace.grouping.groups}
        values = Lowering(out, self._across.host, WHOLE_WARP, width)
        is_short = self._warps * sum(group.length for group in found) <= _SHORT_ROUND_BYTES
        accesses = GroupedAccesses(values, trace.grouping.places, repeats=is_short)
        distances = {
            group: accesses.distance_ahead(group, out.at(window, out.widen(out.load("i32", offsets))))
            for group, (window, offsets) in found.items()
        }
        hoisted = self._hoist()

        before = out.current
        top, back, following = out.fresh(), out.fresh(), out.fresh("%v")
        out.jump(top)
        out.start(top)
        number = out.value(f"phi i64 [0, %{before}], [{following}, %{back}]")
        values.warp = windows.lane_word(out, self._block, offset_of(Block, "warps"), number, "ptr", 8)
        for node, value in hoisted.items():
            is_shared = self._for_each_warp(node).uniform
            values.define(node, value if is_shared else out.word(value, number))
        for group, (window, offsets) in found.items():
            accesses.place(group, out.at(window, out.widen(out.word(offsets, number))), distances[group])
        body.emit_accesses(accesses, trace.fused, trace.pruned)
        probes.emit(values, trace.fused.probes)
        body.store_registers(values, trace.pruned, of_vectors(trace.expected))
        out.jump(back)
        out.start(back)
        out.do(f"{following} = add i64 {number}, 1")
        out.require(out.value(f"icmp eq i64 {following}, {self._warps}"), top, likely=False)

        arguments = out.value(f"ptrtoint ptr {WARP} to i64"), self._warps, len(trace.fused.instructions)
        if trace.barrier is None:
            out.call_native(lockstep.end_at_exit, *arguments)
        else:
            out.call_native(lockstep.end_at_barrier, *arguments, trace.barrier, trace.end)
        out.do(f"ret i64 {Next.END_SLICE.value}")

    def _require_all_at(self, start: int) -> None:
        """Require that the round has only just begun, and that every warp is whole and will enter here at `start`."""
        out = self._out
        self._require_equal([(out.field("i64", self._block, Block, "pending"), (1 << self._warps) - 1)])
        others = [out.load("ptr", self._block, offset_of(Block, "warps") + 8 * i) for i in range(1, self._warps)]
        self._members = [WARP, *others]
        fields: dict[str, int | str] = {"pc": start, "resumes_at": start}
        if not start:
            fields = {"pc": 0, "active": ALL_LANES, "code": out.field("i64", WARP, Warp, "code")}
        pairs = [(out.field("i64", warp, Warp, name), value) for warp in others for name, value in fields.items()]
        pairs.append((out.field("i64", WARP, Warp, "fuel"), TIME_SLICE_INSTRUCTIONS))
        if self._trace.barrier is not None:
            barrier = out.at(self._block, offset_of(Block, "barriers") + size_of(Barrier) * self._trace.barrier)
            pairs.append((out.field("i64", barrier, Barrier, "arrivals"), 0))
        self._require_equal(pairs)

    def _require_equal(self, pairs: list[tuple[str, int | str]]) -> None:
        out = self._out
        differences = [out.value(f"xor i64 {a}, {b}") for a, b in pairs]
        joined = functools.reduce(lambda a, b: out.value(f"or i64 {a}, {b}"), differences)
        out.require(out.value(f"icmp eq i64 {joined}, 0"), self._otherwise)

    def _gathered(self, node: Node) -> Node:
        """Return a leaf that has each warp's value of a scalar leaf, or the leaf itself if the block has only one."""
        if not _differs_by_warp(node):
            return node
        across = self._across
        out = self._out
        gathered = leaf(ops.LOADED, node.type, ("by warp", node.op, node.detail), uniform=False)
        type = vector("i32", across.width)
        words = [self._word_of(node, warp) for warp in self._members]
        for group in self._groups:
            part = "poison"
            for lane, number in enumerate(across.lanes_of(group)):
                part = out.value(f"insertelement {type} {part}, i32 {words[min(number, self._warps - 1)]}, i32 {lane}")
            part = out.value(f"icmp ne {type} {part}, zeroinitializer") if node.type is BOOL else part
            across.define_part(gathered, group, part)
        return gathered

    def _word_of(self, node: Node, warp: str) -> str:
        """Load one warp's value of a scalar leaf. For a predicate that is its mask."""
        values = Lowering(self._out, self._across.host, WHOLE_WARP)
        values.warp = warp
        return values.mask(node) if node.type is BOOL else values.value_of(node)

    def _parts(self, node: Node) -> list[str]:
        each = self._for_each_warp(node)
        return [self._across.part(each, group) for group in self._groups]

    def _require(self, tests: list[Node]) -> None:
        self._require_parts([part for test in dict.fromkeys(tests) for part in self._parts(test)])

    def _require_parts(self, tests: list[str]) -> None:
        """Require that some vectors of predicates hold in all lanes."""
        if tests:
            out = self._out
            width = self._across.width
            joined = functools.reduce(lambda a, b: out.value(f"and {vector('i1', width)} {a}, {b}"), tests)
            lanes = out.value(f"bitcast {vector('i1', width)} {joined} to i{width}")
            out.require(out.value(f"icmp eq i{width} {lanes}, -1"), self._otherwise)

    def _check(self, group: AccessGroup) -> tuple[str, str]:
        """Check an access group for all warps. Return its window, and a table of each warp's offset in that."""
        out = self._out
        width = self._across.width
        type = vector("i32", width)
        highs = self._parts(group.high)
        high = out.value(f"extractelement {type} {highs[0]}, i32 0")
        window, limit = windows.window(out, group.space, high, self._otherwise)
        out.require(out.ends_within("0", group.length, limit), self._otherwise)
        last = out.splat("i32", out.narrow(out.value(f"sub i64 {limit}, {group.length}")), width)
        tests = [out.value(f"icmp eq {type} {part}, {out.splat('i32', high, width)}") for part in highs]
        tests += [out.value(f"icmp ule {type} {part}, {last}") for part in self._parts(group.offset)]
        self._require_parts([*tests, *self._parts(group.is_valid)])
        return window, self._table(group.offset)

    def _table(self, node: Node) -> str:
        """Store each warp's value of a word on the stack, and return the table's address."""
        table = self._out.variable(vector("i32", self._across.width * len(self._groups)))
        for group, part in enumerate(self._parts(node)):
            self._across.store_part(part, table, 0, group)
        return table

    def _hoist(self) -> dict[Node, str]:
        """Return what the loop need not compute: values that all warps share, and tables of the checks' words."""
        pruned = self._trace.pruned
        shared: set[Node] = set()
        for node in walk(_roots(self._trace)):
            is_same = all(arg in shared for arg in node.args) and not _differs_by_warp(node)
            if is_same and node.uniform and is_known_early(node):
                shared.add(node)
        made = {node for node in self._for_each_warp.known if node.args and node.type is U32} & pruned.needed
        ready = shared | made
        used = [*_roots(self._trace), *(arg for node in walk(_roots(self._trace), ready) for arg in node.args)]
        return {
            node: self._across.value_of(node) if node in shared else self._table(node)
            for node in dict.fromkeys(used)
            if node in ready
        }


def _roots(trace: Trace) -> list[Node]:
    """Return the values that each warp stores, the guards of its stores, and the conditions of its probes."""
    stores = [effect for effect in trace.fused.accesses if isinstance(effect, Store)]
    stored = (node for each in stores for node in (*each.words, each.access.when))
    return [*trace.pruned.registers.values(), *stored, *(probe.when for probe in trace.fused.probes)]


def _differs_by_warp(node: Node) -> bool:
    """Return whether a node is a leaf that is kept in each warp."""
    return node.op in (ops.BASE, ops.REGISTER) or node.op is ops.STATE and node.detail.value in layout(Warp)
