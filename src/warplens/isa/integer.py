"""Integer arithmetic, from Volta on."""

from warplens.ir.types import S16, S32, S64, U8, U16, U32, U64, Type, integer
from warplens.ir.values import Value, clamp, high_word, join, maximum, minimum, select, split
from warplens.isa.bits import funnel_left
from warplens.isa.carries import Term, term, write_sum
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Unit
from warplens.program.arch import Arch
from warplens.program.instruction import Form

_PACKED = {"S32": S32, "U32": U32, "S16x2": S16, "U16x2": U16, "16x2": U16, "U8x4": U8}


@instruction("IADD3", unit=Unit.ALU, since=70)
@instruction("UIADD3", unit=Unit.UNIFORM, since=75)
def add_three(op: Operation) -> None:
    """Add three integers.

    The predicates after the destination are set if the sum carried once and twice. `.X` adds the two last predicates
    as carries, and so continues a wider sum.
    """
    type = U64 if op.has("64") else U32
    carries = op.take_predicates(1)
    op.write(0, write_sum(op, [term(op, i, type) for i in (1, 2, 3)], carries))


@instruction("IADD", unit=Unit.ALU, since=70)
def add_two(op: Operation) -> None:
    """Add two integers, of 64 bits with `.64`. Carries are predicates, as for `IADD3`."""
    type = U64 if op.has("64") else U32
    carries = op.take_predicates(1, most=1)
    op.write(0, write_sum(op, [term(op, i, type) for i in (1, 2)], carries))


def _multiply_add_unit(form: Form, arch: Arch) -> Unit:
    return Unit.WIDE_MULTIPLY if {"WIDE", "HI"} & set(form.modifiers) else Unit.MULTIPLY


@instruction("IMAD", unit=_multiply_add_unit, since=70)
@instruction("UIMAD", unit=Unit.UNIFORM, since=75)
def multiply_add(op: Operation) -> None:
    """Multiply two integers and add a third.

    `.WIDE` adds a 64-bit value to the whole product, and `.HI` keeps the high word of that. Carries are predicates, as
    for `IADD3`. `.MOV`, `.IADD` and `.SHL` only name the use that the operands make of it.
    """
    op.allow("MOV", "IADD", "SHL")
    type = U32 if op.has("U32") else S32
    carries = op.take_predicates(1, most=1)
    part = op.which("WIDE", "HI")
    total = U64 if part else U32
    product = op.read(1, type).to(total) * op.read(2, type).to(total)
    result = write_sum(op, [Term(product), term(op, 3, total)], carries)
    op.write(0, high_word(result) if part == "HI" else result)


def scaled_index(op: Operation, shift_optional: bool = False) -> Term:
    """Return the shifted first operand of `LEA`."""
    low = op.read_plain(1, U32)
    upper = None
    if op.has("HI"):
        upper = (low.view(S32) >> 31).raw if op.has("SX32") else op.read(op.take(3), U32)
    shift = 0 if shift_optional and len(op) == 3 else op.immediate(3)
    return term(op, 1, U32, low << shift if upper is None else funnel_left(low, upper, shift))


@instruction("LEA", unit=Unit.ALU, since=70)
@instruction("ULEA", unit=Unit.UNIFORM, since=75)
def scale_and_add(op: Operation) -> None:
    """Shift an index left and add a base.

    `.HI` gives the high word, from an index whose upper half is another operand or, with `.SX32`, its sign.
    """
    carries = op.take_predicates(1, most=1)
    op.write(0, write_sum(op, [scaled_index(op), term(op, 2, U32)], carries))


@instruction("IABS", unit=Unit.ALU, since=70)
@instruction("UIABS", unit=Unit.UNIFORM, since=120)
def absolute_value(op: Operation) -> None:
    """Take the absolute value of an integer."""
    op.write(0, abs(op.read(1, S32)))


def _pieces(op: Operation, which: int, type: Type) -> list[Value]:
    """Split an operand into packed elements, each negated if the operand is."""
    pieces = split(op.read_plain(which, U32), type)
    return [-piece for piece in pieces] if op[which].take_sign("-") else pieces


