"""Follow the static hazards along the path that a warp really takes.

Each instruction that starts a hazard gets a small state machine in a hidden register, whose transitions come from the
static analysis itself. State 0 means that the instruction's registers are safe to use.
"""

import functools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any

from warplens.analysis.dataflow.liveness import BIT, members
from warplens.analysis.facts import Facts
from warplens.analysis.scheduling.scoreboards import LateAccess
from warplens.analysis.scheduling.stalls import LONGEST, cycles_after
from warplens.analysis.solver import reachable
from warplens.checks.dynamic.accesses import on_hazard
from warplens.checks.dynamic.shadows import hidden
from warplens.checks.static.hazards import short_distances
from warplens.ir import ops, warp
from warplens.ir.effects import Effect, Semantics, Write, rewritten
from warplens.ir.nodes import Node, Substitution, register_leaf
from warplens.ir.rules import make, remake
from warplens.ir.types import BOOL, U32
from warplens.ir.values import FALSE, TRUE, Value, number, select
from warplens.launch.instruments import rare_call
from warplens.program.operands import Register

_OLD_VALUE = 2
_STATE = 3
_MOST_MACHINES = 64
FIRST_STATE = Register("UR", 0).hidden(_STATE)
# A transition function. It takes an instruction's index and a state (None if idle), and returns the next state and the
# bit set of the registers that the instruction uses too early.
_Step = Callable[[int, Any], tuple[Hashable, int]]


class _Machine:
    """The state machine of one hazard.

    `transitions[index][state]` has the next state and the registers used too early.
    """

    def __init__(self, facts: Facts, number: int, operation: LateAccess, step: _Step) -> None:
        self.operation = operation
        self.register = Register("UR", number)
        self.transitions: dict[int, dict[int, tuple[int, int]]] = {}
        graph = facts.graph
        states: list[Hashable] = [None]
        numbers = dict[Hashable, int]({None: 0})

        def explore(place: tuple[int, int, int]) -> list[tuple[int, int, int]]:
            """Record the transition at a graph node, an instruction and a state, and return the places it leads to."""
            node, index, before = place
            state, early = step(index, states[before])
            if (after := numbers.setdefault(state, len(states))) == len(states):
                states.append(state)
            self.transitions.setdefault(index, {})[before] = after, early
            if not after:
                return []
            if index + 1 < graph.blocks[node].end:
                return [(node, index + 1, after)]
            return [(successor, graph.blocks[successor].start, after) for successor in graph.successors(node)]

        first = operation.instruction
        reachable(((node, first, 0) for node, block in enumerate(graph.blocks) if first in block.indices), explore)

    @property
    def state(self) -> Value:
        return hidden(self.register, _STATE)


def _steps(facts: Facts) -> Iterator[tuple[LateAccess, _Step]]:
    """Yield each operation that has a missing wait or a short stall, with its transition function."""
    for operation in sorted({hazard.operation for hazard in facts.scoreboards.hazards}):
        yield operation, functools.partial(lambda o, index, state: facts.scoreboards.step(index, o, state), operation)
    needs: dict[int, dict[int, list[tuple[int, int]]]] = {}
    for distance in short_distances(facts):
        need = (facts.stalls.needed(distance)[0], BIT[distance.register])
        needs.setdefault(distance.producer, {}).setdefault(distance.consumer, []).append(need)

    def count(producer: int, index: int, cycles: int | None) -> tuple[int | None, int]:
        """The transition function of a short stall, whose state is the number of cycles since the producer issued."""
        early = {bit for needed, bit in needs[producer].get(index, ()) if cycles is not None and cycles < needed}
        cycles = (0 if index == producer else cycles or 0) + cycles_after(
            facts.code.instructions[index].control, facts.code.arch
        )
        return cycles if cycles < LONGEST else None, sum(early)

    yield from ((LateAccess(producer, True), functools.partial(count, producer)) for producer in sorted(needs))


class HazardTracker:
    """Adds the state machines to a kernel.

    With `stale`, an instruction that reads a register too early gets its old value.
    """

    def __init__(self, facts: Facts, stale: bool) -> None:
        steps = zip(range(_MOST_MACHINES), _steps(facts), strict=False)
        self._machines = [_Machine(facts, number, *step) for number, step in steps]
        self._stale = stale
        self.count = len(self._machines)

    def apply(self, index: int, meaning: Semantics) -> Semantics:
        """Add the transitions and the report to one instruction. `index` is its position in the kernel's own code."""
        added: list[Effect] = []
        reads = meaning.reads
        too_early = FALSE
        values = dict[Node, Node]()
        for machine in (machine for machine in self._machines if index in machine.transitions):
            state = machine.state
            following = machine.state
            for before, (after, early) in machine.transitions[index].items():
                following = select(state == before, number(U32, after), following)
                too_early |= (state == before) if early else FALSE
                if self._stale and machine.operation.writes:
                    for register in members(early):
                        now = register_leaf(register)
                        old = hidden(register, _OLD_VALUE).node
                        values[now] = make(ops.SELECT, now.type, (state == before).node, old, values.get(now, now))
            if index == machine.operation.instruction:
                is_skipped = warp.ballot(warp.ACTIVE & Value(meaning.guard, BOOL)) == 0
                following = select(is_skipped & (state == 0), state, following)
            added.append(Write(machine.register.hidden(_STATE), following.node, TRUE.node))
            if self._stale and machine.operation == LateAccess(index, True):
                added += [
                    Write(r.hidden(_OLD_VALUE), register_leaf(r), TRUE.node) for r in meaning.writes if r.file != "RPC"
                ]
                reads += meaning.writes
        if not added:
            return meaning
        report = [] if too_early.known == 0 else [rare_call(on_hazard, when=too_early & Value(meaning.guard, BOOL))]
        with_stale_values = Substitution(remake, lambda leaf: values.get(leaf, leaf))
        effects = (rewritten(effect, with_stale_values) for effect in meaning.effects)
        return replace(meaning, effects=(*report, *effects, *added), reads=reads)
