"""Make a finding of each birth whose tag has reached global memory."""

import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import ml_dtypes
import numpy as np

from warplens.checks.dynamic.floats.operations import FloatField
from warplens.checks.dynamic.floats.state import (
    BYTES_SHIFT,
    INFINITY_MASK,
    IS_ORDINARY,
    LAYOUT_SHIFT,
    LINE_SHIFT,
    LOGARITHM_SCALES,
    MOST_OPERANDS,
    MOST_TAGS,
    Arithmetic,
    Escape,
    FloatState,
    Outcome,
)
from warplens.checks.dynamic.wording import brief
from warplens.checks.finding import Finding, located
from warplens.isa.formats import BFLOAT, DOUBLE, E4M3, E5M2, HALF, SINGLE
from warplens.launch.launch import Launch
from warplens.launch.observers import Occurrence
from warplens.program.arch import WARP_SIZE

_TYPES = {DOUBLE: np.float64, SINGLE: np.float32, HALF: np.float16, BFLOAT: ml_dtypes.bfloat16}
_TYPES |= {E5M2: ml_dtypes.float8_e5m2, E4M3: ml_dtypes.float8_e4m3fn}
_SHAPE_MASK = INFINITY_MASK | 7 << BYTES_SHIFT
_FORMATS = {FloatField(format).layout & _SHAPE_MASK: format for format in _TYPES}
_SUBJECTS = {
    Arithmetic.SUM: "the sum of {} and {}",
    Arithmetic.PRODUCT: "the product of {} and {}",
    Arithmetic.FUSED: "{} * {} + {}",
    Arithmetic.CONVERSION: "{}",
    Arithmetic.RECIPROCAL: "1 / {}",
    Arithmetic.ROOT: "the root of {}",
    Arithmetic.RECIPROCAL_ROOT: "the reciprocal root of {}",
    Arithmetic.LOGARITHM: "the logarithm of {}",
}
_WIDEN = "keep the value in a wider type, or scale it down or clamp it first"
_GUARD = "handle a divisor of zero separately, or give it a lower bound"
_CLAMP = "clamp the argument to the function's domain, or handle the values outside it separately"
_SHIFT = "subtract the largest argument before taking the exponentials, or clamp the argument"
_MASKS = "handle the infinite operand separately; in a softmax, that is a row or a tile in which everything is masked"


class _Float(NamedTuple):
    """A decoded reading. Only the high word of a double is known, which gives it six digits."""

    value: float
    type: str
    size: int
    is_step: bool

    def __str__(self) -> str:
        return f"{self.value:.5g}" if self.size == 8 else f"{self.value:.7g}"


def _decoded(reading: int) -> _Float:
    layout = reading >> LAYOUT_SHIFT
    format = _FORMATS[layout & _SHAPE_MASK]
    size = format.storage.bits // 8
    [value] = np.frombuffer(struct.pack("<II", 0, reading & 0xFFFFFFFF)[-size:], _TYPES[format]).tolist()
    return _Float(float(value), format.name.lower(), size, bool(layout & IS_ORDINARY))


def _of_quotient(result: _Float, operands: list[_Float]) -> tuple[str, str]:
    """Return the cause and the remedy for a division.

    A fast division multiplies by a reciprocal, and the order of a routine's arguments is not known.
    """
    if operands[-1].is_step:
        reciprocal = operands[-1].value
        operands = [operands[0], operands[-1]._replace(value=1 / reciprocal if reciprocal else math.inf)]
    elif math.isinf(result.value):
        operands = sorted(operands, key=lambda each: -abs(each.value))
    dividend, divisor = operands[0], operands[-1]
    if math.isnan(result.value):
        return ("inf/inf is a NaN", _MASKS) if divisor.value else ("0/0 is a NaN", _GUARD)
    if not divisor.value:
        return f"{dividend}/0 is a division by zero, which gives {result}", _GUARD
    return f"{dividend}/{divisor} is too large for {result.type}", _GUARD


def _of_nan(arithmetic: Arithmetic, result: _Float, operands: list[_Float]) -> tuple[str, str]:
    shown = ", ".join(map(str, operands))
    values = [each.value for each in operands]
    if arithmetic in (Arithmetic.ROOT, Arithmetic.RECIPROCAL_ROOT, Arithmetic.LOGARITHM):
        name = "logarithm" if arithmetic is Arithmetic.LOGARITHM else "root"
        return f"the {name} of a negative number, {operands[0]}, is a NaN", _CLAMP
    if arithmetic is Arithmetic.CONVERSION:
        return f"{operands[0]} is too large for {result.type}, which has no infinity, and becomes a NaN", _WIDEN
    if arithmetic is Arithmetic.MATRIX:
        return "a matrix product has 0 * inf or inf - inf among its terms, which is a NaN", _MASKS
    if arithmetic in (Arithmetic.SUM, Arithmetic.PRODUCT, Arithmetic.FUSED) and any(map(math.isinf, values)):
        if arithmetic is Arithmetic.SUM:
            return "inf - inf is a NaN", _MASKS
        is_product = 0 in values[:2] and any(map(math.isinf, values[:2]))
        return f"{'0 * inf' if is_product else 'inf - inf'} is a NaN (the operands are {shown})", _MASKS
    return "an argument outside a math function's domain gives a NaN" + (
        f" (the last step has {shown})" if shown else ""
    ), _CLAMP


