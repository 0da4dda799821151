"""The second form of a region's code: for blocks of one size, and for registers that have their expected shapes.

It does exactly what the general code does, and hands over to that whenever a check fails. Lanes that leave it carry a
token, which spares them the check of their shapes if they come back as they were.
"""

import itertools
from collections.abc import Mapping, Sequence

from warplens.analysis.flow import Block, Flow, transfers
from warplens.analysis.liveness import BIT
from warplens.codegen import accesses, shape_tables
from warplens.codegen.fusion import Fused, inputs
from warplens.codegen.host import Host
from warplens.codegen.lowering import WARP, WHOLE_WARP, Lowering, is_whole
from warplens.codegen.records import offset_of
from warplens.codegen.region import Region
from warplens.codegen.shapes import Forecast
from warplens.codegen.spans import Spans
from warplens.codegen.speculation import Shapes, Span, Speculation, is_plain_load
from warplens.codegen.spreads import spread_of
from warplens.codegen.state import VECTOR_BYTES, Warp, register_offset
from warplens.codegen.variants import GENERAL
from warplens.codegen.writer import Function
from warplens.ir.effects import Call, Load, Store
from warplens.ir.nodes import Node, walk
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import Register

_SPILLS_TOLERATED = 2


class TunedRegion(Region):
    """Tuned code for when some lanes are not active."""

    def __init__(self, flow: Flow, blocks: Sequence[tuple[Block, int]], forecast: Forecast) -> None:
        super().__init__(flow, blocks, None)
        self.rows, self.shapes, self.fused, self.live_at = forecast
        self.tests_for_whole = False

    def _values(self) -> Lowering:
        return Lowering(self.out, self.host, self.active, min(self.host.vector_lanes, WARP_SIZE // self.rows))

    def _enter(self, pc: str) -> None:
        out, trusted = self.out, self.out.get("i32", WARP, Warp, "trusted")
        slot, bit, token = self._token(pc, self.active)
        out.require(out.value(f"icmp ne i32 {out.value(f'and i32 {trusted}, {bit}')}, 0"), "unknown", likely=False)
        out.require(out.value(f"icmp eq i64 {out.load('i64', slot)}, {token}"), "unknown")
        out.store("i32", out.value(f"xor i32 {trusted}, {bit}"), WARP, offset_of(Warp, "trusted"))
        self._switch(pc, "at")
        out.start("unknown")
        out.store("i32", 0, WARP, offset_of(Warp, "trusted"))
        out.require(out.value(f"icmp ne i64 {pc}, {min(self.starts)}"), f"check{min(self.starts)}", likely=False)
        self._switch(pc, "check")
        for start in sorted(self.starts):
            out.start(f"check{start}")
            holds = shape_tables.call(out, shape_tables.HOLD, self.shapes[start], self.active)
            out.branch(holds, f"at{start}", f"general{start}")
            out.start(f"failed{start}")
            self._fill_in(self.shapes[start])
            out.jump(f"general{start}")
            out.start(f"general{start}")
            out.store("i64", start, WARP, offset_of(Warp, "pc"))
            out.do(f"ret i64 {out.call('i64', GENERAL, ('ptr', WARP))}")

    def _fill_in(self, shapes: Shapes) -> None:
        """Give every active lane its value, for code that expects that."""

    def _token(self, pc: str, lanes: str) -> tuple[str, str, str]:
        """Its place and its bit in `Warp.trusted`, which are those of the lowest lane, and its value."""
        out = self.out
        lowest = out.widen(out.lowest_lane(lanes, may_be_empty=True))
        slot = out.value(f"getelementptr i64, ptr {out.at(WARP, offset_of(Warp, 'tokens'))}, i64 {lowest}")
        bit = out.value(f"and i32 {lanes}, {out.value(f'sub i32 0, {lanes}')}")
        return slot, bit, out.value(f"or i64 {out.value(f'shl i64 {pc}, {WARP_SIZE}')}, {out.widen(lanes)}")

    def _will_resume(self, pc: int, lanes: str) -> None:
        out, (slot, bit, token) = self.out, self._token(str(pc), lanes)
        out.store("i64", token, slot)
        out.store(
            "i32", out.value(f"or i32 {out.get('i32', WARP, Warp, 'trusted')}, {bit}"), WARP, offset_of(Warp, "trusted")
        )

    def _fuse(self, block: Block) -> Speculation:
        self._failed = f"failed{block.start}"
        address = self.flow.code.instructions[block.start].address
        self._repeats = any(change.target == address for change in transfers(self.flow.meanings[block.end - 1]))
        return self.fused[block.start]

    def _compute(self, fused: Fused, order: list[list[Node]]) -> Lowering:
        """Values and loads are left until something needs them, or until memory may change."""
        assert isinstance(fused, Speculation)
        values = self._values()
        spans, nodes, made = Spans(values, self._repeats), list(itertools.chain(*order)), 0
        self._check(fused.checks[made], values, spans)
        for step in fused.steps:
            for access in step.accesses:
                if not is_plain_load(access) and made >= fused.harmless:
                    values.compute(node for node in values.sources if node in fused.needed)
                if isinstance(access, Load) and access in fused.places:
                    spans.load(access, fused.places[access])
                elif isinstance(access, Store) and access in fused.places:
                    self._in_order(values, nodes, [*access.words], values.groups)
                    spans.store(access, fused.places[access])
                elif isinstance(access, Call) and made < fused.harmless:
                    accesses.take_shortcut(values, step.pc, access, self._failed)
                else:
                    self._in_order(values, nodes, inputs(access), values.groups)
                    accesses.emit(values, step.pc, access, fused.needed)
                made += 1
                self._check(fused.checks[made], values, spans)
        return values

    def _check(self, checks: Mapping[Node | Span, None], values: Lowering, spans: Spans) -> None:
        for check in checks:
            if isinstance(check, Span):
                spans.check(check, self._failed)
            else:
                self.out.require(values.own(check), self._failed)

    @staticmethod
    def _in_order(values: Lowering, nodes: list[Node], roots: list[Node], groups: Sequence[int]) -> None:
        """The compiler's order keeps few values alive."""
        wanted = set(walk(roots, values))
        values.compute([*(node for node in nodes if node in wanted), *roots], groups)

    def _write_vectors(self, values: Lowering, vectors: dict[Register, Node], order: list[list[Node]]) -> None:
        """So many groups go through the block together as the host has registers for."""
        nodes, roots = list(itertools.chain(*order)), list(vectors.values())
        self._in_order(values, nodes, [node for node in walk(roots, values) if is_whole(node)], values.groups)
        wanted = set(walk(roots, values))
        together = len(values.groups)
        alive = _most_alive([node for node in nodes if node in wanted and node.args and node.op != "spread"])
        while together > 1 and together * alive > self.host.vector_registers * _SPILLS_TOLERATED:
            together //= 2
        for first in values.groups[::together]:
            self._in_order(values, nodes, roots, groups := range(first, first + together))
            self._write_groups(values, vectors, groups)


def _most_alive(nodes: list[Node]) -> int:
    last_uses = {arg: position for position, node in enumerate(nodes) for arg in node.args}
    changes = [0] * (len(nodes) + 1)
    for position, node in enumerate(nodes):
        changes[position] += 1
        changes[last_uses.get(node, len(nodes))] -= 1
    return max(itertools.accumulate(changes))


class WholeRegion(TunedRegion):
    """Tuned code for when all 32 lanes are active. Of a register with a shape it keeps only each base's first lane."""

    def write(self, host: Host) -> Function:
        self.active = WHOLE_WARP
        return super().write(host)

    def _fuse(self, block: Block) -> Speculation:
        fused = super()._fuse(block)
        self._after = fused.shapes_after()
        return fused

    def _write_back(self, values: Lowering, kept: dict[Register, Node], order: list[list[Node]]) -> None:
        spreads = {r: value for r, node in kept.items() if r in self._after and (value := spread_of(node))}
        bases = {register: list(map(values.own, value.bases)) for register, value in spreads.items()}
        super()._write_back(values, {r: node for r, node in kept.items() if r not in spreads}, order)
        for register, words in bases.items():
            self._store_bases(register, words)

    def _block(self, block: Block, live: int) -> None:
        self._live = live
        super()._block(block, live)

    def _store_bases(self, register: Register, words: list[str]) -> None:
        for row, word in enumerate(words):
            self.out.store("i32", word, WARP, register_offset(register) + VECTOR_BYTES * row // len(words))

    def _fill_in(self, shapes: Shapes) -> None:
        shape_tables.call(self.out, shape_tables.FILL_IN, shapes, self.active)

    def _part(self) -> None:
        self._fill_in(
            {register: shape for register, shape in self._after.items() if BIT[register.visible] & self._live}
        )

    def _cross(self, target: int) -> None:
        values, expected = self._values(), self.shapes.get(target, {})
        for register, shape in self._after.items():
            value = shape.at(register_offset(register))
            if register not in expected and BIT[register.visible] & self._live & self.live_at.get(target, 0):
                values.store(value, WARP, register_offset(register))
            elif register in expected and (rows := expected[register].rows) != shape.rows and (old := spread_of(value)):
                self._store_bases(register, list(map(values.own, old.in_rows(rows).bases)))
