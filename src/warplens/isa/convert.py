"""Conversions among integers and floats."""

from warplens.ir.functions import fixup, named
from warplens.ir.types import F32, F64, INTEGERS, S32, S64, U8, U16, U32, Rounding, Type
from warplens.ir.values import Value, canonical, clamp, field, is_nan, join, round_whole, select, split
from warplens.isa.carries import write_flagged
from warplens.isa.floating import quiet
from warplens.isa.formats import (
    BFLOAT,
    DOUBLE,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    HALF,
    POWER,
    ROUNDINGS,
    SINGLE,
    TF32,
    FloatFormat,
    flush,
    flush_result,
    narrow,
    narrow_at_random,
    rectify,
    saturate,
    widen,
)
from warplens.isa.operation import NotModelled, Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Unit
from warplens.program.arch import Arch
from warplens.program.instruction import Form
from warplens.program.operands import Immediate

_FLOATS = {format.name: format for format in (HALF, BFLOAT, SINGLE, DOUBLE)}
_PACKED_FLOATS = {format.name: format for format in (HALF, BFLOAT, SINGLE, TF32, E4M3, E5M2, E3M2, E2M3, E2M1, POWER)}
_TO_WHOLE = {"ROUND": Rounding.NEAREST, "FLOOR": Rounding.DOWN, "CEIL": Rounding.UP, "TRUNC": Rounding.ZERO}
_POSITIONS = {"B0": 0, "B1": 8, "B2": 16, "B3": 24, "H0": 0, "H1": 16, "H0_H0": 0, "H1_H1": 16}


def read_piece(op: Operation, which: int, type: Type) -> Value:
    """Read an operand's bits. For a narrow type, a suffix such as `.B2` says which part of the word to take."""
    if type.bits >= 32:
        return op.read_plain(which, type)
    return field(op.read_plain(which, U32), _POSITIONS[op[which].take_suffix(*_POSITIONS) or "B0"], type)


def with_signs(op: Operation, which: int, value: Value) -> Value:
    """Apply an operand's `| |` and `-` to a value."""
    value = abs(value) if op[which].take_sign("|") else value
    return -value if op[which].take_sign("-") else value


def signs_unless_nan(op: Operation, which: int, values: list[Value]) -> list[Value]:
    """Apply an operand's `| |` and `-` to values, but leave NaNs unchanged, as instructions on doubles do."""
    signed = [abs(value) for value in values] if op[which].take_sign("|") else values
    signed = [-value for value in signed] if op[which].take_sign("-") else signed
    return values if signed is values else list(map(_or_nan, signed, values))


def read_float(op: Operation, which: int, format: FloatFormat, flushed: bool = False, keeps_nan: bool = False) -> Value:
    """Read an operand of any format as an F32, or as an F64 if it is a double.

    `keeps_nan` says that a NaN's sign will reach the result.
    """
    literal = op[which].operand
    if format in (HALF, BFLOAT) and isinstance(literal, Immediate) and literal.bits is None:
        return op.read_plain(which, F32)
    value = read_piece(op, which, format.storage)
    if flushed and format in (SINGLE, BFLOAT):
        value = flush(value, format)
    value = value if value.type.floating else widen(value, format)
    return signs_unless_nan(op, which, [value])[0] if format is DOUBLE or keeps_nan else with_signs(op, which, value)


@fixup
def _or_nan(result: Value, source: Value) -> Value:
    """Return `source` where it is a NaN, and `result` elsewhere."""
    return select(is_nan(source), source, result)


def write_float(op: Operation, value: Value, format: FloatFormat, rounding: Rounding, flushed: bool = False) -> None:
    """Round a value to a format, and write it to the destination."""
    if not format.storage.floating:
        op.write(0, narrow(value, format, rounding))
        return
    result = value.to(format.storage, rounding)
    if value.type is F32 and format is SINGLE:
        result = canonical(result)
    elif flushed and format is SINGLE:
        result = flush_result(result, (value * 2.0).to(F32, rounding))
    op.write(0, result)


@instruction("F2F", unit=Unit.TRANSCENDENTAL)
@instruction("UF2F", unit=Unit.UNIFORM, since=120)
def float_to_float(op: Operation) -> None:
    """Convert a float of the second format to the first. Before Volta it also does what `FRND` does."""
    target = op.choose(_FLOATS, SINGLE)
    flushed = op.has("FTZ")
    value = read_float(op, 1, op.choose(_FLOATS, target), flushed, keeps_nan=target is DOUBLE)
    op.allow("PASS")
    if whole := op.which(*_TO_WHOLE):
        value = _whole(value, _TO_WHOLE[whole])
    write_float(
        op, saturate(value) if op.has("SAT") else value, target, op.choose(ROUNDINGS, Rounding.NEAREST), flushed
    )


