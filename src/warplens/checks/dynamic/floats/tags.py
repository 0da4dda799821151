"""Derive the tags of an expression that moves bytes about. Any other operation leaves none."""

from collections.abc import Callable, Iterable

from warplens.checks.dynamic.floats.state import MEMORY_HAS_TAGS, SPECIAL_BYTE, TAGS
from warplens.ir import ops
from warplens.ir.nodes import Node, register_leaf, walk
from warplens.ir.rules import make
from warplens.ir.types import BOOL, U32, U64
from warplens.ir.values import Value, apply, high_word, low_word, number, packed_maximum, pair, select
from warplens.program.operands import Register

MEMORY_FLAG = Value(register_leaf(MEMORY_HAS_TAGS), U32)
_KEEPING = frozenset({ops.BITCAST, ops.FNEG, ops.FABS})
_MOVING = frozenset({ops.ZEXT, ops.TRUNC, ops.PACK, ops.HIGH, ops.PERMUTE})
_MERGING = frozenset({ops.AND, ops.OR, ops.XOR, ops.ADD})
_SHIFTS = {ops.SHL: ops.SHL, ops.LSHR: ops.LSHR, ops.ASHR: ops.LSHR}


def can_hold_floats(register: Register) -> bool:
    return register.file in ("R", "UR") and not register.copy


class Tags:
    """The tags of one instruction's values. `is_tagged` says whether a register may have any."""

    def __init__(self, is_tagged: Callable[[Register], bool]) -> None:
        self._is_tagged = is_tagged
        self._known: dict[Node, Value] = {}

    def may_be_in(self, register: Register) -> bool:
        return can_hold_floats(register) and self._is_tagged(register)

    def define(self, nodes: Iterable[Node], tags: Iterable[Node]) -> None:
        """Give their tags to the results of a load or a call."""
        self._known.update((node, Value(each, each.type)) for node, each in zip(nodes, tags, strict=True))

    def of(self, root: Node) -> Value:
        """Return an integer as wide as `root`, with the tag of each of its bytes."""
        for node in walk([root], self._known):
            self._known[node] = self._derive(node)
        return self._known[root]

    def _derive(self, node: Node) -> Value:
        op = node.op
        type = node.type.raw
        none = number(type, 0)
        if op is ops.REGISTER and self.may_be_in(node.detail):
            return Value(register_leaf(node.detail.hidden(TAGS)), U32)
        tags = [self._known[arg] for arg in node.args]
        if type is BOOL or all(each.known == 0 for each in tags):
            return none
        if op in _KEEPING:
            return tags[0]
        if op in _MOVING or op is ops.SEXT:
            return apply(ops.ZEXT if op is ops.SEXT else op, type, *tags, detail=node.detail)
        if op is ops.SELECT:
            return select(Value(node.args[0], BOOL), tags[1], tags[2])
        if op in (ops.SHUFFLE, ops.FIRST) and tags[0].known != 0:
            return Value(make(op, type, tags[0].node, node.args[1]), type)
        if op in _SHIFTS:
            amount = Value(node.args[1], type)
            return select(amount & 7 == 0, apply(_SHIFTS[op], type, tags[0], amount), 0)
        constants: list[int] = [arg.detail for arg in node.args if arg.op is ops.CONSTANT]
        if op is ops.MUL and constants and constants[0] in (1 << 8, 1 << 16, 1 << 24):
            return (tags[0] | tags[1]) * constants[0]
        if op is ops.AND and constants:
            return (tags[0] | tags[1]) & _bytes_kept_by(constants[0], type.bits)
        return _merged(*tags) if op in _MERGING else none


def _bytes_kept_by(mask: int, bits: int) -> int:
    """Return ones for each byte in which a special float is still special after an AND with `mask`."""
    return sum(0xFF << at for at in range(0, bits, 8) if mask >> at & SPECIAL_BYTE == SPECIAL_BYTE)


def _merged(a: Value, b: Value) -> Value:
    """Take a tag for each byte from either of two values."""
    if a.known == 0 or b.known == 0:
        return a | b
    if a.type is U64:
        return pair(_merged(low_word(a), low_word(b)), _merged(high_word(a), high_word(b)))
    return packed_maximum(a.to(U32), b.to(U32), 8).to(a.type)
