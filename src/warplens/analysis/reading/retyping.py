"""Infer types for variables. Registers have none, but their uses show which are floats or halves of 64-bit values."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from warplens.analysis.reading.statements import Statement, StatementKind, base_of
from warplens.ir import ops
from warplens.ir.nodes import Node, Substitution, constant, walk
from warplens.ir.rules import make, remake
from warplens.ir.types import F32, F64, U32, U64, Type
from warplens.ir.variables import are_halves

_ROUNDS = 4
_FLOATS = {U32: F32, U64: F64}
Replacements = dict[Node, Node]
"""Maps each old variable to the new one that replaces it. Two words that become a pair map to the same one."""


def retype(statements: Sequence[Statement]) -> Replacements:
    """Retype the variables of some statements in place, and return the replacements.

    This takes several rounds, because a type propagates through the copies at the ends of loops and branches.
    """
    history: Replacements = {}
    for find in (pairs, floats):
        for _ in range(_ROUNDS):
            if not (found := find(statements)):
                break
            apply(statements, found)
            history = {old: found.get(new, new) for old, new in history.items()} | found
    for statement in statements:
        if statement.kind is StatementKind.STORE:
            type_store(statement)
    return history


def _evidence(statements: Sequence[Statement]) -> Iterator[Node]:
    """Yield every node that the statements really use, which leaves out those that only notes mention."""
    return walk(value for each in statements if each.kind is not StatementKind.NOTE for value in each.inputs)


def _copies(statements: Sequence[Statement]) -> Iterator[dict[Node, Node]]:
    return (
        dict(zip(each.results, each.operands, strict=True)) for each in statements if each.kind is StatementKind.COPY
    )


def _with_their_loads(statements: Sequence[Statement], chosen: Iterable[Node]) -> list[Node]:
    """Return the untyped variables in `chosen`, with the other results of their loads. A load has one type."""
    found = dict.fromkeys(node for node in chosen if node.op is ops.VARIABLE and node.detail.is_raw)
    for statement in statements:
        if statement.kind is StatementKind.LOAD and any(result in found for result in statement.results):
            found |= dict.fromkeys(statement.results)
    return list(found)


def is_whole(value: Node) -> bool:
    """Whether a 64-bit value is the result of real 64-bit work, and not only two words side by side."""
    if value.op is ops.SELECT:
        return any(side.op not in (ops.PACK, ops.ZEXT, ops.CONSTANT, ops.SELECT) for side in value.args[1:])
    return value.op not in (ops.PACK, ops.ZEXT, ops.CONSTANT)


def pairs(statements: Sequence[Statement]) -> Replacements:
    """Find the pairs of word variables that are used as 64-bit values."""
    lows = [node.args[0] for node in _evidence(statements) if node.op is ops.PACK and are_halves(*node.args)]
    for copy in _copies(statements):
        both = ((low, copy.get(low.detail.high)) for low in copy)
        lows += [low for low, high in both if high and is_whole(make(ops.PACK, U64, copy[low], high))]
    return paired(_with_their_loads(statements, lows))


def paired(lows: Iterable[Node]) -> Replacements:
    """Make a 64-bit variable to replace each of `lows` and its high word."""
    found = {}
    for low in lows:
        if (high := low.detail.high) and high.type is low.type is U32 and low.detail.is_raw:
            found[low] = found[high] = replace(low.detail, name=f"{low.detail.name}.64", high=None).node(U64)
    return found


def floats(statements: Sequence[Statement]) -> Replacements:
    """Find the variables that are used as floats, or are assigned floats."""
    viewed = [node.args[0] for node in _evidence(statements) if node.op is ops.BITCAST and node.type.floating]
    for copy in _copies(statements):
        viewed += [result for result, value in copy.items() if holds_float(value)]
    return as_floats(_with_their_loads(statements, viewed))


def as_floats(variables: Iterable[Node]) -> Replacements:
    """Make a floating-point variable to replace each of `variables`."""
    kept = (node for node in variables if node.type in _FLOATS)
    return {node: replace(node.detail, is_raw=False, high=None).node(_FLOATS[node.type]) for node in kept}


def holds_float(value: Node) -> bool:
    """Whether a value is the bits of a float."""
    return value.op is ops.BITCAST and value.args[0].type.floating


def apply(statements: Sequence[Statement], found: Replacements) -> None:
    """Replace variables throughout some statements."""
    change = Substitution(remake)
    lows = {old for old, new in found.items() if old.type.bits < new.type.bits and found.get(old.detail.high) is new}
    for old, new in found.items():
        op = ops.BITCAST if old.type.bits == new.type.bits else ops.TRUNC if old in lows else ops.HIGH
        change.known[old] = make(op, old.type, new)
    for statement in statements:
        statement.when = change(statement.when)
        statement.address = statement.address and change(statement.address)
        statement.operands = tuple(map(change, statement.operands))
        if statement.kind is StatementKind.COPY:
            _retype_copy(statement, found, change)
        else:
            statement.results = tuple(dict.fromkeys(found.get(result, result) for result in statement.results))


def _retype_copy(copy: Statement, found: Replacements, change: Substitution) -> None:
    """Replace the variables that a copy assigns. It may set only one word of a pair, if the other has no value yet."""
    given = dict(zip(copy.results, copy.operands, strict=True))
    parts = {change.known[old]: value for old, value in given.items() if old in found}
    values = {}
    for old, value in given.items():
        new = found.get(old, old)
        if new.type.bits == old.type.bits:
            values[new] = make(ops.BITCAST, new.type, value)
        else:
            halves = (make(op, U32, new) for op in (ops.TRUNC, ops.HIGH))
            values[new] = make(ops.PACK, U64, *(parts.get(half, constant(U32, 0)) for half in halves))
    copy.results = tuple(values)
    copy.operands = tuple(values.values())


def type_store(store: Statement) -> None:
    """Give a store's operands the type that its pointer points to, or else the type that their values suggest."""
    assert store.address
    values = store.operands
    base = base_of(store.address)
    element: Type | None = base.element if base else None
    if len(values) % 2 == 0:
        wide = [make(ops.PACK, U64, *values[i : i + 2]) for i in range(0, len(values), 2)]
        is_wide = element.bits == 64 if element else any(map(is_whole, wide))
        values = tuple(wide) if is_wide else values
    type = values[0].type
    is_float = element.floating if element and element.bits == type.bits else any(map(holds_float, values))
    if is_float and type in _FLOATS:
        values = tuple(make(ops.BITCAST, _FLOATS[type], value) for value in values)
    store.operands = values