def extreme(smaller: Value, a: Value, b: Value) -> Value:
    """Return the minimum where `smaller` holds, and the maximum elsewhere."""
    return select(smaller, minimum(a, b), maximum(a, b))


def _write_rectified(op: Operation, pieces: list[Value]) -> None:
    """Pack elements into the destination. With `.RELU`, negative elements become zero."""
    op.write(0, join([maximum(piece, 0) for piece in pieces] if op.has("RELU") else pieces))


def _packed_add_unit(form: Form, arch: Arch) -> Unit:
    return Unit.MULTIPLY if arch.number < 120 else Unit.ALU


@instruction("VIADD", unit=_packed_add_unit, since=90)
@instruction("UVIADD", unit=Unit.UNIFORM, since=120)
def add_packed(op: Operation) -> None:
    """Add whole words, or their halves or bytes separately. `.ISAT` saturates."""
    type = op.choose(_PACKED, U32)
    if op.has("ISAT"):
        wide = integer(2 * type.bits, signed=True)
        a, b = ([piece.to(wide) for piece in split(op.read_plain(i, U32), type)] for i in (1, 2))
        a, b = ([-x for x in xs] if op[i].take_sign("-") else xs for i, xs in ((1, a), (2, b)))
        op.write(0, join([clamp(x + y, type.lowest, type.highest).to(type) for x, y in zip(a, b, strict=True)]))
    else:
        op.write(0, join([a + b for a, b in zip(_pieces(op, 1, type), _pieces(op, 2, type), strict=True)]))


@instruction("VIMNMX", unit=Unit.ALU, since=90)
@instruction("UVIMNMX", unit=Unit.UNIFORM, since=120)
def extreme_packed(op: Operation) -> None:
    """Take the minimum if the predicate holds, else the maximum, of words or of their parts.

    Predicates after the destination say whether the first operand won. `.RELU` makes negative results zero.
    """
    type = op.choose(_PACKED, S32)
    winners = op.take_predicates(1)
    smaller = op.predicate(3)
    pairs = list(zip(_pieces(op, 1, type), _pieces(op, 2, type), strict=True))
    _write_rectified(op, [extreme(smaller, a, b) for a, b in pairs])
    for slot, (a, b) in zip(winners, pairs, strict=False):
        op.write(slot, select(smaller, a <= b, a >= b))
    op.discard(winners[len(pairs) :])


@instruction("VIMNMX3", unit=Unit.ALU, since=90)
def extreme_of_three(op: Operation) -> None:
    """Take the minimum of three if the predicate holds, else the maximum."""
    type = op.choose(_PACKED, S32)
    smaller = op.predicate(4)
    triples = zip(*(_pieces(op, i, type) for i in (1, 2, 3)), strict=True)
    _write_rectified(op, [extreme(smaller, extreme(smaller, a, b), c) for a, b, c in triples])


@instruction("VIADDMNMX", unit=Unit.ALU, since=90)
def add_then_extreme(op: Operation) -> None:
    """Add two integers, then take the minimum with a third if the predicate holds, else the maximum."""
    type = op.choose(_PACKED, S32)
    smaller = op.predicate(4)
    triples = zip(*(_pieces(op, i, type) for i in (1, 2, 3)), strict=True)
    _write_rectified(op, [extreme(smaller, a + b, c) for a, b, c in triples])


@instruction("IMNMX", unit=Unit.ALU, since=70)
@instruction("UIMNMX", unit=Unit.UNIFORM, since=120)
def minimum_or_maximum(op: Operation) -> None:
    """Take the minimum of two integers if the predicate holds, else the maximum."""
    type = op.choose({"U32": U32, "S32": S32, "U64": U64, "S64": S64}, S32)
    op.discard(op.take_predicates(0))
    if len(op) == 5 and op.predicate(4).known != 0:
        raise op[4].refuse("!PT")
    op.write(0, extreme(op.predicate(3), op.read(1, type), op.read(2, type)))
