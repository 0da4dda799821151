"""Decide which of a function's values get variables of their own in pseudocode, and which are written where used."""

from collections import Counter
from collections.abc import Callable, Iterator

from warplens.analysis.reading.functions import SsaFunction
from warplens.analysis.reading.statements import TRUE, Statement, StatementKind
from warplens.ir import ops
from warplens.ir.nodes import Node, walk
from warplens.ir.reading.matching import combined, inverted, with_constant
from warplens.ir.reading.table import crosses_lanes
from warplens.ir.types import BOOL, U64

_CASTS = (ops.ZEXT, ops.SEXT, ops.TRUNC, ops.HIGH, ops.BITCAST, ops.FNEG)
_LARGEST = 14


def _is_cheap(node: Node) -> bool:
    """Whether a node adds so little to its arguments that it may be written out again at each use.

    A collective is always written out again, because two that look alike may involve different lanes.
    """
    if crosses_lanes(node):
        return True
    if node.op in _CASTS or inverted(node) or with_constant(node, ops.ADD):
        return node.args[0].op not in (ops.ADD, ops.XOR) or node.op is not node.args[0].op
    if node.type is U64 and with_constant(node, ops.MUL):
        return node.args[0].op is not ops.MUL
    return node.op is ops.ADD and any(arg.op is ops.VARIABLE and arg.detail.pointer for arg in node.args)


class ValuePlacement:
    """Where each value of a function is computed.

    `statements` has the statements of each basic block that need to be shown. The `saved` values get variables, and the
    `inlined` statements are written at their only use. `homes` has the basic block in which each value is computed,
    which is the nearest that dominates all of its uses.
    """

    def __init__(self, function: SsaFunction, is_wanted: Callable[[Statement], bool]) -> None:
        self._shape = function.dominators
        self.needed = function.needed()
        self.statements = {
            node: [each for each in block.statements if self._matters(each) and is_wanted(each)]
            for node, block in function.blocks.items()
        }
        self._all = {n: [*self.statements[n], *(way.statement for way in b.exits)] for n, b in function.blocks.items()}
        self._all[function.dominators.order[0]].insert(0, function.entry)
        self.uses: Counter[Node] = Counter()
        self.homes: dict[Node, int] = {}
        self._users: dict[Node, Node | Statement] = {}
        for block, statements in self._all.items():
            for statement in statements:
                for value in self.inputs(statement):
                    self._use(value, statement, block, 1)
        nodes = list(walk(list(self.uses)))
        for node in reversed(nodes):
            for arg in node.args:
                self._use(arg, node, self.homes[node], self.uses[node] if _is_cheap(node) else 1)
        self.saved = self._worth_saving(nodes)
        self.inlined = {each for block in self.statements for each in self._single_uses(block)}

    def _matters(self, statement: Statement) -> bool:
        """Whether a statement has a side effect, or a result that is needed."""
        return statement.is_pinned or any(result in self.needed for result in statement.results)

    def copies(self, copy: Statement) -> dict[Node, Node]:
        """Return the needed targets of a parallel copy, each with its value."""
        return {
            result: value for result, value in zip(copy.results, copy.operands, strict=True) if result in self.needed
        }

    def inputs(self, statement: Statement) -> list[Node]:
        """Return the values that a statement reads, leaving out those of copies that are not needed."""
        return (
            [statement.when, *self.copies(statement).values()]
            if statement.kind is StatementKind.COPY
            else statement.inputs
        )

    def _use(self, value: Node, user: Node | Statement, block: int, times: int) -> None:
        """Count uses of a value, and move its home up to a block that dominates them."""
        self.uses[value] += times
        self._users[value] = user
        self.homes[value] = self._shape.common(self.homes.get(value, block), block)

    def _worth_saving(self, nodes: list[Node]) -> set[Node]:
        """Return the values that are used more than once, and those that would make an expression too long."""
        saved = set()
        sizes: dict[Node, int] = {}
        for node in nodes:
            sizes[node] = (node.op not in _CASTS) + sum(1 if arg in saved else sizes[arg] for arg in node.args)
            is_long = sizes[node] > _LARGEST and isinstance(self._users[node], Node)
            if node.args and (is_long or self.uses[node] > 1 and not _is_cheap(node)):
                saved.add(node)
        return saved

    def _single_uses(self, block: int) -> Iterator[Statement]:
        """Yield the loads and collectives whose only use comes before anything that could change their result."""
        ahead: set[Statement] = set()
        for statement in reversed(self.statements[block]):
            is_collective = statement.kind is StatementKind.COPY and any(map(crosses_lanes, statement.operands))
            is_plain = statement.kind is StatementKind.LOAD or is_collective
            if (
                is_plain
                and not statement.is_pinned
                and len(statement.results) == 1
                and self._can_inline(statement, ahead)
            ):
                yield statement
            if statement.is_pinned or statement.kind is StatementKind.COPY and not is_plain:
                ahead.clear()
            ahead.add(statement)

    def _can_inline(self, statement: Statement, ahead: set[Statement]) -> bool:
        """Whether a statement can be written at its only use, which must be in one of the statements `ahead`.

        A conditional load needs a use under the same condition, and a collective needs a use that all of its lanes
        evaluate.
        """
        value = statement.results[0]
        conditions: list[Node | None] = []
        while self.uses[value] == 1 and len(conditions) < _LARGEST:
            user = self._users[value]
            if isinstance(user, Statement):
                if value is not user.when and user.when is not TRUE:
                    conditions.append(user.when)
                is_right = (
                    statement.when in (TRUE, *conditions)
                    if statement.kind is StatementKind.LOAD
                    else not any(conditions)
                )
                return user in ahead and is_right
            conditions.append(_condition(user, value))
            if user in self.saved and statement.when not in (TRUE, *conditions):
                return False
            value = user
        return False


def _condition(user: Node, value: Node) -> Node | None:
    """Return the condition under which C evaluates an argument of `?:`, `&&` or `||`, or None if it always does."""
    if user.op is ops.SELECT and value is not user.args[0]:
        return user.args[0] if value is user.args[1] else combined(ops.XOR, user.args[0], 1)
    if user.type is BOOL and user.op in (ops.AND, ops.OR) and value is user.args[1]:
        return combined(ops.XOR, user.args[0], user.op is ops.OR)
    return None
