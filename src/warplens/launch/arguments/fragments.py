"""Convert between Python values and registers, to run a fragment of a listing from registers that the user sets."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.errors import InputError
from warplens.launch.arguments.packing import PlaceBuffer, buffer_address
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.program.operands import FILE_SIZES, PREDICATE_FILES, Register

Words = NDArray[np.uint32]


def register_named(name: str) -> Register:
    """Parse a register's name, such as `R4` or `UP0`. `CC` is the carry flag."""
    found = re.fullmatch(r"(U?R|U?P|B)(\d{1,3})|CC", str(name).upper())
    if not found or found[1] and int(found[2]) >= FILE_SIZES[found[1]]:
        raise InputError(f"there is no register {name!r}; expected a name such as R4, P0, UR6 or CC")
    return Register(found[1], int(found[2])) if found[1] else Register("CC", 0)


def initial_words(given: Mapping[str, Any], pointer_bytes: int, place: PlaceBuffer) -> dict[Register, Words]:
    """Convert the user's values to the words of each register.

    A number, or a list with a number for each lane, sets one register. An array's address or a 64-bit value sets a
    pair. `place` gives an array its device address.
    """
    words: dict[Register, Words] = {}
    for name, value in given.items():
        register = register_named(name)
        if isinstance(value, np.ndarray) and value.ndim:
            value = np.dtype(f"u{pointer_bytes}").type(buffer_address(name, value, place))
        lanes = [_bits(name, lane) for lane in (value if isinstance(value, list | tuple) else [value])]
        if not 1 <= len(lanes) <= (1 if register.is_uniform else WARP_SIZE):
            raise InputError(
                f"{name} is given {len(lanes)} values, but it has {1 if register.is_uniform else WARP_SIZE}"
            )
        bits = np.resize(np.array([bits for bits, _ in lanes], np.uint64), WARP_SIZE)
        if register.file in PREDICATE_FILES:
            words[register] = np.packbits(bits != 0, bitorder="little").view(np.uint32)
            continue
        for half in range(max(size for _, size in lanes)):
            if register.number + half >= FILE_SIZES[register.file]:
                raise InputError(f"{name} has no register after it for the high word")
            words[register.following(half)] = (bits >> 32 * half).astype(np.uint32)[
                : 1 if register.is_uniform else None
            ]
    return words


def _bits(name: str, value: Any) -> tuple[int, int]:
    """Return a value's bits, and the number of 32-bit words that they fill."""
    if isinstance(value, int) and -(1 << 63) <= value < 1 << 64:
        size = 1 if -(1 << 31) <= value <= ALL_LANES else 2
        return value % (1 << 32 * size), size
    if not isinstance(value, float | np.number | np.bool_):
        raise InputError(f"{name} can't hold {value!r}; expected a number, a list of numbers or a buffer")
    with np.errstate(over="ignore"):
        scalar = value if isinstance(value, np.generic) else np.float32(value)
    return int.from_bytes(scalar.tobytes()[:8], "little"), 1 + (scalar.nbytes > 4)


def lane_values(register: Register, words: Words, lanes: int) -> NDArray[Any]:
    """Convert a register's words to what users see: a truth value or a word for each of the first `lanes` lanes."""
    if register.file in PREDICATE_FILES:
        values: NDArray[Any] = (int(words[0]) >> np.arange(WARP_SIZE) & 1).astype(bool)
        return values[:lanes]
    return np.resize(words, WARP_SIZE)[:lanes]
