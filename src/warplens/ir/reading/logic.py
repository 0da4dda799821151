"""Rules that make truth tables, conditions and selections readable."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from warplens.ir import ops
from warplens.ir.functions import is_call
from warplens.ir.nodes import Node, constant, is_constant
from warplens.ir.ops import Op
from warplens.ir.primitives import INPUT_TABLES, truth_table
from warplens.ir.reading.matching import combined, inverted
from warplens.ir.reading.table import rule
from warplens.ir.rules import make
from warplens.ir.types import BOOL

# People find `^` harder to read than `&` and `|`, and an inverted input easier than an inverted result.
_OPERATIONS = {ops.AND: (operator.and_, 10), ops.OR: (operator.or_, 10), ops.XOR: (operator.xor, 16)}
_INVERTED_INPUT = 3
_INVERTED_RESULT = 5


class _Formula(NamedTuple):
    """A formula of up to three inputs. `inputs` lists those that it names, in order.

    A formula with no `op` is its only input, and a formula with one part is the inverse of that part.
    """

    cost: int
    inputs: tuple[int, ...]
    op: Op | None = None
    parts: tuple["_Formula", ...] = ()

    @property
    def sort_key(self) -> tuple[int, tuple[int, ...], int]:
        """A sort key that puts the most readable formula first."""
        return self.cost, self.inputs, len(self.parts[-1].inputs) if self.parts else 0


@functools.cache
def _formulas() -> dict[int, _Formula]:
    """Find the most readable formula for every truth table, by a cheapest-first search."""
    best: dict[int, _Formula] = {}
    offered = {table: _Formula(0, (position,)) for position, table in enumerate(INPUT_TABLES)}

    def offer(table: int, formula: _Formula) -> None:
        if table not in offered or formula.sort_key < offered[table].sort_key:
            offered[table] = formula

    while offered:
        table = min(offered, key=lambda table: offered[table].sort_key)
        new = best[table] = offered.pop(table)
        if table ^ 0xFF not in best:
            cost = _INVERTED_RESULT if new.op else _INVERTED_INPUT
            offer(table ^ 0xFF, _Formula(new.cost + cost, new.inputs, ops.XOR, (new,)))
        for (other, old), (op, (compute, cost)) in itertools.product(best.items(), _OPERATIONS.items()):
            if compute(table, other) not in best:
                a, b = (old, new) if old.inputs + new.inputs < new.inputs + old.inputs else (new, old)
                offer(compute(table, other), _Formula(a.cost + b.cost + cost, a.inputs + b.inputs, op, (a, b)))
    return best


def _built(formula: _Formula, inputs: Sequence[Node]) -> Node:
    """Build a formula's expression from the nodes of its inputs."""
    if formula.op is None:
        return inputs[formula.inputs[0]]
    parts = [_built(part, inputs) for part in formula.parts]
    return make(formula.op, parts[0].type, *parts) if len(parts) > 1 else combined(ops.XOR, parts[0], -1)


@rule(ops.NAMED)
def spell_out_table(node: Node) -> Node | None:
    """Replace a truth table by a formula of `&`, `|`, `^` and `~`."""
    if not is_call(node, truth_table):
        return None
    # An input that is all zeros or all ones, or the same as an earlier one, has that column in the table.
    columns = [
        0 if is_constant(arg, 0) else 0xFF if is_constant(arg, -1) else INPUT_TABLES[node.args.index(arg)]
        for arg in node.args
    ]
    [given] = node.detail.parameters
    rows = [sum((column >> row & 1) << 2 - i for i, column in enumerate(columns)) for row in range(8)]
    table = sum((given >> source & 1) << row for row, source in enumerate(rows))
    return constant(node.type, -(table & 1)) if table in (0, 0xFF) else _built(_formulas()[table], node.args)


@rule(ops.SELECT)
def select_by_opposite(node: Node) -> Node | None:
    """`!p ? a : b` is `p ? b : a`. This reveals that `c` is never chosen in `p ? a : (!p ? b : c)`."""
    test, yes, no = node.args
    positive = inverted(test)
    return positive and make(ops.SELECT, node.type, positive, no, yes)


@rule(ops.SELECT)
def select_truth(node: Node) -> Node | None:
    """Replace a selection of truth values by logic, and `p ? 1 : 0` by `p`."""
    test, yes, no = node.args
    if node.type is not BOOL:
        is_flag = is_constant(yes, 1) and is_constant(no, 0) and not node.type.floating
        return make(ops.ZEXT, node.type, test) if is_flag else None
    opposite = combined(ops.XOR, test, 1)
    if no.op is ops.CONSTANT or no is test:
        return make(ops.OR, BOOL, opposite, yes) if is_constant(no, 1) else make(ops.AND, BOOL, test, yes)
    if yes.op is ops.CONSTANT or yes is test:
        return make(ops.AND, BOOL, opposite, no) if is_constant(yes, 0) else make(ops.OR, BOOL, test, no)
    return None


@rule(ops.EQ)
def test_flag(node: Node) -> Node | None:
    """Recover a condition that was stored in a register and is now compared with a constant."""
    value, other = node.args
    if other.op is not ops.CONSTANT:
        return None
    if value.op is ops.ZEXT and value.args[0].type is BOOL and other.detail <= 1:
        return combined(ops.XOR, value.args[0], 1 - other.detail)
    if value.op is ops.SELECT and all(side.op is ops.CONSTANT for side in value.args[1:]):
        test, *sides = value.args
        return make(ops.SELECT, BOOL, test, *(make(ops.EQ, BOOL, side, other) for side in sides))
    return None