def _whole(value: Value, rounding: Rounding) -> Value:
    """Round a float to a whole number. A double's NaN keeps its payload and becomes quiet."""
    rounded = round_whole(value, rounding)
    return _or_nan(rounded, select(is_nan(value), quiet(value), value)) if value.type is F64 else rounded


@instruction("FRND", unit=Unit.TRANSCENDENTAL, since=70)
@instruction("UFRND", unit=Unit.UNIFORM, since=120)
def round_to_whole(op: Operation) -> None:
    """Round a float to a whole number: the nearest, or by `.FLOOR`, `.CEIL` or `.TRUNC`."""
    format = op.choose(_FLOATS, SINGLE)
    value = _whole(read_float(op, 1, format, op.has("FTZ")), op.choose(_TO_WHOLE, Rounding.NEAREST))
    write_float(op, value, format, Rounding.NEAREST)


@named(lambda type, rounding, nan_is_zero: f"to_{type.name.lower()}_{rounding.value.lower()}")
def _to_integer(value: Value, type: Type, rounding: Rounding, nan_is_zero: bool) -> Value:
    """A float rounded to an integer, and clamped to its range. `rz` is toward zero, `rm` down and `rp` up."""
    whole = round_whole(value, rounding)
    wide = type if type.bits >= 32 else S32
    inside = select(whole > float(type.lowest), whole.to(wide), type.lowest)
    result = select(whole >= float(type.highest + 1), type.highest, inside)
    return select(is_nan(value), 0 if nan_is_zero else 1 << type.bits - 1, result).to(type)


@instruction("F2I", unit=Unit.TRANSCENDENTAL)
@instruction("UF2I", unit=Unit.UNIFORM, since=120)
def float_to_integer(op: Operation) -> None:
    """Convert a float to an integer, saturating. A NaN gives the top bit alone, or zero with `.NTZ`."""
    type = op.choose(INTEGERS, S32)
    source = op.choose(_FLOATS, SINGLE)
    nan_is_zero = op.has("NTZ") if op.arch.independent_threads else source is not DOUBLE and type.bits < 64
    value = read_float(op, 1, source, op.has("FTZ"))
    op.write(0, _to_integer(value, type, op.choose(_TO_WHOLE, Rounding.NEAREST), nan_is_zero))


@instruction("F2IP", unit=Unit.ALU, since=86)
@instruction("UF2IP", unit=Unit.UNIFORM, since=120)
def floats_to_packed_integers(op: Operation) -> None:
    """Convert two floats to bytes, and put them below the low half of the third operand."""
    type = op.choose({name: INTEGERS[name] for name in ("U8", "S8")})
    rounding = op.choose(_TO_WHOLE, Rounding.NEAREST)
    op.allow("F32")
    nan_is_zero = op.has("NTZ")
    rectified = op.has("RELU")
    values = (rectify(op.read(i, F32)) if rectified else op.read(i, F32) for i in (2, 1))
    op.write(0, join([*(_to_integer(value, type, rounding, nan_is_zero) for value in values), read_piece(op, 3, U16)]))


@instruction("I2F", unit=Unit.TRANSCENDENTAL)
@instruction("I2FP", unit=Unit.ALU, since=86)
@instruction("UI2F", "UI2FP", unit=Unit.UNIFORM, since=120)
def integer_to_float(op: Operation) -> None:
    """Convert an integer to a float, with a rounding mode. An immediate is the high word of a 64-bit integer."""
    format = op.choose(_FLOATS, SINGLE)
    rounding = op.choose(ROUNDINGS, Rounding.NEAREST)
    value = read_piece(op, 1, op.choose(INTEGERS, S32))
    if value.type.bits == 64 and op[1].is_literal:
        if op.arch.number < 50:
            raise op[1].refuse("a register or a constant")
        value <<= 32
    if op[1].signs and value.type.bits < 64:
        value = with_signs(op, 1, value.to(S64))
    if format.storage.floating:
        exact = value.type.bits <= format.fraction_bits
        op.write(0, value.to(format.storage, Rounding.NEAREST if exact else rounding))
    elif value.type.bits < 64:
        op.write(0, narrow(value.to(F64), format, rounding))
    else:
        below = value.to(F64, Rounding.DOWN)
        above = value.to(F64, Rounding.UP)
        op.write(0, narrow(select(below.raw.bit(0), below, above), format, rounding))


def _integer_conversion_unit(form: Form, arch: Arch) -> Unit:
    return Unit.ALU if arch.independent_threads else Unit.TRANSCENDENTAL


