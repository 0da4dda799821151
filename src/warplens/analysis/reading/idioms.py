"""Recognise the compiler's idioms: runs of instructions that together perform one operation."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from warplens.analysis.cfg.flow import transfers
from warplens.analysis.facts import Facts
from warplens.analysis.outline import CarryChain
from warplens.analysis.reading.functions import SsaFunction
from warplens.analysis.reading.quotients import quotient
from warplens.analysis.reading.statements import Statement, StatementKind
from warplens.ir import ops
from warplens.ir.effects import Branch
from warplens.ir.functions import is_call
from warplens.ir.nodes import Node
from warplens.ir.reading.matching import inverted
from warplens.ir.types import Rounding
from warplens.isa.floating import needs_slow_division
from warplens.isa.special_functions import approximate

_BY_CONSTANT = {ops.UDIV: "division", ops.SDIV: "division", ops.UREM: "remainder", ops.SREM: "remainder"}
_ROUTINE = re.compile(r"__cuda_sm\w+?_(d?div|d?rcp|d?sqrt|d?rsqrt|rem)_(\w+)")
_OPERATIONS = {"div": "division", "rcp": "reciprocal", "sqrt": "square root", "rsqrt": "reciprocal square root"}
_OPERATIONS |= {"rem": "remainder"}
_LONGEST = 8
_NEAR = 40


class Idiom(NamedTuple):
    """An idiom made of the instructions at `addresses`. `values` are its operands, as of the instruction at `at`."""

    kind: str
    at: int
    addresses: tuple[int, ...]
    values: tuple[Node, ...] = ()
    remark: str = ""


def idioms(facts: Facts, functions: Sequence[SsaFunction], chains: Sequence[CarryChain]) -> list[Idiom]:
    """Find the 64-bit sums, the divisions and the calls of the compiler's routines, in address order."""
    statements = [statement for function in functions for statement in function.statements]
    notes = {statement.at: statement for statement in statements if statement.kind is StatementKind.NOTE}
    found = [*_wide_sums(notes, chains), *_by_values(facts, notes)]
    explained = {address for idiom in found for address in idiom.addresses}
    found += [idiom for idiom in _routines(facts) if idiom.at not in explained]
    return sorted(found, key=lambda idiom: idiom.addresses)


def _wide_sums(notes: dict[int, Statement], chains: Sequence[CarryChain]) -> Iterator[Idiom]:
    """Yield the 64-bit additions and subtractions that are carry chains of two instructions."""
    for chain in (chain for chain in chains if not chain.broken and chain.addresses[-1] in notes):
        high = notes[chain.addresses[-1]].operands[0]
        if len(chain.addresses) == 2 and high.op is ops.HIGH and high.args[0].op in (ops.ADD, ops.SUB):
            kind = "64-bit add" if high.args[0].op is ops.ADD else "64-bit subtraction"
            yield Idiom(
                kind, chain.addresses[-1], chain.addresses, high.args, f"the carry goes through {chain.registers[0]}"
            )


def _by_values(facts: Facts, notes: dict[int, Statement]) -> Iterator[Idiom]:
    """Yield the divisions that are recognised from the values which instructions compute."""
    seen: set[Node] = set()
    for at, note in sorted(notes.items()):
        for value in (value for value in note.operands if value not in seen):
            seen.add(value)
            value = value.args[0] if value.op is ops.BITCAST else inverted(value) or value
            value = quotient(value) or value
            if value.op in _BY_CONSTANT:
                addresses = _steps_from(facts, notes, at, value.args[0])
                remark = "there is no divide instruction, so it multiplies and shifts"
                yield Idiom(f"{_BY_CONSTANT[value.op]} by a constant", at, addresses, (value,), remark)
            elif is_call(value, needs_slow_division):
                yield _float_division(facts, at, value)
            elif divisor := _integer_divisor(value):
                remark = "it starts from a float's reciprocal, which the next instructions refine and correct"
                yield Idiom("integer division or remainder", at, (at,), (divisor,), remark)


def _steps_from(facts: Facts, notes: dict[int, Statement], last: int, source: Node) -> tuple[int, ...]:
    """Return the addresses of the instructions that compute the result of the one at `last` from `source`."""
    found = {last}
    worklist = [last]
    while worklist and len(found) < _LONGEST:
        producers = facts.producers.of.get(facts.code.index_at[worklist.pop(0)], {}).values()
        addresses = {facts.code.instructions[index].address for some in producers for index in some if index >= 0}
        fresh = sorted(at for at in addresses - found if at in notes and _is_step(notes[at], source))
        found.update(fresh)
        worklist += fresh
    return tuple(sorted(found))


def _is_step(note: Statement, source: Node) -> bool:
    """Whether an instruction computes something, as opposed to producing `source` or a leaf."""
    return source not in note.operands and any(value.args for value in note.operands)


def _float_division(facts: Facts, at: int, test: Node) -> Idiom:
    """Describe the float division whose range check is at `at`, with the nearby call of its slow path."""
    start = facts.code.index_at[at]
    following = range(start, min(start + _NEAR, len(facts.code.instructions)))
    calls = [facts.code.instructions[index].address for index in following if _callee(facts, index) is not None]
    where = f", through the call at {calls[0]:#x}" if calls else ""
    remark = f"the fast path refines a reciprocal; operands that could overflow in it take the slow path{where}"
    return Idiom("float division", at, (at, *calls[:1]), test.args, remark)


def _integer_divisor(value: Node) -> Node | None:
    """If a value is the first step of an integer division, return the divisor.

    Only integer division takes the reciprocal of an integer that was rounded up.
    """
    if not is_call(value, approximate) or value.detail.parameters != ("RCP",):
        return None
    [rounded] = value.args
    if rounded.op is not ops.FPTRUNC or rounded.detail is not Rounding.UP:
        return None
    return rounded.args[0].args[0] if rounded.args[0].op in (ops.UITOFP, ops.SITOFP) else None


def _callee(facts: Facts, index: int) -> int | None:
    """Return the address that an instruction calls directly, or None."""
    changes = transfers(facts.flow.meanings[index])
    return next((change.target for change in changes if isinstance(change, Branch) and change.is_call), None)


def _routines(facts: Facts) -> Iterator[Idiom]:
    """Yield the calls of the compiler's own routines for division, reciprocals and square roots."""
    for index, instruction in enumerate(facts.code.instructions):
        if found := _ROUTINE.search(facts.code.functions.get(_callee(facts, index) or -1, "")):
            operation = _OPERATIONS[found[1] if found[1] in _OPERATIONS else found[1][1:]]
            kind = "integer" if re.match(r"[su]\d\d", found[2]) else "float"
            part = "does all of it" if kind == "integer" else "is its slow path, for unusual operands"
            at = instruction.address
            yield Idiom(f"{kind} {operation}", at, (at,), remark=f"the compiler's routine {found[0]} {part}")
