"""C++ names, and the parameter types that they spell out."""

import ctypes
import functools
import re
from collections.abc import Callable, Sequence

from warplens.program.module import Parameter

_SCALARS = {"float": "f32", "double": "f64", "__half": "f16", "bool": "u8", "char": "i8", "signed char": "i8"}
_SCALARS |= {"unsigned char": "u8", "short": "i16", "unsigned short": "u16", "int": "i32", "unsigned int": "u32"}
_SCALARS |= {"long": "i64", "unsigned long": "u64", "long long": "i64", "unsigned long long": "u64"}
_MAX_MANGLED = 4096


@functools.cache
def _demangler() -> Callable[[bytes], str | None]:
    """The C++ runtime's demangler, which LLVM needs anyway."""
    for name in ("libstdc++.so.6", "libc++abi.dylib"):
        try:
            function, free = ctypes.CDLL(name)["__cxa_demangle"], ctypes.CDLL(None).free
        except (OSError, AttributeError, TypeError):
            continue
        function.restype, free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        return functools.partial(_call, function, free)
    return lambda name: None


def _call(function: Callable[..., int | None], free: Callable[[int], None], name: bytes) -> str | None:
    if not (result := function(name, None, None, None)):
        return None
    text = ctypes.string_at(result).decode(errors="replace")
    free(result)
    return text


def demangle(name: str) -> str:
    """A signature such as `scale(float*, int)`, or the name itself if it is not mangled."""
    if name.startswith("_Z") and len(name) < _MAX_MANGLED:
        return (_demangler()(name.encode(errors="replace")) or name).removeprefix("void ")
    return name


def _split_outside_brackets(text: str) -> list[str]:
    parts, depth = [""], 0
    for character in text:
        depth += (character in "<([") - (character in ">)]")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]


def split_signature(signature: str) -> tuple[str, list[str] | None]:
    """The name with its template arguments, and the parameters' types if it has a list of them."""
    depth = 0
    for position in range(len(signature) - 1, 0, -1) if signature.endswith(")") else ():
        depth += (signature[position] == ")") - (signature[position] == "(")
        if not depth:
            inside = signature[position + 1 : -1].strip()
            return signature[:position], [] if inside in ("", "void") else _split_outside_brackets(inside)
    return signature, None


def parameter_types(signature: str) -> list[str | None] | None:
    types = split_signature(signature)[1]
    if types is None:
        return None
    bare = (re.sub(r"\b(?:const|volatile|restrict|__restrict__)\b", "", type).strip() for type in types)
    return ["pointer" if type.endswith("*") else _SCALARS.get(type) for type in bare]


def laid_out(types: Sequence[str | None], pointer_bytes: int) -> tuple[Parameter, ...] | None:
    """Parameters of these types, each aligned to its size; None if a size is unknown."""
    parameters, offset = [], 0
    for type in types:
        if type is None:
            return None
        size = pointer_bytes if type == "pointer" else int(type[1:]) // 8
        offset += -offset % size
        parameters.append(Parameter(offset, size, type))
        offset += size
    return tuple(parameters)
