"""Loads and stores of surfaces."""

from enum import IntEnum

from warplens.ir.effects import Space
from warplens.native.decorators import native
from warplens.native.intrinsics import bits
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Use, Warp
from warplens.runtime.units import bulk
from warplens.runtime.units.access import fail
from warplens.runtime.units.texture_layout import look_up_texture

_WORDS = 3  # The first row of the operands that has words to store.


class Boundary(IntEnum):
    """What an access outside the surface does. The names are those of the instruction's modifiers."""

    CLAMP = 0
    IGN = 1
    TRAP = 2


@native
def access_surface(
    warp: Warp, pc: int, lanes: int, handle: int, layout: int, size: int, boundary: int, stores: int
) -> int:
    """Load or store `size` bytes of a surface for each lane. Return a value other than zero after a fault.

    The operands are x in bytes, y, z or the layer, and the words to store.
    """
    surface = look_up_texture(warp, pc, lanes, handle, layout)
    operands = warp.worker.operands
    use = Use.STORE if stores else Use.LOAD
    if not surface.address:
        return True
    width = surface.extents[0] * surface.size * surface.channels
    height = surface.extents[1]
    depth = surface.extents[2] * surface.planes
    for lane in bits(lanes):
        x = bulk.signed_word(operands[lane])
        y = bulk.signed_word(operands[WARP_SIZE + lane])
        z = bulk.signed_word(operands[2 * WARP_SIZE + lane])
        if boundary == Boundary.CLAMP:
            x = min(max(x, 0), max(width - size, 0) & -size)
            y = min(max(y, 0), height - 1)
            z = min(max(z, 0), depth - 1)
        address = surface.start + (z * height + y) * width + x
        inside = 0 <= x <= width - size and 0 <= y < height and 0 <= z < depth
        if x & size - 1 or not inside and boundary == Boundary.TRAP:
            fail(warp, pc, lane, Space.GLOBAL, address, size, use, size if x & size - 1 else 1)
            return True
        host = bulk.locate(warp, pc, address, size, use, 1) if inside else 0
        if host:
            for word in range((size + 3) // 4):
                if stores:
                    bulk.write(host + 4 * word, min(size, 4), operands[(_WORDS + word) * WARP_SIZE + lane])
                else:
                    warp.worker.results[word * WARP_SIZE + lane] = bulk.read(host + 4 * word, min(size, 4))
        if host and warp.observers:
            bulk.notify(warp, pc, address, size, use, 0)
    bulk.flush(warp, pc)
    return warp.worker.stop
