"""A kernel and what it calls, as functions whose variables are each assigned in one place (SSA form)."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from warplens.analysis.cfg.dominators import Dominators
from warplens.analysis.reading.out_edges import FunctionExit
from warplens.analysis.reading.statements import Statement, StatementKind
from warplens.analysis.solver import reachable
from warplens.ir import ops
from warplens.ir.nodes import Node
from warplens.program.operands import Register


class SsaExit(NamedTuple):
    """One exit of a block. Control takes the first exit whose `statement.when` holds.

    If the target is a block, the statement assigns that block's phi variables. Otherwise its operands are returned.
    """

    target: int | FunctionExit
    statement: Statement


class Phi(NamedTuple):
    """The block and the register of a phi variable, which each incoming path assigns."""

    block: int
    register: Register


@dataclass
class SsaBlock:
    """A basic block in SSA form. Iterating over it gives its statements, then those of its exits."""

    address: int
    statements: list[Statement] = field(default_factory=list)
    exits: list[SsaExit] = field(default_factory=list)

    def __iter__(self) -> Iterator[Statement]:
        yield from self.statements
        yield from (block_exit.statement for block_exit in self.exits)


@dataclass(eq=False)
class SsaFunction:
    """A function in SSA form. `entry` runs before the first block.

    `blocks` is keyed by the nodes of the kernel's graph, in reverse postorder. `next_values` maps a variable that holds
    a loop variable's next value to that loop variable, whose name it can share.
    """

    name: str
    dominators: Dominators
    entry: Statement
    blocks: dict[int, SsaBlock] = field(default_factory=dict)
    parameters: dict[Register, Node] = field(default_factory=dict)
    results: tuple[Register, ...] = ()
    phis: dict[Node, Phi] = field(default_factory=dict)
    next_values: dict[Node, Node] = field(default_factory=dict)

    @property
    def statements(self) -> list[Statement]:
        return [self.entry, *(statement for block in self.blocks.values() for statement in block)]

    def needed(self) -> set[Node]:
        """Return the variables that a side effect or a branch depends on."""
        sources: dict[Node, list[Node]] = {}
        roots = [block_exit.statement.when for block in self.blocks.values() for block_exit in block.exits]
        for statement in self.statements:
            if statement.is_pinned:
                roots += statement.inputs
            for position, result in enumerate(statement.results):
                inputs = [statement.operands[position]] if statement.kind is StatementKind.COPY else statement.inputs
                sources.setdefault(result, []).extend(inputs)
        used = reachable(roots, lambda node: (*node.args, *sources.get(node, ())))
        return {node for node in used if node.op is ops.VARIABLE}
