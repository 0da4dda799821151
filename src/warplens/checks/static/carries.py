"""Find carries that are read but not set, in SASS and in PTX, and chains that the compiler has broken up."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from warplens.analysis.dataflow.producers import NOTHING
from warplens.analysis.facts import Facts
from warplens.analysis.solver import reachable
from warplens.checks.static.hazards import Problem
from warplens.program.source import Frames
from warplens.readers import ptx_functions
from warplens.readers.ptx_functions import PtxFunction, PtxStatement

REMEDY = (
    "keep a whole carry chain in one asm statement: the compiler sees no link between two, so it may drop or move the "
    "one that sets the carry"
)
MOVED_REMEDY = "write `asm volatile` for every statement of the chain, or keep the whole chain in one statement"
_READS_CARRY = re.compile(r"(?:addc|subc|madc)\.")


class PtxProblem(NamedTuple):
    """A problem that was found in the PTX, and so has source lines but no instruction yet."""

    message: str
    remedy: str
    frames: Frames


def lost_in_sass(facts: Facts) -> Iterator[Problem]:
    """Yield each instruction that reads a carry which some path has not set."""
    for index, meaning in facts.semantics.items():
        for register in dict.fromkeys(meaning.carries_in):
            sources = facts.carry_producers.of.get(index, {}).get(register, frozenset())
            if NOTHING in sources:
                others = tuple(sorted(source for source in sources if source >= 0))
                which = "some path here never set" if others else "nothing set"
                yield Problem("lost-carry", index, f"this takes a carry from {register}, which {which}", REMEDY, others)


def lost_in_ptx(ptx: str, kernel: str) -> Iterator[PtxProblem]:
    """Yield each PTX statement of a kernel, or of a function that it calls, whose carry some path does not set.

    The machine code may hide this, if the predicate that holds the carry happens to be written for another reason.
    """
    for function in _functions_with_carries(ptx, kernel):
        for position in _readers_after(function, 0, from_entry=True):
            reader = function.statements[position]
            message = f"in the PTX, `{reader}` takes a carry that some path never set"
            yield PtxProblem(message, REMEDY, _frames(ptx, reader))


def moved_in_ptx(ptx: str, kernel: str) -> Iterator[PtxProblem]:
    """Yield the pairs of `asm` statements that the compiler has separated, so that the second takes another carry."""
    for function in _functions_with_carries(ptx, kernel):
        for setter, reader, other in _broken_chains(function):
            message = _parted(reader, _with_lines(ptx, setter), _with_lines(ptx, other))
            yield PtxProblem(message, MOVED_REMEDY, _frames(ptx, reader if _has_line(reader) else setter))


def changed_in_ptx(ptx: str, kernel: str, read_volatile_ptx: Callable[[], str]) -> Iterator[PtxProblem]:
    """Yield each `asm` statement that takes another carry than it does when all such statements are volatile.

    That finds a setter which the compiler has dropped, and needs no order among the statements' lines and columns. A
    setter of the same operands gives the same carry, so the compiler may merge the two.
    """
    links = [(setter, reader) for setter, reader in _links(ptx, kernel) if reader.asm and setter.asm != reader.asm]
    written = read_volatile_ptx() if links else ""
    intended = defaultdict(list)
    operands = defaultdict(set)
    for setter, reader in _links(written, kernel):
        intended[_identity(written, reader)].append(setter)
    for function in _functions_with_carries(written, kernel):
        for setter in (each for each in function.statements if ".cc" in each.opcode):
            operands[_identity(written, setter)].add(_inputs(setter))
    problems: dict[object, PtxProblem] = {}
    for setter, reader in (link for link in links if all(map(_has_line, link))):
        expected = intended[_identity(ptx, reader)]
        taken = operands[_identity(ptx, setter)]
        if expected and taken and not any(_inputs(each) in taken for each in expected):
            message = _parted(reader, _with_lines(written, expected[0]), _with_lines(ptx, setter))
            problems.setdefault(reader.places, PtxProblem(message, MOVED_REMEDY, _frames(ptx, reader)))
    return iter(problems.values())


def _parted(reader: PtxStatement, intended: str, taken: str) -> str:
    return f"in the PTX, the compiler has parted `{reader}` from {intended}, and it takes the carry of {taken} instead"


def _links(ptx: str, kernel: str) -> Iterator[tuple[PtxStatement, PtxStatement]]:
    """Yield each statement that sets a carry with each statement that can read it."""
    for function in _functions_with_carries(ptx, kernel):
        for position, setter in enumerate(function.statements):
            if ".cc" in setter.opcode:
                yield from ((setter, function.statements[each]) for each in _readers_after(function, position))


def _identity(ptx: str, statement: PtxStatement) -> object:
    """Return what identifies a statement in every build of its source."""
    return statement.opcode, _frames(ptx, statement), tuple(place.column for place in statement.places)


def _inputs(setter: PtxStatement) -> tuple[str, ...]:
    return setter.opcode, *ptx_functions.words(setter.operands)[1:]


def _functions_with_carries(ptx: str, kernel: str) -> list[PtxFunction]:
    """Return the kernel and the functions that it calls, or nothing if the PTX never reads a carry."""
    return list(ptx_functions.module(ptx).reached_from(kernel)) if _READS_CARRY.search(ptx) else []


def _frames(ptx: str, statement: PtxStatement) -> Frames:
    return tuple(map(ptx_functions.module(ptx).source, reversed(statement.places)))


def _with_lines(ptx: str, statement: PtxStatement) -> str:
    """Quote a statement with its line and its caller's, since carry statements are mostly in one-line functions."""
    lines = " from ".join(map(str, _frames(ptx, statement)[:2]))
    return f"`{statement}` ({lines})" if _has_line(statement) else f"`{statement}`"


