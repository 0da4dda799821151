"""Evaluate an expression for a whole warp, in Python. Rules and compiled code are tested against this reference.

Kernels never run this way. Where `ops` leaves a result undefined, this gives one of the results that are allowed.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from warplens.ir import floats, ops
from warplens.ir.bitwise import COMPUTE
from warplens.ir.nodes import Node, walk
from warplens.ir.ops import Op
from warplens.ir.types import Rounding, signed
from warplens.program.arch import WARP_SIZE

Lanes = Sequence[int]
"""The bits of a value in each lane."""
_LANES = range(WARP_SIZE)
_ORDERS = {"eq": "=", "ne": "<>", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def evaluate(root: Node, leaves: Mapping[Node, int | Lanes]) -> list[int]:
    """Return an expression's bits in each lane.

    `leaves` gives every leaf but constants and the lane number a value: either one for all lanes, or one for each.
    """
    values = {node: [value] * WARP_SIZE if isinstance(value, int) else list(value) for node, value in leaves.items()}
    for node in walk([root], values):
        args = [values[arg] for arg in node.args]
        if node.op is ops.NAMED:
            lanes: Lanes = evaluate(node.detail.body, dict(zip(node.detail.formals, args, strict=True)))
        else:
            lanes = _evaluate(node, args)
        values[node] = [int(bits) & node.type.mask for bits in lanes]
    return values[root]


def _evaluate(node: Node, args: list[list[int]]) -> Lanes:
    if node.op in _WARP_OPERATIONS:
        return _WARP_OPERATIONS[node.op](node, *args)
    if node.op.is_leaf:
        raise KeyError(f"no value is given for the leaf {node.op} {node.detail}")
    return [_in_one_lane(node, lane) for lane in zip(*args, strict=True)]


def _in_one_lane(node: Node, args: Sequence[int]) -> int:
    given = node.args[0].type
    if node.op in COMPUTE:
        return COMPUTE[node.op](given.bits, *args)
    if node.op is ops.CANONICAL:
        return given.mask >> 1 if math.isnan(given.decode(args[0])) else args[0]
    numbers = [given.decode(bits) for bits in args] if given.floating else args
    return _NUMERIC_OPERATIONS[node.op](node, *numbers)


def _compare(node: Node, a: float, b: float) -> bool:
    """Compare two floats. A relation that starts with `u` also holds if either is a NaN."""
    relation: str = node.detail
    unordered = math.isnan(a) or math.isnan(b)
    fixed = {"true": True, "false": False, "uno": unordered, "ord": not unordered}
    if relation in fixed:
        return fixed[relation]
    if unordered:
        return relation[0] == "u"
    order = "<" if a < b else ">" if a > b else "="
    return order in _ORDERS[relation[1:]]


def _truncated(node: Node, number: float) -> int:
    return math.trunc(number) if math.isfinite(number) else 0


def _from_integer(node: Node, bits: int) -> int:
    number = signed(node.args[0].type.bits, bits) if node.op is ops.SITOFP else bits
    return floats.rounded(node.type, Fraction(number), Rounding.NEAREST)


_NUMERIC_OPERATIONS: dict[Op, Callable[..., int]] = {
    ops.LOOKUP: lambda node, index: node.detail[index],
    ops.FADD: lambda node, a, b: floats.multiply_add(node.type, a, 1.0, b, node.detail),
    ops.FMUL: lambda node, a, b: floats.multiply(node.type, a, b, node.detail),
    ops.FMA: lambda node, a, b, c: floats.multiply_add(node.type, a, b, c, node.detail),
    ops.FDIV: lambda node, a, b: floats.divide(node.type, a, b),
    ops.ROUND: lambda node, a: floats.round_to_whole(node.type, a, node.detail),
    ops.FCMP: _compare,
    ops.SITOFP: _from_integer,
    ops.UITOFP: _from_integer,
    ops.FPTOSI: _truncated,
    ops.FPTOUI: _truncated,
    ops.FPEXT: lambda node, a: node.type.encode(a),
    ops.FPTRUNC: lambda node, a: floats.convert(node.type, a, node.detail),
}


def _mask(tests: Sequence[int]) -> int:
    return sum(test << lane for lane, test in enumerate(tests))


def _first(node: Node, values: Lanes, masks: Lanes) -> Lanes:
    """Broadcast the value of the lowest lane in a mask, or of lane 0 if the mask is empty."""
    lane = next((lane for lane in _LANES if masks[0] >> lane & 1), 0)
    return [values[lane]] * WARP_SIZE


def _reduce(node: Node, values: Lanes) -> Lanes:
    combine = COMPUTE[node.detail]
    return [functools.reduce(lambda a, b: combine(node.type.bits, a, b) & node.type.mask, values)] * WARP_SIZE


def _affine(node: Node, lanes: Lanes, *bases: Lanes) -> Lanes:
    """Evaluate an affine value: each lane adds its own constant to the base of its group of lanes."""
    return [bases[lane * len(bases) // WARP_SIZE][lane] + node.detail[lane] for lane in _LANES]


_WARP_OPERATIONS: dict[Op, Callable[..., Lanes]] = {
    ops.CONSTANT: lambda node: [node.detail] * WARP_SIZE,
    ops.LANE: lambda node: _LANES,
    ops.BALLOT: lambda node, tests: [_mask(tests)] * WARP_SIZE,
    ops.FIRST: _first,
    ops.REDUCE: _reduce,
    ops.SHUFFLE: lambda node, values, sources: [values[source % WARP_SIZE] for source in sources],
    ops.PERMUTE: lambda node, values: [values[source] for source in node.detail],
    ops.MATCH: lambda node, values: [_mask([other == value for other in values]) for value in values],
    ops.AFFINE: _affine,
}
