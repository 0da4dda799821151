"""Follow undefined bits through copies and fills, and report those that reach the host."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.dropin import session
from warplens.dropin.checking.allocations import TrackedAllocation, UnwrittenSource
from warplens.dropin.checking.padding import is_padding
from warplens.dropin.checking.reports import report_host_finding
from warplens.dropin.checking.stacks import HostStack
from warplens.program.source import SourceLine

_MOST_SOURCES = 3
View = NDArray[Any]
"""A NumPy view of some elements of an allocation's backing memory."""
Sources = dict[str, UnwrittenSource]
"""The allocations in which some undefined values may have begun, by name."""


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
        target.undefined.structure_writers |= source.undefined.structure_writers


def unwritten_sources(read: Iterable[TrackedAllocation]) -> Sources:
    """Trace the undefined bits in some allocations back to those that nothing wrote."""
    found: Sources = {}
    for allocation in read:
        if (state := allocation.undefined) and not state.definedness.is_all_defined():
            itself = UnwrittenSource(allocation.stack, state.last_writer, state.reported)
            found |= state.sources or {allocation.name: itself}
    return dict(itertools.islice(found.items(), _MOST_SOURCES))


def source_stacks(sources: Sources) -> dict[str, HostStack]:
    """Give each source its heading in a finding."""
    stacks = {}
    for name, source in sources.items():
        writer = f"`{source.last_writer}` wrote only in part, and which " if source.last_writer else ""
        stacks[f"it may start with unwritten bytes of {name}, which {writer}is from"] = source.stack
    return stacks


class Use:
    """A use of undefined values from some sources, by one call of the program and one `line` of a kernel.

    A call such as `assert_close` runs many kernels and copies, and one finding stands for all of them.
    """

    def __init__(self, sources: Sources, stack: HostStack, line: SourceLine | None = None) -> None:
        self._sources = sources.values()
        self._place = (tuple(stack.frames()), stack.addresses, line, session.current_part()) if sources else None

    @property
    def is_reported(self) -> bool:
        return bool(self._sources) and all(self._place in source.reported for source in self._sources)

    def mark_reported(self) -> None:
        for source in self._sources:
            source.reported.add(self._place)


def report_on_host(source: TrackedAllocation, view: View, mask: NDArray[np.uint8], stack: HostStack) -> None:
    """Report a copy that brings the undefined bits in `mask` to the host, unless they are only padding."""
    state = source.undefined
    assert state
    start = _offset(source, view)
    wrong = mask.reshape(-1) != 0
    if state.pitch and view.ndim == 1:
        in_row = np.roll(np.arange(state.pitch) < state.width, -start)
        wrong &= np.resize(in_row, wrong.size)
    if not wrong.any() or is_padding(wrong, start, state.structure_writers):
        return
    if (use := Use(unwritten_sources([source]), stack)).is_reported:
        return
    first = start + int(np.dot(np.unravel_index(np.argmax(wrong), view.shape), view.strides))
    cause = state.provenance or state.last_writer and f"`{state.last_writer}` wrote it only in part"
    message = (
        f"a copy brings {int(wrong.sum()):,} bytes to the host that were never written, or that come from such, "
        f"from offset {first} of {source.name} on" + (f"; {cause}" if cause else "")
    )
    stacks = {"the copy is from": stack, "the memory is from": source.stack} | source_stacks(state.sources)
    remedy = "write or clear that memory first, or copy less"
    if report_host_finding("uninitialized", "a copy", message, remedy, stacks):
        use.mark_reported()
