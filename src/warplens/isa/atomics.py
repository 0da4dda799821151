"""Atomic operations on memory."""

from collections.abc import Callable
from dataclasses import replace

from warplens.ir import warp
from warplens.ir.effects import Fence, Space
from warplens.ir.types import F32, F64, S32, S64, U16, U32, U64, Type
from warplens.ir.values import FALSE, TRUE, Value, canonical, join, maximum, minimum, select, split
from warplens.isa.addressing import CACHING, ORDERING, access, address, load, modify, store, width
from warplens.isa.barriers import ampere_arrival
from warplens.isa.bits import LOGIC
from warplens.isa.floating import extreme, with_double_nan
from warplens.isa.formats import BFLOAT, HALF, FloatFormat, flush, narrow, widen
from warplens.isa.operation import Operation
from warplens.isa.registry import instruction
from warplens.isa.traits import Unit
from warplens.program.addresses import Window
from warplens.program.operands import ZERO, Register

_Update = Callable[[Value, Value], Value]
_SPACES = {"ATOM": Space.GENERIC, "RED": Space.GENERIC, "ATOMG": Space.GLOBAL, "REDG": Space.GLOBAL}
_SPACES |= {"ATOMS": Space.SHARED, "UREDGR": Space.GLOBAL}
_INTEGERS = {"32": U32, "U32": U32, "S32": S32, "64": U64, "U64": U64, "S64": S64}
INTEGER_UPDATES: dict[str, _Update] = LOGIC | {
    "ADD": Value.__add__,
    "MIN": minimum,
    "MAX": maximum,
    "EXCH": lambda old, new: new,
    "INC": lambda old, limit: select(old >= limit, 0, old + 1),
    "DEC": lambda old, limit: select((old == 0) | (old > limit), limit, old - 1),
}
# The format of each element, and the number of 32-bit words.
_VECTORS = {f"{format.name}x{count}": (format, count // 2) for format in (HALF, BFLOAT) for count in (2, 4, 8)}


def _on_halves(op: Operation, format: FloatFormat) -> _Update:
    """Return the update for a word that holds two 16-bit floats."""
    updates: dict[str, _Update] = {"ADD": Value.__add__}
    updates |= {"MIN": lambda a, b: extreme(a, b, TRUE), "MAX": lambda a, b: extreme(a, b, FALSE)}
    update = op.choose(updates)

    def on_word(old: Value, new: Value) -> Value:
        pairs = zip(split(old, U16), split(new, U16), strict=True)
        return join([narrow(update(widen(a, format), widen(b, format)), format) for a, b in pairs])

    return on_word


def operation(op: Operation) -> tuple[Type, int, _Update]:
    """Consume an atomic's modifiers. Return the type of each element, the number of elements, and the update."""
    if vector := op.which(*_VECTORS):
        op.allow("RN", *(() if op.arch.independent_threads else ("FTZ",)))
        return U32, _VECTORS[vector][1], _on_halves(op, _VECTORS[vector][0])
    if count := op.choose({"F32": 1, "F32x2": 2, "F32x4": 4}, 0):
        op.allow("FTZ", "RN")
        return F32, count, op.choose({"ADD": lambda old, new: canonical(flush(flush(old) + flush(new)))})
    if op.has("F64"):
        op.allow("RN")
        return F64, 1, op.choose({"ADD": lambda old, new: with_double_nan(old + new, new, old, quieted=False)})
    return op.choose(_INTEGERS, U32), 1, op.choose(INTEGER_UPDATES)


def _update_memory(op: Operation, place: tuple[Value, Value], source: int) -> list[Value]:
    """Emit an atomic update for each element of the operand at position `source`, and return the old values."""
    space = _SPACES[op.opcode]
    type, count, update = operation(op)
    low, high = place
    operands = [op.read(source, type)] if count == 1 else op.read_words(source, count)
    return [
        modify(op, access(op, space, (low + 4 * i, high), type.bits // 8), typed(update, type), operand)
        for i, operand in enumerate(operands)
    ]


def typed(update: _Update, type: Type) -> _Update:
    """Adapt an update so that it takes raw bits and treats them as `type`."""
    return lambda old, new: update(old.view(type), new.view(type))


@instruction("ATOM", unit=Unit.GLOBAL)
@instruction("ATOMG", unit=Unit.GLOBAL, since=70)
@instruction("ATOMS", unit=Unit.SHARED, since=50)
def atomic(op: Operation) -> None:
    """Update global (`ATOMG`), shared (`ATOMS`) or generic memory in one step, and return the old value.

    `.CAS` stores its second operand if memory holds the first, and `.CAST` returns whether it did. `.POPC.INC` adds one
    for each lane. `.ARRIVE` arrives at an mbarrier, on Ampere and Ada. A generic one with a leading predicate is
    done only in global memory, and the predicate says whether it was.
    """
    op.allow(*CACHING, *ORDERING)
    space = _SPACES[op.opcode]
    reports = op.take_predicates(0, most=1) if space is not Space.SHARED and op.arch.independent_threads else []
    place = address(op, 1, space)
    if space is Space.GENERIC and reports and reports[0].register != Register("P", ZERO):
        is_global = (place[1] != Window.SHARED) & (place[1] != Window.LOCAL)
        op.write(reports[0], is_global)
        op.guard &= is_global
    else:
        op.discard(reports)
    if kind := op.which("CAS", "CAST"):
        op.allow("SPIN")
        type = op.choose(_INTEGERS | {"U16": U16}, U32)
        expected = op.read(2, type)
        target = access(op, space, place, type.bits // 8)
        old = modify(op, target, lambda old, seen, new: select(old == seen, new, old), expected, op.read(3, type))
        stored = old.to(type) == expected
        op.write(0, old if kind == "CAS" else stored if op[0].is_predicate else stored.to(type))
    elif space is Space.SHARED and op.has("POPC"):
        op.allow("32")
        target = access(op, space, place, 4)
        op.write(0, modify(op, target, op.choose({"INC": lambda old: old + 1})))
    elif space is Space.SHARED and op.has("ARRIVE"):
        op.allow("64")
        op.write(0, modify(op, replace(access(op, space, place, 8), synchronizes=True), ampere_arrival))
    elif len(olds := _update_memory(op, place, 2)) == 1:
        op.write(0, olds[0])
    else:
        op.write_words(0, olds)


@instruction("RED", unit=Unit.GLOBAL)
@instruction("REDG", unit=Unit.GLOBAL, since=90)
def reduction(op: Operation) -> None:
    """Update memory in one step, as `ATOM` does, with no result."""
    op.allow(*CACHING, *ORDERING)
    _update_memory(op, address(op, 0, _SPACES[op.opcode]), 1)


@instruction("UREDGR", unit=Unit.UNIFORM, since=100)
def reduce_and_release(op: Operation) -> None:
    """Update global memory once for the warp, after this thread's earlier accesses can be seen."""
    op.allow(*CACHING, *ORDERING)
    op.effects.append(Fence(wide=True))
    op.guard &= op.leader
    _update_memory(op, address(op, 0, Space.GLOBAL), 1)


@instruction("LDSLK", unit=Unit.SHARED, until=50)
@instruction("LDLK", unit=Unit.GLOBAL, until=50)
def load_and_lock(op: Operation) -> None:
    """Try to lock a place in shared memory, and load it. Of the lanes that want one place, the lowest gets it.

    Before Maxwell a shared atomic is a loop of this, an operation, and a store that unlocks.
    """
    space = Space.SHARED if op.opcode == "LDSLK" else Space.GENERIC
    _, count = width(op)
    place = address(op, 2, space)
    rivals = warp.matching(place[0]) & warp.ballot(op.executing)
    op.write_words(1, load(op, replace(access(op, space, place, 4 * count), volatile=True)))
    op.write(0, rivals & (1 << warp.LANE) - 1 == 0)


@instruction("STSUL", "STSCUL", unit=Unit.SHARED, until=50)
@instruction("STUL", "STCUL", unit=Unit.GLOBAL, until=50)
def store_and_unlock(op: Operation) -> None:
    """Store to a place that this lane has locked, and unlock it. Kepler's predicate says that the lock was kept."""
    space = Space.SHARED if op.opcode.startswith("STS") else Space.GENERIC
    _, count = width(op)
    for slot in op.take_predicates(0, most=1):
        op.write(slot, TRUE)
    store(op, replace(access(op, space, address(op, 0, space), 4 * count), volatile=True), op.read_words(1, count))
