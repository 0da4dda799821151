"""The offset and the window of an access, as the checker's entry points take them."""

from warplens.checks.dynamic.accesses import RANK_SHIFT
from warplens.checks.dynamic.shadows import raw
from warplens.ir.effects import Access, Space
from warplens.ir.types import U32
from warplens.ir.values import Value, number, select
from warplens.program.addresses import NARROW_MASK, NARROW_WINDOW_BITS, Window
from warplens.program.arch import Arch


def offset_and_window(access: Access, arch: Arch) -> tuple[Value, Value]:
    """Return an access's offset and window, as `runtime.units.access.full_address` computes them."""
    low = raw(access.low)
    high = raw(access.high)
    if access.space in (Space.SHARED, Space.LOCAL):
        return low & NARROW_MASK, number(U32, Window[access.space.name])
    if access.space is Space.GENERIC and not arch.independent_threads:
        return select(high == 0, low & NARROW_MASK, low), select(high == 0, low >> NARROW_WINDOW_BITS, high)
    return low & -access.size if access.partial else low, high


def ranked_place(access: Access, arch: Arch) -> tuple[Value, Value]:
    """Return an access's offset and window, with the rank of a generic address of shared memory in the window."""
    offset, window = offset_and_window(access, arch)
    if access.space is Space.GENERIC and arch.number >= 90:
        ranked = (offset >> NARROW_WINDOW_BITS) + 1 << RANK_SHIFT
        is_shared = window == Window.SHARED
        offset = select(is_shared, offset & NARROW_MASK, offset)
        window = select(is_shared, window | ranked, window)
    return offset, window
