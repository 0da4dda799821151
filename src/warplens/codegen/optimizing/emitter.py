"""Emit optimized code, which is specialized for one block size and for the stride patterns expected of registers.

It computes exactly what baseline code does, and falls back on that whenever a check fails. Lanes that leave the
function get a *resume token*. If the same lanes come back to the same instruction, the token spares them the check of
their stride patterns.

In a whole warp, a register with a stride pattern has only the first lane of each base stored. The other lanes are
*materialized* before any other code can see them.
"""

import math
from typing import NamedTuple

from warplens.analysis.cfg.flow import BasicBlock, transfers
from warplens.analysis.dataflow.liveness import is_live
from warplens.codegen.blocks.passes import prune
from warplens.codegen.lowering.values import WARP, WHOLE_WARP, Lowering
from warplens.codegen.optimizing import body, nan_bits, pattern_tables
from warplens.codegen.optimizing.affine import as_affine
from warplens.codegen.optimizing.affine_analysis import AffineAnalysis
from warplens.codegen.optimizing.finite_tests import without_implied_tests
from warplens.codegen.optimizing.grouped_accesses import GroupedAccesses
from warplens.codegen.optimizing.grouping import group_accesses
from warplens.codegen.optimizing.lockstep import Lockstep
from warplens.codegen.optimizing.loops import CarriedVectors
from warplens.codegen.optimizing.speculation import StridePatterns
from warplens.codegen.optimizing.traces import find_trace
from warplens.codegen.region import Emitter, LoweredBlock, RegionBuilder
from warplens.codegen.variants import BASELINE
from warplens.ir.effects import Action, RareCall
from warplens.ir.types import U32
from warplens.native.records import Words, offset_of
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Warp, register_offset

_FEWEST_IN_LOCKSTEP = 3
_MOST_UNROLLED = 2048  # A kernel's instructions, times the lane groups, that the host can keep decoded.
# These actions suspend lanes, which then resume together at the next instruction.
_PAUSES = frozenset({Action.BLOCK_BARRIER, Action.YIELD, Action.SLEEP, Action.PAUSE})


class _ResumeToken(NamedTuple):
    """A token's pointer into `Warp.tokens`, its bit in `Warp.trusted`, and its value.

    The lowest of its lanes selects the pointer and the bit. The value combines the `pc` and the lane mask.
    """

    place: str
    bit: str
    value: str


