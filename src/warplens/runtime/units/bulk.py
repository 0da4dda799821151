"""Carry out the memory accesses of the copy, texture and matrix units, report their faults, and notify observers."""

from enum import IntEnum

from warplens.ir.effects import Space
from warplens.native.decorators import native
from warplens.native.intrinsics import bits, compare_and_swap, invoke, lowest, peek, poke
from warplens.program.addresses import NARROW_MASK, NARROW_WINDOW_BITS, WINDOW_BITS, Window
from warplens.program.arch import WARP_SIZE
from warplens.runtime import events
from warplens.runtime.state import Batch, Use, Warp
from warplens.runtime.units.access import allows_atomic, fail, host_address

CHUNK = 16
# The values of `WorkerState.asynchronous` while observers are notified of these units' accesses.
COPY_UNIT = 1
MATRIX_UNIT = 2
ELEMENT_OPERAND = 4 * WARP_SIZE
"""The index among the worker's operands at which a reduction leaves its `Element`, for its routine and observers."""


class Element(IntEnum):
    """The element types of a tensor map, with the map's codes. In shared memory, 16 padded elements fill a chunk."""

    U8 = 0
    U16 = 1
    U32 = 2
    S32 = 3
    U64 = 4
    S64 = 5
    F16 = 6
    F32 = 7
    F32_FTZ = 8
    F64 = 9
    BF16 = 10
    U4 = 11
    PADDED_U4 = 12
    PADDED_U6 = 13


@native
def locate(warp: Warp, pc: int, address: int, size: int, use: int, alignment: int) -> int:
    """Return the host address of `size` bytes at a generic address, or zero after a fault."""
    host = 0 if address & alignment - 1 else host_address(warp, 0, Space.GENERIC, address, size, use)
    if not host or address >> WINDOW_BITS == Window.LOCAL:
        return fail(warp, pc, lowest(warp.active), Space.GENERIC, address, size, use, alignment)
    is_observed_store = warp.observers and use != Use.LOAD and address >> WINDOW_BITS != Window.SHARED
    return 0 if is_observed_store and events.before_unit_store(warp, pc, address, size, use) else host


@native
def notify(warp: Warp, pc: int, address: int, size: int, use: int, unit: int) -> None:
    """Queue an access for the observers, who get up to 32 reads or writes of one kind at a time.

    `flush` sends the rest.
    """
    batch = warp.worker.batches[use != Use.LOAD]
    kind = size | use << 8 | unit << 16
    if batch.count == WARP_SIZE or batch.count and batch.kind != kind:
        _send(warp, pc, batch)
    batch.addresses[batch.count] = address
    batch.count = batch.count + 1
    batch.kind = kind


@native
def _send(warp: Warp, pc: int, batch: Batch) -> None:
    """Send a batch to the observers as if each of its accesses were one lane's."""
    worker = warp.worker
    kind = batch.kind
    count = batch.count
    for lane in range(count):
        worker.low[lane] = batch.addresses[lane]
        worker.high[lane] = batch.addresses[lane] >> WINDOW_BITS
    worker.asynchronous = kind >> 16
    batch.count = 0
    events.unit_access(warp, pc, (1 << count) - 1, Space.GENERIC, kind & 0xFF, kind >> 8 & 0xFF)
    worker.asynchronous = 0


@native
def flush(warp: Warp, pc: int) -> None:
    """Send the accesses that `notify` has queued."""
    for side in range(2):
        if warp.worker.batches[side].count:
            _send(warp, pc, warp.worker.batches[side])


@native
def read(host: int, size: int) -> int:
    """Load an integer whose size is not a constant."""
    return peek(host, 8) if size == 8 else peek(host, 4) if size == 4 else peek(host, 2) if size == 2 else peek(host, 1)


@native
def write(host: int, size: int, value: int) -> None:
    """Store an integer whose size is not a constant."""
    if size == 8:
        poke(host, 8, value)
    elif size == 4:
        poke(host, 4, value)
    elif size == 2:
        poke(host, 2, value)
    else:
        poke(host, 1, value)


