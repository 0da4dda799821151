"""Where `__shared__` variables go in a cubin that has not been linked.

There, a variable's symbol has its alignment in place of its address, and the code leaves the address to a relocation.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from warplens.readers.binary.elf import Elf, Symbol

_DYNAMIC_ALIGNMENT = 16


class SharedLayout(NamedTuple):
    """The offset of each variable in a kernel's own shared memory. The dynamic part starts at `size`."""

    offsets: dict[str, int]
    size: int


def shared_layout(elf: Elf, symbols: list[Symbol], functions: Collection[str]) -> SharedLayout:
    """Lay out the variables that `functions` and their callees use. All `extern` arrays share the last address."""
    variables = [symbol for symbol in dict.fromkeys(_referred_to(elf, symbols, functions)) if symbol.is_shared]
    offsets = {}
    end = 0
    for variable in (each for each in variables if each.section):
        offsets[variable.name] = _aligned(end, variable.value)
        end = offsets[variable.name] + variable.size
    dynamic = [each for each in variables if not each.section]
    for variable in dynamic:
        end = _aligned(end, max(variable.value, _DYNAMIC_ALIGNMENT))
    return SharedLayout(offsets | {each.name: end for each in dynamic}, end)


def _referred_to(elf: Elf, symbols: list[Symbol], functions: Collection[str]) -> Iterator[Symbol]:
    """Yield the symbols that `functions` refer to, and those that their callees refer to in turn."""
    worklist = list(functions)
    seen = set(functions)
    while worklist:
        numbers = {relocation.symbol for relocation in elf.relocations(f".text.{worklist.pop()}")}
        for symbol in (symbols[number] for number in sorted(numbers) if number < len(symbols)):
            yield symbol
            if symbol.is_function and not symbol.is_entry and symbol.name not in seen:
                seen.add(symbol.name)
                worklist.append(symbol.name)


def _aligned(offset: int, alignment: int) -> int:
    return offset + -offset % max(alignment, 1)