def materialize(warp: Warp, analysis: AffineAnalysis) -> None:
    """Fill in the lanes that optimized code has left out of a paused warp's registers, so that any code can go on."""
    if warp.resumes_at != warp.pc:
        return
    for register, pattern in pattern_tables.of_vectors(analysis.patterns.get(warp.pc, {})).items():
        words = Words.at(warp.address + register_offset(register))
        for lane, offset in enumerate(pattern.lane_offsets):
            first = lane - lane % (WARP_SIZE // pattern.rows)
            words[lane] = words[first] - pattern.lane_offsets[first] + offset & U32.mask


class OptimizingEmitter(Emitter):
    """Emits the entry and the basic blocks of an optimized region, and the code that its exits need first."""

    def __init__(self, region: RegionBuilder, analysis: AffineAnalysis) -> None:
        self._region = region
        self._out = region.out
        self._analysis = analysis
        self._width = min(region.host.vector_lanes, WARP_SIZE // analysis.geometry.rows)
        self._after: StridePatterns = {}
        """The stride patterns at the end of the basic block that is being emitted."""
        self._live_after = 0
        self._fall_through = 0
        self._loop: tuple[int, CarriedVectors] | None = None
        """That basic block's start and its carried vectors, if it is a loop that has any use for them."""

    def enter(self, pc: str) -> None:
        """Go straight to the basic block if the lanes have a valid resume token.

        Otherwise check their registers first.
        """
        region = self._region
        out = self._out
        if region.is_whole:
            self._enter_whole(pc)
        else:
            trusted = out.field("i32", WARP, Warp, "trusted")
            token = self._token(pc, region.active)
            is_trusted = out.value(f"and i32 {trusted}, {token.bit}")
            out.require(out.value(f"icmp ne i32 {is_trusted}, 0"), "unknown", likely=False)
            out.require(out.value(f"icmp eq i64 {out.load('i64', token.place)}, {token.value}"), "unknown")
            out.store("i32", out.value(f"xor i32 {trusted}, {token.bit}"), WARP, offset_of(Warp, "trusted"))
            region.switch(pc)

        out.start("unknown")
        out.store("i32", 0, WARP, offset_of(Warp, "trusted"))
        out.require(out.value(f"icmp ne i64 {pc}, {region.starts[0]}"), f"check{region.starts[0]}", likely=False)
        region.switch(pc, "check{}".format)
        for start in region.starts:
            self._write_fallback(start)

    def _enter_whole(self, pc: str) -> None:
        """Take a whole warp's token, and try to run its block in lockstep.

        The token is just a `pc`. Having none reads as the kernel's start, where no stride pattern is expected.
        """
        region = self._region
        out = self._out
        is_trusted = out.value(f"icmp eq i64 {out.field('i64', WARP, Warp, 'resumes_at')}, {pc}")
        for field in ("resumes_at", "trusted"):
            out.store("i64", 0, WARP, offset_of(Warp, field))
        out.require(is_trusted, "unknown")
        warps, rest = divmod(math.prod(self._analysis.geometry.size), WARP_SIZE)
        starts = region.starts if warps >= _FEWEST_IN_LOCKSTEP and not rest else []
        traces = {start: trace for start in starts if (trace := find_trace(region.flow, self._analysis, start))}
        region.switch(pc, lambda start: f"lockstep{start}" if start in traces else f"at{start}")
        Lockstep(out, region.host, traces, warps).emit(self._width)

    def _write_fallback(self, start: int) -> None:
        """Emit the check of a basic block's stride patterns, and the calls of baseline code for a failed check."""
        out = self._out
        patterns = self._analysis.patterns[start]
        out.start(f"check{start}")
        holds = pattern_tables.call(out, pattern_tables.CHECK, patterns, self._region.active)
        out.branch(holds, f"at{start}", f"baseline{start}")
        out.start(f"failed{start}")
        self._materialize(patterns)
        out.jump(f"baseline{start}")
        out.start(f"baseline{start}")
        out.store("i64", start, WARP, offset_of(Warp, "pc"))
        out.do(f"ret i64 {out.call('i64', BASELINE, ('ptr', WARP))}")

    def compute(self, block: BasicBlock) -> LoweredBlock:
        """Emit a basic block's checks and accesses."""
        region = self._region
        speculated = self._analysis.blocks[block.start]
        grouping = group_accesses(speculated, block.start)
        exposure = self._analysis.exposure
        fused = nan_bits.loosened(speculated.fused, exposure.at_ends[block.start])
        harmless = speculated.stages.harmless
        fused = without_implied_tests(fused, harmless)
        pruned = prune(fused, region.live[block], region.is_whole)
        self._after = pattern_tables.of_vectors(speculated.patterns_after)
        self._live_after = region.live[block]
        self._fall_through = block.end

        values = self._new_values()
        repeats = self._loops_to_itself(block)
        self._loop = None
        others = (each for at, each in enumerate(fused.accesses) if at >= harmless or not isinstance(each, RareCall))
        if repeats and all(access in grouping.places for access in others):  # A call would spill the vectors.
            self._loop = block.start, CarriedVectors(values, pruned, exposure.at_starts[block.start])
        body.read_tables(values, fused, pruned, speculated.tables)
        access_groups = GroupedAccesses(values, grouping.places, repeats)
        failed = f"failed{block.start}"

        def check(stage: int) -> None:
            """Emit the checks of the assumptions and the access groups whose inputs are known at a stage."""
            for test in speculated.assumptions.get(stage, ()):
                self._out.require(values.value_of(test), failed)
            for access_group in grouping.checks.get(stage, ()):
                access_groups.check(access_group, failed)

        check(0)
        body.emit_accesses(access_groups, fused, pruned, harmless, failed, check)
        return LoweredBlock(fused, pruned, values)

    def store(self, lowered: LoweredBlock) -> None:
        """Store the registers. In a whole warp, a register with a stride pattern needs only its bases stored."""
        region = self._region
        is_long = len(region.flow.meanings) * len(lowered.values.groups) > _MOST_UNROLLED
        may_roll = is_long and region.is_whole and not self._loop
        body.store_registers(lowered.values, lowered.pruned, self._after if region.is_whole else {}, may_roll)
        if self._loop:
            self._loop[1].close()

    def label_of(self, target: int | str) -> str:
        return self._loop[1].latch if self._loop and self._loop[0] == target else super().label_of(target)

    def before_jump(self, target: int | str) -> None:
        """Convert each register from the stride pattern that it has to the one that the target expects, if any."""
        if not self._region.is_whole:
            return
        values = self._new_values()
        expected = self._analysis.patterns.get(int(target), {})
        live = self._live_after & self._analysis.live.get(int(target), 0)
        for register, pattern in self._after.items():
            value = pattern.of(register)
            if register not in expected:
                if is_live(register, live):
                    values.store(value, WARP, register_offset(register))
            elif expected[register].rows != pattern.rows and (old := as_affine(value)):
                bases = old.in_rows(expected[register].rows).bases
                body.store_bases(values, register, list(map(values.value_of, bases)))

    def before_return(self, target: int | str) -> None:
        self._leave_token(target, self._region.active)

    def before_divergence(self, target: int | str, taken: str) -> None:
        """Materialize the registers, and leave a token for each side of the branch."""
        self._materialize_live()
        self._leave_token(target, taken)
        self._leave_token(self._fall_through, self._other_lanes(taken))

    def before_service(self, action: Action, lanes: str, is_conditional: bool) -> None:
        """Materialize the registers, unless the lanes stay together.

        Leave a token if it is known which lanes resume.
        """
        out = self._out
        if action in _PAUSES and not is_conditional:
            self.before_jump(self._fall_through)
            self._leave_token(self._fall_through, lanes)
        elif action is Action.EXIT:
            all_exit = out.fresh()
            out.require(out.value(f"icmp ne i32 {lanes}, {self._region.active}"), all_exit, likely=False)
            self._materialize_live()
            self._leave_token(self._fall_through, self._other_lanes(lanes))
            out.jump(all_exit)
            out.start(all_exit)
        elif action is not Action.PUSH:
            self._materialize_live()

    def _other_lanes(self, lanes: str) -> str:
        return self._out.value(f"xor i32 {self._region.active}, {lanes}")

    def _materialize_live(self) -> None:
        """Materialize the registers that are live at the end of the current basic block."""
        self._materialize({r: pattern for r, pattern in self._after.items() if is_live(r, self._live_after)})

    def _leave_token(self, pc: int | str, lanes: str) -> None:
        """Record that `lanes`, if any, will resume at `pc` with the stride patterns that are expected there."""
        out = self._out
        if lanes == WHOLE_WARP:
            out.store("i64", pc, WARP, offset_of(Warp, "resumes_at"))
            return
        token = self._token(str(pc), lanes)
        out.store("i64", token.value, token.place)
        trusted = out.value(f"or i32 {out.field('i32', WARP, Warp, 'trusted')}, {token.bit}")
        out.store("i32", trusted, WARP, offset_of(Warp, "trusted"))

    def _new_values(self) -> Lowering:
        return Lowering(self._out, self._region.host, self._region.active, self._width)

    def _loops_to_itself(self, block: BasicBlock) -> bool:
        flow = self._region.flow
        address = flow.code.instructions[block.start].address
        return any(change.target == address for change in transfers(flow.meanings[block.end - 1]))

    def _token(self, pc: str, lanes: str) -> _ResumeToken:
        """Compute the resume token of some lanes at an instruction."""
        out = self._out
        lowest = out.widen(out.lowest_lane(lanes, may_be_empty=True))
        place = out.value(f"getelementptr i64, ptr {out.at(WARP, offset_of(Warp, 'tokens'))}, i64 {lowest}")
        negated = out.value(f"sub i32 0, {lanes}")
        bit = out.value(f"and i32 {lanes}, {negated}")
        high = out.value(f"shl i64 {pc}, {WARP_SIZE}")
        return _ResumeToken(place, bit, out.value(f"or i64 {high}, {out.widen(lanes)}"))

    def _materialize(self, patterns: StridePatterns) -> None:
        """Write out all lanes of registers of which only the bases are stored. Only whole warps have such registers."""
        if self._region.is_whole:
            pattern_tables.call(self._out, pattern_tables.MATERIALIZE, patterns, self._region.active)
