"""The rules for readable expressions keep the value, both in what compilers emit and in what only resembles that."""

import random

import pytest
from random_expressions import Expressions, bits, same
from support import GOLDEN, need

import warplens
from warplens.ir import ops
from warplens.ir.bitwise import COMPUTE
from warplens.ir.evaluator import evaluate
from warplens.ir.nodes import Substitution, build, constant, leaf, walk
from warplens.ir.printer import show
from warplens.ir.reading import readable_expressions, table
from warplens.ir.rules import remake
from warplens.ir.types import F32, U32, U64
from warplens.program.arch import Arch
from warplens.readers.toolchain import tools

SOURCES = ["integer_32", "integer_64", "integer_carry", "integer_packed", "apps_integer", "memory_spaces"]


class Values:
    """Evaluates nodes in 32 lanes, with random values for the leaves."""

    def __init__(self):
        self.rng = random.Random(0)
        self.known = {}

    def __call__(self, root):
        for node in walk([root], self.known):
            if node.args or node.op in (ops.CONSTANT, ops.LANE):
                self.known[node] = evaluate(node, {arg: self.known[arg] for arg in node.args})
            else:
                is_natural = node.op is ops.VARIABLE and node.detail.natural
                self.known[node] = [bits(self.rng, node.type) >> is_natural for _ in range(32)]
        return self.known[root]


@pytest.fixture
def rewrites(monkeypatch):
    """Record each rule that applies, with its input and its output."""
    found = []

    def noting(rule):
        def noted(node):
            simpler = rule(node)
            found.extend([(rule.__name__, node, simpler)] if simpler else [])
            return simpler

        return noted

    table.simplify.cache_clear()
    monkeypatch.setattr(table, "RULES", {op: list(map(noting, some)) for op, some in table.RULES.items()})
    yield found
    table.simplify.cache_clear()


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_52", "sm_80", "sm_120"])
def test_every_rewrite_in_compiled_code_keeps_the_value(arch, rewrites):
    need(tools.nvdisasm, Arch.parse(arch))
    for source in SOURCES:
        for kernel in warplens.load(GOLDEN / "cubin" / arch / f"{source}.cubin").values():
            assert kernel.internal.analysis().functions
    values = Values()
    for name, node, simpler in list(rewrites):
        assert same(node.type, values(simpler), values(node)), f"{name}: {show(node)} is not {show(simpler)}"
    assert len({name for name, _, _ in rewrites}) >= 16


@pytest.mark.parametrize("seed", range(6))
def test_random_expressions_keep_their_value(seed):
    integers = [op for op in COMPUTE if op.is_compiled]
    for number in range(300):
        maker = Expressions((seed << 16) + number, [*integers, *[ops.ADD, ops.SELECT, ops.PACK, ops.HIGH] * 3])
        node = maker.expression(maker.rng.choice([U32, U64, F32]), depth=5)
        with readable_expressions():
            plain = Substitution(remake)(node)
        assert same(node.type, evaluate(plain, maker.values), evaluate(node, maker.values)), show(node)


X = leaf(ops.FORMAL, U32, 0, uniform=False)


def scaled(factor, shift, extension):
    wide = build(ops.MUL, U64, build(extension, U64, X), constant(U64, factor))
    high = build(ops.HIGH, U32, wide)
    if extension is ops.ZEXT:
        return build(ops.LSHR, U32, high, constant(U32, shift))
    rounded = build(ops.ASHR, U32, high, constant(U32, shift))
    return build(ops.ADD, U32, rounded, build(ops.LSHR, U32, high, constant(U32, 31)))


@pytest.mark.parametrize("extension", [ops.ZEXT, ops.SEXT], ids=repr)
def test_a_factor_that_is_nearly_right_is_no_division(extension):
    """Each factor is tried where it fails first: at the largest dividends that are just below a multiple."""
    divisions = others = 0
    for divisor in range(3, 120):
        for shift in range(divisor.bit_length()):
            for nudge in (0, 1, 2):
                factor = (1 << 32 + shift) // divisor + nudge
                if factor >> 31 + (extension is ops.ZEXT):
                    continue
                node = scaled(factor, shift, extension)
                with readable_expressions():
                    plain = Substitution(remake)(node)
                ends = [
                    (top // divisor - back) * divisor + by
                    for top in (1 << 31, 1 << 32)
                    for back in range(4)
                    for by in (-1, 0)
                ]
                dividends = {X: [sign * end & U32.mask for end in ends for sign in (1, -1)]}
                assert evaluate(plain, dividends) == evaluate(node, dividends), show(plain)
                divisions += plain.op in (ops.UDIV, ops.SDIV)
                others += plain.op not in (ops.UDIV, ops.SDIV)
    assert divisions > 50 and others > 50
