"""Recognise a conversion to fp8 that is written in integer arithmetic, as PyTorch's are, and CUDA's with `__NV_NOSAT`.

Such code compares a magnitude with the format's limit, chooses a special byte beyond that, and rounds otherwise. Last
it joins the sign to the byte, and that step counts as the conversion.
"""

from collections.abc import Iterator

from warplens.analysis.solver import reachable
from warplens.checks.dynamic.floats.library_code import LibraryCode
from warplens.checks.dynamic.floats.operations import FloatField, FloatOperand
from warplens.checks.dynamic.floats.range_tests import RangeResult, Witness
from warplens.checks.dynamic.floats.state import Arithmetic
from warplens.ir import ops
from warplens.ir.nodes import register_leaf
from warplens.ir.types import F32, F64
from warplens.isa.formats import DOUBLE, E4M3, E5M2, SINGLE
from warplens.isa.steps import Step
from warplens.program.operands import Register

_Definition = tuple[int, Register]
_BOUNDS = {E4M3: (464.0, 480.0), E5M2: (61440.0, 65536.0)}
"""For each format, where rounding starts to overflow, and where the next value would lie."""
_LIMITS = {
    (type.encode(bound) >> type.bits - 32) - less: (FloatField(source), FloatField(target, 0))
    for source, type in ((SINGLE, F32), (DOUBLE, F64))
    for target, bounds in _BOUNDS.items()
    for bound in bounds
    for less in (0, 1)
}
_SPECIAL_BYTES = {0x7C, 0x7F}
_MAGNITUDE = 0x7FFFFFFF
_FURTHEST = 256


def conversions(library: LibraryCode) -> Iterator[tuple[int, RangeResult]]:
    """Yield the result of each such conversion, with the index of its last step."""
    for at in library.facts.semantics:
        if library.is_step(at, Step.COMPARE_INTEGERS):
            for limit in library.literals(at) & _LIMITS.keys():
                yield from _conversion(library, at, *_LIMITS[limit])


def _inputs(library: LibraryCode, index: int) -> dict[Register, set[_Definition]]:
    reads = library.facts.producers.of.get(index, {})
    return {r: {(source, r) for source in sources if source >= 0} for r, sources in reads.items() if r.file == "R"}


def _conversion(
    library: LibraryCode, at: int, source: FloatField, target: FloatField
) -> Iterator[tuple[int, RangeResult]]:
    """Yield the first step after a comparison that joins a byte which may be special to bits of the compared value."""
    if len(compared := _inputs(library, at)) != 1:
        return
    [(register, magnitudes)] = compared.items()
    origins = magnitudes.union(*(each for index, _ in magnitudes for each in _inputs(library, index).values()))
    witness = Witness(at, FloatOperand(register_leaf(register), source))
    for index, _ in magnitudes:  # A NaN may never come to the comparison.
        if len(magnitudes) == len(signed := _inputs(library, index)) == 1 and _MAGNITUDE in library.literals(index):
            witness = Witness(index, FloatOperand(register_leaf(min(signed)), source))
    first = min((index for index, _ in origins), default=at)

    def earlier(definition: _Definition) -> Iterator[_Definition]:
        inputs = _inputs(library, definition[0]).values() if definition not in origins else ()
        return (each for group in inputs for each in group if each in origins or first <= each[0] < definition[0])

    def chooses(index: int) -> bool:
        return all(write.value.op in (ops.CONSTANT, ops.SELECT) for write in library.writes(index))

    for index in range(at + 1, at + _FURTHEST):
        writes = library.writes(index)
        if len(writes) != 1 or writes[0].register.file != "R" or chooses(index):
            continue
        slices = [reachable(each, earlier) for each in _inputs(library, index).values()]
        has_byte = [any(chooses(i) and library.literals(i) & _SPECIAL_BYTES for i, _ in each) for each in slices]
        if any(has_byte) and any(each & origins and not has for each, has in zip(slices, has_byte, strict=True)):
            yield index, RangeResult(writes[0].register, target, None, (witness,), Arithmetic.CONVERSION)
            return
