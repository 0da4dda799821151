"""Facts that a kernel's operands show, so that finding them lifts no instruction."""

import itertools
from collections.abc import Callable, Iterator
from typing import TypeGuard

from warplens.program.module import Code
from warplens.program.operands import Immediate, Memory, Name, Operand

_SHARED_SIZE = Name("SR_SMEMSZ")


def distinct(code: Code) -> list[Operand]:
    """Return the instructions' operands. The parser shares equal ones, and a shared one is listed once."""
    operands = [*itertools.chain.from_iterable([each.form.operands for each in code.instructions])]
    return [*dict(zip(map(id, operands), operands, strict=True)).values()]


def users(code: Code, test: Callable[[Operand], bool]) -> list[int]:
    """Return the indices of the instructions that have an operand which passes a test."""
    passed = set(map(id, filter(test, distinct(code))))
    return [index for index, each in enumerate(code.instructions) if not passed.isdisjoint(map(id, each.form.operands))]


def uses_reserved_shared(code: Code) -> bool:
    """Whether some code asks where the system's part of shared memory is, as tiles of several warps do."""
    slots = code.arch.driver_slots
    if "reserved_range" not in slots:
        return False
    offsets = {slots["reserved_shared"], slots["reserved_range"], slots["reserved_range"] + 4}
    operands = distinct(code)
    named = {each.offset for each in operands if isinstance(each, Memory) and each.bank == 0}
    if any(map(_is_indexed_driver_constant, operands)):
        named.update(_indexed_driver_constants(code))
    return _SHARED_SIZE in operands or not offsets.isdisjoint(named)


def _is_indexed_driver_constant(operand: Operand) -> TypeGuard[Memory]:
    return isinstance(operand, Memory) and operand.bank == 0 and bool(operand.terms)


def _indexed_driver_constants(code: Code) -> Iterator[int]:
    """Yield the offsets in constant bank 0 that a debug build puts in a register, just before it loads from there."""
    for index in users(code, _is_indexed_driver_constant):
        before = code.instructions[index - 1].form.operands if index else ()
        literal = sum(operand.bits or 0 for operand in before if isinstance(operand, Immediate))
        indexed = filter(_is_indexed_driver_constant, code.instructions[index].form.operands)
        yield from (operand.offset + literal for operand in indexed)
