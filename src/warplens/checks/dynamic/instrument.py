"""The instrument of a watched run, which adds calls to the checker and hidden registers to a kernel."""

import functools
from collections.abc import Iterator

from warplens.analysis.cfg.flow import Flow, Meaning, transfers
from warplens.analysis.facts import Facts
from warplens.analysis.scheduling.copies import copy_waits
from warplens.checks.dynamic import (
    asynchronous,
    barriers,
    cluster_barriers,
    phases,
    preanalysis,
    tensor_memory,
    variable_bounds,
    warps,
)
from warplens.checks.dynamic.hazards import HazardTracker
from warplens.checks.dynamic.instruction import WatchedInstruction
from warplens.checks.dynamic.log import CHUNK_BYTES
from warplens.checks.dynamic.rows import ROW_BYTES
from warplens.checks.dynamic.state import LOG_BYTES, SYNC_OBJECTS, Agent, WatchedBlock, WatchedWarp
from warplens.checks.dynamic.value_flow import only_computes
from warplens.ir.effects import (
    BY_MEMBER_MASK,
    Action,
    Control,
    Effect,
    Semantics,
)
from warplens.ir.types import BOOL
from warplens.ir.values import Value
from warplens.isa import Trait, traits_of
from warplens.launch.instruments import Instrument, ScratchBytes, call
from warplens.native.records import size_of
from warplens.program.arch import WARP_SIZE
from warplens.program.module import KernelInfo
from warplens.runtime.state import ScratchOwner


class CheckerInstrument(Instrument):
    """Rewrites a kernel's semantics for checking.

    A `fragment` starts with registers that the user gave, so none counts as undefined. With `stale`, a read that comes
    too early gets the register's old value. With `follows_global`, undefined bits are tracked through global memory.
    """

    scratch_owner = ScratchOwner.CHECKER
    hides_registers = True

    def __init__(self, kernel: KernelInfo, facts: Facts, fragment: bool, stale: bool, follows_global: bool) -> None:
        self.facts = facts
        self._bounds_checks = functools.partial(variable_bounds.bounds_checks, kernel, facts, may_tag=not stale)
        self.hazards = HazardTracker(facts, stale)
        self.analysis = preanalysis.PreAnalysis(kernel, facts, fragment, follows_global)
        self.knows_masks = kernel.image is not None and kernel.arch.independent_threads
        self.tensor_bytes = tensor_memory.CELLS_BYTES * self.analysis.has_tensor_memory
        self._waits_for_primary = phases.has_trait(facts, Trait.WAITS_FOR_PRIMARY)
        self.has_trigger = phases.has_trait(facts, Trait.TRIGGERS_DEPENDENTS)
        self.key = ("watching", self.knows_masks, stale, follows_global)

    def scratch_bytes(self, cluster_warps: int, shared_bytes: int, stack_bytes: int) -> ScratchBytes:
        """Return the size of the checker's state for each block and each warp, as `layout.start_block` lays it out."""
        vector = 4 * cluster_warps * self.analysis.agents
        counts = 4 * (len(self.analysis.barrier_ordinals) + 1)
        cells = 3 * 8 * (shared_bytes // ROW_BYTES + 1) * (1 + ROW_BYTES // self.analysis.granularity)
        chunks = 4 * (shared_bytes // CHUNK_BYTES + 1)
        arrays = (SYNC_OBJECTS + 1) * vector + counts + chunks
        block = size_of(WatchedBlock) + LOG_BYTES + self.tensor_bytes + arrays + cells + shared_bytes + 128
        return ScratchBytes(block, size_of(WatchedWarp) + vector + counts + WARP_SIZE * stack_bytes)

    def apply(self, flow: Flow) -> list[Meaning]:
        """Return the instrumented semantics of each instruction."""
        waits = copy_waits(flow)
        bounds_checks = self._bounds_checks(flow)
        meanings = list(flow.meanings)
        for pc, (instruction, meaning) in enumerate(zip(flow.code.instructions, flow.meanings, strict=True)):
            if not isinstance(meaning, Semantics):
                continue
            index = self.facts.code.index_at.get(instruction.address, -1)
            first = [
                *self._on_entry(flow, pc),
                *bounds_checks.get(index, ()),
                *self.analysis.loads_in_flight.effects(index),
            ]
            if pc in waits:
                first.append(call(asynchronous.on_wait, Agent.COPIES, waits[pc]))
            first += phases.calls(flow, pc, meaning, self._waits_for_primary)
            tracked = self.hazards.apply(index, meaning)
            meanings[pc] = WatchedInstruction(self.analysis, flow.code.arch, index, instruction, tracked, first).meaning
        return meanings

    def _on_entry(self, flow: Flow, pc: int) -> Iterator[Effect]:
        """Yield the calls that go before an instruction's own effects.

        A wait is complete only when the next instruction starts, so that is where its acquire goes. Where member masks
        are unknown, as in a listing or before Volta, lanes that run together count as synchronized.
        """
        earlier = transfers(flow.meanings[pc - 1]) if pc else []
        for change in earlier:
            if isinstance(change, Control) and change.action is Action.BLOCK_BARRIER:
                yield call(barriers.on_barrier_departure, shortcut=barriers.departs)
            elif isinstance(change, Control) and change.action in BY_MEMBER_MASK:
                yield call(warps.on_warp_departure)
            elif isinstance(change, Control) and change.action is Action.CLUSTER_WAIT:
                yield call(cluster_barriers.on_departure)
            elif isinstance(change, Control) and change.action is Action.MATRIX_WAIT:
                yield call(
                    asynchronous.on_wait, Agent.MATRICES, change.scalars[0].detail, when=Value(change.when, BOOL)
                )
        meaning = flow.meanings[pc]
        traits = traits_of(flow.code.instructions[pc].form, flow.code.arch)
        is_visible = traits & (Trait.STANDS_FOR_SYNC | Trait.WARP_COLLECTIVE)
        if not self.knows_masks and (is_visible or isinstance(meaning, Semantics) and not only_computes(meaning)):
            yield call(warps.on_in_step)
