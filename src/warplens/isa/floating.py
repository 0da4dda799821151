"""Single- and double-precision arithmetic."""

from collections.abc import Callable, Sequence

from warplens.ir.functions import fixup, named
from warplens.ir.types import F32, F64, U32, Rounding
from warplens.ir.values import FALSE, TRUE, Value, add, canonical, from_bits, fused, is_nan, multiply, select
from warplens.isa.formats import DOUBLE, ROUNDINGS, SINGLE, flush, flush_result, saturate, wins
from warplens.isa.operation import OperandSlot, Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Unit
from warplens.program.arch import Arch
from warplens.program.instruction import Form

QUIET_BIT = 1 << DOUBLE.fraction_bits - 1
INVALID_DOUBLE = from_bits(F64, 0xFFF8_0000_0000_0000)
_SCALES = {"D8": 0.125, "D4": 0.25, "D2": 0.5, "M2": 2.0, "M4": 4.0, "M8": 8.0}


def read_single(op: Operation, which: int | OperandSlot, flushed: bool) -> Value:
    """Read an operand as an F32. If `flushed`, a subnormal becomes zero."""
    value = op.read(which, F32)
    return flush(value) if flushed else value


def single_results(op: Operation, compute: Callable[..., Value], operands: Sequence[Sequence[Value]]) -> list[Value]:
    """Apply `compute` to each set of operands in single precision, honouring the rounding mode, `.FTZ` and `.SAT`."""
    flushed = op.has("FTZ")
    rounding = op.choose(ROUNDINGS, Rounding.NEAREST)
    saturates = op.has("SAT")
    results = [_flushing(compute, some, rounding) if flushed else compute(*some, rounding) for some in operands]
    return [saturate(result) if saturates else canonical(result) for result in results]


def _flushing(compute: Callable[..., Value], operands: Sequence[Value], rounding: Rounding) -> Value:
    """Compute a result with subnormal operands and results flushed to zero."""
    operands = [flush(operand) for operand in operands]
    result = compute(*operands, rounding)
    if compute is add:  # A subnormal sum is exact.
        return flush(result)
    return flush_result(result, compute(*(x if i == 1 else x * 2.0 for i, x in enumerate(operands)), rounding))


def _single(op: Operation, count: int, compute: Callable[..., Value]) -> None:
    """Apply `compute` to `count` single-precision operands, and write the result."""
    [result] = single_results(op, compute, [[op.read(i + 1, F32) for i in range(count)]])
    op.write(0, result)


@instruction("FADD", "FADD32I", unit=Unit.FMA)
@instruction("UFADD", unit=Unit.UNIFORM, since=120)
def add_single(op: Operation) -> None:
    """Add two floats.

    `.RM`, `.RP` and `.RZ` round down, up and toward zero. `.FTZ` makes subnormal inputs and results zero, and `.SAT`
    clamps to the range from 0 to 1. Every NaN comes out as 0x7fffffff.
    """
    _single(op, 2, add)


@instruction("FMUL", "FMUL32I", unit=Unit.FMA)
@instruction("UFMUL", unit=Unit.UNIFORM, since=120)
def multiply_single(op: Operation) -> None:
    """Multiply two floats, with the modifiers of `FADD`. `.M2` to `.M8` and `.D2` to `.D8` scale the product."""
    scale = op.choose(_SCALES, 1.0)
    if scale == 1.0:
        _single(op, 2, multiply)
    else:
        _single(op, 2, lambda a, b, rounding: (a.to(F64) * b.to(F64) * scale).to(F32, rounding))


@instruction("FFMA", "FFMA32I", unit=Unit.FMA)
@instruction("UFFMA", unit=Unit.UNIFORM, since=120)
def fused_single(op: Operation) -> None:
    """Multiply two floats and add a third, rounding once, with the modifiers of `FADD`."""
    _single(op, 3, fused)


@fixup
def quiet(value: Value) -> Value:
    """Set the bit that makes a double's NaN quiet."""
    return (value.raw | QUIET_BIT).view(F64)


@fixup
def with_double_nan(result: Value, *by_priority: Value, quieted: bool = True) -> Value:
    """Choose the NaN of a double-precision result: the first NaN in `by_priority`, or else the default one."""
    nan = INVALID_DOUBLE
    for value in reversed(by_priority):
        nan = select(is_nan(value), value, nan)
    return select(is_nan(result), quiet(nan) if quieted else nan, result)


