"""A kernel and what it calls, as functions whose variables are each assigned in one place (SSA form)."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from warplens.analysis.cfg.dominators import Dominators
from warplens.analysis.reading.statements import Kind, Statement
from warplens.analysis.reading.ways import Ending
from warplens.analysis.solver import reachable
from warplens.ir import ops
from warplens.ir.nodes import Node
from warplens.program.operands import Register


class Exit(NamedTuple):
    """The first exit of a block whose statement's `when` holds is taken.

    Towards a block, the statement copies to that one's variables. Otherwise its operands are what is returned.
    """

    target: int | Ending
    statement: Statement


class Join(NamedTuple):
    """A variable that stands for a register where paths meet, and that each of them assigns."""

    block: int
    register: Register


@dataclass
class Block:
    address: int
    statements: list[Statement] = field(default_factory=list)
    exits: list[Exit] = field(default_factory=list)

    def __iter__(self) -> Iterator[Statement]:
        yield from self.statements
        yield from (way.statement for way in self.exits)


@dataclass(eq=False)
class Function:
    """`blocks` are by their nodes in the kernel's graph, in the order of `shape`. `entry` runs before the first.

    The variable that a key of `successors` is copied to at the end of a loop is its value, and can share its name.
    """

    name: str
    shape: Dominators
    entry: Statement
    blocks: dict[int, Block] = field(default_factory=dict)
    parameters: dict[Register, Node] = field(default_factory=dict)
    results: tuple[Register, ...] = ()
    joins: dict[Node, Join] = field(default_factory=dict)
    successors: dict[Node, Node] = field(default_factory=dict)

    @property
    def statements(self) -> list[Statement]:
        return [self.entry, *(statement for block in self.blocks.values() for statement in block)]

    def needed(self) -> set[Node]:
        """The variables that anything with an effect depends on."""
        sources: dict[Node, list[Node]] = {}
        roots = [way.statement.when for block in self.blocks.values() for way in block.exits]
        for statement in self.statements:
            if statement.is_pinned:
                roots += statement.inputs
            for position, result in enumerate(statement.results):
                inputs = [statement.operands[position]] if statement.kind is Kind.COPY else statement.inputs
                sources.setdefault(result, []).extend(inputs)
        used = reachable(roots, lambda node: (*node.args, *sources.get(node, ())))
        return {node for node in used if node.op is ops.VARIABLE}
