"""Choose the instructions on which a kernel's idioms and constant reads can depend.

The default sections of `explain` need no other values, and most of a large kernel is floating-point arithmetic and
memory accesses.
"""

from warplens.analysis.facts import Facts
from warplens.analysis.solver import join_bits, solve_backward
from warplens.ir.effects import Call, Semantics, Space, Write
from warplens.ir.nodes import walk
from warplens.isa import Unit

_DIVIDING = (Unit.DIVISION_CHECK, Unit.TRANSCENDENTAL)


def _is_integer_work(meaning: Semantics) -> bool:
    """Whether an instruction only computes with integers, transfers control or loads a constant."""
    if any(effect.access.space is not Space.CONSTANT for effect in meaning.accesses):
        return False
    if any(isinstance(effect, Call) for effect in meaning.effects):
        return False
    values = [effect.value for effect in meaning.effects if isinstance(effect, Write)]
    return not any(node.type.floating for node in walk(values))


def integer_slice(facts: Facts) -> set[int]:
    """Return the indices of the integer instructions, those that may start a division, and all that they depend on."""
    graph = facts.graph
    meanings = {id(meaning): meaning for meaning in facts.semantics.values()}
    integer = {key for key, meaning in meanings.items() if _is_integer_work(meaning)}
    found = {block.end - 1 for block in graph.blocks} | set(facts.refusals)
    for index, meaning in facts.semantics.items():
        if id(meaning) in integer or meaning.carries_in or facts.units[index] in _DIVIDING:
            found.add(index)

    def needed_before(node: int, needed: int) -> int:
        for index in reversed(graph.blocks[node].indices):
            usage = facts.usages[index]
            if index in found or usage.writes & needed:
                found.add(index)
                needed = (needed if usage.guard else needed & ~usage.writes) | usage.reads
        return needed

    # A function's copies for different calls share their instructions, so one copy can add to what another needs.
    size = 0
    while size != len(found):
        size = len(found)
        solve_backward([graph.successors(node) for node in range(len(graph.blocks))], 0, needed_before, join_bits)
    # Accesses show which words are halves of 64-bit values. For that, their other operands need not be known.
    for index, meaning in facts.semantics.items():
        if any(effect.access.space is not Space.SHARED for effect in meaning.accesses):
            found.add(index)
    return found
