"""The last tier of code: for blocks of one size, and for registers that have their expected shapes.

Its passes are `fuse`, `find_spreads`, `group_accesses` and `prune`. It does exactly what general code does, and hands
over to that whenever a check fails. Lanes that leave it carry a token, which spares them the check of their shapes if
they come back as they were.

For a whole warp, a register with a shape has only each base's first lane stored. The other lanes are filled in before
anything else can see them.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from warplens.analysis.cfg.flow import BasicBlock, transfers
from warplens.analysis.dataflow.liveness import BIT
from warplens.codegen.blocks.passes import prune
from warplens.codegen.lowering import accesses, registers
from warplens.codegen.lowering.values import WARP, Lowering, is_whole
from warplens.codegen.region import Computed, Frame
from warplens.codegen.tuned import shape_tables
from warplens.codegen.tuned.grouping import group_accesses
from warplens.codegen.tuned.shapes import Forecast
from warplens.codegen.tuned.spans import Spans
from warplens.codegen.tuned.speculation import Shapes, is_plain_load
from warplens.codegen.tuned.spreads import spread_of
from warplens.codegen.variants import GENERAL
from warplens.ir import ops
from warplens.ir.effects import Call, Load, Store, inputs
from warplens.ir.nodes import Node, walk
from warplens.native.records import offset_of
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import Register
from warplens.runtime.state import VECTOR_BYTES, Warp, register_offset

_SPILLS_TOLERATED = 2


class _ResumeToken(NamedTuple):
    """Its place in `Warp.tokens` and its bit in `Warp.trusted` are those of its lowest lane."""

    place: str
    bit: str
    value: str


class TunedEmitter:
    def __init__(self, frame: Frame, forecast: Forecast) -> None:
        self._frame = frame
        self._out = frame.out
        self._forecast = forecast
        self._after: Shapes = {}
        """The shapes at the end of the block being written."""
        self._live_after = 0

    def enter(self, pc: str) -> None:
        frame = self._frame
        out = self._out
        trusted = out.field("i32", WARP, Warp, "trusted")
        token = self._token(pc, frame.active)
        is_trusted = out.value(f"and i32 {trusted}, {token.bit}")
        out.require(out.value(f"icmp ne i32 {is_trusted}, 0"), "unknown", likely=False)
        out.require(out.value(f"icmp eq i64 {out.load('i64', token.place)}, {token.value}"), "unknown")
        out.store("i32", out.value(f"xor i32 {trusted}, {token.bit}"), WARP, offset_of(Warp, "trusted"))
        frame.switch(pc)

        out.start("unknown")
        out.store("i32", 0, WARP, offset_of(Warp, "trusted"))
        out.require(out.value(f"icmp ne i64 {pc}, {frame.starts[0]}"), f"check{frame.starts[0]}", likely=False)
        frame.switch(pc, "check")
        for start in frame.starts:
            self._write_fallback(start)

    def _write_fallback(self, start: int) -> None:
        """The check of a block's shapes on entry, and the ways from there and from a failed guess to general code."""
        out = self._out
        shapes = self._forecast.shapes[start]
        out.start(f"check{start}")
        holds = shape_tables.call(out, shape_tables.HOLD, shapes, self._frame.active)
        out.branch(holds, f"at{start}", f"general{start}")
        out.start(f"failed{start}")
        self._fill_in(shapes)
        out.jump(f"general{start}")
        out.start(f"general{start}")
        out.store("i64", start, WARP, offset_of(Warp, "pc"))
        out.do(f"ret i64 {out.call('i64', GENERAL, ('ptr', WARP))}")

    def compute(self, block: BasicBlock) -> Computed:
        """Values and loads are left until something needs them, or until memory may change."""
        frame = self._frame
        speculated = self._forecast.blocks[block.start]
        grouping = group_accesses(speculated, block.start)
        pruned = prune(speculated.fused, frame.live[block], frame.is_whole)
        self._after = speculated.shapes_after
        self._live_after = frame.live[block]

        values = self._new_values()
        spans = Spans(values, self._repeats(block))
        order = list(itertools.chain(*pruned.order))
        failed = f"failed{block.start}"

        def check(stage: int) -> None:
            for test in speculated.guesses.get(stage, ()):
                self._out.require(values.own(test), failed)
            for span in grouping.checks.get(stage, ()):
                spans.check(span, failed)

        stage = 0
        check(stage)
        for instruction in speculated.fused.instructions:
            for access in instruction.accesses:
                is_harmless = stage < speculated.stages.harmless
                if not (is_harmless or is_plain_load(access)):
                    values.compute(node for node in values.sources if node in pruned.needed)
                if isinstance(access, Load) and access in grouping.places:
                    spans.load(access, grouping.places[access])
                elif isinstance(access, Store) and access in grouping.places:
                    _compute_in_order(values, order, [*access.words], values.groups)
                    spans.store(access, grouping.places[access])
                elif isinstance(access, Call) and is_harmless:
                    accesses.take_shortcut(values, instruction.pc, access, failed)
                else:
                    _compute_in_order(values, order, inputs(access), values.groups)
                    accesses.emit(values, instruction.pc, access, pruned.needed)
                stage += 1
                check(stage)
        return Computed(speculated.fused, pruned, values)

    def store(self, computed: Computed) -> None:
        values = computed.values
        order = list(itertools.chain(*computed.pruned.order))
        bases: dict[Register, list[str]] = {}
        others = {}
        for register, node in computed.pruned.registers.items():
            if self._frame.is_whole and register in self._after and (value := spread_of(node)):
                bases[register] = list(map(values.own, value.bases))
            else:
                others[register] = node
        registers.store(values, others, lambda vectors: self._store_vectors(values, vectors, order))
        for register, words in bases.items():
            self._store_bases(register, words)

    def cross(self, target: int) -> None:
        """Bring each register from the shape that it has to the one that the target expects."""
        if not self._frame.is_whole:
            return
        values = self._new_values()
        expected = self._forecast.shapes.get(target, {})
        live = self._live_after & self._forecast.live.get(target, 0)
        for register, shape in self._after.items():
            value = shape.at(register_offset(register))
            if register not in expected:
                if BIT[register.visible] & live:
                    values.store(value, WARP, register_offset(register))
            elif expected[register].rows != shape.rows and (old := spread_of(value)):
                self._store_bases(register, list(map(values.own, old.in_rows(expected[register].rows).bases)))

    def part(self) -> None:
        self._fill_in({r: shape for r, shape in self._after.items() if BIT[r.visible] & self._live_after})

    def will_resume(self, pc: int, lanes: str) -> None:
        out = self._out
        token = self._token(str(pc), lanes)
        out.store("i64", token.value, token.place)
        trusted = out.value(f"or i32 {out.field('i32', WARP, Warp, 'trusted')}, {token.bit}")
        out.store("i32", trusted, WARP, offset_of(Warp, "trusted"))

    def _new_values(self) -> Lowering:
        frame = self._frame
        width = min(frame.host.vector_lanes, WARP_SIZE // self._forecast.rows)
        return Lowering(self._out, frame.host, frame.active, width)

    def _repeats(self, block: BasicBlock) -> bool:
        flow = self._frame.flow
        address = flow.code.instructions[block.start].address
        return any(change.target == address for change in transfers(flow.meanings[block.end - 1]))

    def _token(self, pc: str, lanes: str) -> _ResumeToken:
        out = self._out
        lowest = out.widen(out.lowest_lane(lanes, may_be_empty=True))
        place = out.value(f"getelementptr i64, ptr {out.at(WARP, offset_of(Warp, 'tokens'))}, i64 {lowest}")
        negated = out.value(f"sub i32 0, {lanes}")
        bit = out.value(f"and i32 {lanes}, {negated}")
        high = out.value(f"shl i64 {pc}, {WARP_SIZE}")
        return _ResumeToken(place, bit, out.value(f"or i64 {high}, {out.widen(lanes)}"))

    def _fill_in(self, shapes: Shapes) -> None:
        if self._frame.is_whole:
            shape_tables.call(self._out, shape_tables.FILL_IN, shapes, self._frame.active)

    def _store_bases(self, register: Register, words: list[str]) -> None:
        for row, word in enumerate(words):
            self._out.store("i32", word, WARP, register_offset(register) + VECTOR_BYTES * row // len(words))

    def _store_vectors(self, values: Lowering, vectors: registers.Registers, order: list[Node]) -> None:
        """So many groups of lanes go through the block together as the host has registers for."""
        roots = list(vectors.values())
        _compute_in_order(values, order, [node for node in walk(roots, values) if is_whole(node)], values.groups)
        wanted = set(walk(roots, values))
        alive = _most_alive([node for node in order if node in wanted and node.args and node.op is not ops.SPREAD])
        together = len(values.groups)
        while together > 1 and together * alive > self._frame.host.vector_registers * _SPILLS_TOLERATED:
            together //= 2
        for first in values.groups[::together]:
            groups = range(first, first + together)
            _compute_in_order(values, order, roots, groups)
            registers.store_groups(values, vectors, groups)


def _compute_in_order(values: Lowering, order: list[Node], roots: list[Node], groups: Sequence[int]) -> None:
    """The compiler's order keeps few values alive."""
    wanted = set(walk(roots, values))
    values.compute([*(node for node in order if node in wanted), *roots], groups)


def _most_alive(nodes: list[Node]) -> int:
    last_uses = {arg: position for position, node in enumerate(nodes) for arg in node.args}
    changes = [0] * (len(nodes) + 1)
    for position, node in enumerate(nodes):
        changes[position] += 1
        changes[last_uses.get(node, len(nodes))] -= 1
    return max(itertools.accumulate(changes))
