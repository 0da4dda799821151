"""The registers and the instructions that a value is computed from."""

from collections.abc import Iterable

from warplens.analysis.facts import Facts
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
