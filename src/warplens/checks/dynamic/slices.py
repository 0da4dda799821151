"""Backward slices of bounded depth: the instructions that a value is computed from."""

from collections.abc import Callable, Iterable

from warplens.analysis.facts import Facts
from warplens.analysis.solver import reachable
from warplens.ir import ops
from warplens.ir.nodes import Node, walk
from warplens.program.operands import Register


def registers_in(nodes: Iterable[Node]) -> list[Register]:
    """Return the registers that some expressions read."""
    return [node.detail for node in walk(nodes) if node.op is ops.REGISTER]


def producers(facts: Facts, index: int, registers: Iterable[Register]) -> set[int]:
    """Return the reaching definitions of registers that the instruction at `index` reads."""
    by_register = facts.producers.of.get(index, {})
    return {source for register in registers for source in by_register.get(register, ())}


def backward_slice(
    facts: Facts, index: int, nodes: Iterable[Node], inputs: Callable[[int], Iterable[Register]], depth: int
) -> set[int]:
    """Return the instructions that `nodes` depend on at `index`, through chains of at most `depth` definitions.

    `inputs` gives the registers to follow from an instruction, and none for an instruction at which the slice ends.
    """

    def definitions(user: int, registers: Iterable[Register], distance: int) -> list[tuple[int, int]]:
        return [(source, distance) for source in producers(facts, user, registers) if source in facts.semantics]

    def further_back(found: tuple[int, int]) -> list[tuple[int, int]]:
        source, distance = found
        return definitions(source, inputs(source), distance + 1) if distance < depth else []

    return {source for source, _ in reachable(definitions(index, registers_in(nodes), 1), further_back)}