def _has_line(statement: PtxStatement) -> bool:
    """Whether a statement has a source line. The compiler gives line 0 to what it hoists out of a loop or a branch."""
    return bool(statement.places) and all(place.line for place in statement.places)


def _readers_after(function: PtxFunction, start: int, from_entry: bool = False) -> list[int]:
    """Return the statements that can read the carry as it is after `start`, or on entry, in the order of discovery.

    Each path is followed until it sets the carry. A guarded statement sets it only for those under the same guard.
    """
    readers: dict[int, None] = {}

    def follow(place: tuple[int, str]) -> list[tuple[int, str]]:
        position, set_under = place
        guard, opcode, *_ = function.statements[position]
        if _READS_CARRY.match(opcode) and not (guard and guard == set_under):
            readers[position] = None
        if ".cc" in opcode:
            is_other_side = set_under and guard != set_under and guard.lstrip("@!") == set_under.lstrip("@!")
            if not guard or is_other_side:
                return []
            set_under = guard
        return [(following, set_under) for following in function.successors(position)]

    if function.statements:
        reachable([(position, "") for position in ([start] if from_entry else function.successors(start))], follow)
    return list(readers)


def _broken_chains(function: PtxFunction) -> Iterator[tuple[PtxStatement, PtxStatement, PtxStatement]]:
    """Yield each broken chain: the statement that sets a carry, its intended reader, and the setter that it reads
    instead.
    """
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
        hoisted = [source for source in sources if not _has_line(statements[source])]
        in_loop = [source for source in sources if source > position]
        if not _has_line(reader):  # The reader has been hoisted, perhaps together with its own setter.
            is_with_setter = hoisted and readers[sources[0]][0] == position
            intended = [] if is_with_setter or len(sources) > 1 else [i for i in unread if i > position]
        else:  # The reader has been sunk if the statement before it in the source sets a carry that nothing reads.
            intended = [i for i in unread if statements[i].places == written_before.get(reader.places)]
        if intended:
            yield statements[intended[0]], reader, statements[sources[0]]
        elif hoisted and in_loop and _has_line(reader):  # The reader's setter has been hoisted out of their loop.
            yield statements[hoisted[0]], reader, statements[in_loop[-1]]
