"""Settings from environment variables."""

import os
from collections.abc import Collection

from warplens.errors import InputError


def choice(variable: str, allowed: Collection[str]) -> str:
    """One of the allowed values, or the empty string if the variable is not set."""
    value = os.environ.get(variable, "")
    if value and value not in allowed:
        raise InputError(f"{variable} is {value!r}; it may be {' or '.join(map(repr, allowed))}")
    return value
