"""Build the part of constant bank 0 through which the driver describes a launch to its kernel."""

import functools
import math
import struct
from typing import NamedTuple

from warplens.program.addresses import NARROW_WINDOW_BITS, STACK_TOP, Window
from warplens.program.arch import Arch

MULTIPROCESSORS = 132
"""A launch may count on as many blocks running together as this many SMs hold: an H100's."""

_GROUPS_SCRATCH_BYTES = 288  # The part of reserved shared memory that cooperative groups use, on an H100.
FERMI_STACK_BANK = 1
FERMI_STACK_OFFSET = 0x100


class LaunchShape(NamedTuple):
    """The facts about a launch that the driver's constants depend on."""

    grid: tuple[int, int, int] = (1, 1, 1)
    block: tuple[int, int, int] = (1, 1, 1)
    dynamic_shared: int = 0
    all_shared: int = 0
    cooperative: bool = False
    cluster: tuple[int, int, int] = (1, 1, 1)
    user_constants: int = Window.USER_CONSTANTS
    reserved_start: int = 0


def _inverse(size: int) -> int:
    """Return the float bits of 1 / `size`, rounded up so that multiplying by it and truncating divides exactly."""
    bits = int.from_bytes(struct.pack("<f", 1 / size), "little")
    return bits + int(struct.unpack("<f", bits.to_bytes(4, "little"))[0] * size < 1)


def _words(arch: Arch, parameter_base: int, shape: LaunchShape) -> dict[str, tuple[int, ...]]:
    """Return the words of each of the driver's constants, by its name in `Arch.driver_slots`."""
    return {
        "block_size": shape.block,
        "grid_size": shape.grid,
        "stack_top": (STACK_TOP,),
        "shared_window": (0, Window.SHARED),
        "local_window": (0, Window.LOCAL),
        "shared_window32": (Window.SHARED << NARROW_WINDOW_BITS,),
        "local_window32": (Window.LOCAL << NARROW_WINDOW_BITS,),
        "window32_high_words": (0, 0),
        "driver_constants": (0, Window.DRIVER_CONSTANTS),
        "parameters": (parameter_base, Window.DRIVER_CONSTANTS),
        "user_constants": (0, shape.user_constants),
        "grid_workspace": (Window.GRID_WORKSPACE if shape.cooperative else 0, 0),  # The high word comes first.
        "grid_id": (1, 0),
        "dynamic_shared": (shape.dynamic_shared,),
        "reserved_shared": (arch.reserved_shared,),
        "reserved_range": (shape.reserved_start + _GROUPS_SCRATCH_BYTES, shape.reserved_start),
        "all_shared": (shape.all_shared,),
        "memory_descriptor": (0, 0),
        "multiprocessors": (MULTIPROCESSORS,),
        "clock_retries": (1,),
        "has_clusters": (int(math.prod(shape.cluster) > 1),),
        "cluster_size": shape.cluster,
        "cluster_size_inverse": tuple(map(_inverse, shape.cluster)),
        "cluster_count": tuple(blocks // size for blocks, size in zip(shape.grid, shape.cluster, strict=True)),
        "cluster_blocks": (math.prod(shape.cluster),),
    }


@functools.lru_cache(maxsize=64)
def driver_bytes(arch: Arch, parameter_base: int, shape: LaunchShape) -> bytes:
    """Return the bytes of constant bank 0 that come before the parameters."""
    bank = bytearray(max(parameter_base, arch.parameter_base))
    words = _words(arch, parameter_base, shape)
    for name, offset in arch.driver_slots.items():
        struct.pack_into(f"<{len(words[name])}I", bank, offset, *words[name])
    return bytes(bank[:parameter_base])


def known_offsets(arch: Arch) -> frozenset[int]:
    """Return the offsets in constant bank 0 of the driver's words that warplens models."""
    words = _words(arch, 0, LaunchShape())
    return frozenset(offset + 4 * i for name, offset in arch.driver_slots.items() for i in range(len(words[name])))