def _double(op: Operation, priority: tuple[int, ...], compute: Callable[..., Value]) -> None:
    """Apply `compute` to double operands, and write the result. `priority` says whose NaN is propagated first."""
    operands = (op.read(i + 1, F64) for i in range(len(priority)))
    result = compute(*operands, op.choose(ROUNDINGS, Rounding.NEAREST))
    op.write(0, with_double_nan(result, *(op.read_plain(i, F64) for i in priority)))


@instruction("DADD", unit=Unit.DOUBLE)
def add_double(op: Operation) -> None:
    """Add two doubles, with a rounding mode. A NaN keeps its payload."""
    _double(op, (2, 1), add)


@instruction("DMUL", unit=Unit.DOUBLE)
def multiply_double(op: Operation) -> None:
    """Multiply two doubles, with a rounding mode."""
    _double(op, (2, 1), multiply)


@instruction("DFMA", unit=Unit.DOUBLE)
def fused_double(op: Operation) -> None:
    """Multiply two doubles and add a third, rounding once."""
    _double(op, (2, 3, 1), fused)


def extreme(a: Value, b: Value, smaller: Value, keep_nan: bool = False) -> Value:
    """Return the minimum where `smaller` holds, and the maximum elsewhere.

    The result is a NaN if both operands are, or with `keep_nan` if either is.
    """
    return select(smaller, _extreme(a, b, True, keep_nan), _extreme(a, b, False, keep_nan))


@named(lambda smaller, keep_nan: ("fmin" if smaller else "fmax") + ("_nan" if keep_nan else ""))
def _extreme(a: Value, b: Value, smaller: bool, keep_nan: bool) -> Value:
    """The smaller or the larger of two floats. A NaN is passed over, unless the name ends in `_nan`."""
    first = wins(a, b, TRUE if smaller else FALSE)
    return select(is_nan(a) | ~is_nan(b) & first if keep_nan else ~is_nan(a) & (is_nan(b) | first), a, b)


@named("with_xor_sign")
def with_xor_sign(result: Value, a: Value, b: Value) -> Value:
    """The first argument, with the sign of the product of the other two."""
    return (abs(result).raw | (a.raw ^ b.raw) & SINGLE.sign).view(F32)


@instruction("FMNMX", unit=Unit.ALU)
@instruction("FMNMX3", unit=Unit.ALU, since=100)
@instruction("UFMNMX", unit=Unit.UNIFORM, since=120)
def extreme_single(op: Operation) -> None:
    """Take the minimum of the floats if the predicate holds, else the maximum.

    A NaN is passed over, unless `.NAN`. `.XORSIGN` gives the result the product of the operands' signs.
    """
    flushed = op.has("FTZ")
    keep_nan = op.has("NAN")
    smaller = op.predicate(-1)
    result = read_single(op, 1, flushed)
    for i in (2, 3) if op.opcode == "FMNMX3" else (2,):
        result = extreme(result, read_single(op, i, flushed), smaller, keep_nan)
    if op.has("XORSIGN"):
        result = with_xor_sign(result, op.read_plain(1, F32), op.read_plain(2, F32))
    op.write(0, canonical(result))


@instruction("DMNMX", unit=Unit.DOUBLE, until=70)
def extreme_double(op: Operation) -> None:
    """Take the minimum of two doubles if the predicate holds, else the maximum. A NaN is passed over."""
    result = extreme(op.read(1, F64), op.read(2, F64), op.predicate(3))
    op.write(0, select(is_nan(result), quiet(result), result))


def _check_unit(form: Form, arch: Arch) -> Unit:
    return Unit.TRANSCENDENTAL if arch.independent_threads else Unit.DIVISION_CHECK


@named("needs_slow_division")
def needs_slow_division(dividend: Value, divisor: Value) -> Value:
    """Whether a step of the fast way to divide two floats could overflow or underflow."""
    a, b = (value.view(U32) >> SINGLE.fraction_bits & 0xFF for value in (dividend, divisor))
    return ~((a - 25 <= 254 - 25) & (b - 2 <= 251 - 2) & (a - b + 124 <= 124 + 126))


@instruction("FCHK", unit=_check_unit)
def check_division(op: Operation) -> None:
    """Say whether a division needs the slow path, because a step of the fast one could overflow or underflow."""
    op.allow("DIVIDE")
    op.write(0, needs_slow_division(op.read(1, F32), op.read(2, F32)))
