"""Follow undefined bits through copies and fills, and report those that reach the host."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.checks.footprint import laid_like
from warplens.dropin.model.findings import announce_on_host
from warplens.dropin.model.memory import Allocation
from warplens.dropin.watching.padding import is_padding
from warplens.dropin.watching.stacks import Stack

View = NDArray[Any]
"""Some elements of an allocation's room."""


def undefined_bits(allocation: Allocation | None, view: View) -> NDArray[np.uint8] | None:
    """None if all are defined."""
    if not allocation or not allocation.contents:
        return None
    definedness = allocation.contents.definedness
    bits = laid_like(view, allocation.room, definedness.bits)
    if bits.min() == bits.max() == definedness.if_clear:
        return None
    return bits ^ np.uint8(definedness.if_clear)


def define(allocation: Allocation | None, view: View, but_for: NDArray[np.uint8] | None = None) -> None:
    if allocation and allocation.contents:
        definedness = allocation.contents.definedness
        undefined = np.uint8(0) if but_for is None else but_for
        laid_like(view, allocation.room, definedness.bits)[...] = undefined ^ np.uint8(definedness.if_clear)


def pass_on(source: Allocation | None, target: Allocation | None) -> None:
    """Undefined bits are being copied, and what is known of them goes along."""
    if source and source.contents and target and target.contents:
        target.contents.story = source.contents.story or f"they were copied from {source.name}"
        target.contents.may_have_structures |= source.contents.may_have_structures


def report_on_host(source: Allocation, view: View, undefined: NDArray[np.uint8], stack: Stack) -> None:
    contents = source.contents
    assert contents
    start = view.ctypes.data - source.room.ctypes.data
    wrong = undefined.reshape(-1) != 0
    if contents.pitch and view.ndim == 1:
        in_row = np.roll(np.arange(contents.pitch) < contents.width, -start)
        wrong &= np.resize(in_row, wrong.size)
    if not wrong.any() or contents.may_have_structures and is_padding(wrong, start):
        return
    first = start + int(np.dot(np.unravel_index(np.argmax(wrong), view.shape), view.strides))
    message = (
        f"a copy brings {int(wrong.sum()):,} bytes to the host that were never written, or that come from such, "
        f"from offset {first} of {source.name} on" + (f"; {contents.story}" if contents.story else "")
    )
    stacks = {"the copy is from": stack, "the memory is from": source.stack}
    announce_on_host("uninitialized", "a copy", message, "write or clear that memory first, or copy less", stacks)
