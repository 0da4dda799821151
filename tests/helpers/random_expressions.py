"""Random expressions of the IR, built from the table's signatures without any simplification."""

import math
import random

from warplens.ir import ops
from warplens.ir.nodes import build, constant, leaf
from warplens.ir.ops import Size
from warplens.ir.types import BOOL, F16, F32, F64, U8, U16, U32, U64, Rounding

INTEGERS = [BOOL, U8, U16, U32, U64]
FLOATS = [F16, F32, F64]
LETTERS = {"B": [BOOL], "W": [U32], "D": [U64], "I": INTEGERS, "J": INTEGERS, "F": FLOATS, "G": FLOATS}
LETTERS |= dict.fromkeys("TU", INTEGERS + FLOATS)
RELATIONS = ["ord", "uno", "true", "false", *(o + r for o in "ou" for r in ("eq", "ne", "lt", "le", "gt", "ge"))]
SHIFTS = (ops.SHL, ops.LSHR, ops.ASHR)
# The operations that need no table, and no arguments of a special form.
OPERATIONS = [op for op in ops.TABLE if op.is_compiled and not op.is_leaf and op not in (ops.LOOKUP, ops.AFFINE)]


def bits(rng, type):
    """Return a random value of a type, most often one at which arithmetic goes wrong."""
    if rng.random() < 0.3:
        return rng.getrandbits(type.bits)
    if type.floating:
        numbers = [0.0, 1.0, 0.5, 1.5, 2.5, 3.0, 1024.0, math.inf, math.nan]
        near = type.encode(rng.choice(numbers) * rng.choice([1, -1]))
        return near + rng.choice([0, 0, 0, 1, -1]) & type.mask
    near = rng.choice([0, 0, 0, 1 << rng.randrange(type.bits), 1 << type.bits - 1, -(1 << 31), 32])
    return near + rng.choice([0, 0, 1, -1]) & type.mask


def typing(rng, op, result=None):
    """Choose types for an operation's arguments and its result. Return None if the choices do not fit."""
    *takes, _, gives = op.signature.split()
    bound = {letter: rng.choice(LETTERS[letter]) for letter in (*takes, gives)}
    bound[gives] = result or bound[gives]
    growth = bound[gives].bits - bound[takes[0]].bits
    fits = {Size.ANY: True, Size.WIDER: growth > 0, Size.NARROWER: growth < 0, Size.SAME: growth == 0}[op.size]
    return ([bound[letter] for letter in takes], bound[gives]) if fits and bound[gives] in LETTERS[gives] else None


def detail(rng, op):
    if op is ops.FCMP:
        return rng.choice(RELATIONS)
    if op is ops.REDUCE:
        return rng.choice([ops.ADD, ops.AND, ops.OR, ops.XOR, ops.SMIN, ops.SMAX, ops.UMIN, ops.UMAX])
    if op is ops.PERMUTE:
        return tuple(rng.randrange(32) for _ in range(32))
    return rng.choice(list(Rounding)) if op.detail else None


class Expressions:
    """Makes expressions that share subexpressions, as rules need. `values` has each leaf's value in each lane."""

    def __init__(self, seed, operations=OPERATIONS):
        self.rng = random.Random(seed)
        self.operations = operations
        self.values = {}
        self._recent = []

    def expression(self, type, depth):
        rng = self.rng
        alike = [node for node in self._recent if node.type is type]
        if alike and rng.random() < 0.3:
            return rng.choice(alike)
        if depth and rng.random() < 0.6:
            for op in rng.choices(self.operations, k=8):
                if node := self.operation(op, depth, type):
                    return node
        return constant(type, bits(rng, type)) if rng.random() < 0.5 else self.variable(type)

    def variable(self, type):
        node = leaf(ops.FORMAL, type, self.rng.randrange(2), uniform=False)
        if node not in self.values:
            self.values[node] = [bits(self.rng, type) for _ in range(32)]
        return self._remembered(node)

    def operation(self, op, depth, result=None):
        types = typing(self.rng, op, result)
        if types is None:
            return None
        args = [self.expression(type, depth - 1) for type in types[0]]
        if op in SHIFTS:
            args[1] = constant(types[1], self.rng.choice([0, self.rng.randrange(types[1].bits)]))
        if op is ops.FIRST:
            args[1] = constant(U32, bits(self.rng, U32))
        return self._remembered(build(op, types[1], *args, detail=detail(self.rng, op)))

    def _remembered(self, node):
        self._recent = [*self._recent[-3:], node]
        return node


def same(type, got, wanted):
    """Compare two values, taking any NaN as equal to another."""

    def plain(lanes):
        return ["nan" if type.floating and math.isnan(type.decode(each)) else each for each in lanes]

    return plain(got) == plain(wanted)