@instruction("I2I", unit=_integer_conversion_unit)
@instruction("UI2I", unit=Unit.UNIFORM, since=120)
def integer_to_integer(op: Operation) -> None:
    """Convert an integer of the second type to the first. `.SAT` saturates."""
    type = op.choose(INTEGERS, S32)
    value = with_signs(op, 1, read_piece(op, 1, op.choose(INTEGERS, S32)).to(S64))
    if type.bits == 64:
        raise NotModelled("I2I is modelled only up to 32 bits")
    write_flagged(op, (clamp(value, type.lowest, type.highest) if op.has("SAT") else value).to(type).to(U32))


_PACKED_INTEGERS = {f"{sign}{bits}": (sign == "S", bits) for sign in "US" for bits in (2, 4, 8, 16)}


@instruction("I2IP", unit=Unit.ALU, since=72)
@instruction("UI2IP", unit=Unit.UNIFORM, since=120)
def pack_integers(op: Operation) -> None:
    """Saturate two integers to a narrow type, and shift them into the third operand from below."""
    signed, bits = op.choose(_PACKED_INTEGERS)
    op.allow("S32", "SAT")
    lowest = -(1 << bits - 1) if signed and not op.has("SATRELU") else 0
    high, low = (clamp(op.read(i, S32), lowest, (1 << bits - signed) - 1).raw & (1 << bits) - 1 for i in (1, 2))
    op[3].take_suffix(str(32 - 2 * bits))
    kept = op.read(3, U32) >> 16 if op[3].take_suffix("H1") else op.read(3, U32)
    op.write(0, kept << 2 * bits | high << bits | low)


@instruction("F2FP", unit=Unit.ALU, since=80)
@instruction("UF2FP", unit=Unit.UNIFORM, since=120)
def convert_and_pack(op: Operation) -> None:
    """Convert floats to a narrow format and pack them, or unpack them.

    `.PACK_AB` converts two operands, and `.UNPACK_B` both parts of one. `MERGE_C` fills the high half from the last
    operand. `.RELU` makes negative values zero, and `.SATFINITE` keeps results finite. `.RS` rounds by the random
    bits of the last operand.
    """
    target = op.choose(_PACKED_FLOATS, HALF)
    source = op.choose(_PACKED_FLOATS, SINGLE)
    rounding = op.choose(ROUNDINGS, Rounding.NEAREST)
    finite = op.has("SATFINITE")
    rectified = op.has("RELU")
    layouts = ("PACK_AB", "PACK_B", "MERGE_C", "PACK_AB_MERGE_C", "UNPACK_B", "UNPACK_B_MERGE_C")
    layout = op.choose({name: name for name in layouts})
    unpacking = layout.startswith("UNPACK")
    is_defined = rounding in (Rounding.ZERO, Rounding.UP) if target is POWER else target.has_infinity or finite
    if target is SINGLE or unpacking != (source.storage.bits < 32) or not is_defined:
        raise NotModelled(f"F2FP.{layout} is not modelled from {source.name} to {target.name}")
    values = _unpacked(op, source) if unpacking else [op.read(i, F32) for i in ((2, 1) if "AB" in layout else (1,))]
    values = [rectify(value) for value in values] if rectified else values
    if layout == "PACK_AB" and target in (HALF, BFLOAT) and op.has("RS"):
        randoms = (half.to(U32) for half in split(op.read(3, U32), U16))
        pieces = [narrow_at_random(*both, target, finite) for both in zip(values, randoms, strict=True)]
    else:
        pieces = [narrow(value, target, rounding, finite) for value in values]
    if target is TF32:
        pieces = [pieces[0] << SINGLE.fraction_bits - TF32.fraction_bits]
    if target is E2M1 and "MERGE_C" in layout and len(pieces) == 2:
        op.write(0, op.read(-1, U32) << 8 | (pieces[1] << 4 | pieces[0]).to(U32))
    else:
        op.write(0, join([*pieces, read_piece(op, -1, U16)] if "MERGE_C" in layout else pieces))


def _unpacked(op: Operation, source: FloatFormat) -> list[Value]:
    """Read the two narrow floats of an operand. A listing prints an immediate as if its bits were one F32."""
    if op[1].is_literal:
        op.require_exact(1)
        word = op.read_plain(1, F32).raw
    elif source.storage is U8:
        word = read_piece(op, 1, U8 if source is E2M1 else U16).to(U32)
    else:
        word = op.read(1, U32)
    pieces = [word.to(U8), field(word, 4, U8)] if source is E2M1 else split(word, source.storage)[:2]
    return [widen(bits, source) for bits in pieces]
