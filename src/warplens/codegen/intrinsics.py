"""What `@native` functions can do beyond arithmetic and records. `native_compiler` compiles the calls."""

from collections.abc import Iterator

ROW = 8
"""The integers in a row."""


def _compiled_only() -> NotImplementedError:
    return NotImplementedError("only compiled code can call this")


def popcount(mask: int) -> int:
    raise _compiled_only()


def lowest(mask: int) -> int:
    """The position of the lowest bit that is set."""
    raise _compiled_only()


def bits(mask: int) -> Iterator[int]:
    """For a `for` loop: the positions of the bits that are set, lowest first."""
    raise _compiled_only()


def peek(address: int, size: int) -> int:
    """The unsigned integer of `size` bytes, a constant, at an address of the host."""
    raise _compiled_only()


def poke(address: int, size: int, value: int) -> None:
    raise _compiled_only()


def peek_row(address: int, size: int) -> int:
    """A row of neighbouring integers. Operators work on each, and a comparison gives all ones where it holds."""
    raise _compiled_only()


def poke_row(address: int, size: int, row: int) -> None:
    raise _compiled_only()


def positions() -> int:
    """The row 0, 1, 2, ..."""
    raise _compiled_only()


def any_in(row: int) -> int:
    raise _compiled_only()


def prefetch(address: int) -> None:
    raise _compiled_only()


def fetch_and_add(address: int, amount: int) -> int:
    """Atomically add to an integer of 64 bits, and return its old value."""
    raise _compiled_only()


def compare_and_swap(address: int, size: int, expected: int, value: int) -> int:
    """Atomically, and true if it stored."""
    raise _compiled_only()


def invoke(function: int, *arguments: int) -> int:
    raise _compiled_only()


def use_default_floating_point() -> None:
    """Undo what other libraries may have done to this thread's rounding mode and subnormal numbers."""
    raise _compiled_only()
