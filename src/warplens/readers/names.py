"""Demangle C++ names, and read the parameter types that they spell out."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace

import pycxxfilt

from warplens.program.module import Parameter
from warplens.program.names import split_signature
from warplens.program.types import Pointer, Scalar, Type
from warplens.readers import c_types

_MAX_MANGLED = 16384


def demangle(name: str) -> str:
    """Return a signature such as `scale(float*, int)`, or the name itself if it is not mangled."""
    if name.startswith("_Z") and len(name) < _MAX_MANGLED:
        with contextlib.suppress(ValueError):
            signature = pycxxfilt.demangle(name) or name
            return re.sub(r">(?=>)", "> ", signature).removeprefix("void ")  # GNU's tools print it this way.
    return name


def parameter_types(signature: str) -> list[Type] | None:
    """Return the types in a signature's parameter list, or None if it has no such list."""
    spellings = split_signature(signature)[1]
    return None if spellings is None else [c_types.parse(spelling) for spelling in spellings]


def laid_out(types: Sequence[Type], pointer_bytes: int) -> tuple[Parameter, ...] | None:
    """Lay out parameters of these types, each aligned to its size. Return None unless all are numbers or pointers."""
    parameters = []
    offset = 0
    for type in types:
        if not isinstance(type, Scalar | Pointer):
            return None
        sized = replace(type, size=pointer_bytes) if isinstance(type, Pointer) else type
        offset += -offset % sized.size
        parameters.append(Parameter(offset, sized.size, sized))
        offset += sized.size
    return tuple(parameters)
