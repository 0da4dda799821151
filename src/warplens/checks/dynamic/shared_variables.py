"""Find which `__shared__` variable each access is intended for.

Machine code does not show that, so it comes from the PTX that a build with line information keeps.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from warplens.analysis.solver import reachable
from warplens.readers import names, ptx_functions
from warplens.readers.ptx_functions import PtxFunction, PtxStatement

_DECLARATION = re.compile(
    r"(\.extern\s+)?\.shared\s+(?:\.align\s+(\d{1,9})\s+)?\.[busf](\d{1,3})\s+([\w$]+)((?:\[\d{0,9}\])*)\s*;"
)
_ACCESSES = ("ld", "st", "atom", "red", "ldmatrix", "stmatrix")
_ARITHMETIC = ("mov", "selp", "add", "sub", "mad", "cvt", "cvta", "or", "xor", "and")


class SharedVariable(NamedTuple):
    """A shared variable. `name` is as messages print it, and the `size` of dynamic shared memory is 0."""

    name: str
    alignment: int
    size: int
    symbol: str = ""


_DYNAMIC = SharedVariable("the dynamic shared memory", 1, 0)


def intended_variables(
    kernel: str, ptx: str, statements: Mapping[int, PtxStatement]
) -> dict[int, frozenset[SharedVariable]]:
    """Return the variables that each access may be intended for, given the PTX statement that it comes from.

    A kernel with only one shared variable needs no such check, and gets an empty result.
    """
    module = ptx_functions.module(ptx)
    own = next(module.reached_from(kernel), PtxFunction([], {}))
    named = {word for each in own.statements for word in ptx_functions.words(each.operands)}
    declared = [*_DECLARATION.findall(module.text), *_DECLARATION.findall(";".join([*map(str, own.statements), ""]))]
    variables: dict[
        str, SharedVariable
    ] = {}  # The kernel's own declarations come last, and so hide those of other kernels.
    for is_dynamic, alignment, bits, symbol, lengths in (each for each in declared if each[3] in named):
        element = max(int(bits) // 8, 1)
        size = element * math.prod(map(int, re.findall(r"\d+", lengths)))
        own_variable = SharedVariable(_plain_name(symbol, named), int(alignment or 0) or element, size, symbol)
        variables[symbol] = _DYNAMIC if is_dynamic else own_variable
    if len(set(variables.values())) < 2:
        return {}
    intended = intended_symbols(own, variables, statements)
    return {index: frozenset(variables[symbol] for symbol in symbols) for index, symbols in intended.items()}


def intended_symbols(
    function: PtxFunction, symbols: Iterable[str], statements: Mapping[int, PtxStatement]
) -> dict[int, set[str]]:
    """Return which of some symbols each access may be intended for. An access is left out if that is not known."""
    targets = _targets(function, symbols)
    merged = _merged(function, targets, set(statements.values()))
    return {index: targets[each] | merged[each.name] for index, each in statements.items() if each in targets}


def _plain_name(symbol: str, others: Iterable[str]) -> str:
    """Return a variable's name for messages. It stays qualified if another has the same name, as in two templates."""

    def plain(each: str) -> str:
        return names.demangle(each).rpartition("::")[2]

    is_shared = any(other != symbol and plain(other) == plain(symbol) for other in others if other.startswith("_Z"))
    return f"`{names.demangle(symbol) if is_shared else plain(symbol)}`"


def _targets(function: PtxFunction, variables: Iterable[str]) -> dict[PtxStatement, set[str]]:
    """Return the variables from which each access's address may be derived, ignoring the order of statements.

    An access is left out if its address may also come from elsewhere.
    """
    assignments = list(_assignments(function))
    flows_to: dict[str, list[str]] = defaultdict(list)
    for _, target, sources in assignments:
        for source in sources:
            flows_to[source].append(target)
    origins: dict[str, set[str]] = defaultdict(set)
    for symbol in variables:
        for register in reachable([symbol], flows_to.__getitem__):
            origins[register].add(symbol)
    mixed = (target for name, target, sources in assignments if origins[target] and _is_opaque(name, sources, origins))
    unknown = reachable(mixed, flows_to.__getitem__)
    targets = {}
    for statement in (each for each in function.statements if each.name in _ACCESSES):
        address = ptx_functions.words(statement.operands.partition("[")[2])[:1]
        if address and origins[address[0]] and address[0] not in unknown:
            targets[statement] = origins[address[0]]
    return targets


def _assignments(function: PtxFunction) -> Iterator[tuple[str, str, list[str]]]:
    """Yield each statement's opcode, target and sources.

    A debug build declares `%tmp` anew for each use, so it is numbered.
    """
    declared = 0
    for statement in function.statements:
        words = ptx_functions.words(statement.operands.partition("[")[0])
        declared += statement.opcode == ".reg"
        if statement.name and statement.name != "st" and words:
            target, *sources = (f"{word}.{declared}" if word == "%tmp" else word for word in words)
            yield statement.name, target, sources


def _is_opaque(name: str, sources: list[str], origins: Mapping[str, set[str]]) -> bool:
    """Whether a statement's result may point anywhere but into the variables that its sources are derived from.

    Only address arithmetic keeps to them. A difference of pointers does not, since it can lead from one variable to
    another. Nor does a copy of a register that is derived from no variable.
    """
    if name not in _ARITHMETIC or name == "sub" and len(sources) > 1 and origins[sources[1]]:
        return True
    if name in ("mov", "selp"):
        return any(source.startswith("%") and not origins[source] for source in sources[:2])
    return not any(origins[source] for source in sources)


def _merged(
    function: PtxFunction, targets: Mapping[PtxStatement, set[str]], kept: set[PtxStatement]
) -> dict[str, set[str]]:
    """For each opcode, return the variables of the accesses that have left no instruction in their own basic block.

    NVIDIA's assembler has merged those with similar accesses on another path, which then serve both variables.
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
