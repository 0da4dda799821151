"""Each operation's compiled code computes what the evaluator says. The two share no arithmetic."""

import ctypes
import functools
import random

import numpy as np
import pytest
import random_expressions
from random_expressions import OPERATIONS, SHIFTS, same

from warplens.codegen import symbols
from warplens.codegen.lowering import rounding
from warplens.codegen.lowering.values import WHOLE_WARP, Lowering
from warplens.ir import floats, ops
from warplens.ir.evaluator import evaluate
from warplens.ir.nodes import build, constant, leaf
from warplens.ir.printer import show
from warplens.ir.types import BOOL, F16, F32, F64, U32, U64, Rounding
from warplens.launch.memory.address_space import zeros
from warplens.native import jit
from warplens.native.host import host
from warplens.native.writer import FunctionWriter

ROW = 128


def compiled(root, leaves, width):
    """Each leaf's words are a row of one buffer, and the result's two words come after them."""
    out = FunctionWriter("expression", "i64", ["ptr %rows"])
    values = Lowering(out, host(), WHOLE_WARP, width)
    for row, node in enumerate(leaves):
        values.load(node, "%rows", ROW * row)
    bits = build(ops.BITCAST, root.type.raw, root)
    wide = bits if bits.type is U64 else build(ops.ZEXT, U64, bits)
    for row, half in enumerate((ops.TRUNC, ops.HIGH), len(leaves)):
        values.store(build(half, U32, wide), "%rows", ROW * row)
    out.do("ret i64 0")
    library = jit.load(out.text(), lambda: [out], symbols.address_of)
    rows = zeros(ROW * (len(leaves) + 2)).view(np.uint32).reshape(-1, 32)
    rows[:-2] = list(leaves.values())
    ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library.addresses["expression"])(rows.ctypes.data)
    return [high << 32 | low for low, high in zip(*rows[-2:].tolist(), strict=True)]


def argument(type, lanes, leaves):
    words = [leaf(ops.LOADED, U32, len(leaves) + half, uniform=False) for half in range(2)]
    leaves[words[0]] = [bits & U32.mask for bits in lanes]
    leaves[words[1]] = [bits >> 32 for bits in lanes]
    wide = build(ops.PACK, U64, *words)
    return build(ops.BITCAST, type, wide if type.bits == 64 else build(ops.TRUNC, type.raw, wide))


def is_used(op, given, result, detail):
    """Definitions do arithmetic on halves as singles, and have no directed rounding to a half."""
    is_directed = detail not in (None, Rounding.NEAREST) and op is not ops.FCMP
    if BOOL in (given, result) and op in (ops.PERMUTE, ops.SITOFP, ops.UITOFP, ops.FPTOSI, ops.FPTOUI):
        return False
    if F16 in (given, result):
        return (
            not is_directed and op not in (ops.FMA, ops.ROUND) and {given, result} in ({F16}, {F16, F32}, {F16, BOOL})
        )
    return True


@pytest.mark.parametrize("op", OPERATIONS, ids=repr)
def test_compiled_code_agrees_with_the_evaluator(op):
    rng = random.Random(op.name)
    tried = 0
    while tried < 12:
        types = random_expressions.typing(rng, op)
        detail = random_expressions.detail(rng, op)
        if types is None or not is_used(op, types[0][0], types[1], detail):
            continue
        tried += 1
        takes, result = types
        columns = [[random_expressions.bits(rng, type) for _ in range(32)] for type in takes]
        if op in SHIFTS:
            columns[1] = [amount % result.bits for amount in columns[1]]
        if op in (ops.FPTOSI, ops.FPTOUI):
            lowest = -127 if op is ops.FPTOSI else 0
            columns[0] = [floats.convert(takes[0], rng.uniform(lowest, 127), Rounding.ZERO) for _ in range(32)]
        leaves = {}
        args = [argument(type, lanes, leaves) for type, lanes in zip(takes, columns, strict=True)]
        if op is ops.FIRST:
            args[1] = constant(U32, columns[1][0])
        node = build(op, result, *args, detail=detail)
        got = compiled(node, leaves, rng.choice([8, 32]))
        wanted = evaluate(node, leaves)
        assert got == wanted or op is not ops.CANONICAL and same(result, got, wanted), show(node)


