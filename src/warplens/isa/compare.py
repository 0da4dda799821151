"""Comparisons, and logic on predicates."""

import operator
from collections.abc import Callable

from warplens.ir.primitives import truth_table
from warplens.ir.types import F32, F64, S32, S64, U32, U64
from warplens.ir.values import FALSE, TRUE, Value, compare, is_nan, number, select
from warplens.isa.bits import LOGIC
from warplens.isa.carries import test_flags, write_flagged
from warplens.isa.floating import read_single
from warplens.isa.formats import wins
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Unit
from warplens.program.operands import CARRY, ZERO_FLAG

_Relation = Callable[[Value, Value], Value]
RELATIONS: dict[str, _Relation] = {
    name: getattr(operator, name.lower()) for name in ("LT", "EQ", "LE", "GT", "NE", "GE")
}
_CONSTANT: dict[str, _Relation] = {"F": lambda a, b: FALSE, "T": lambda a, b: TRUE}
_FLOAT_RELATIONS = {name: f"o{name.lower()}" for name in RELATIONS} | {
    f"{name}U": f"u{name.lower()}" for name in RELATIONS
}
_FLOAT_RELATIONS |= {"NUM": "ord", "NAN": "uno", "F": "false", "T": "true"}
_FLAG_TESTS = (*_FLOAT_RELATIONS, "OFF", "LO", "SFF", "LS", "HI", "SFT", "HS", "OFT")
ONE = number(F32, 1.0).raw


def float_relation(op: Operation, default: str | None = None) -> _Relation:
    """Consume a relation modifier, and return the function that compares two floats by it."""
    relation = op.choose(_FLOAT_RELATIONS, default)
    return lambda a, b: compare(a, relation, b)


def combiner(op: Operation, which: int) -> Callable[[Value], Value]:
    """Return a function that joins a test with a predicate operand by `.AND`, `.OR` or `.XOR`.

    Old listings leave out an `.AND` with PT.
    """
    if which >= len(op):
        op.allow("AND")
        return lambda test: test
    combine = op.choose(LOGIC)
    other = op.predicate(which)
    return lambda test: combine(test, other)


def _write_both(op: Operation, test: Value, other: int) -> None:
    """Write a test and its negation to the first two operands, each joined with the predicate at `other`."""
    combine = combiner(op, other)
    op.write(0, combine(test))
    op.write(1, combine(~test))


def _write_word(op: Operation, test: Value, other: int) -> None:
    """Write a test, joined with the predicate at `other`, as all ones or zero; with `.BF`, as the float 1 or 0."""
    write_flagged(op, select(combiner(op, other)(test), ONE if op.has("BF") else -1, 0))


def _compare_integers(op: Operation, first: int) -> Value:
    """Compare the operands at `first` and after it, continuing a comparison of lower words with `.EX` or `.X`."""
    type = op.choose({"U32": U32, "S32": S32, "U64": U64, "S64": S64}, S32)
    relation = op.choose(RELATIONS | _CONSTANT)
    a = op.read(first, type)
    b = op.read(first + 1, type)
    if op.arch.independent_threads and op.has("EX"):
        return select(a == b, op.predicate(first + 3), relation(a, b))
    if not op.arch.independent_threads and op.has("X"):
        lower = select(op.get(ZERO_FLAG), 0, select(op.carry_in(CARRY), 1, -1)).view(S32)
        return select(a == b, relation(lower, lower.like(0)), relation(a, b))
    return relation(a, b)


@instruction("ISETP", unit=Unit.ALU)
@instruction("UISETP", unit=Unit.UNIFORM, since=75)
def compare_integers(op: Operation) -> None:
    """Compare two integers. The first predicate gets the outcome and the second its opposite, each joined with a third.

    For the high words of 64-bit values, `.EX` takes the low words' outcome from a last predicate; before Volta, `.X`
    takes it from the flags of their difference.
    """
    _write_both(op, _compare_integers(op, 2), 4)


@instruction("ISET", unit=Unit.ALU, until=70)
def compare_integers_to_word(op: Operation) -> None:
    """Compare two integers, giving all ones or zero, or with `.BF` the float 1 or 0."""
    _write_word(op, _compare_integers(op, 1), 3)


