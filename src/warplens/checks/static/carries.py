"""Carries that are read without having been set, in SASS and in PTX, and those that the compiler has mixed up."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from warplens.analysis.dataflow.producers import NOTHING
from warplens.analysis.facts import Facts
from warplens.checks.static.hazards import Problem
from warplens.program.source import Frames
from warplens.readers import ptx_functions
from warplens.readers.ptx_functions import Function, Statement

REMEDY = (
    "keep a whole carry chain in one asm statement: the compiler sees no link between two, so it may drop or move the "
    "one that sets the carry"
)
MOVED_REMEDY = "write `asm volatile` for every statement of the chain, or keep the whole chain in one statement"
_READS_CARRY = re.compile(r"(?:addc|subc|madc)\.")


class PtxProblem(NamedTuple):
    message: str
    remedy: str
    frames: Frames


def lost_in_sass(facts: Facts) -> Iterator[Problem]:
    for index, meaning in facts.semantics.items():
        for register in dict.fromkeys(meaning.carries_in):
            sources = facts.carry_producers.of.get(index, {}).get(register, frozenset())
            if NOTHING in sources:
                others = tuple(sorted(source for source in sources if source >= 0))
                which = "some path here never set" if others else "nothing set"
                yield Problem("lost-carry", index, f"this takes a carry from {register}, which {which}", REMEDY, others)


def lost_in_ptx(ptx: str, kernel: str) -> Iterator[PtxProblem]:
    """Each PTX instruction of a kernel, or of a function that it calls, whose carry some path does not set.

    The machine code may hide this, if the predicate that gets the carry happens to be written for another reason.
    """
    for function in _functions_with_carries(ptx, kernel):
        for position in _readers_after(function, 0, from_entry=True):
            reader = function.statements[position]
            message = f"in the PTX, `{reader}` takes a carry that some path never set"
            yield PtxProblem(message, REMEDY, _frames(ptx, reader))


def moved_in_ptx(ptx: str, kernel: str) -> Iterator[PtxProblem]:
    """Pairs of `asm` statements that the compiler has parted, so that the second takes another statement's carry."""
    for function in _functions_with_carries(ptx, kernel):
        for setter, reader, other in _parted(function):
            message = (
                f"in the PTX, the compiler has parted `{reader}` from {_with_lines(ptx, setter)}, "
                f"and it takes the carry of {_with_lines(ptx, other)} instead"
            )
            yield PtxProblem(message, MOVED_REMEDY, _frames(ptx, reader if _has_line(reader) else setter))


def _functions_with_carries(ptx: str, kernel: str) -> list[Function]:
    return list(ptx_functions.module(ptx).reached_from(kernel)) if _READS_CARRY.search(ptx) else []


def _frames(ptx: str, statement: Statement) -> Frames:
    return tuple(map(ptx_functions.module(ptx).source, reversed(statement.places)))


def _with_lines(ptx: str, statement: Statement) -> str:
    """Such statements are mostly in functions of one line, so the caller matters too."""
    lines = " from ".join(map(str, _frames(ptx, statement)[:2]))
    return f"`{statement}` ({lines})" if _has_line(statement) else f"`{statement}`"


def _has_line(statement: Statement) -> bool:
    """The compiler gives line 0 to what it lifts out of a loop or a branch."""
    return bool(statement.places) and all(place.line for place in statement.places)


def _readers_after(function: Function, start: int, from_entry: bool = False) -> Iterator[int]:
    """Follow every path until it sets the carry. A guarded instruction sets it for those under the same guard."""
    waiting = [(start, "")] if from_entry else [(position, "") for position in function.successors(start)]
    seen = set()
    reported = set()
    while waiting and function.statements:
        position, set_under = place = waiting.pop()
        if place in seen:
            continue
        seen.add(place)
        guard, opcode, *_ = function.statements[position]
        if _READS_CARRY.match(opcode) and not (guard and guard == set_under) and position not in reported:
            reported.add(position)
            yield position
        if ".cc" in opcode:
            is_other_side = set_under and guard != set_under and guard.lstrip("@!") == set_under.lstrip("@!")
            if not guard or is_other_side:
                continue
            set_under = guard
        waiting += [(following, set_under) for following in function.successors(position)]


def _parted(function: Function) -> Iterator[tuple[Statement, Statement, Statement]]:
    """A statement that sets a carry, the one that was to read it, and the one whose carry that gets."""
    statements = function.statements
    readers = {i: list(_readers_after(function, i)) for i, each in enumerate(statements) if ".cc" in each.opcode}
    setters: dict[int, list[int]] = {}
    for setter, reached in readers.items():
        for position in reached:
            setters.setdefault(position, []).append(setter)
    used = {statements[i].places for i, reached in readers.items() if reached}
    unread = [i for i in readers if statements[i].asm and _has_line(statements[i]) and statements[i].places not in used]
    places = sorted({statements[i].places for i in {*readers, *setters} if _has_line(statements[i])})
    written_before = {later: earlier for earlier, later in itertools.pairwise(places)}

    for position, sources in sorted(setters.items()):
        reader = statements[position]
        if not (reader.asm and reader.places) or any(statements[source].asm == reader.asm for source in sources):
            continue
        lifted = [source for source in sources if not _has_line(statements[source])]
        in_loop = [source for source in sources if source > position]
        if not _has_line(reader):  # It has been lifted, perhaps together with its own setter.
            is_with_setter = lifted and readers[sources[0]][0] == position
            meant = [] if is_with_setter or len(sources) > 1 else [i for i in unread if i > position]
        else:  # It has been sunk, if what is written just before it sets a carry for nothing.
            meant = [i for i in unread if statements[i].places == written_before.get(reader.places)]
        if meant:
            yield statements[meant[0]], reader, statements[sources[0]]
        elif lifted and in_loop and _has_line(reader):  # Its setter has been lifted out of their loop.
            yield statements[lifted[0]], reader, statements[in_loop[-1]]
