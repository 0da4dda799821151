"""Recognise a bad address whose offset was computed in 32 bits, and wrapped around."""

from collections.abc import Iterator
from typing import NamedTuple

from warplens.analysis.facts import Facts
from warplens.analysis.origins import Definition, Origins
from warplens.ir import ops, warp
from warplens.ir.effects import Load, Space, Write
from warplens.ir.evaluator import evaluate
from warplens.ir.nodes import Node, walk
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Buffer

_RANGE = 1 << 32
_NEAR = 1 << 20
_ELEMENT_SIZES = (1, 2, 4, 8, 16)
_PERHAPS = "; the offset may have wrapped at 32 bits, as that of a signed index does when it overflows"


def wrap_note(offset: int, room: int, size: int) -> str:
    """Return the end of a message about an access of `size` bytes if its offset has wrapped, and otherwise "".

    The offset is from a pointer that has `room` bytes after it.
    """
    scale, short = divmod(offset + _NEAR, _RANGE)
    if 0 < scale < _NEAR and short < _NEAR:
        meant = short - _NEAR
        return f"; the offset has wrapped at 32 bits: an unsigned index went below zero, and {meant:,} bytes were meant"
    for scale in (size, *_ELEMENT_SIZES):
        if -scale * _RANGE // 2 <= offset < 0 and offset + scale * _RANGE < room:
            meant = offset + scale * _RANGE
            return f"; the offset has wrapped at 32 bits: a signed index overflowed, and {meant:,} bytes were meant"
    if -size * _RANGE // 2 <= offset <= -size * _RANGE // 8:
        return _PERHAPS
    return ""


class WrappedAccess(NamedTuple):
    """The buffer that an access with a wrapped offset was meant for, and the `wrap_note` about it."""

    buffer: Buffer
    note: str


def wrapped_access(launch: Launch, pc: int, address: int, size: int) -> WrappedAccess | None:
    """Explain a bad global address by a wrapped offset, if that is what it is.

    Such an address is gigabytes from its buffer, and may be next to another. So the instruction's address is traced
    back to a parameter. If that fails, the address must be near no buffer, and surely fit only one.
    """

    def explained(pointer: int, buffer: Buffer) -> WrappedAccess:
        return WrappedAccess(buffer, wrap_note(address - pointer, buffer.address + buffer.size - pointer, size))

    by_parameter = {place: explained(pointer, buffer) for place, pointer, buffer in _pointers(launch)}
    if any(each.note for each in by_parameter.values()) and (
        places := _parameters_behind(launch, pc, set(by_parameter))
    ):
        candidates = [by_parameter[place] for place in places]
    else:
        nearest = launch.space.nearest(address)
        if nearest and -_NEAR < nearest[1] < nearest[0].size + _NEAR:
            return None
        buffers = (buffer for buffer in launch.space.buffers if buffer.size and abs(address) >= _NEAR)
        untraced = (explained(buffer.address, buffer) for buffer in buffers)
        candidates = [each for each in untraced if each.note not in ("", _PERHAPS)]
    is_one = len({(each.buffer.address, each.note) for each in candidates}) == 1
    return candidates[0] if is_one and candidates[0].note else None


def _pointers(launch: Launch) -> Iterator[tuple[int, int, Buffer]]:
    """Yield the place in constant bank 0, the value and the buffer of each pointer among the parameters' bytes."""
    base = launch.kernel.parameter_base
    buffers = launch.space.buffers
    for place in range(base + -base % 8, base + len(launch.parameters) - 7, 8):
        pointer = int.from_bytes(launch.banks[0][place : place + 8].tobytes(), "little")
        holders = (buffer for buffer in buffers if 0 <= pointer - buffer.address < buffer.size)
        if buffer := next(holders, None):
            yield place, pointer, buffer


def _parameters_behind(launch: Launch, pc: int, places: set[int]) -> frozenset[int]:
    """Return the places of the pointers that an instruction's global address is derived from, if those are known."""
    facts = Facts(launch.kernel.code)
    index = facts.code.index_at.get(launch.executable.instructions[pc].address, -1)
    accesses = facts.semantics[index].accesses if index in facts.semantics else []
    addresses = [each.access.low for each in accesses if each.access.space in (Space.GLOBAL, Space.GENERIC)]
    if len(addresses) != 1:
        return frozenset()
    leaves = {warp.constant_word(0, place).node: place for place in places}
    loaded = {definition: place for definition, place in _loads_of_parameters(facts) if place in places}
    return Origins(facts, leaves, loaded).of(index, addresses[0])


def _loads_of_parameters(facts: Facts) -> Iterator[tuple[Definition, int]]:
    """Yield each load from constant bank 0 that a debug build makes with a constant in a register, and its place."""
    for index, meaning in facts.semantics.items():
        for load in meaning.accesses:
            if isinstance(load, Load) and load.access.space is Space.CONSTANT and load.access.high.detail == 0:
                writes = (each for each in meaning.effects if isinstance(each, Write) and each.value is load.results[0])
                if (place := _constant_value(facts, index, load.access.low)) is not None:
                    yield from ((Definition(index, each.register), place) for each in writes)


def _constant_value(facts: Facts, index: int, root: Node) -> int | None:
    """Evaluate an expression whose registers the previous instruction has set to constants, or else return None."""
    before = facts.semantics[index - 1].effects if index - 1 in facts.semantics else ()
    known = {e.register: e.value.detail for e in before if isinstance(e, Write) and e.value.op is ops.CONSTANT}
    leaves = {node: known.get(node.detail) for node in walk([root]) if node.op.is_leaf and node.op is not ops.CONSTANT}
    values = {node: value for node, value in leaves.items() if value is not None}
    return evaluate(root, values)[0] if len(values) == len(leaves) else None
