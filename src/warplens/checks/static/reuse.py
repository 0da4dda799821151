"""The check for operands that `.reuse` keeps past a write to their register.

Each of an instruction's three source slots has a cached value for even registers and one for odd registers. A write to
the register does not update the cache. An entry lasts until another register of its bank is read in that slot, or the
warp yields. This behaviour was recorded on an H100.
"""

from collections.abc import Iterator
from typing import NamedTuple

from warplens.analysis.dataflow.liveness import BIT
from warplens.analysis.facts import Facts
from warplens.checks.static.hazards import Problem, brief
from warplens.encoding.decoder import decode
from warplens.encoding.encoder import encode
from warplens.encoding.patterns import ReusableSource
from warplens.encoding.table import EncodingTable, table_of
from warplens.program.instruction import Instruction
from warplens.program.operands import Register

KIND = "stale-reuse"


class _Kept(NamedTuple):
    """An entry of the reuse cache: its register, the instruction that cached it, and any later writer."""

    register: Register
    keeper: int
    writer: int | None = None


def stale_keepers(facts: Facts) -> set[int]:
    """Return the instructions whose `.reuse` flags cause a stale read."""
    return {problem.related[0] for problem in stale_operands(facts)}


def stale_operands(facts: Facts) -> Iterator[Problem]:
    """Yield each read of a cached operand whose register has been overwritten, within a basic block."""
    if table := table_of(facts.code.arch):
        for block in facts.flow.blocks:
            yield from _in_block(facts, block.indices, table)


def _in_block(facts: Facts, indices: range, table: EncodingTable) -> Iterator[Problem]:
    """Simulate the reuse cache over one basic block, and yield its stale reads."""
    kept: dict[tuple[int, int], _Kept] = {}
    for index in indices:
        instruction = facts.code.instructions[index]
        if not (kept or instruction.reuse):
            continue
        meaning = facts.semantics.get(index)
        wide = {first for first, _ in meaning.tuples} if meaning else set()
        sources = _sources(instruction, table)
        if sources is None:
            kept.clear()
            continue
        for place, number, is_kept in sources:
            # A pair's upper word evicts the other bank's entry, as compiled code assumes.
            if Register("R", number) in wide:
                kept.pop((place, 1 - number % 2), None)
            old = kept.pop((place, number % 2), None)
            if old and old.register.number == number and old.writer is not None:
                yield _problem(facts, index, old.register, old.keeper, old.writer)
            if is_kept:
                kept[place, number % 2] = _Kept(Register("R", number), index)
        # A wait may let another warp issue, as a yield does, but that is not certain, so only a yield clears the cache.
        if instruction.control is None or instruction.control.yields or not facts.usages[index].modelled:
            kept.clear()
        for key, each in kept.items():
            if BIT[each.register] & facts.usages[index].writes:
                kept[key] = each._replace(writer=index)


def _sources(instruction: Instruction, table: EncodingTable) -> list[ReusableSource] | None:
    """Return an instruction's sources with their slots and reuse flags, or None if the tables lack its form."""
    if instruction.encoding is None:
        found = encode(instruction.text, instruction.address, table)
        return found.pattern.sources(found.word) if found else None
    decoded = decode(instruction.encoding, instruction.address, table)
    return decoded.pattern.sources(decoded.word) if decoded else None


def _problem(facts: Facts, index: int, register: Register, keeper: int, writer: int) -> Problem:
    first, second = (brief(facts.code.instructions[each]) for each in (keeper, writer))
    message = f"{register} may be read as {first} kept it for reuse, though {second} has overwritten it"
    return Problem(KIND, index, message, f"take `.reuse` off {register} in {first}", (keeper, writer))
