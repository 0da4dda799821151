"""Pattern-matching helpers for the rules that make expressions readable."""

from collections.abc import Iterator

from warplens.ir import ops
from warplens.ir.functions import is_call
from warplens.ir.nodes import Node, constant, is_constant
from warplens.ir.ops import Op
from warplens.ir.primitives import byte
from warplens.ir.rules import make
from warplens.ir.types import Type

_DEPTH = 4


def with_constant(node: Node, op: Op) -> tuple[Node, int] | None:
    """If a node is `op(x, constant)`, return `x` and the constant's bits."""
    if node.op is op and node.args[1].op is ops.CONSTANT:
        return node.args[0], node.args[1].detail
    return None


def subject(node: Node, op: Op, bits: int) -> Node | None:
    """If a node is `op(x, bits)`, return `x`."""
    return node.args[0] if node.op is op and is_constant(node.args[1], bits) else None


def inverted(node: Node) -> Node | None:
    """If a node is `~x`, return `x`."""
    return subject(node, ops.XOR, -1)


def scaled(node: Node) -> tuple[Node, int]:
    """Split a node into a value and a constant factor, which is 1 if the node is no product or shift."""
    if shift := with_constant(node, ops.SHL):
        return shift[0], 1 << min(shift[1], node.type.bits)
    return with_constant(node, ops.MUL) or (node, 1)


def both_orders(node: Node) -> Iterator[tuple[Node, Node]]:
    """Yield a binary node's arguments in their own order, and then swapped."""
    a, b = node.args
    yield a, b
    yield b, a


def addends(node: Node, depth: int = _DEPTH) -> list[Node]:
    """Flatten nested sums, down to `depth`, into their terms."""
    if node.op is ops.ADD and depth:
        return [term for arg in node.args for term in addends(arg, depth - 1)]
    return [node]


def total(type: Type, terms: list[Node]) -> Node:
    """Build the sum of some terms."""
    result = constant(type, 0)
    for term in terms:
        result = make(ops.ADD, type, result, term)
    return result


def combined(op: Op, value: Node, bits: int) -> Node:
    """Build `op(value, bits)`, where `bits` is a constant."""
    return make(op, value.type, value, constant(value.type, bits))


def possible_bits(node: Node, depth: int = _DEPTH) -> int:
    """Return a mask of the bits that may be set in a node's value."""
    mask = node.type.mask
    if node.op is ops.CONSTANT:
        return int(node.detail)
    if node.op is ops.VARIABLE:
        return mask >> 1 if node.detail.natural else mask
    if is_call(node, byte) or node.op in (ops.CTPOP, ops.CTLZ):
        return 0xFF
    if not depth or node.op not in (ops.AND, ops.OR, ops.XOR, ops.ZEXT, ops.SELECT, ops.SHL, ops.LSHR):
        return mask
    masks = [possible_bits(arg, depth - 1) for arg in node.args]
    if node.op is ops.AND:
        return masks[0] & masks[1]
    if node.op not in (ops.SHL, ops.LSHR):
        return masks[-1] if node.op is ops.ZEXT else masks[-2] | masks[-1]
    if node.args[1].op is not ops.CONSTANT:
        return mask
    amount = min(masks[1], node.type.bits)
    return masks[0] << amount & mask if node.op is ops.SHL else masks[0] >> amount