@native
def signed_word(word: int) -> int:
    """Interpret a 32-bit word as signed."""
    return word - (word >> 31 << 32)


@native
def element_bytes(element: int) -> int:
    if element == Element.U64 or element == Element.S64 or element == Element.F64:
        return 8
    if element == Element.U16 or element == Element.F16 or element == Element.BF16:
        return 2
    return 1 if element == Element.U8 or element > Element.BF16 else 4


@native
def _combine(warp: Warp, host: int, value: int, routine: int, element: int) -> None:
    """Atomically replace the element at `host` by what `routine` makes of it and `value`."""
    operands = warp.worker.operands
    results = warp.worker.results
    size = element_bytes(element)
    operands[2 * WARP_SIZE] = value
    operands[3 * WARP_SIZE] = value >> 32
    operands[ELEMENT_OPERAND] = element
    while size > 1:
        old = read(host, size)
        operands[0] = old
        operands[WARP_SIZE] = old >> 32
        invoke(routine, warp.address, 0, 0)
        new = results[0] | results[WARP_SIZE] << 32
        if size == 8 and compare_and_swap(host, 8, old, new) or size == 4 and compare_and_swap(host, 4, old, new):
            return
        if size == 2 and compare_and_swap(host, 2, old, new):
            return


@native
def move(warp: Warp, pc: int, target: int, source: int, size: int, routine: int, element: int) -> int:
    """Copy a chunk or an element between generic addresses, or reduce it with `routine`. Return True after a fault."""
    use = Use.ATOMIC if routine else Use.STORE
    step = element_bytes(element) if routine else min(size, 8)
    origin = locate(warp, pc, source, size, Use.LOAD, size)
    place = locate(warp, pc, target, size, use, size) if origin else 0
    if not place or routine and not allows_atomic(warp, pc, lowest(warp.active), place, step):
        return True
    for i in range(size // step):
        if routine:
            _combine(warp, place + i * step, read(origin + i * step, step), routine, element)
        else:
            write(place + i * step, step, read(origin + i * step, step))
    if warp.observers:
        notify(warp, pc, source, size, Use.LOAD, COPY_UNIT)
        notify(warp, pc, target, size, use, COPY_UNIT)
    return False


@native
def in_block(address: int, blocks: int, rank: int) -> int:
    """Return where a copy lands in the block of a rank. `blocks` is zero unless the copy is a multicast."""
    return Window.SHARED << WINDOW_BITS | rank << NARROW_WINDOW_BITS | address & NARROW_MASK if blocks else address


@native
def copy_bytes(
    warp: Warp, pc: int, lanes: int, target: int, source: int, size: int, blocks: int, routine: int, element: int
) -> int:
    """Copy or reduce `size` bytes, to each block in the mask `blocks` if there is one. Return True after a fault."""
    for rank in bits(blocks if blocks else 1):
        for i in range(size // CHUNK):
            if move(warp, pc, in_block(target, blocks, rank) + i * CHUNK, source + i * CHUNK, CHUNK, routine, element):
                return True
    flush(warp, pc)
    return False


@native
def fill(warp: Warp, pc: int, place: int, size: int, value: int, unit: int) -> int:
    """Repeat a 64-bit value over a chunk or an element. Return True after a fault."""
    host = locate(warp, pc, place, size, Use.STORE, size)
    if host:
        for i in range((size + 7) // 8):
            write(host + 8 * i, min(size, 8), value)
    if host and warp.observers:
        notify(warp, pc, place, size, Use.STORE, unit)
    return not host


@native
def clear_words(warp: Warp, pc: int, lanes: int, place: int, count: int) -> int:
    """Store `count` 64-bit zeros from the address `place` on. Return True after a fault."""
    for word in range(count):
        if fill(warp, pc, place + 8 * word, 8, 0, 0):
            return True
    flush(warp, pc)
    return False


@native
def swizzled(address: int, span: int, atom: int) -> int:
    """Swizzle an address: within each `span` bytes, pieces of `atom` bytes are permuted by its bits from 7 up."""
    return address ^ (address >> 7) * atom & span - 1
