"""Emit code that runs whole rounds of a thread block, when all its warps are about to run the same trace.

Most of a simple warp's time goes to scalar work: indices, assumptions and bounds checks. Here that is done once for the
round, in vectors that have a lane for each *warp*. If every check holds, a loop then does each warp's vector work, in
the scheduler's order, so that nothing can tell the difference. If any fails, nothing has happened yet, and the warps
run one by one as usual.

One round leads straight to the next, past a barrier or into the next block, while the scalars stay in `warp_tables`.
"""

import functools
from collections.abc import Mapping, Sequence

from warplens.codegen.lowering import probes, windows
from warplens.codegen.lowering.values import WARP, WHOLE_WARP, Lowering
from warplens.codegen.optimizing import body
from warplens.codegen.optimizing.grouped_accesses import GroupedAccesses
from warplens.codegen.optimizing.grouping import AccessGroup
from warplens.codegen.optimizing.traces import Trace, is_known_early
from warplens.codegen.optimizing.warp_tables import WarpTables, warp_at
from warplens.ir import ops
from warplens.ir.effects import Store
from warplens.ir.nodes import Node, Substitution, build, leaf, walk
from warplens.ir.types import BOOL, U32
from warplens.native.host import Host
from warplens.native.records import offset_of, size_of
from warplens.native.writer import FunctionWriter, vector
from warplens.program.arch import ALL_LANES
from warplens.runtime import lockstep
from warplens.runtime.state import TIME_SLICE_INSTRUCTIONS, Barrier, Block, Next, Warp

_NARROW = 8
_SHORT_ROUND_BYTES = 8192  # A round that moves no more than this is soon followed by the next, as in a loop.
_CHAINS = 4  # The host needs this many independent chains of arithmetic to keep busy.


class Lockstep:
    """Emits a region's `traces`, by their first instructions, for blocks of `warps` whole warps.

    The first warp enters at the label `lockstep<pc>`. It branches to `at<pc>` if the warps must run one by one.
    """

    def __init__(self, out: FunctionWriter, host: Host, traces: Mapping[int, Trace], warps: int) -> None:
        self._out = out
        self._host = host
        self._traces = traces
        self._warps = warps
        self._lanes = _NARROW if warps <= _NARROW else host.vector_lanes
        self._tables = WarpTables(out, traces, warps, warps + -warps % self._lanes)
        self._has_run, self._has_restarted = out.variable("i64"), out.variable("i64")

    def emit(self, width: int) -> None:
        """Emit all the rounds. A warp's own vectors have `width` lanes."""
        out = self._out
        for start, trace in self._traces.items():
            out.start(f"lockstep{start}")
            self._require_all_at(start)
            self._tables.fill(start)
            for flag in (self._has_run, self._has_restarted):
                out.store("i64", 0, flag)
            out.jump(f"round{start}")

            out.start(f"round{start}")
            across = Lowering(out, self._host, WHOLE_WARP, self._lanes)
            _Round(across, self._tables, trace, self._warps, f"apart{start}").emit(width, trace.end in self._traces)
            self._end_round(trace)

            out.start(f"apart{start}")
            out.require(out.value(f"icmp ne i64 {out.load('i64', self._has_run)}, 0"), f"at{start}", likely=False)
            self._tables.write_back(start)
            out.store("i64", 0, WARP, offset_of(Warp, "resumes_at"))
            out.jump(f"at{start}")

    def _require_all_at(self, start: int) -> None:
        """Require that the round has only just begun, and that every warp is whole and will enter here at `start`."""
        out = self._out

        def require(pointer: str, record: type[Block | Warp], field: str, value: int | str) -> None:
            out.require(out.value(f"icmp eq i64 {out.field('i64', pointer, record, field)}, {value}"), f"at{start}")

        require(out.field("ptr", WARP, Warp, "block"), Block, "pending", (1 << self._warps) - 1)
        require(WARP, Warp, "fuel", TIME_SLICE_INSTRUCTIONS)
        fields: dict[str, int | str] = {"pc": start, "resumes_at": start}
        if not start:
            fields = {"pc": 0, "active": ALL_LANES, "code": out.field("i64", WARP, Warp, "code")}
        with out.loop(range(1, self._warps)) as number:
            warp = warp_at(out, number)
            for field, value in fields.items():
                require(warp, Warp, field, value)

    def _end_round(self, trace: Trace) -> None:
        """Go on to the next round if it has a trace and the scheduler would run it next, and otherwise return."""
        out = self._out
        name = [] if trace.barrier is None else [trace.barrier]
        first = out.value(f"ptrtoint ptr {WARP} to i64")
        arguments: list[str | int] = [first, self._warps, len(trace.fused.instructions), *name]
        if trace.end in self._traces:
            out.store("i64", 1, self._has_run)
            if name:
                goes_on = out.call_native(lockstep.go_past_barrier, *arguments)
            else:
                goes_on = out.call_native(lockstep.go_past_exit, *arguments, out.load("i64", self._has_restarted))
                out.store("i64", 1, self._has_restarted)
            out.require(out.value(f"icmp eq i64 {goes_on}, 0"), f"round{trace.end}", likely=False)
        if name:
            self._tables.write_back(trace.end)
        out.call_native(lockstep.end_at_barrier if name else lockstep.end_at_exit, *arguments)
        out.do(f"ret i64 {Next.END_SLICE.value}")


