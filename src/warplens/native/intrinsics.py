"""The intrinsics, which are what `@native` functions can do beyond arithmetic and records.

`intrinsic_code` has the compiled form of each. Those with a body run in Python too, with the same results. A `size` is
a constant: 1, 2, 4 or 8 bytes. A *row* is a SIMD vector of `ROW` integers.
"""

import ctypes
import threading
from collections.abc import Iterator

ROW = 8
"""The number of integers in a row."""
C_INT_MASK = 0xFFFFFFFF
"""A C function that returns an `int` leaves the upper half of the result of `invoke` undefined."""
_WORD_MASK = (1 << 64) - 1


def popcount(mask: int) -> int:
    """Return how many of the 64 bits are set."""
    return (mask & _WORD_MASK).bit_count()


def lowest(mask: int) -> int:
    """Return the position of the lowest bit that is set, or 64 if none is."""
    return (mask & -mask).bit_length() - 1 if mask else 64


def bits(mask: int) -> Iterator[int]:
    """Iterate over the positions of the bits that are set, lowest first. Only a `for` loop can use this."""
    return (position for position in range(64) if mask >> position & 1)


def peek(address: int, size: int) -> int:
    """Load the integer at a host address. It is unsigned, unless it has all 64 bits."""
    return int.from_bytes(ctypes.string_at(address, size), "little", signed=size == 8)


def poke(address: int, size: int, value: int) -> None:
    """Store the low `size` bytes of a value at a host address."""
    ctypes.memmove(address, (value & _WORD_MASK).to_bytes(8, "little"), size)


def peek_row(address: int, size: int) -> int:
    """Load a row of adjacent integers.

    Operators work on each element, and a comparison gives all ones where it holds.
    """
    raise _compiled_only()


def poke_row(address: int, size: int, row: int) -> None:
    """Store the low `size` bytes of each element of a row, side by side."""
    raise _compiled_only()


def transpose(address: int, size: int) -> None:
    """Transpose a square of `ROW` rows in memory, in place."""
    raise _compiled_only()


def positions() -> int:
    """Return the row 0, 1, 2, ..."""
    raise _compiled_only()


def any_in(row: int) -> int:
    """Return whether any element of a row is not zero."""
    raise _compiled_only()


def prefetch(address: int) -> None:
    """Hint that a host address will soon be read."""
    raise _compiled_only()


def fence() -> None:
    """Have other threads see this thread's earlier accesses before its later ones. Arm would reorder them freely.

    Compiled code for x86 may still let a load pass an earlier store.
    """
    lock = threading.Lock()
    for _ in range(2):  # No access crosses a release that is followed by an acquisition.
        with lock:
            pass


def fetch_and_add(address: int, amount: int) -> int:
    """Atomically add to an integer of 64 bits, and return its old value. No access crosses this."""
    raise _compiled_only()


def compare_and_swap(address: int, size: int, expected: int, value: int) -> int:
    """Atomically store `value` if memory holds `expected`, and return whether it did. No access crosses this."""
    raise _compiled_only()


def invoke(function: int, *arguments: int) -> int:
    """Call the compiled function at an address."""
    raise _compiled_only()


def use_default_floating_point() -> None:
    """Reset this thread's rounding mode and handling of subnormals, which other libraries may have changed."""
    raise _compiled_only()


def _compiled_only() -> NotImplementedError:
    return NotImplementedError("only compiled code can call this")
