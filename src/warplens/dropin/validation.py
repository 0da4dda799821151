"""Refuse unknown flags and enumerators, and reserved fields that are not zero, before a function sees them.

The checks are derived from the generated declarations and from `abi.flags`. `calls` applies them to every argument of
the driver and the runtime, and to the constant structures that arguments point to. A function calls `check_structure`
itself for what the declarations don't lead to: a union's member, an array's element, or a structure that it also fills.
"""

import functools
import re
from collections.abc import Callable, Collection
from typing import Any

from warplens.dropin import abi
from warplens.dropin.abi import flags
from warplens.dropin.status import Failure, Status

Check = Callable[[Any], Any]
"""Returns its argument, or raises a `Failure`."""


def _membership(name: str, values: Collection[int], status: int) -> Check:
    def check(value: int) -> int:
        if value not in values:
            raise Failure(status, f"{name} is {value}, which is not one of its values")
        return value

    return check


def _only_bits(name: str, allowed: int) -> Check:
    def check(value: int) -> int:
        if value & ~allowed:
            raise Failure(Status.INVALID_VALUE, f"{name} has the bits {value & ~allowed:#x}, which it does not take")
        return value

    return check


def _all_zero(name: str) -> Check:
    def check(value: Any) -> Any:
        if value and (isinstance(value, int) or any(bytes(value))):
            raise Failure(Status.INVALID_VALUE, f"{name} must be zero")
        return value

    return check


def _check_for(owner: str, name: str, type: str, enumeration: str | None) -> Check | None:
    """Return the check for one parameter of a function or one field of a structure, if it needs one."""
    key = f"{abi.without_release(owner)}.{name}"
    if key in flags.UNCHECKED:
        return None
    if type in abi.STRUCTURES:
        return check_structure if _field_checks(type) else None
    if key in flags.ALLOWED_BITS:
        return _only_bits(name, flags.ALLOWED_BITS[key])
    if enumeration:
        status = flags.STATUSES.get(enumeration, Status.INVALID_VALUE)
        return _membership(name, frozenset(abi.ENUMERATIONS[flags.PASSED_ON.get(enumeration, enumeration)]), status)
    if re.fullmatch(r"\w*[fF]lags", name) and re.fullmatch(r"[iu]\d+", type):
        return _only_bits(name, 0)
    return _all_zero(name) if re.fullmatch(r"reserved\d*", name) else None


@functools.cache
def _field_checks(structure: str) -> list[tuple[str, Check]]:
    """A union has none, because only its user knows which member is meant."""
    kind, _, *fields = abi.STRUCTURES[structure]
    enumerations = abi.ENUMERATED.get(structure, {})
    parts = [field.split() for field in fields] if kind == "struct" else []
    checks = ((name, _check_for(structure, name, type, enumerations.get(name))) for type, name in parts)
    return [(name, check) for name, check in checks if check]


def check_structure(record: Any) -> Any:
    """Check all fields of a structure that the program has filled in, and return it."""
    for name, check in _field_checks(type(record).__name__):
        check(getattr(record, name))
    return record


def check_member(enumeration: str, value: int) -> int:
    """Check a value that has no declared type of its own, such as an element of an array."""
    return int(_membership(enumeration, abi.ENUMERATIONS[enumeration], Status.INVALID_VALUE)(value))


def parameter_check(symbol: str, name: str, type: str) -> Check | None:
    """Return the check for a parameter's value, or for the structure that it points to."""
    if name in abi.INPUTS.get(symbol, ()):
        type = type.removeprefix("*")
    elif type in abi.STRUCTURES or type.startswith("*"):
        return None
    return _check_for(abi.plain_name(symbol), name, type, abi.ENUMERATED.get(symbol, {}).get(name))