def _of_infinity(arithmetic: Arithmetic, result: _Float, operands: list[_Float]) -> tuple[str, str]:
    shown = ", ".join(map(str, operands))
    too_large = f"is too large for {result.type}, and becomes {result}"
    if arithmetic is Arithmetic.EXPONENTIAL:
        return f"an exponential {too_large} (the last step has {shown})", _SHIFT
    if arithmetic is Arithmetic.MATRIX:
        return f"a sum in a matrix product {too_large} (it adds to {operands[0]})", _WIDEN
    subject = _SUBJECTS.get(arithmetic, "")
    if not subject or subject.count("{}") > len(operands):
        name = "a converted integer" if arithmetic is Arithmetic.CONVERSION else "a math function's result"
        return f"{name} {too_large}" + (f" (the last step has {shown})" if shown else ""), _WIDEN
    subject = subject.format(*operands)
    if arithmetic is Arithmetic.LOGARITHM or arithmetic is Arithmetic.RECIPROCAL_ROOT:
        return f"{subject} is {result}", _CLAMP
    if arithmetic is Arithmetic.RECIPROCAL:
        return f"{subject} {too_large if operands[0].value else f'is a division by zero, which gives {result}'}", _GUARD
    return f"{subject} {too_large}", _WIDEN


def _finding(name: str, launch: Launch, escape: Escape, place: Callable[[int], str]) -> Finding:
    birth = escape.birth[0]
    arithmetic = Arithmetic(birth.site & (1 << LINE_SHIFT) - 1)
    result = _decoded(birth.result)
    operands = [_decoded(birth.operands[i]) for i in range(MOST_OPERANDS) if birth.operands[i]]
    if arithmetic is Arithmetic.SCALED_LOGARITHM:
        arithmetic = Arithmetic.LOGARITHM
        operands = [each._replace(value=each.value / LOGARITHM_SCALES[8 * each.size]) for each in operands]
    if arithmetic is Arithmetic.LOGARITHM and result.value > 0:  # The logarithm is a step, as it is in `lgamma`.
        arithmetic = Arithmetic.FUNCTION
    if arithmetic is Arithmetic.QUOTIENT and operands:
        cause, remedy = _of_quotient(result, operands)
    elif birth.outcome == Outcome.INFINITY:
        cause, remedy = _of_infinity(arithmetic, result, operands)
    else:
        cause, remedy = _of_nan(arithmetic if operands else Arithmetic.OTHER, result, operands)
    instruction, store = (launch.executable.instructions[pc] for pc in (birth.pc, escape.pc))
    block = birth.block - 1
    warp, lane = divmod(birth.thread, WARP_SIZE)
    thread = f"thread {launch.thread_coordinates(warp, lane)} of block {launch.block_coordinates(block)}"
    kind = "overflow" if birth.outcome == Outcome.INFINITY else "nan"
    at = f" at {instruction.source}" if instruction.source else ""
    reach = f"It reaches global memory through {brief(store)}, at {place(escape.location)}"
    related = (store.address,) if store is not instruction and launch.executable.is_listed(store) else ()
    others = f", or in one of {escape.candidates - 1} more," if escape.candidates > 1 else ""
    message = f"in {thread}{others}{at}, {cause}. {reach}"
    finding = Finding(kind, name, instruction.address, message, remedy, instruction.source, related)
    is_from_infinity = birth.outcome == Outcome.NAN_FROM_INFINITY
    finding = replace(finding, count=escape.count, frames=instruction.frames, is_from_infinity=is_from_infinity)
    finding = replace(finding, is_logarithm_of_zero=arithmetic is Arithmetic.LOGARITHM and result.value < 0)
    return located(finding, launch, Occurrence(instruction.address, block, warp, lane, birth.step))


def _escapes(state: FloatState) -> Iterator[Escape]:
    found = (state.escapes[tag] for tag in range(1, MOST_TAGS + 1 if state.escaped else 0))
    return iter(sorted((escape for escape in found if escape.count), key=lambda escape: escape.order))


def findings_in(state: FloatState, name: str, launch: Launch, place: Callable[[int], str]) -> list[Finding]:
    """Return a finding for each kind and line, in the order of their first stores. `place` describes an address."""
    found: dict[object, Finding] = {}
    for finding in (_finding(name, launch, escape, place) for escape in _escapes(state)):
        key = finding.kind, finding.frames or finding.address
        if first := found.get(key):
            is_from_infinity = first.is_from_infinity and finding.is_from_infinity
            finding = replace(first, count=first.count + finding.count, is_from_infinity=is_from_infinity)
        found[key] = finding
    return list(found.values())
