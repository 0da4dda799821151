"""Sums with carries, through predicates from Volta on and through the condition code before."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from warplens.ir.functions import named
from warplens.ir.primitives import carry, second_carry
from warplens.ir.types import Type
from warplens.ir.values import FALSE, TRUE, Value
from warplens.isa.operation import NotModelled, OperandSlot, Operation
from warplens.program.operands import CARRY, OVERFLOW, SECOND_CARRY, SIGN, ZERO_FLAG


@dataclass(frozen=True)
class Term:
    """An addend. The adder negates by inverting and carrying in a one, so even `-0` carries out."""

    value: Value
    negated: bool = False

    @property
    def bits(self) -> Value:
        """The bits that enter the adder, which are inverted if the term is negated."""
        return ~self.value if self.negated else self.value


@dataclass(frozen=True)
class Sum:
    """The result of an addition.

    Most instructions need only `value`, so the flags are functions that build on demand.
    """

    value: Value
    carried_once: Callable[[], Value]
    carried_twice: Callable[[], Value] = lambda: FALSE
    overflow: Callable[[], Value] = lambda: FALSE


def term(op: Operation, which: int | OperandSlot, type: Type, value: Value | None = None) -> Term:
    """Read an operand as an addend. If `value` is given, it is used instead, with only the operand's signs."""
    slot = op[which]
    value = op.read_plain(slot, type) if value is None else value
    return Term(~value if slot.take_sign("~") else value, slot.take_sign("-"))


def add_up(terms: Sequence[Term], carries: Sequence[Value] = (), extended: bool = False) -> Sum:
    """Add terms and incoming carries.

    An `extended` sum continues a lower one, whose carry already includes the one that a negation adds.
    """
    first, *others = sorted(terms, key=lambda addend: addend.negated)
    total = first.bits
    for addend in others:
        total = total - addend.value if addend.negated and not extended else total + addend.bits
    incoming = [bit.to(total.type) for bit in carries]
    for bit in incoming:
        total += bit
    ones = 0 if extended else sum(addend.negated for addend in terms)
    if first.negated and not extended:
        total += 1
    addends = [*(addend.bits for addend in (first, *others)), *incoming, total.like(ones)]
    addends = [addend for addend in addends if addend.known != 0] or addends[:1]
    last = others[-1] if others else first
    return Sum(
        total, lambda: carry(*addends), lambda: second_carry(*addends), lambda: _overflow(first.bits, last.bits, total)
    )


@named("overflow")
def _overflow(a: Value, b: Value, total: Value) -> Value:
    """Whether the sum of two signed numbers, which is the third argument, has overflowed."""
    return ((a ^ total) & (b ^ total)).bit(total.type.bits - 1)


def write_sum(op: Operation, terms: Sequence[Term], carries_out: Sequence[OperandSlot]) -> Value:
    """Add as Volta and later do: write the carries out, and with `.X` add the trailing predicates as carries.

    The caller writes the sum, which is returned.
    """
    extended = op.has("X")
    incoming = [op.carry_in(slot) for slot in op.slots[1:] if slot.is_predicate] if extended else []
    total = add_up(terms, incoming, extended)
    for slot, carried in zip(carries_out, (total.carried_once, total.carried_twice), strict=False):
        op.carry_out(slot, FALSE if slot.is_discarded else carried())
    return total.value


def flagged_sum(op: Operation, terms: Sequence[Term]) -> Sum:
    """Add the way the generations before Volta do: `.X` adds the carry flag, and `.CC` sets the flags."""
    extended = op.has("X")
    carries = [op.carry_in(CARRY)] if extended else [TRUE] if op.has("PO") else []
    if extended and len(terms) == 3:  # Three addends can carry twice.
        carries.append(op.get(SECOND_CARRY))
    total = add_up(terms, carries, extended)
    set_flags(op, total.value, total, extended)
    return total


def set_flags(op: Operation, result: Value, total: Sum | None = None, extended: bool = False) -> None:
    """Set the condition code from `result`, if the destination is marked `.CC`."""
    if op.arch.independent_threads or not op[0].take_suffix("CC"):
        return
    op.set(ZERO_FLAG, (result == 0) & op.get(ZERO_FLAG) if extended else result == 0)
    op.set(SIGN, result.bit(result.type.bits - 1))
    op.set(OVERFLOW, total.overflow() if total else FALSE)
    op.set(SECOND_CARRY, total.carried_twice() if total else FALSE)
    if total:
        op.carry_out(CARRY, total.carried_once())
    else:
        op.set(CARRY, FALSE)


def write_flagged(op: Operation, result: Value) -> None:
    """Write the destination, and set the condition code if the destination is marked `.CC`."""
    op.write(0, result)
    set_flags(op, result)


def test_flags(op: Operation, test: str) -> Value:
    """Evaluate a test of the condition code, such as the `NEU` of `BRA CC.NEU`.

    The zero and sign flags together mean NaN. An integer result never sets both.
    """
    if test in ("T", "F"):
        return TRUE if test == "T" else FALSE
    carry, zero, sign, overflow = map(op.get, (CARRY, ZERO_FLAG, SIGN, OVERFLOW))
    less = sign ^ overflow
    unordered = sign & zero
    ordered = {"LT": less & ~zero, "EQ": zero & ~sign, "LE": (less | zero) & ~unordered}
    ordered |= {"GT": ~less & ~zero, "NE": ~zero, "GE": ~less}
    tests = ordered | {f"{name}U": value | unordered for name, value in ordered.items()}
    tests |= {"NUM": ~unordered, "NAN": unordered, "OFT": overflow, "OFF": ~overflow, "SFT": sign, "SFF": ~sign}
    tests |= {"HS": carry, "LO": ~carry, "HI": carry & ~zero, "LS": ~carry | zero}
    if test not in tests:
        raise NotModelled(f"the condition CC.{test} is not modelled")
    return tests[test]
