"""What NVIDIA's headers declare: constants, structures and the signatures of functions.

`tools/generate/abi.py` writes `declarations.json`. A type there is a number such as `u32`, `char`, `void` or the name
of a structure, after any `*` and `[N]`. A function is its result and its parameters, or null if a library exports it
and no header that was read declares it. A structure is its kind, its size and its fields; those without names have
`_0`, `_1` and so on.

Those are CUDA 13's. `tools/generate/abi_12.py` writes `declarations_12.json`, which adds the functions, structures and
versions that are different in CUDA 12, under names that end in `@12`.
"""

import ctypes
import functools
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from warplens import collector
from warplens.dropin.abi.libraries import DRIVER as DRIVER
from warplens.dropin.abi.libraries import LIBRARIES as LIBRARIES
from warplens.dropin.abi.libraries import NVML as NVML
from warplens.dropin.abi.libraries import RUNTIME as RUNTIME
from warplens.dropin.abi.libraries import library_of as library_of

RELEASE = 13
RUNTIMES = {RELEASE: RUNTIME, 12: "libcudart.so.12"}
SUFFIXES = {RELEASE: "", 12: "@12"}
"""For each release of CUDA, the soname of its runtime, and the end of the names of its own declarations."""


def _tables() -> dict[str, Any]:
    tables: dict[str, Any] = json.loads(Path(__file__).with_name("declarations.json").read_bytes())
    for title, more in json.loads(Path(__file__).with_name("declarations_12.json").read_bytes()).items():
        tables.setdefault(title, {}).update(more)
    collector.exempt(each for table in tables.values() for each in table.values() if isinstance(each, list))
    return tables


_TABLES = _tables()
_NUMBERS: dict[str, Any] = {
    **{f"i{bits}": getattr(ctypes, f"c_int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(ctypes, f"c_uint{bits}") for bits in (8, 16, 32, 64)},
    "f32": ctypes.c_float,
    "f64": ctypes.c_double,
    "char": ctypes.c_char,
}

FUNCTIONS: dict[str, list[str] | None] = _TABLES["functions"]
STRUCTURES: dict[str, list[Any]] = _TABLES["structures"]
CONSTANTS: dict[str, int] = _TABLES["constants"]
CURRENT: dict[str, str] = _TABLES["current"]
"""The symbols that the headers' macros put in place of some names."""
VERSIONS: dict[str, list[int]] = _TABLES["versions"]
"""For each function of the driver, the releases that brought its versions."""
PER_THREAD: dict[str, str] = _TABLES["per_thread"]
"""The suffix of each function that has a variant for per-thread default streams."""
ENUMERATIONS: dict[str, list[int]] = _TABLES["enumerations"]
"""The values of each enumeration, without the members that only mark its end."""
ENUMERATED: dict[str, dict[str, str]] = _TABLES["enumerated"]
"""For each function and structure, the enumeration of each parameter or field that has one."""
INPUTS: dict[str, list[str]] = _TABLES["inputs"]
"""For each function, the parameters that point to a constant structure."""
_EXPORTS_OF_12: dict[str, str] = _TABLES["exports"]
"""The functions of CUDA 12's runtime, each with the suffix of its variant for per-thread default streams, if any."""
DESCRIPTIONS: dict[str, str] = _TABLES["descriptions"]


class _Constants:
    def __init__(self) -> None:
        vars(self).update(CONSTANTS)

    def __getattr__(self, name: str) -> int:
        raise AttributeError(f"no header defines {name}")


C = _Constants()
"""The enumerations and macros, by their names in C."""


class CSignature(NamedTuple):
    result: str
    parameters: list[str]
    """The types of the parameters."""
    names: list[str]


def signature(symbol: str) -> CSignature | None:
    """Return a function's signature, or None if no header declares it."""
    declared = FUNCTIONS[symbol]
    if declared is None:
        return None
    parameters = [parameter.split(" ") for parameter in declared[1:]]
    return CSignature(declared[0], [type for type, _ in parameters], [name for _, name in parameters])


def plain_name(symbol: str) -> str:
    """Return a function's name as programs write it, without the suffixes of its symbol."""
    return re.sub(r"(_v\d)?(_64)?(_pt..)?$", "", without_release(symbol), count=1)


def without_release(name: str) -> str:
    """Return the name that a header has for a function or a type."""
    return name.partition("@")[0]


def release_of(soname: str) -> int:
    """Return the release whose declarations the functions of one of warplens's libraries have."""
    return next((release for release, runtime in RUNTIMES.items() if runtime == soname), RELEASE)


def declared_name(symbol: str, release: int) -> str:
    """Return the name under which a release's function is declared. A per-thread variant has no declaration."""
    name = re.sub(r"_pt..$", "", symbol)
    return own if (own := name + SUFFIXES[release]) in FUNCTIONS else name


def constant(name: str, release: int) -> int:
    return CONSTANTS.get(name + SUFFIXES[release], CONSTANTS[name])


@functools.cache
def exports(soname: str) -> list[str]:
    """Return all the symbols that a library exports."""
    if soname == RUNTIMES[12]:
        return [*_EXPORTS_OF_12, *(symbol + suffix for symbol, suffix in _EXPORTS_OF_12.items() if suffix)]
    symbols = [symbol for symbol in FUNCTIONS if "@" not in symbol and library_of(symbol).soname == soname]
    per_thread = [symbol + PER_THREAD[name] for symbol in symbols if (name := plain_name(symbol)) in PER_THREAD]
    return symbols + per_thread


@functools.cache
def names(*prefixes: str) -> dict[int, str]:
    """Return the name of each value, among the constants whose names have one of the prefixes."""
    return {value: name for name, value in CONSTANTS.items() if name.startswith(prefixes)}


@functools.cache
def ctype(name: str) -> Any:
    """Return the ctypes type for a declared type. A pointer becomes a plain 64-bit address."""
    if name.startswith("*"):
        return ctypes.c_uint64
    if array := re.match(r"\[(\d+)\](.*)", name):
        return ctype(array[2]) * int(array[1])
    if name in _NUMBERS:
        return _NUMBERS[name]
    kind, _, *declared = STRUCTURES[name]
    types = {field: type for type, field in map(str.split, declared)}
    members = {
        "_anonymous_": [field for field in types if re.fullmatch(r"_\d+", field)],
        "_fields_": [(field, ctype(type)) for field, type in types.items()],
        "declared": types,
    }
    return type(name, (ctypes.Union if kind == "union" else ctypes.Structure,), members)


def typed_pointer(record: Any, field: str) -> Any:
    """Return a structure's pointer field as a ctypes pointer to its declared type."""
    target = ctype(record.declared[field].removeprefix("*"))
    return ctypes.cast(getattr(record, field), ctypes.POINTER(target))
