"""The second form of a region's code: for blocks of one size, and for registers that have their expected shapes.

It does exactly what the general code does, and hands over to that whenever a check fails. Lanes that leave it carry a
token, which spares them the check of their shapes if they come back as they were.
"""

import itertools
from collections.abc import Mapping, Sequence

from warplens.analysis.flow import Block, Flow
from warplens.codegen import accesses
from warplens.codegen.fusion import Fused, inputs
from warplens.codegen.host import Host
from warplens.codegen.lowering import WARP, Lowering, is_whole
from warplens.codegen.records import offset_of
from warplens.codegen.region import Region
from warplens.codegen.spans import Spans
from warplens.codegen.speculation import Shapes, Span, Speculation, Threads
from warplens.codegen.state import Warp, register_offset
from warplens.codegen.writer import WORDS, Function
from warplens.ir.effects import Load, Store
from warplens.ir.nodes import Node, walk
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import Register

GENERAL = "general"
"""The symbol of the same region's general code."""
_SHAPES_HOLD = "shapes"
_HEADER_WORDS = 8


class TunedRegion(Region):
    """`shapes` are by the start of each block of the kernel."""

    def __init__(
        self,
        flow: Flow,
        blocks: Sequence[tuple[Block, int]],
        host: Host,
        threads: Threads,
        shapes: Mapping[int, Shapes],
    ) -> None:
        super().__init__(flow, blocks, host, None)
        self.threads, self.shapes = threads, shapes
        self.width = min(host.vector_lanes, WARP_SIZE // threads.rows)

    def _enter(self, pc: str) -> None:
        out, trusted = self.out, self.out.get("i32", WARP, Warp, "trusted")
        slot, bit, token = self._token(pc, self.active)
        out.require(out.value(f"icmp ne i32 {out.value(f'and i32 {trusted}, {bit}')}, 0"), "unknown", likely=False)
        out.require(out.value(f"icmp eq i64 {out.load('i64', slot)}, {token}"), "unknown")
        out.store("i32", out.value(f"xor i32 {trusted}, {bit}"), WARP, offset_of(Warp, "trusted"))
        super()._enter(pc)
        out.start("unknown")
        out.store("i32", 0, WARP, offset_of(Warp, "trusted"))
        cases = (
            f"i64 {start}, label %{'check' if self.shapes[start] else 'at'}{start}" for start in sorted(self.starts)
        )
        out.do(f"switch i64 {pc}, label %nowhere [{' '.join(cases)}]")
        for start in sorted(self.starts):
            if table := _table(self.shapes[start]):
                out.start(f"check{start}")
                arguments = ("ptr", WARP), ("i32", self.active), ("ptr", out.table(table)), ("i64", str(len(table)))
                out.branch(out.call("i1", _SHAPES_HOLD, *arguments), f"at{start}", f"general{start}")
            out.start(f"general{start}")
            out.store("i64", start, WARP, offset_of(Warp, "pc"))
            out.do(f"ret i64 {out.call('i64', GENERAL, ('ptr', WARP))}")

    def _token(self, pc: str, lanes: str) -> tuple[str, str, str]:
        """Its place and its bit in `Warp.trusted`, which are those of the lowest lane, and its value."""
        out = self.out
        lowest = out.widen(out.call("i32", "llvm.cttz.i32", ("i32", lanes), ("i1", "false")))
        slot = out.value(f"getelementptr i64, ptr {out.at(WARP, offset_of(Warp, 'tokens'))}, i64 {lowest}")
        bit = out.value(f"and i32 {lanes}, {out.value(f'sub i32 0, {lanes}')}")
        return slot, bit, out.value(f"or i64 {out.value(f'shl i64 {pc}, {WARP_SIZE}')}, {out.widen(lanes)}")

    def _will_resume(self, pc: int, lanes: str) -> None:
        out, (slot, bit, token) = self.out, self._token(str(pc), lanes)
        out.store("i64", token, slot)
        out.store(
            "i32", out.value(f"or i32 {out.get('i32', WARP, Warp, 'trusted')}, {bit}"), WARP, offset_of(Warp, "trusted")
        )

    def _fuse(self, block: Block) -> Fused:
        self._failed = f"general{block.start}"
        return Speculation(self.flow, block, self.threads, self.shapes[block.start])

    def _compute(self, fused: Fused, order: list[list[Node]]) -> Lowering:
        """Values and loads are left until something needs them, or until memory may change."""
        assert isinstance(fused, Speculation)
        values = Lowering(self.out, self.host, self.active, self.width)
        spans, nodes, made = Spans(values), list(itertools.chain(*order)), 0
        needed = {*nodes, *walk(node for step in fused.steps for access in step.accesses for node in inputs(access))}
        self._check(fused.checks[made], values, spans)
        for step in fused.steps:
            for access in step.accesses:
                if not isinstance(access, Load):
                    values.compute(node for node in values.sources if node in needed)
                if isinstance(access, Load) and access in fused.places:
                    spans.load(access, fused.places[access])
                elif isinstance(access, Store) and access in fused.places:
                    self._in_order(values, nodes, [*access.words], values.groups)
                    spans.store(access, fused.places[access])
                else:
                    self._in_order(values, nodes, inputs(access), values.groups)
                    accesses.emit(values, step.pc, access)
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
        while together > 1 and together * alive > self.host.vector_registers:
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


def _table(shapes: Shapes) -> list[int]:
    """For each base: the register's offset, the lanes, the bits that must be zero, and after the header the pattern."""
    table: list[int] = []
    for register, shape in sorted(shapes.items()):
        length = WARP_SIZE // shape.rows
        for start in range(0, WARP_SIZE, length):
            header = [register_offset(register), (1 << length) - 1 << start, (1 << shape.zero_bits) - 1]
            table += [*header, *[0] * (_HEADER_WORDS - len(header)), *shape.pattern]
    return table


def shapes_hold() -> Function:
    out = Function(_SHAPES_HOLD, "i1", [f"ptr {WARP}", "i32 %active", "ptr %table", "i64 %words"])
    out.jump("next")
    out.start("next")
    out.do("%done = phi i64 [0, %entry], [%after, %holds]")
    entry = out.value("getelementptr i32, ptr %table, i64 %done")
    register = out.at(WARP, out.value(f"sext i32 {out.load('i32', entry)} to i64"))
    lanes, pattern = out.value(f"and i32 {out.load('i32', entry, 4)}, %active"), out.at(entry, 4 * _HEADER_WORDS)
    out.require(out.value(f"icmp ne i32 {lanes}, 0"), "holds")
    first = out.widen(out.call("i32", "llvm.cttz.i32", ("i32", lanes), ("i1", "true")))
    base = out.value(f"sub i32 {out.word(register, first)}, {out.word(pattern, first)}")
    expected = out.value(f"add {WORDS} {out.splat('i32', base)}, {out.load(WORDS, pattern, align=32)}")
    differing = out.mask(out.value(f"icmp ne {WORDS} {out.load(WORDS, register, align=64)}, {expected}"))
    wrong = out.value(f"and i32 {differing}, {lanes}"), out.value(f"and i32 {base}, {out.load('i32', entry, 8)}")
    out.branch(out.value(f"icmp eq i32 {out.value(f'or i32 {wrong[0]}, {wrong[1]}')}, 0"), "holds", "fails")
    out.start("holds")
    out.do(f"%after = add i64 %done, {_HEADER_WORDS + WARP_SIZE}")
    out.require(out.value("icmp eq i64 %after, %words"), "next", likely=False)
    out.do("ret i1 true")
    out.start("fails")
    out.do("ret i1 false")
    return out
