"""Constant tables of words, which compiled code can index by lane."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from warplens.ir import ops
from warplens.ir.types import U32
from warplens.ir.values import Value, apply

TableBuilder = Callable[[], NDArray[np.int32]]
SYMBOL_PREFIX = "table."
TABLES: dict[str, TableBuilder] = {}


def table(make: TableBuilder) -> TableBuilder:
    """Register the function that builds a table. The table is built on first use, and then stays at one address."""
    TABLES[make.__name__] = functools.cache(make)
    return TABLES[make.__name__]


def look_up(table: TableBuilder, index: Value) -> Value:
    """Read a table's entry in each lane. The index must be in range in every lane, whatever the registers hold."""
    return apply(ops.LOOKUP, U32, index, detail=table.__name__)
