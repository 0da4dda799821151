"""The instrument of a watched run, which adds calls to the checker and hidden registers to a kernel."""

import functools
from collections.abc import Callable, Iterator, Sequence

from warplens.analysis.cfg.flow import Flow, Meaning, transfers, untracked
from warplens.analysis.cfg.lazy import LazyList
from warplens.analysis.facts import Facts
from warplens.analysis.scheduling.copies import copy_waits
from warplens.checks.dynamic import (
    asynchronous,
    barriers,
    cluster_barriers,
    fences,
    merging,
    phases,
    preanalysis,
    shared_log,
    tensor_memory,
    variable_bounds,
    warps,
)
from warplens.checks.dynamic.elections import elected_fences
from warplens.checks.dynamic.hazards import HazardTracker
from warplens.checks.dynamic.instruction import WatchedInstruction
from warplens.checks.dynamic.rows import ROW_BYTES
from warplens.checks.dynamic.state import SYNC_OBJECTS, Agent, WatchedBlock, WatchedWarp
from warplens.checks.dynamic.summary import KernelSummary, SiteTables, remembered, summarize
from warplens.checks.dynamic.value_flow import only_computes
from warplens.ir.effects import (
    BY_MEMBER_MASK,
    Acquire,
    Action,
    Control,
    Effect,
    Semantics,
    Wait,
)
from warplens.ir.types import BOOL
from warplens.ir.values import Value
from warplens.isa import Trait, traits_of
from warplens.launch.executable import Executable
from warplens.launch.instruments import Instrument, ScratchBytes, call
from warplens.launch.memory.definedness import bitmap_bytes
from warplens.native.records import size_of
from warplens.program.arch import WARP_SIZE
from warplens.program.module import KernelInfo
from warplens.runtime.state import ScratchOwner


def _waits_for_writes(flow: Flow, pc: int, meaning: Semantics) -> Iterator[Effect]:
    """Yield the call for a wait for bulk stores that has no `.read`. An acquire directly follows only such a wait.

    A wait mask does not count, since every instruction of a debug build has a full one.
    """
    following = flow.meanings[pc + 1] if flow.code.follows_on(pc) else None
    if isinstance(following, Semantics) and any(isinstance(effect, Acquire) for effect in following.effects):
        yield from (call(asynchronous.on_wait_for_writes, e.pending) for e in meaning.effects if isinstance(e, Wait))


class CheckerInstrument(Instrument):
    """Rewrites a kernel's semantics for checking.

    A `fragment` starts with registers that the user gave, so none counts as undefined. With `stale`, a read that comes
    too early gets the register's old value. With `follows_global`, undefined bits are tracked through global memory.
    """

    scratch_owner = ScratchOwner.CHECKER
    hides_registers = True
    keeps_blocks = True

    def __init__(
        self, kernel: KernelInfo, facts: Callable[[], Facts], fragment: bool, stale: bool, follows_global: bool
    ) -> None:
        self._kernel = kernel
        self._facts = facts
        self._is_fragment = fragment
        self._stale = stale
        self.follows_global = follows_global
        self.knows_masks = kernel.image is not None and kernel.arch.independent_threads
        self.key = ("watching", self.knows_masks, stale, follows_global)
        self.summary = KernelSummary(*remembered("summaries", kernel, (self.key, fragment), self._summarize))
        self.tensor_bytes = tensor_memory.CELLS_BYTES * self.summary.has_tensor_memory
        self._tables: dict[Executable, SiteTables] = {}

    @property
    def facts(self) -> Facts:
        return self._facts()

    @functools.cached_property
    def analysis(self) -> preanalysis.PreAnalysis:
        """The pre-analysis. A launch whose code is in the cache needs it only to word its findings."""
        may_merge = self.knows_masks and not self._stale
        return preanalysis.PreAnalysis(self._kernel, self.facts, self._is_fragment, self.follows_global, may_merge)

    @functools.cached_property
    def hazards(self) -> HazardTracker:
        return HazardTracker(self.facts, self._stale)

    def _summarize(self) -> KernelSummary:
        return summarize(self.facts, self.analysis, self.hazards.count)

    def site_tables(self, executable: Executable) -> SiteTables:
        if executable not in self._tables:
            self._tables[executable] = SiteTables(self.summary, executable.addresses)
        return self._tables[executable]

    def scratch_bytes(self, cluster_warps: int, shared_bytes: int, stack_bytes: int) -> ScratchBytes:
        """Return the size of the checker's state for each block and each warp, as `slots` lays it out."""
        vector = 4 * cluster_warps * self.summary.agents
        counts = 4 * (self.summary.barriers + 1)
        cells = 3 * 8 * (shared_bytes // ROW_BYTES + 1) * (1 + ROW_BYTES // self.summary.granularity)
        arrays = (SYNC_OBJECTS + 1) * vector + counts + 4 * bitmap_bytes(shared_bytes)
        block = size_of(WatchedBlock) + shared_log.BYTES + self.tensor_bytes + arrays + cells + shared_bytes + 256
        return ScratchBytes(block, size_of(WatchedWarp) + vector + counts + WARP_SIZE * stack_bytes)

    def apply(self, flow: Flow) -> Sequence[Meaning]:
        """Return the instrumented semantics of each instruction. An instruction is instrumented when it is needed."""
        waits = copy_waits(flow)
        bounds_checks = variable_bounds.bounds_checks(self._kernel, self.facts, flow, may_tag=not self._stale)
        waits_for_primary = phases.has_trait(self.facts, Trait.WAITS_FOR_PRIMARY)
        groups = {member.instruction: group for group in self.analysis.load_groups for member in group.members}
        elected = elected_fences(self.facts) if self.analysis.has_fences else {}

        def instrumented(pc: int) -> Meaning:
            instruction, meaning = flow.code.instructions[pc], flow.meanings[pc]
            if not isinstance(meaning, Semantics):
                return meaning
            index = self.facts.code.index_at.get(instruction.address, -1)
            first = [
                *self._on_entry(flow, pc),
                *bounds_checks.get(index, ()),
                *self.analysis.loads_in_flight.effects(index),
                *self.analysis.expected_values.effects(index, meaning, flow.code),
            ]
            if pc in waits:
                first.append(call(asynchronous.on_wait, Agent.COPIES, waits[pc]))
                first += _waits_for_writes(flow, pc, meaning) if self.analysis.has_bulk_stores else ()
            if index in elected:
                first.append(call(fences.on_fence, int(elected[index].wide)))
            first += phases.calls(flow, pc, meaning, waits_for_primary)
            tracked = self.hazards.apply(index, meaning)
            watched = WatchedInstruction(self.analysis, flow.code.arch, index, instruction, tracked, first).meaning
            return untracked(merging.merged(groups[index], index, watched) if index in groups else watched)

        return LazyList([None] * len(flow.meanings), instrumented)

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
