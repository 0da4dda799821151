"""Objects that the garbage collector is told to ignore are still freed."""

import gc
import weakref

from warplens.ir import nodes, ops
from warplens.ir.rules import make
from warplens.ir.types import U32


def test_an_aged_expression_is_freed_without_the_collector():
    lane = nodes.leaf(ops.FORMAL, U32, "aged", uniform=False)
    root = make(ops.MUL, U32, inner := make(ops.CTPOP, U32, lane), inner)
    assert root.simplest is root and not gc.is_tracked(root)
    references = weakref.ref(root), weakref.ref(inner)
    nodes._age()
    assert make(ops.MUL, U32, inner, inner) is root
    nodes._age()
    del root, inner
    assert not any(reference() for reference in references)
