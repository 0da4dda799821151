"""The static facts that decide what a watched run must track: accesses, barriers, and suspect registers."""

import functools
from collections.abc import Iterable, Iterator

from warplens.analysis.cfg.flow import has_action, transfers
from warplens.analysis.dataflow.liveness import bits, members
from warplens.analysis.dataflow.producers import NOTHING
from warplens.analysis.facts import Facts
from warplens.checks.dynamic import choices
from warplens.checks.dynamic.sites import Sites
from warplens.checks.dynamic.state import Agent
from warplens.ir import ops
from warplens.ir.effects import (
    Accessing,
    Action,
    AfterCopies,
    AfterMatrices,
    AfterTensorStores,
    Atomic,
    Call,
    Commit,
    Control,
    Fence,
    Load,
    Space,
    Store,
    Write,
)
from warplens.ir.nodes import walk
from warplens.ir.routines import Routine
from warplens.isa import Trait
from warplens.program.module import KernelInfo
from warplens.program.operands import Register
from warplens.runtime.state import NAMED_BARRIERS

_UNTRACKED = ("B", "RPC")
_GUESS_DEPTH = 4


class Survey:
    """If it `follows_global`, what is loaded from global memory may be undefined too."""

    def __init__(self, kernel: KernelInfo, facts: Facts, fragment: bool, follows_global: bool) -> None:
        self.follows_global = follows_global
        self.details = Sites(kernel, facts)
        self.choices = choices.find(facts)
        self._facts = facts
        effects = [(index, effect) for index, meaning in facts.semantics.items() for effect in meaning.effects]
        self._accesses = [(index, e) for index, e in effects if isinstance(e, Accessing)]
        natives = {i: e for i, e in effects if isinstance(e, Call) and not isinstance(e.routine, Routine)}
        self.sites = {index: site for site, index in enumerate(dict.fromkeys([*dict(self._accesses), *natives]))}
        self.matrices = {i: e.in_place for i, e in natives.items() if e.in_place}
        shareable = (e.access for _, e in self._accesses if e.access.space not in (Space.LOCAL, Space.CONSTANT))
        self.grain = min([1 if natives.keys() - self.matrices else 4, *(access.size for access in shareable)])
        copies = any(isinstance(e, Commit | AfterCopies) or isinstance(e, Store) and e.asynchronous for _, e in effects)
        self.agents = 1 + (Agent.MATRICES if self.matrices else Agent.COPIES if copies or natives else Agent.THREAD)
        in_tensor_memory = any(isinstance(e, AfterMatrices | AfterTensorStores) for _, e in effects)
        self.has_tensor_memory = in_tensor_memory or any(Trait.TENSOR_MEMORY in traits for traits in facts.traits)
        self.agents = len(Agent) if self.has_tensor_memory else self.agents
        self.has_fences = any(isinstance(effect, Fence) for _, effect in effects)
        self._barriers = {i: e for i, e in effects if isinstance(e, Control) and e.action is Action.BLOCK_BARRIER}
        names = {e.scalars[0].detail if e.scalars[0].op is ops.CONSTANT else None for e in self._barriers.values()}
        self.barrier_names = sum(1 << name for name in range(NAMED_BARRIERS) if names & {name, None})
        read_unwritten = (r for read in facts.producers.of.values() for r, by in read.items() if NOTHING in by)
        self.unwritten = set() if fragment else {r for r in read_unwritten if r.file not in _UNTRACKED}

    @functools.cached_property
    def suspects(self) -> set[Register]:
        """The registers that may ever hold something undefined."""
        facts = self._facts
        found = bits(self.unwritten) | bits(r for choice in set(self.choices.values()) for r in choice.written)
        spaces = (Space.SHARED, Space.LOCAL, Space.GENERIC, *[Space.GLOBAL] * self.follows_global)
        sources = {i for i, e in self._accesses if not isinstance(e, Store) and e.access.space in spaces}
        for index, meaning in facts.semantics.items():
            values = (effect.value for effect in meaning.effects if isinstance(effect, Write))
            if index in sources or any(node.op is ops.SHUFFLE for node in walk(values)):
                found |= facts.usages[index].writes
        flows = list(dict.fromkeys((usage.reads, usage.writes) for usage in facts.usages))
        before = 0
        while found != before:
            before = found
            for reads, writes in flows:
                found |= writes if reads & found else 0
        return {register for register in members(found) if register.file not in _UNTRACKED}

    @functools.cached_property
    def matrix_registers(self) -> set[Register]:
        """Those that a warpgroup's matrix unit uses while the warp goes on."""
        meanings = (self._facts.semantics[index] for index in self.matrices)
        return {r for meaning in meanings for r in (*meaning.reads, *meaning.writes) if r.file == "R"}

    @functools.cached_property
    def guesses(self) -> set[int]:
        """The loads that only guess what a compare-and-swap will find, and so may see any value."""
        facts = self._facts
        loads = {index for index, effect in self._accesses if isinstance(effect, Load)}
        wanted = [
            (index, node.detail)
            for index, effect in self._accesses
            if isinstance(effect, Atomic) and len(effect.operands) == 2
            for node in walk(effect.operands[:1])
            if node.op is ops.REGISTER
        ]
        found = set()
        for _ in range(_GUESS_DEPTH):
            sources = {s for index, register in wanted for s in facts.producers.of.get(index, {}).get(register, ())}
            found |= sources & loads
            moves = (source for source in sources if source in facts.semantics and source not in self.sites)
            wanted = [(source, register) for source in moves for register in facts.semantics[source].reads]
        return found

    @functools.cached_property
    def meetings(self) -> set[int]:
        """The shuffles and votes, and the waits that the compiler has put just before some. None of them is a fence."""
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
        return set(self.exits_after(self._barriers))

    def exits_after(self, barriers: Iterable[int]) -> Iterator[int]:
        """The exits that can be reached from some barriers. A debug build has only one, so it tells nothing."""
        graph = self._facts.graph
        ends = set(barriers)
        waiting = [node for node, block in enumerate(graph.blocks) if block.end - 1 in ends]
        seen = set[int]()
        while waiting:
            fresh = {edge.node for edge in graph.edges[waiting.pop()]} - seen
            seen |= fresh
            waiting += fresh
        for last in {graph.blocks[node].end - 1 for node in seen}:
            exits = has_action(graph.flow.meanings[last], Action.EXIT)
            if exits and not any(i.control and i.control.drains for i in self._facts.code.instructions[:1]):
                yield last
