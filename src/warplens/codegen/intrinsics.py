"""What `@native` functions can do beyond arithmetic and records. `codegen.native` compiles the calls."""

from collections.abc import Iterator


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
