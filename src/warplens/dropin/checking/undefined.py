"""Follow undefined bits through copies and fills, and report those that reach the host."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.dropin.checking.allocations import TrackedAllocation
from warplens.dropin.checking.padding import is_padding
from warplens.dropin.checking.reports import report_host_finding
from warplens.dropin.checking.stacks import HostStack

_MOST_SOURCES = 3
View = NDArray[Any]
"""A NumPy view of some elements of an allocation's backing memory."""


def undefined_bits(allocation: TrackedAllocation | None, view: View) -> NDArray[np.uint8] | None:
    """Return a mask of the undefined bits in each byte of a view, or None if all its bits are defined."""
    if not allocation or not allocation.undefined:
        return None
    return allocation.undefined.definedness.undefined_bits(view, _offset(allocation, view))


def define(allocation: TrackedAllocation | None, view: View, undefined_mask: NDArray[np.uint8] | None = None) -> None:
    """Mark the bits of a view as defined, except for those in `undefined_mask`."""
    if allocation and allocation.undefined:
        allocation.undefined.definedness.define(view, _offset(allocation, view), undefined_mask)


def _offset(allocation: TrackedAllocation, view: View) -> int:
    return int(view.ctypes.data - allocation.backing.ctypes.data)


def inherit_provenance(source: TrackedAllocation | None, target: TrackedAllocation | None) -> None:
    """Note that undefined bits were copied from one allocation to another, so that a finding can say so."""
    if source and source.undefined and target and target.undefined:
        target.undefined.provenance = source.undefined.provenance or f"they were copied from {source.name}"
        target.undefined.sources = unwritten_sources([source])
        target.undefined.may_have_structures |= source.undefined.may_have_structures


def unwritten_sources(read: Iterable[TrackedAllocation]) -> dict[str, HostStack]:
    """Trace the undefined bits in some allocations back to those that nothing wrote; return their stacks by name."""
    found: dict[str, HostStack] = {}
    for allocation in read:
        if allocation.undefined and not allocation.undefined.definedness.is_all_defined():
            found |= allocation.undefined.sources or {allocation.name: allocation.stack}
    return dict(itertools.islice(found.items(), _MOST_SOURCES))


def source_stacks(sources: dict[str, HostStack]) -> dict[str, HostStack]:
    """Give each of `unwritten_sources` its heading in a finding."""
    return {f"it may start with unwritten bytes of {name}, which is from": stack for name, stack in sources.items()}


def report_on_host(source: TrackedAllocation, view: View, mask: NDArray[np.uint8], stack: HostStack) -> None:
    """Report a copy that brings the undefined bits in `mask` to the host, unless they are only padding."""
    state = source.undefined
    assert state
    start = _offset(source, view)
    wrong = mask.reshape(-1) != 0
    if state.pitch and view.ndim == 1:
        in_row = np.roll(np.arange(state.pitch) < state.width, -start)
        wrong &= np.resize(in_row, wrong.size)
    if not wrong.any() or state.may_have_structures and is_padding(wrong, start):
        return
    first = start + int(np.dot(np.unravel_index(np.argmax(wrong), view.shape), view.strides))
    message = (
        f"a copy brings {int(wrong.sum()):,} bytes to the host that were never written, or that come from such, "
        f"from offset {first} of {source.name} on" + (f"; {state.provenance}" if state.provenance else "")
    )
    stacks = {"the copy is from": stack, "the memory is from": source.stack} | source_stacks(state.sources)
    report_host_finding("uninitialized", "a copy", message, "write or clear that memory first, or copy less", stacks)
