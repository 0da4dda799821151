"""Reaching definitions: which instructions may have written the value that an operand reads."""

import functools
from typing import NamedTuple

from warplens.analysis.cfg.graph import ControlFlowGraph, Edge
from warplens.analysis.cfg.guards import Guard, opposite
from warplens.analysis.dataflow.liveness import BIT, members
from warplens.analysis.dataflow.usage import Usage
from warplens.program.operands import Register

# These stand in for a producer's index: nothing wrote the register, or code that is missing from the input did.
NOTHING = -1
OUTSIDE = -2

MAX_PRODUCERS = 16


class _Writers(NamedTuple):
    """The instructions that may have written a register.

    If the last write was under `guard`, then a read under the same guard sees only the writers in `guarded`.
    """

    all: frozenset[int]
    guard: Guard | None = None
    guarded: frozenset[int] = frozenset()


_State = dict[Register, _Writers]
_UNWRITTEN = _Writers(frozenset({NOTHING}))
_FROM_OUTSIDE = _Writers(frozenset({OUTSIDE}))


def _bounded(sources: frozenset[int], most: int) -> frozenset[int]:
    """Limit a set of producers to the last ones in the listing, since guarded writes could grow it with the kernel."""
    return sources if len(sources) <= most else frozenset(sorted(sources, key=lambda i: (i < 0, i))[-most:])


class Producers:
    """Reaching definitions for the registers in the bit set `tracked`.

    `of[index][register]` has the indices of the instructions that may have written the value which `index` reads,
    up to `most` of them.
    """

    def __init__(self, graph: ControlFlowGraph, usages: list[Usage], tracked: int, most: int = MAX_PRODUCERS) -> None:
        self._most = most
        self._graph = graph
        self._usages = usages
        used = 0
        for usage in usages:
            used |= usage.reads
        self._tracked = tracked & used
        self.of: dict[int, dict[Register, frozenset[int]]] = {}
        self._reads: dict[int, list[tuple[int, Register, frozenset[int]]]] = {}
        if self._tracked:
            graph.forward(self._start, self._transfer, self._along, functools.partial(_join, most=most))
        for index, register, found in (read for reads in self._reads.values() for read in reads):
            seen = self.of.setdefault(index, {})
            seen[register] = seen[register] | found if register in seen else found
        self._reads.clear()

    def _start(self, root: int) -> _State:
        return dict.fromkeys(members(self._tracked), _UNWRITTEN if self._graph.is_entry(root) else _FROM_OUTSIDE)

    def _along(self, edge: Edge, state: _State) -> _State:
        """Carry a state over an edge. Code that is missing from the input may have written any unwritten register."""
        if not edge.opaque:
            return state
        return {register: _Writers(sources.all - {NOTHING} or _FROM_OUTSIDE.all) for register, sources in state.items()}

    def _transfer(self, node: int, before: _State) -> _State:
        """Carry a state through a node, and note the producers of its reads. The last visit's notes are final."""
        noted = self._reads[node] = []
        state = dict(before)
        guarded = {register for register, sources in state.items() if sources.guard}
        for index in self._graph.blocks[node].indices:
            reads, writes, guard, _, may_write, _ = self._usages[index]
            for register in members(reads & self._tracked):
                sources = state[register]
                noted.append((index, register, sources.guarded if guard and guard == sources.guard else sources.all))
            for register in members(may_write & self._tracked):
                state[register] = _Writers(_bounded(state[register].all - {NOTHING} | {index}, self._most))
            for register in members(writes & self._tracked):
                state[register] = _written(state[register], index, guard, self._most)
                if guard:
                    guarded.add(register)
            for register in [
                r for r in guarded if (g := state[r].guard) is None or BIT[g.register] & (writes | may_write)
            ]:
                state[register] = _Writers(state[register].all)
                guarded.remove(register)
        return state


def _written(old: _Writers, index: int, guard: Guard | None, most: int) -> _Writers:
    """Update a register's writers for a write by the instruction `index` under `guard`."""
    own = frozenset({index})
    if guard is None:
        return _Writers(own)
    kept = old.all - old.guarded if old.guard == guard else old.guarded if old.guard == opposite(guard) else old.all
    return _Writers(_bounded(kept | own, most), guard, own)


def _join(old: _State, new: _State, most: int) -> _State | None:
    """Merge two paths by uniting each register's writers. Return None if that adds nothing to `old`."""
    changes = {}
    for register, a in old.items():
        if (b := new[register]) is not a and b != a:
            merged = _Writers(_bounded(a.all | b.all, most))
            if a.guard and a.guard == b.guard:
                merged = _Writers(merged.all, a.guard, _bounded(a.guarded | b.guarded, most))
            if merged != a:
                changes[register] = merged
    return old | changes if changes else None
