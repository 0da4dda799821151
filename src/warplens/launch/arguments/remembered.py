"""Remember how a kernel's arguments were encoded, so that a later launch need not check the same ones again."""

import struct
from typing import Any, NamedTuple

import numpy as np

_DOUBLE = struct.Struct("d")


class Encoded(NamedTuple):
    """The bytes of an argument. If they are the address of the argument itself, `buffer` is that buffer's name."""

    data: bytes
    alignment: int
    buffer: str = ""


RememberedArguments = dict[int, tuple[object, Encoded]]
"""For each parameter, the fingerprint and the encoding of the last argument that it took without a warning."""


def fingerprint(argument: Any) -> object:
    """Return all that the checks and the encoding of a plain number or array depend on, but for an array's address.

    Any other argument has no fingerprint, and gives None.
    """
    kind = type(argument)
    if kind is int:
        return kind, argument
    if kind is float:
        return kind, _DOUBLE.pack(argument)  # Equality would confuse the two zeros.
    if kind is not np.ndarray and not isinstance(argument, np.number) or argument.dtype.isbuiltin != 1:
        return None
    flags = argument.flags
    value = None if argument.ndim else argument.tobytes()
    return kind, argument.dtype, argument.shape, flags.c_contiguous, flags.writeable, value
