"""Read settings from environment variables. A value that has no meaning is refused, never ignored."""

import os
import sys
from collections.abc import Collection
from typing import Literal, get_args

from warplens.errors import InputError

DebugTopic = Literal["tiers", "ir", "llvm", "perf"]


def choice(variable: str, allowed: Collection[str]) -> str:
    """Return the variable's value, which must be one of `allowed`, or the empty string if the variable is not set."""
    value = os.environ.get(variable, "")
    if value and value not in allowed:
        raise InputError(f"{variable} is {value!r}; it may be {' or '.join(map(repr, allowed))}")
    return value


def debugs(topic: DebugTopic) -> bool:
    """Return whether `WARPLENS_DEBUG` lists a topic. This is asked only while code is made, never while it runs."""
    value = os.environ.get("WARPLENS_DEBUG", "")
    topics = value.split(",") if value else []
    if not set(topics) <= set(get_args(DebugTopic)):
        allowed = ", ".join(map(repr, get_args(DebugTopic)))
        raise InputError(f"WARPLENS_DEBUG is {value!r}; it may list any of {allowed}, with commas between them")
    return topic in topics


def debug_print(text: str) -> None:
    """Write the output of a debugging topic to the standard error stream."""
    if sys.stderr:
        print(text, file=sys.stderr, flush=True)
