"""Readable expressions: the rules that simplify expressions for people, and recognise the compiler's idioms."""

import contextlib
from collections.abc import Iterator

from warplens.ir.reading import division, logic, plain, wide  # noqa: F401
from warplens.ir.reading.table import simplify
from warplens.ir.rules import READABLE_SIMPLIFIER


@contextlib.contextmanager
def readable_expressions() -> Iterator[None]:
    """Build readable expressions inside this context. They keep their named functions and their 64-bit arithmetic."""
    token = READABLE_SIMPLIFIER.set(simplify)
    try:
        yield
    finally:
        READABLE_SIMPLIFIER.reset(token)