def _floats(op: Operation, first: int) -> tuple[Value, Value]:
    """Read the two operands of a floating-point comparison."""
    if op.opcode.startswith("D"):
        return op.read(first, F64), op.read(first + 1, F64)
    flush = op.has("FTZ")
    return read_single(op, first, flush), read_single(op, first + 1, flush)


@instruction("FSETP", unit=Unit.ALU)
@instruction("UFSETP", unit=Unit.UNIFORM, since=120)
@instruction("DSETP", unit=Unit.DOUBLE)
def compare_floats(op: Operation) -> None:
    """Compare two floats, setting predicates as `ISETP` does. A relation that ends in `U` also holds for a NaN.

    With `.MIN` or `.MAX`, the first predicate says whether the first operand is the result, and the second whether
    both are NaN.
    """
    a, b = _floats(op, 2)
    if op.opcode == "DSETP" and (extreme := op.which("MIN", "MAX")):
        combine = combiner(op, 4)
        op.write(0, combine(~is_nan(a) & (is_nan(b) | wins(a, b, TRUE if extreme == "MIN" else FALSE))))
        op.write(1, combine(is_nan(a) & is_nan(b)))
    else:
        _write_both(op, float_relation(op)(a, b), 4)


@instruction("FSET", unit=Unit.ALU)
@instruction("UFSET", unit=Unit.UNIFORM, since=120)
@instruction("DSET", unit=Unit.DOUBLE)
def compare_floats_to_word(op: Operation) -> None:
    """Compare two floats, giving all ones or zero, or with `.BF` the float 1 or 0."""
    _write_word(op, float_relation(op)(*_floats(op, 1)), 3)


@instruction("ICMP", unit=Unit.ALU, until=70)
def select_by_integer(op: Operation) -> None:
    """Take the first value if the third, an integer, has the given relation to zero; else the second."""
    tested = op.read(3, U32 if op.has("U32") else S32)
    op.write(0, select(op.choose(RELATIONS)(tested, tested.like(0)), op.read_plain(1, U32), op.read_plain(2, U32)))


@instruction("FCMP", unit=Unit.ALU, until=70)
def select_by_float(op: Operation) -> None:
    """Take the first value if the third, a float, has a relation to zero, by default `.GT`; else the second."""
    op.require_exact(2)
    tested = read_single(op, 3, op.has("FTZ"))
    op.write(0, select(float_relation(op, "ogt")(tested, tested.like(0)), op.read_plain(1, F32), op.read_plain(2, F32)))


@instruction("PLOP3", unit=Unit.ALU, since=70)
@instruction("UPLOP3", unit=Unit.UNIFORM, since=75)
def predicates_by_table(op: Operation) -> None:
    """Set two predicates to any functions of three, by tables as in `LOP3`. `.SIGN` reads a register's sign."""
    op.allow("LUT")
    inputs = [op.read(i, U32).bit(31) if op[i].take_suffix("SIGN") else op.predicate(i) for i in (2, 3, 4)]
    op.write(0, truth_table(op.immediate(5), *inputs))
    op.write(1, truth_table(op.immediate(6), *inputs))


@instruction("PSETP", unit=Unit.ALU, until=70)
def combine_predicates(op: Operation) -> None:
    """Combine three predicates by two operations. The second result inverts the first input."""
    inner = op.choose(LOGIC)
    a = op.predicate(2)
    b = op.predicate(3)
    combine = combiner(op, 4)
    op.write(0, combine(inner(a, b)))
    op.write(1, combine(inner(~a, b)))


@instruction("PSET", unit=Unit.ALU, until=70)
def combine_predicates_to_word(op: Operation) -> None:
    """Combine three predicates by two operations, giving all ones or zero."""
    _write_word(op, op.choose(LOGIC)(op.predicate(1), op.predicate(2)), 3)


@instruction("CSETP", "CSET", unit=Unit.ALU, until=70)
def test_condition_code(op: Operation) -> None:
    """Test the flags, giving predicates as `ISETP` does or a word as `ISET` does."""
    flags = 2 if op.opcode == "CSETP" else 1
    if op.name(flags) != "CC":
        raise op[flags].refuse("CC")
    test = test_flags(op, op.choose({name: name for name in _FLAG_TESTS}))
    (_write_both if op.opcode == "CSETP" else _write_word)(op, test, flags + 1)
