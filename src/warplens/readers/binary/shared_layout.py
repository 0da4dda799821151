"""Where `__shared__` variables go in a cubin that has not been linked.

There, a variable's symbol has its alignment in place of its address, and the code leaves the address to a relocation.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from warplens.readers.binary.elf import Elf, Symbol

_DYNAMIC_ALIGNMENT = 16


class SharedLayout(NamedTuple):
    """`offsets` count from the start of a kernel's own shared memory. The dynamic part starts at `size`."""

    offsets: dict[str, int]
    size: int


def shared_layout(elf: Elf, symbols: list[Symbol], functions: Collection[str]) -> SharedLayout:
    """For a kernel that starts from these functions. Arrays that are `extern` all come last, at one place."""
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
    """The symbols that some functions name, and those that the functions which they call name in turn."""
    waiting = list(functions)
    seen = set(functions)
    while waiting:
        numbers = {relocation.symbol for relocation in elf.relocations(f".text.{waiting.pop()}")}
        for symbol in (symbols[number] for number in sorted(numbers) if number < len(symbols)):
            yield symbol
            if symbol.is_function and not symbol.is_entry and symbol.name not in seen:
                seen.add(symbol.name)
                waiting.append(symbol.name)


def _aligned(offset: int, alignment: int) -> int:
    return offset + -offset % max(alignment, 1)
