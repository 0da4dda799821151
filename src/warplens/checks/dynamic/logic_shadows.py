"""The exact shadow of an expression of AND, OR and XOR.

A rule for each operation is exact only while no undefined input is used twice. `LOP3` inserts a field as
`old ^ mask & (old ^ field)`, in which the undefined bits of `old` cancel. So such an expression is treated as one
Boolean function, and is expanded one input at a time, as in a binary decision diagram.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from warplens.ir import ops
from warplens.ir.bitwise import COMPUTE
from warplens.ir.nodes import Node, is_constant
from warplens.ir.ops import Op
from warplens.ir.values import Value, apply

LOGIC = frozenset({ops.AND, ops.OR, ops.XOR})
# A truth table has a bit for each combination of four inputs. These are the tables of the inputs themselves.
_INPUT_TABLES = (0xAAAA, 0xCCCC, 0xF0F0, 0xFF00)
_ALWAYS = 0xFFFF
_MOST_USES = 12


class Shadowed(NamedTuple):
    """An unsigned value and its shadow. `least` and `most` are the value with its undefined bits clear, and set."""

    value: Value
    shadow: Value

    @property
    def least(self) -> Value:
        return self.value & ~self.shadow

    @property
    def most(self) -> Value:
        return self.value | self.shadow

    def inverted(self) -> "Shadowed":
        return Shadowed(~self.value, self.shadow)


def shadow_of(root: Node, shadowed: Callable[[Node], Shadowed]) -> Value:
    """Return the shadow of a logical operation. `shadowed` gives the value and the shadow of any node below it."""
    uses = _uses_of_inputs(root)
    inputs = list(dict.fromkeys(uses))
    is_repeated = any(uses.count(each) > 1 and shadowed(each).shadow.known != 0 for each in inputs)
    if is_repeated and len(inputs) <= len(_INPUT_TABLES):
        return _expanded(_table(root, inputs), [shadowed(each) for each in inputs]).shadow
    return _combined(root.op, *map(shadowed, root.args)).shadow


def _uses_of_inputs(root: Node) -> list[Node]:
    """List the inputs of the logic under `root`, once for each use. A very large expression gives an empty list."""
    uses = []
    stack = [root]
    while stack:
        node = stack.pop()
        if node.op in LOGIC:
            stack += node.args
        elif not is_constant(node, -1):
            uses.append(node)
        if len(uses) > _MOST_USES:
            return []
    return uses


def _table(node: Node, inputs: Sequence[Node]) -> int:
    """Return the truth table of some logic, as a function of its `inputs`."""
    if node.op in LOGIC:
        return COMPUTE[node.op](0, *(_table(arg, inputs) for arg in node.args))
    return _INPUT_TABLES[inputs.index(node)] if node in inputs else _ALWAYS


def _combined(op: Op, a: Shadowed, b: Shadowed) -> Shadowed:
    """Apply one operation to two values whose undefined bits are independent."""
    value = apply(op, a.value.type, a.value, b.value)
    if op is ops.XOR:
        return Shadowed(value, a.shadow | b.shadow)
    a, b = (a, b) if op is ops.AND else (a.inverted(), b.inverted())
    return Shadowed(value, a.shadow & b.shadow | a.shadow & b.value | a.value & b.shadow)


def _cofactors(table: int, position: int) -> tuple[int, int]:
    """Return the tables that remain when one input is 0, and when it is 1."""
    distance = 1 << position
    off = table & ~_INPUT_TABLES[position]
    on = table & _INPUT_TABLES[position]
    return off | off << distance, on | on >> distance


@functools.cache
def _cheapest_expansion(table: int) -> tuple[int, int]:
    """Return the number of steps in a table's shortest expansion, and the input with which that begins."""
    choices = []
    for position in range(len(_INPUT_TABLES)):
        off, on = _cofactors(table, position)
        if off != on:
            needed = {off} if off ^ on == _ALWAYS else {off, on}
            choices.append((1 + sum(_cheapest_expansion(each)[0] for each in needed), position))
    return min(choices, default=(0, 0))


def _expanded(table: int, inputs: Sequence[Shadowed]) -> Shadowed:
    """Build the value and the exact shadow of the function that a table describes."""
    if table in (0, _ALWAYS):
        model = inputs[0].value
        return Shadowed(model.like(-(table & 1)), model.like(0))
    _, position = _cheapest_expansion(table)
    chooser = inputs[position]
    off, on = _cofactors(table, position)
    if off ^ on == _ALWAYS:
        return _combined(ops.XOR, chooser, _expanded(off, inputs))
    if on in (0, _ALWAYS):
        chooser, off, on = chooser.inverted(), on, off
    yes = _expanded(on, inputs)
    if off in (0, _ALWAYS):
        return _combined(ops.OR, chooser.inverted(), yes) if off else _combined(ops.AND, chooser, yes)
    no = _expanded(off, inputs)
    differing = yes.value ^ no.value
    chosen = no.shadow ^ chooser.value & (no.shadow ^ yes.shadow)
    shadow = chosen | chooser.shadow & (differing | yes.shadow | no.shadow)
    return Shadowed(no.value ^ chooser.value & differing, shadow)