class _Round:
    """Emits one trace for all warps, or a branch to `otherwise`. `across` lowers scalars with a lane for each warp."""

    def __init__(self, across: Lowering, tables: WarpTables, trace: Trace, warps: int, otherwise: str) -> None:
        self._out = across.out
        self._across = across
        self._tables = tables
        self._trace = trace
        self._warps = warps
        self._otherwise = otherwise
        self._groups = range(-(-warps // across.width))
        self._for_each_warp = Substitution(
            lambda node, args: build(node.op, node.type, *args, detail=node.detail), self._from_table
        )
        self._late = {word: node for word, node in trace.words.items() if not is_known_early(node)}
        """The scalars that each warp must compute for itself."""

    def emit(self, width: int, is_chained: bool) -> None:
        """Emit the checks, the loop over the warps, and the new scalars. `is_chained` says that a trace follows."""
        out = self._out
        trace = self._trace
        if trace.barrier is not None:
            barriers = out.at(out.field("ptr", WARP, Warp, "block"), offset_of(Block, "barriers"))
            arrivals = out.field("i64", out.at(barriers, size_of(Barrier) * trace.barrier), Barrier, "arrivals")
            out.require(out.value(f"icmp eq i64 {arrivals}, 0"), self._otherwise)
        self._require([self._parts(test) for test in dict.fromkeys(trace.assumptions)])
        found = {group: self._check(group) for group in trace.grouping.groups}
        is_short = is_chained and self._warps * sum(group.length for group in found) <= _SHORT_ROUND_BYTES
        together = [
            GroupedAccesses(Lowering(out, self._across.host, WHOLE_WARP, width), trace.grouping.places, is_short)
            for _ in range(self._warps_together(width))
        ]
        distances = {
            group: together[0].distance_ahead(group, out.at(window, out.widen(out.load("i32", offsets))))
            for group, (window, offsets) in found.items()
        }
        hoisted = self._hoist()
        early = {word: self._parts(node) for word, node in trace.words.items() if word not in self._late}

        with out.loop(range(0, self._warps, len(together))) as first:
            numbers = [out.value(f"add i64 {first}, {position}") for position in range(len(together))]
            for accesses, number in zip(together, numbers, strict=True):
                self._define_scalars(accesses.values, number, hoisted)
                for group, (window, offsets) in found.items():
                    accesses.place(group, out.at(window, out.widen(out.word(offsets, number))), distances[group])
                body.emit_accesses(accesses, trace.fused, trace.pruned)
            if len(together) > 1:
                body.compute_interleaved([accesses.values for accesses in together], trace.pruned)
            for accesses, number in zip(together, numbers, strict=True):
                self._store_results(accesses.values, number)
        for word, parts in early.items():
            self._store_table(self._tables.tables[word], parts)

    def _warps_together(self, width: int) -> int:
        """Return how many warps' arithmetic is interleaved. Their order can't be seen if they store nothing."""
        lane_groups = len(Lowering(self._out, self._across.host, WHOLE_WARP, width).groups)
        count = max(_CHAINS // lane_groups, 1)
        has_room = _CHAINS * body.peak_live_vectors(self._trace.pruned) <= self._across.host.vector_registers
        return count if has_room and not self._warps % count and not self._stores() else 1

    def _stores(self) -> list[Store]:
        return [effect for effect in self._trace.fused.accesses if isinstance(effect, Store)]

    def _define_scalars(self, values: Lowering, number: str, hoisted: Mapping[Node, str]) -> None:
        """Make `values` stand for one warp, and give it the scalars that it need not compute."""
        out = self._out
        values.warp = warp_at(out, number)
        for node, word in self._trace.leaves.items():
            value = out.load("i32", self._tables.place(word, number))
            values.define(node, out.value(f"icmp ne i32 {value}, 0") if node.type is BOOL else value)
        for node, value in hoisted.items():
            values.define(node, value if self._for_each_warp(node).uniform else out.word(value, number))

    def _store_results(self, values: Lowering, number: str) -> None:
        """Count one warp's probes, and store its vectors and its late scalars."""
        probes.emit(values, self._trace.fused.probes)
        late = {word: values.value_of(node) for word, node in self._late.items()}
        body.store_registers(values, self._trace.pruned, {})
        for word, value in late.items():
            self._out.store("i32", value, self._tables.place(word, number))

    def _from_table(self, node: Node) -> Node:
        """Return a leaf that has each warp's value of a scalar leaf, or the leaf itself if the block has only one."""
        if node not in self._trace.leaves:
            return node
        across = self._across
        loaded = leaf(ops.LOADED, node.type, ("by warp", node.op, node.detail), uniform=False)
        for group in self._groups:
            part = across.load_part(self._tables.tables[self._trace.leaves[node]], 0, group)
            if node.type is BOOL:
                part = self._out.value(f"icmp ne {vector('i32', across.width)} {part}, zeroinitializer")
            across.define_part(loaded, group, part)
        return loaded

    def _parts(self, node: Node) -> list[str]:
        each = self._for_each_warp(node)
        return [self._across.part(each, group) for group in self._groups]

    def _require(self, tests: Sequence[Sequence[str]]) -> None:
        """Require that some predicates, each given by its parts, hold for all warps. Padding does not count."""
        out = self._out
        width = self._across.width
        for group, parts in enumerate(zip(*tests, strict=True)):
            joined = functools.reduce(lambda a, b: out.value(f"and {vector('i1', width)} {a}, {b}"), parts)
            wanted = (1 << min(self._warps - group * width, width)) - 1
            lanes = out.value(f"bitcast {vector('i1', width)} {joined} to i{width}")
            held = out.value(f"and i{width} {lanes}, {wanted}")
            out.require(out.value(f"icmp eq i{width} {held}, {wanted}"), self._otherwise)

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
        in_window = [out.value(f"icmp eq {type} {part}, {out.splat('i32', high, width)}") for part in highs]
        in_bounds = [out.value(f"icmp ule {type} {part}, {last}") for part in self._parts(group.offset)]
        self._require([in_window, in_bounds, self._parts(group.is_valid)])
        return window, self._new_table(group.offset)

    def _new_table(self, node: Node) -> str:
        """Store each warp's value of a word on the stack, and return the table's address."""
        table = self._out.variable(vector("i32", self._across.width * len(self._groups)))
        self._store_table(table, self._parts(node))
        return table

    def _store_table(self, table: str, parts: Sequence[str]) -> None:
        for group, part in enumerate(parts):
            self._across.store_part(part, table, 0, group)

    def _hoist(self) -> dict[Node, str]:
        """Return what the loop need not compute: values that all warps share, and tables of the checks' words."""
        trace = self._trace
        roots = [*trace.pruned.registers.values(), *self._late.values(), *(probe.when for probe in trace.fused.probes)]
        roots += [node for store in self._stores() for node in (*store.words, store.access.when)]
        shared: set[Node] = set()
        for node in walk(roots):
            is_same = all(arg in shared for arg in node.args) and node not in trace.leaves
            if is_same and node.uniform and is_known_early(node):
                shared.add(node)
        ready = shared | {node for node in self._for_each_warp.known if node.args and node.type is U32}
        used = [*roots, *(arg for node in walk(roots, ready) for arg in node.args)]
        return {
            node: self._across.value_of(node) if node in shared else self._new_table(node)
            for node in dict.fromkeys(used)
            if node in ready
        }
