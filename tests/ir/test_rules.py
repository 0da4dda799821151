"""Every rule of simplification keeps an expression's value, as the evaluator gives it."""

import itertools

import pytest
from random_expressions import Expressions, bits, same

from warplens.ir import ops, rules
from warplens.ir.bitwise import COMPUTE
from warplens.ir.evaluator import evaluate
from warplens.ir.nodes import Substitution, build, constant
from warplens.ir.printer import show
from warplens.ir.types import F32, U16, U32, U64
from warplens.ir.verifier import verify_values

RULES = [(op, rule) for op, some in rules.RULES.items() for rule in some]
COMMON = [ops.ADD, ops.SUB, ops.MUL, ops.AND, ops.OR, ops.XOR, ops.ZEXT, ops.SEXT, ops.PACK, ops.TRUNC, ops.HIGH]
FLOATING = [ops.CANONICAL, ops.FNEG, ops.FABS]
ENOUGH = 25


def funnel_shift(maker):
    """Make a signed funnel shift, or a near miss: a sign from another word, or shifts that do not add up."""
    rng = maker.rng
    word = maker.variable(U32)
    amount = rng.randrange(1, 32)
    signs = build(ops.ASHR, U32, maker.variable(U32), constant(U32, rng.choice([31, 31, 30])))
    upper = build(ops.SHL, U32, signs, constant(U32, rng.choice([32, 32, 31]) - amount))
    return build(ops.OR, U32, upper, build(ops.LSHR, U32, word, constant(U32, amount)))


def halves(maker):
    low = build(ops.TRUNC, U32, maker.variable(U64))
    return build(ops.PACK, U64, low, build(ops.HIGH, U32, maker.variable(U64)))


def wide_product(maker):
    def extended():
        return build(maker.rng.choice([ops.ZEXT, ops.SEXT]), U64, maker.variable(maker.rng.choice([U16, U32])))

    factor = maker.rng.choice([extended(), constant(U64, bits(maker.rng, U64))])
    return build(ops.HIGH, U32, build(ops.MUL, U64, extended(), factor))


def masked(maker):
    """Compare a masked value with a limit that equals the mask or is next to it."""
    mask = bits(maker.rng, U32)
    value = build(ops.AND, U32, maker.variable(U32), constant(U32, mask))
    return build(ops.ULT, rules.BOOL, value, constant(U32, mask + maker.rng.choice([-1, 0, 1])))


def canonical_choice(maker):
    """Choose between floats or their bits, of which most are canonical."""
    rng = maker.rng
    sides = [build(rng.choice([ops.CANONICAL] * 3 + [ops.FNEG]), F32, maker.expression(F32, 1)) for _ in range(2)]
    sides = [build(ops.BITCAST, U32, side) for side in sides] if rng.random() < 0.5 else sides
    return build(ops.SELECT, sides[0].type, maker.variable(rules.BOOL), *sides)


def narrowed(maker):
    value = build(ops.TRUNC, U16, maker.variable(maker.rng.choice([U32, U64])))
    choice = build(ops.SELECT, U16, maker.variable(rules.BOOL), maker.expression(U16, 0), value)
    return build(ops.ZEXT, maker.rng.choice([U32, U64]), maker.rng.choice([value, choice]))


def flushed_twice(maker):
    """Flush a word twice, or miss that narrowly: with another mask, or with a test that is not always made."""
    rng = maker.rng

    def flushed(word):
        exponent = build(ops.AND, U32, word, constant(U32, rng.choice([0xFF] * 4 + [0xFE]) << 23))
        test = build(ops.EQ, rules.BOOL, exponent, constant(U32, 0))
        if rng.random() < 0.4:
            test = build(rng.choice([ops.OR, ops.AND]), rules.BOOL, test, maker.variable(rules.BOOL))
        return build(ops.SELECT, U32, test, build(ops.AND, U32, word, constant(U32, 1 << 31)), word)

    between = build(rng.choice([ops.CANONICAL, ops.FNEG]), F32, build(ops.BITCAST, F32, flushed(maker.variable(U32))))
    return flushed(build(ops.BITCAST, U32, between))


# Patterns that are too rare among random expressions.
SHAPED = {
    rules.join_signed_shift: funnel_shift,
    rules.pack_own_halves: halves,
    rules.high_word_of_product: wide_product,
    rules.masked_below: masked,
    rules.select_before_canonical: canonical_choice,
    rules.flush_once: flushed_twice,
    rules.extend_truncated: narrowed,
}


def counterexample(op, rule):
    """Return the first expression that a rule gets wrong. It is an error if the rule hardly ever applies."""
    applied = 0
    for seed in range(20_000):
        maker = Expressions(seed, FLOATING if rule is rules.drop_canonical_input else [*COMMON, *[op] * 6])
        node = SHAPED[rule](maker) if rule in SHAPED else maker.operation(op, depth=3)
        simpler = node and rule(node)
        if not simpler:
            continue
        verify_values([simpler])
        wanted = evaluate(node, maker.values)
        if simpler.type is not node.type or not same(node.type, evaluate(simpler, maker.values), wanted):
            return f"{show(node)} is not {show(simpler)}"
        applied += 1
        if applied == 6 * ENOUGH:
            break
    assert applied >= ENOUGH
    return None


@pytest.mark.slow
@pytest.mark.parametrize(("op", "rule"), RULES, ids=[f"{rule.__name__}-{op}" for op, rule in RULES])
def test_a_rule_keeps_the_value(op, rule):
    assert counterexample(op, rule) is None


def test_a_wrong_rule_is_caught():
    def subtract_one_as_zero(node):
        return node.args[0] if rules.is_constant(node.args[1], 1) else None

    assert counterexample(ops.SUB, subtract_one_as_zero)


@pytest.mark.parametrize("seed", range(8))
def test_all_rules_together_keep_the_value(seed):
    for number in range(150):
        maker = Expressions(
            (seed << 16) + number,
            [*COMMON * 2, *(op for op in COMPUTE if op.is_compiled), ops.BALLOT, ops.SHUFFLE, ops.FIRST],
        )
        node = maker.expression(maker.rng.choice([U32, U64, F32]), depth=5)
        simpler = Substitution(rules.remake)(node)
        verify_values([node, simpler])
        assert evaluate(simpler, maker.values) == evaluate(node, maker.values), show(node)


def test_only_commutative_operations_say_so():
    for op in (op for op in ops.TABLE if op.commutes):
        for a, b in itertools.combinations([0, 1, 7, 1 << 31, U32.mask], 2):
            assert COMPUTE[op](32, a, b) == COMPUTE[op](32, b, a)
