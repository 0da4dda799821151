"""Guard predicates, and what a branch's condition says about them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from warplens.ir import ops
from warplens.ir.effects import Semantics, Write
from warplens.ir.nodes import Node, is_constant, walk
from warplens.ir.types import BOOL
from warplens.program.operands import Register


class Guard(NamedTuple):
    """A predicate register, or its inverse, as in `@!P0`."""

    register: Register
    inverted: bool


def opposite(guard: Guard | None) -> Guard | None:
    return guard and Guard(guard.register, not guard.inverted)


def tested_by(condition: Node) -> Guard | None:
    """Return the guard that a condition is equivalent to, if the condition is only a predicate or its inverse."""
    is_inverted = condition.op is ops.XOR and is_constant(condition.args[1], 1)
    predicate = condition.args[0] if is_inverted else condition
    return Guard(predicate.detail, is_inverted) if predicate.op is ops.REGISTER else None


def agreed_on(condition: Node) -> Guard | None:
    """Return the guard of a condition that needs it to hold both in this lane and in a vote of the other lanes."""
    if condition.op is not ops.AND:
        return None
    for own, vote in (condition.args, condition.args[::-1]):
        guard = tested_by(own)
        parts = list(walk([vote]))
        registers = {part.detail for part in parts if part.op is ops.REGISTER}
        if guard and registers == {guard.register} and any(part.op is ops.BALLOT for part in parts):
            return guard
    return None


def ruled_out_by(condition: Node) -> frozenset[Guard]:
    """Return the guards that are false wherever a condition holds."""
    if condition.op is ops.AND:
        return frozenset(guard for term in condition.args for guard in ruled_out_by(term))
    contrary = opposite(tested_by(condition))
    return frozenset([contrary] if contrary else [])


def implications(block: Iterable[object]) -> Iterator[dict[Guard, Guard]]:
    """Yield, before each instruction of a basic block, a map from guards to other guards that they imply.

    A guard implies another once it has been cleared in the lanes where the other is false.
    """
    known: dict[Guard, Guard] = {}
    for meaning in block:
        yield known
        known = _after(meaning, known) if isinstance(meaning, Semantics) else {}


def _after(meaning: Semantics, known: dict[Guard, Guard]) -> dict[Guard, Guard]:
    """Update the known implications across one instruction."""
    written = meaning.writes
    writer = tested_by(meaning.guard)
    # A write can't break an implication if it is made only in lanes where the implied guard holds.
    after = {guard: implied for guard, implied in known.items() if guard.register not in written or writer == implied}
    if contrary := opposite(writer):
        for effect in meaning.effects:
            if isinstance(effect, Write) and effect.value.op is ops.CONSTANT and effect.value.type is BOOL:
                after[Guard(effect.register, inverted=bool(effect.value.detail))] = contrary
    return {guard: implied for guard, implied in after.items() if implied.register not in written}
