"""Place the probes that count, for every instruction, the threads that reach it and those whose condition holds.

A thread that enters a basic block reaches all its instructions, so one counter serves the block. Its probe comes
last, so that a fault leaves the block uncounted. Instructions of a block also share the counter of their guard, or of
its opposite, until the predicate is written again.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from warplens.analysis.cfg.flow import Flow, Meaning, Probe, departures, has_action
from warplens.ir import ops
from warplens.ir.effects import Action, Semantics
from warplens.ir.nodes import Node, is_constant, walk
from warplens.ir.values import TRUE
from warplens.program.operands import Register


class InstructionCounters(NamedTuple):
    """The counters of one instruction.

    `reached` counts the threads that come to it. `condition` counts those of them in which its condition holds, or
    those in which it fails if the counter `is_inverted`. An instruction without a condition has no such counter.
    """

    reached: int
    condition: int | None = None
    is_inverted: bool = False


class Plan(NamedTuple):
    """A kernel's probes by the addresses of their instructions, and each instruction's counters in order."""

    probes: dict[int, list[Probe]]
    instructions: list[InstructionCounters]


def condition_of(meaning: Meaning) -> Node:
    """Return the predicate of the lanes that take a branch or exit, or else of those that execute the instruction."""
    if not isinstance(meaning, Semantics):
        return TRUE.node
    return next((change.when for change in departures(meaning)), meaning.guard)


def registers_of(condition: Node) -> set[Register]:
    return {node.detail for node in walk([condition]) if node.op is ops.REGISTER}


def plan(flow: Flow) -> Plan:
    """Place the probes of a kernel. The plan depends only on its code, so any process can read the counters."""
    probes = defaultdict[int, list[Probe]](list)
    instructions: list[InstructionCounters] = []
    used = 0

    def add_probe(index: int, when: Node) -> int:
        nonlocal used
        probes[flow.code.instructions[index].address].append(Probe(used, when))
        used += 1
        return used - 1

    arrivals = Counter(index for block in flow.blocks for index in flow.successors(block))
    for block in flow.blocks:
        # A wait runs again until it is over, so a probe on it would count each try.
        last = block.end - 1 - _repeats(flow.meanings[block.end - 1])
        if last < block.start and instructions and arrivals[block.start] == 1 and not departures(flow.meanings[last]):
            reached = instructions[-1].reached
        else:
            reached = add_probe(max(last, block.start), TRUE.node)
        known: dict[Node, tuple[int, bool]] = {}
        for index in block.indices:
            meaning = flow.meanings[index]
            if (condition := condition_of(meaning)).op is ops.CONSTANT:
                instructions.append(InstructionCounters(reached))
            else:
                is_negated = condition.op is ops.XOR and is_constant(condition.args[1], 1)
                test = condition.args[0] if is_negated else condition
                if test not in known:
                    known[test] = add_probe(index, condition), is_negated
                counter, was_negated = known[test]
                instructions.append(InstructionCounters(reached, counter, is_negated != was_negated))
            if known and isinstance(meaning, Semantics):
                known = {test: each for test, each in known.items() if registers_of(test).isdisjoint(meaning.writes)}
    return Plan(dict(probes), instructions)


def _repeats(meaning: Meaning) -> bool:
    return has_action(meaning, Action.CLUSTER_WAIT) or has_action(meaning, Action.MATRIX_WAIT)
