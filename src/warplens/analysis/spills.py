"""Find what a kernel keeps outside its registers: the compiler's spills, and the source's local arrays."""

from collections.abc import Iterable
from dataclasses import dataclass

from warplens.analysis.facts import Facts
from warplens.ir import ops
from warplens.ir.effects import Access, Load, Semantics, Space, Store, Write
from warplens.ir.nodes import register_leaf, walk
from warplens.isa import Trait
from warplens.program.operands import STACK_POINTER

_STACK = register_leaf(STACK_POINTER)


@dataclass(frozen=True)
class Spills:
    """The addresses of `P2R` and `R2P`, of the stores and loads of spills, and of the accesses to local arrays.

    The accesses in `unclear` may be to either a spill or an array.
    """

    predicate_saves: tuple[int, ...]
    predicate_restores: tuple[int, ...]
    stores: tuple[int, ...]
    loads: tuple[int, ...]
    arrays: tuple[int, ...]
    unclear: tuple[int, ...]


def _words(access: Access) -> set[int]:
    """Return the stack offsets of the words that an access touches. The set is empty unless they are constant."""
    address = access.low
    is_offset = address.op is ops.ADD and address.args[1].op is ops.CONSTANT
    base, offset = (address.args[0], address.args[1].detail) if is_offset else (address, 0)
    return set(range(offset & ~3, offset + access.size, 4)) if base is _STACK else set()


def _takes_stack_address(meaning: Semantics) -> bool:
    """Whether an instruction computes another register from the stack pointer."""
    writes = (e for e in meaning.effects if isinstance(e, Write) and e.register.file != "P")
    return any(write.register != STACK_POINTER and _STACK in walk([write.value]) for write in writes)


def spills(facts: Facts, are_marked: bool) -> Spills:
    """Classify a kernel's accesses to local memory. `are_marked` says that its compiler marks spills, as newer ones do.

    Without marks, a spill is a value that is stored and reloaded at one fixed offset. An array's element can look the
    same, but only in a kernel that takes a stack address in order to index the array.
    """
    instructions = facts.code.instructions
    local = {i: e for i, m in facts.semantics.items() for e in m.accesses if e.access.space is Space.LOCAL}
    stored, loaded = (
        {word for effect in local.values() if isinstance(effect, kind) for word in _words(effect.access)}
        for kind in (Store, Load)
    )
    fixed = {index for index, effect in local.items() if _words(effect.access)}
    unclear: set[int] = set()
    if are_marked or any(instruction.spill for instruction in instructions):
        spilled = {index for index in local if instructions[index].spill}
    elif any(map(_takes_stack_address, facts.semantics.values())):
        spilled = set()
        unclear = {index for index in fixed if _words(local[index].access) <= stored & loaded}
    else:
        spilled = fixed

    def at(indices: Iterable[int]) -> tuple[int, ...]:
        return tuple(instructions[index].address for index in sorted(indices))

    def having(trait: Trait) -> tuple[int, ...]:
        return at(index for index, traits in enumerate(facts.traits) if trait in traits)

    return Spills(
        having(Trait.SAVES_PREDICATES),
        having(Trait.RESTORES_PREDICATES),
        at(index for index in spilled if isinstance(local[index], Store)),
        at(index for index in spilled if isinstance(local[index], Load)),
        at(local.keys() - spilled - unclear),
        at(unclear),
    )
