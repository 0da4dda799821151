"""Which `__shared__` variable each access is meant for.

Machine code does not show that, so it comes from the PTX that a build with line information keeps.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from warplens.readers import names, ptx_functions
from warplens.readers.ptx_functions import Function, Statement

_DECLARATION = re.compile(
    r"(\.extern\s+)?\.shared\s+(?:\.align\s+(\d{1,9})\s+)?\.[busf](\d{1,3})\s+([\w$]+)((?:\[\d{0,9}\])*)\s*;"
)
_ACCESSES = ("ld", "st", "atom", "red", "ldmatrix", "stmatrix")
_ARITHMETIC = ("mov", "selp", "add", "sub", "mad", "cvt", "cvta", "or", "xor", "and")
_ANYWHERE = "?"


class Variable(NamedTuple):
    name: str
    alignment: int
    size: int
    symbol: str = ""


_DYNAMIC = Variable("the dynamic shared memory", 1, 0)


def meant_by(kernel: str, ptx: str, statements: Mapping[int, Statement]) -> dict[int, frozenset[Variable]]:
    """The variables that each access may be for, given the statement that it comes from. One alone needs no check."""
    module = ptx_functions.module(ptx)
    own = next(module.reached_from(kernel), Function([], {}))
    named = {word for each in own.statements for word in ptx_functions.words(each.operands)}
    declared = [*_DECLARATION.findall(module.text), *_DECLARATION.findall(";".join([*map(str, own.statements), ""]))]
    variables: dict[str, Variable] = {}  # The kernel's own declarations come last, and so hide those of other kernels.
    for is_dynamic, alignment, bits, symbol, lengths in (each for each in declared if each[3] in named):
        element = max(int(bits) // 8, 1)
        size = element * math.prod(map(int, re.findall(r"\d+", lengths)))
        own_variable = Variable(_plain_name(symbol, named), int(alignment or 0) or element, size, symbol)
        variables[symbol] = _DYNAMIC if is_dynamic else own_variable
    if len(set(variables.values())) < 2:
        return {}
    targets = _targets(own, variables)
    merged = _merged(own, targets, set(statements.values()))
    return {
        index: frozenset(variables[symbol] for symbol in targets[statement] | merged[statement.name])
        for index, statement in statements.items()
        if statement in targets
    }


def _plain_name(symbol: str, others: Iterable[str]) -> str:
    """Two templates' variables may have one name."""

    def plain(each: str) -> str:
        return names.demangle(each).rpartition("::")[2]

    is_shared = any(other != symbol and plain(other) == plain(symbol) for other in others if other.startswith("_Z"))
    return f"`{names.demangle(symbol) if is_shared else plain(symbol)}`"


def _targets(function: Function, variables: Mapping[str, Variable]) -> dict[Statement, set[str]]:
    """The variables that each access's address may be made from, wherever in the function that was."""
    origins: dict[str, set[str]] = defaultdict(set, {symbol: {symbol} for symbol in variables})
    steps = list(_steps(function))
    for minds_others in (False, True):
        is_changing = True
        while is_changing:
            is_changing = False
            for name, target, sources in steps:
                found = _origins(name, sources, origins)
                if minds_others and origins[target] and _may_be_other(name, sources, origins):
                    found.add(_ANYWHERE)
                is_changing |= not found <= origins[target]
                origins[target] |= found
    targets = {}
    for statement in (each for each in function.statements if each.name in _ACCESSES):
        address = ptx_functions.words(statement.operands.partition("[")[2])[:1]
        if address and origins[address[0]] and _ANYWHERE not in origins[address[0]]:
            targets[statement] = origins[address[0]]
    return targets


def _steps(function: Function) -> Iterator[tuple[str, str, list[str]]]:
    """The opcode, the target and the sources of each statement. A debug build declares `%tmp` anew for each use."""
    declared = 0
    for statement in function.statements:
        words = ptx_functions.words(statement.operands.partition("[")[0])
        declared += statement.opcode == ".reg"
        if statement.name and statement.name != "st" and words:
            target, *sources = (f"{word}.{declared}" if word == "%tmp" else word for word in words)
            yield statement.name, target, sources


def _origins(name: str, sources: list[str], origins: Mapping[str, set[str]]) -> set[str]:
    """A difference of pointers can lead from one variable to another."""
    found = {symbol for source in sources for symbol in origins[source]}
    is_lost = name not in _ARITHMETIC or name == "sub" and len(sources) > 1 and origins[sources[1]]
    return {_ANYWHERE} if found and is_lost else found


def _may_be_other(name: str, sources: list[str], origins: Mapping[str, set[str]]) -> bool:
    """Whether a statement may give a register an address that is made from no variable."""
    unknown = [source for source in sources[:2] if source.startswith("%") and not origins[source]]
    if name in ("mov", "selp"):
        return bool(unknown)
    return not any(origins[source] for source in sources)


def _merged(function: Function, targets: Mapping[Statement, set[str]], kept: set[Statement]) -> dict[str, set[str]]:
    """By opcode, the variables of accesses that have left no instruction of their own in their basic block.

    The assembler has merged those with the like accesses of another path, which then serve both.
    """
    starts = {position for positions in function.labels.values() for position in positions}
    groups = defaultdict(list)
    block = 0
    for position, statement in enumerate(function.statements):
        block += position in starts or statement.name == "bra"
        for symbol in targets.get(statement, ()):
            groups[block, statement.guard, statement.name, symbol].append(statement)
    merged = defaultdict(set)
    for (_, _, name, symbol), statements in groups.items():
        if kept.isdisjoint(statements):
            merged[name].add(symbol)
    return merged
