"""The pre-analysis of a kernel, which decides what a watched run must track."""

import functools
from collections.abc import Iterable, Iterator

from warplens.analysis.cfg.flow import has_action, transfers
from warplens.analysis.dataflow.liveness import BIT
from warplens.analysis.dataflow.producers import NOTHING
from warplens.analysis.facts import Facts
from warplens.analysis.solver import reachable
from warplens.checks.dynamic import merging, select_regions
from warplens.checks.dynamic.cancellations import Cancellations
from warplens.checks.dynamic.derivations import Derivations
from warplens.checks.dynamic.expected_values import ExpectedValues
from warplens.checks.dynamic.load_sources import LoadSources
from warplens.checks.dynamic.load_uses import LoadUses
from warplens.checks.dynamic.loads_in_flight import LoadsInFlight
from warplens.checks.dynamic.sites import SiteFacts
from warplens.checks.dynamic.state import Agent
from warplens.checks.dynamic.undefined_registers import UNTRACKED, UndefinedRegisters
from warplens.checks.dynamic.value_flow import ValueFlow
from warplens.ir import ops
from warplens.ir.effects import (
    Accessing,
    Action,
    AfterCopies,
    AfterMatrices,
    AfterTensorStores,
    Call,
    Commit,
    Control,
    Fence,
    Space,
)
from warplens.ir.routines import Routine
from warplens.isa import Trait
from warplens.program.module import KernelInfo
from warplens.program.operands import SCRATCH, Register
from warplens.runtime.state import NAMED_BARRIERS


