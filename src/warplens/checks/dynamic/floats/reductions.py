"""Native code that judges each float which a bulk reduction has changed in global memory.

The copy unit reports its accesses in batches, after it has made them, so the values that it replaces are kept.
"""

from warplens.checks.dynamic.floats import births, memory
from warplens.checks.dynamic.floats.operations import FloatField
from warplens.checks.dynamic.floats.state import (
    KEPT_CHUNKS,
    LINE_SHIFT,
    Arithmetic,
    FloatState,
    beyond_infinity,
    reading,
)
from warplens.ir.effects import Space
from warplens.isa.formats import BFLOAT, DOUBLE, HALF, SINGLE
from warplens.native.decorators import native
from warplens.native.intrinsics import bits, lowest
from warplens.runtime.state import Use, Warp
from warplens.runtime.units import bulk
from warplens.runtime.units.access import full_address, host_address
from warplens.runtime.units.bulk import CHUNK, ELEMENT_OPERAND, Element

_HALF, _BFLOAT = FloatField(HALF, 1).layout, FloatField(BFLOAT, 1).layout
_SINGLE, _DOUBLE = FloatField(SINGLE).layout, FloatField(DOUBLE).layout
_FIRST_LINE = 1 << 24
"""A reduction counts as a line of its own, whose number is this plus its `pc`."""


@native
def _layout_of(element: int) -> int:
    if element == Element.F32 or element == Element.F32_FTZ:
        return _SINGLE
    if element == Element.F64:
        return _DOUBLE
    return _HALF if element == Element.F16 else _BFLOAT if element == Element.BF16 else 0


@native
def before_unit_store(state: FloatState, warp: Warp, pc: int, address: int, size: int, use: int) -> int:
    """Keep what a reduction is about to replace."""
    host = host_address(warp, 0, Space.GENERIC, address, size, Use.LOAD) if use == Use.ATOMIC else 0
    if host:
        slot = state.reduced % KEPT_CHUNKS
        state.reduced += 1
        state.reduction = pc + 1
        state.replaced_at[slot] = address
        for i in range((size + 3) // 4):
            state.replaced[4 * slot + i] = bulk.read(host + 4 * i, min(size, 4))
    return False


@native
def _replaced(state: FloatState, address: int) -> int:
    """Return the host address of what the latest reduction at an address has replaced, or zero."""
    for age in range(min(state.reduced, KEPT_CHUNKS)):
        slot = (state.reduced - 1 - age) % KEPT_CHUNKS
        if state.replaced_at[slot] == address:
            return state.replaced.address + CHUNK * slot
    return 0


@native
def _judge(state: FloatState, warp: Warp, pc: int, position: int, address: int, size: int, element: int) -> None:
    """Judge the elements of one access, which has a `position` in its batch."""
    layout = _layout_of(element)
    step = bulk.element_bytes(element)
    width = min(step, 4)
    host = host_address(warp, 0, Space.GENERIC, address, size, Use.LOAD)
    source = state.sources[position]
    lane = lowest(warp.active)
    for i in range(size // step if host and source else 0):
        at = (i + 1) * step - width
        word = bulk.read(host + at, width)
        old = _replaced(state, address) if beyond_infinity(reading(word, 0, layout)) >= 0 else 0
        if old and bulk.read(old + at, width) != word:
            tags = bulk.read(state.copied.address + CHUNK * position + at, width)
            state.operands[0] = reading(bulk.read(old + at, width), 0, layout)
            state.operands[1] = reading(bulk.read(source + at, width), tags, layout)
            state.operands[2] = 0
            state.operands[3] = 0
            site = (_FIRST_LINE + pc) << LINE_SHIFT | Arithmetic.SUM
            tags = births.tags_of_result(warp, pc, lane, site, word, layout)
            memory.store_word(warp, pc, lane, Space.GENERIC, address + at, step, word, tags)


@native
def on_unit_access(state: FloatState, warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    """Judge a reduction of floats, and leave any other access to `memory`."""
    worker = warp.worker
    element = worker.operands[ELEMENT_OPERAND]
    if state.reduction != pc + 1 or not _layout_of(element):
        memory.on_unit_access(state, warp, pc, lanes, space, size, use)
    elif use == Use.LOAD:
        memory.follow_copy(state, warp, pc, lanes, space, size, use)
    else:
        for lane in bits(lanes):
            address = full_address(warp, space, worker.low[lane], worker.high[lane])
            _judge(state, warp, pc, lane, address, size, element)