def test_shifts_and_masks_that_may_be_one_instruction():
    """These are funnel shifts and shuffles of bytes, and near misses of both."""
    rng = random.Random(0)
    leaves = {leaf(ops.LOADED, U32, i, uniform=False): [rng.getrandbits(32) for _ in range(32)] for i in range(2)}
    x, y = leaves

    def by(op, word, number):
        return build(op, U32, word, constant(U32, number))

    for _ in range(16):
        amount = rng.randrange(2, 31)
        funnel = [by(ops.SHL, x, amount), by(ops.LSHR, rng.choice([x, y]), rng.choice([32, 32, 31]) - amount)]
        sources = [by(ops.LSHR, rng.choice([x] * 9 + [y]), rng.choice([0, 8, 16, 24] * 3 + [4])) for _ in range(4)]
        shuffle = [
            by(ops.SHL, by(ops.AND, word, rng.choice([0xFF] * 9 + [0x1FF])), 8 * i) for i, word in enumerate(sources)
        ]
        either = functools.partial(build, ops.OR, U32)
        node = build(ops.ADD, U32, functools.reduce(either, funnel), functools.reduce(either, shuffle))
        assert compiled(node, leaves, 8) == evaluate(node, leaves), show(node)


@pytest.mark.parametrize(("size", "width"), [(20, 32), (51, 8), (128, 16)])
def test_a_table_is_read_at_every_index(size, width):
    table = tuple(random.Random(size).choices(range(1 << 32), k=size))
    index = leaf(ops.LOADED, U32, 0, uniform=False)
    for first in range(0, size, 32):
        lanes = [(first + lane) % size for lane in range(32)]
        assert compiled(build(ops.LOOKUP, U32, index, detail=table), {index: lanes}, width) == [table[i] for i in lanes]


@pytest.mark.parametrize("mode", [Rounding.UP, Rounding.DOWN, Rounding.ZERO])
@pytest.mark.parametrize("op", [ops.FADD, ops.FMUL, ops.FMA, ops.FPTRUNC], ids=repr)
def test_a_corrected_result_is_the_directed_one(op, mode):
    """Only hosts without AVX-512 use this form, so it is evaluated here and not compiled."""
    rng = random.Random(0)
    type = F64 if op is ops.FPTRUNC else F32
    args = [leaf(ops.FORMAL, type, i, uniform=False) for i in range(len(op.signature.split()) - 2)]
    node = build(op, F32, *args, detail=mode)
    for _ in range(12):
        leaves = {arg: [random_expressions.bits(rng, type) for _ in range(32)] for arg in args}
        assert same(F32, evaluate(rounding.corrected(node), leaves), evaluate(node, leaves))


@pytest.mark.parametrize("type", [F32, F64], ids=repr)
def test_the_evaluator_rounds_at_the_edges(type):
    """Overflow, underflow and the sign of a zero, which random values seldom reach."""
    one = type.encode(1.0)
    infinity = type.encode(np.inf)
    sign = 1 << type.bits - 1
    largest = type.decode(infinity - 1)
    least = type.decode(1)
    assert floats.multiply(type, largest, 2.0, Rounding.NEAREST) == infinity
    assert floats.multiply(type, largest, 2.0, Rounding.ZERO) == infinity - 1
    assert floats.multiply(type, -largest, 2.0, Rounding.UP) == sign | infinity - 1
    assert floats.multiply(type, least, 0.5, Rounding.NEAREST) == 0
    assert floats.multiply(type, least, 1.5, Rounding.NEAREST) == 2
    assert floats.multiply(type, -least, 0.25, Rounding.UP) == sign
    assert floats.multiply_add(type, 1.0, 1.0, -1.0, Rounding.DOWN) == sign
    assert floats.multiply_add(type, least, least, 1.0, Rounding.UP) == one + 1