class PreAnalysis:
    """The static facts that the instrument needs. Instructions are identified by their index in the kernel's own code.

    With `follows_global`, a value that is loaded from global memory may be undefined too. Checks are merged only if
    that `may_merge`.
    """

    def __init__(self, kernel: KernelInfo, facts: Facts, fragment: bool, follows_global: bool, may_merge: bool) -> None:
        self._may_merge = may_merge
        self.follows_global = follows_global
        self.is_fragment = fragment
        self.value_flow = ValueFlow(facts)
        self.load_uses = LoadUses(facts)
        self.site_facts = SiteFacts(kernel, facts, self.value_flow)
        self.select_regions = select_regions.find(facts)
        self._kernel = kernel
        self._facts = facts
        effects = [(index, effect) for index, meaning in facts.semantics.items() for effect in meaning.effects]
        self._accesses = [(index, e) for index, e in effects if isinstance(e, Accessing)]
        natives = {i: e for i, e in effects if isinstance(e, Call) and not isinstance(e.routine, Routine)}
        self.exchanges = {
            i for i, m in facts.semantics.items() if Trait.WARP_COLLECTIVE in facts.traits[i] and not transfers(m)
        }
        """The shuffles, votes and the like."""
        sites = dict.fromkeys([*dict(self._accesses), *natives])
        self.sites = {index: site for site, index in enumerate(sites, 1)}
        """The site number of each instruction that accesses memory or calls a unit. Other instructions have 0."""
        self.constant_loads = {i for i, e in self._accesses if e.access.space is Space.CONSTANT}
        self.matrices = {i: e.in_place for i, e in natives.items() if e.in_place}
        """The asynchronous matrix instructions, which use their registers in place."""
        shareable = (e.access for _, e in self._accesses if e.access.space not in (Space.LOCAL, Space.CONSTANT))
        self.granularity = min([1 if natives.keys() - self.matrices else 4, *(access.size for access in shareable)])
        """The size of the smallest access that can race, up to a word."""
        self.issuers = {
            i: agent for i in {*dict(self._accesses), *natives} if (agent := self._issued_to(i, natives.get(i)))
        }
        """The asynchronous `Agent` that each instruction gives work to, if any."""
        has_groups = any(isinstance(e, Commit | AfterCopies) for _, e in effects)
        self.agents = 1 + max([Agent.COPIES if has_groups or natives else Agent.THREAD, *self.issuers.values()])
        """The number of `Agent`s that need a clock."""
        in_tensor_memory = any(isinstance(e, AfterMatrices | AfterTensorStores) for _, e in effects)
        self.has_tensor_memory = in_tensor_memory or any(Trait.TENSOR_MEMORY in traits for traits in facts.traits)
        self.loads_in_flight = LoadsInFlight(facts, Agent.BULK in self.issuers.values())
        self.agents = 1 + Agent.TENSOR_STORES if self.has_tensor_memory else self.agents
        self.agents = 1 + Agent.LOADS if self.loads_in_flight.slots else self.agents
        self.has_bulk_stores = any(self.issuers.get(index) is Agent.COPIES for index in natives)
        self.agents = 1 + Agent.BULK_WRITES if self.has_bulk_stores else self.agents
        self.has_bulk_copies = any(self.issuers.get(index) in (Agent.COPIES, Agent.BULK) for index in natives)
        in_cluster = any(isinstance(e, Control) and e.action is Action.CLUSTER_ARRIVAL for _, e in effects)
        is_generic = kernel.arch.number >= 90 and any(e.access.space is Space.GENERIC for _, e in self._accesses)
        self.has_lifetimes = self.has_bulk_copies or in_cluster or is_generic
        """Whether anything but a block's own threads may use its shared memory, or wait for them."""
        self.has_units = bool(natives)
        self.has_mbarriers = any(effect.access.synchronizes for _, effect in self._accesses)
        self.has_fences = any(isinstance(effect, Fence) for _, effect in effects)
        self._barriers = {i: e for i, e in effects if isinstance(e, Control) and e.action is Action.BLOCK_BARRIER}
        names = {e.scalars[0].detail if e.scalars[0].op is ops.CONSTANT else None for e in self._barriers.values()}
        self.barrier_names = sum(1 << name for name in range(NAMED_BARRIERS) if names & {name, None})
        """A mask of the named barriers that the kernel may use."""
        self.barrier_ordinals = {index: ordinal for ordinal, index in enumerate(self._barriers, 1)}
        counts = (e.scalars[1] for e in self._barriers.values())
        self.has_counted_barriers = any(count.op is not ops.CONSTANT or count.detail for count in counts)
        """Whether some barrier may be for only a part of the block."""
        read_unwritten = (r for read in facts.producers.of.values() for r, by in read.items() if NOTHING in by)
        self.unwritten = set() if fragment else {r for r in read_unwritten if not BIT[r] & UNTRACKED}
        """The registers that some path reads before anything writes them."""

    def _issued_to(self, index: int, native: Call | None) -> Agent:
        """Return the agent that makes an instruction's accesses, other than an arrival that follows earlier ones."""
        meaning = self._facts.semantics[index]
        traits = self._facts.traits[index]
        moves_data = native or any(not effect.access.synchronizes for effect in meaning.accesses)
        if moves_data and any(isinstance(effect, AfterCopies) for effect in meaning.effects):
            return Agent.BULK
        if native and (native.in_place or traits & (Trait.MATRIX | Trait.TENSOR_MEMORY)):
            return Agent.MATRICES
        return Agent.COPIES if moves_data and Trait.ASYNC_COPY in traits else Agent.THREAD

    @functools.cached_property
    def undefined_registers(self) -> UndefinedRegisters:
        spaces = (Space.SHARED, Space.LOCAL, Space.GENERIC, *[Space.GLOBAL] * self.follows_global)
        return UndefinedRegisters(self._facts, self.unwritten, self.select_regions, spaces)

    @functools.cached_property
    def cancellations(self) -> Cancellations:
        spare = [each for each in self._spare_registers if each not in self.expected_values.registers]
        return Cancellations(
            self._facts, Derivations(self._facts, self.undefined_registers, self.select_regions), spare
        )

    @functools.cached_property
    def matrix_registers(self) -> set[Register]:
        """The registers that a warpgroup's matrix unit uses while the warp runs on."""
        meanings = (self._facts.semantics[index] for index in self.matrices)
        return {r for meaning in meanings for r in (*meaning.reads, *meaning.writes) if r.file == "R"}

    @functools.cached_property
    def expected_values(self) -> ExpectedValues:
        sources = LoadSources(self._kernel, self._facts, self.value_flow)
        return ExpectedValues(self._facts, sources, self._spare_registers, self.has_fences)

    @functools.cached_property
    def _spare_registers(self) -> list[Register]:
        """The scratch registers other than the first, which is `UNDEFINED_BRANCH`."""
        written = (r.number for meaning in self._facts.semantics.values() for r in meaning.writes if r.file == "R")
        return [Register("R", number).hidden(SCRATCH) for number in range(1, max(written, default=0) + 1)]

    @functools.cached_property
    def load_groups(self) -> list[merging.LoadGroup]:
        excluded = {*self.expected_values.loads, *self.loads_in_flight.slots}
        return list(merging.find_groups(self._facts, excluded)) if self._may_merge else []

    @functools.cached_property
    def collectives(self) -> set[int]:
        """The shuffles and votes, and the warp synchronizations that the compiler has put just before some.

        None is a fence.
        """
        facts = self._facts
        instructions = facts.code.instructions
        found = set()
        for index, meaning in facts.semantics.items():
            if Trait.WARP_COLLECTIVE not in facts.traits[index] or transfers(meaning):
                continue
            before = facts.flow.meanings[index - 1]
            is_wrapped = has_action(before, Action.BEGIN_COLLECTIVE)
            is_in_helper = not (instructions[index].members or instructions[index - 1].members)
            if index and (is_wrapped or is_in_helper and has_action(before, Action.SYNC_WARP)):
                found |= {index - 1, index}
            elif instructions[index].members:
                found.add(index)
        return found

    @functools.cached_property
    def after_barriers(self) -> set[int]:
        """The exits that can be reached from any block barrier."""
        return set(self.exits_after(self._barriers))

    def exits_after(self, barriers: Iterable[int]) -> Iterator[int]:
        """Yield the exits that can be reached from some barriers.

        A debug build has a single exit, so it yields none.
        """
        graph = self._facts.graph
        ends = set(barriers)
        at_barriers = (node for node, block in enumerate(graph.blocks) if block.end - 1 in ends)
        after = reachable((successor for node in at_barriers for successor in graph.successors(node)), graph.successors)
        for last in {graph.blocks[node].end - 1 for node in after}:
            exits = has_action(graph.flow.meanings[last], Action.EXIT)
            if exits and not any(i.control and i.control.drains for i in self._facts.code.instructions[:1]):
                yield last
