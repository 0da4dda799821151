"""Decide whether the undefined bytes of a copy look like the padding of structures."""

import functools
import sys
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from warplens.checks import structures
from warplens.ir.effects import Semantics, Space, Store
from warplens.isa import lift
from warplens.program.module import KernelInfo
from warplens.program.names import is_from_numba

_USUAL_ALIGNMENT = 16
_SECTOR_BYTES = 32
_LARGEST_LONE_STRUCTURE = 256
_MAX_GAPS_IN_A_STRUCTURE = 16
_REMEMBERED_KERNELS = 256


def may_store_structures(kernel: KernelInfo) -> bool:
    """Whether a kernel may store structures, whose padding is undefined.

    PyTorch's tensors hold only numbers, but Thrust and CUB keep their temporaries in PyTorch's memory too.
    """
    if "torch" in sys.modules and not is_from_numba(kernel.name):
        return structures.is_from_thrust_or_cub(kernel)
    return not stores_only_numbers(kernel)


stores_only_numbers = functools.lru_cache(_REMEMBERED_KERNELS)(structures.stores_only_numbers)


@functools.lru_cache(_REMEMBERED_KERNELS)
def _alignment(kernel: KernelInfo) -> int:
    """Return the largest alignment that a structure which this kernel stores is likely to have.

    A gap is shorter than the member that it aligns. So unless the signature speaks for structures, the widest store is
    the bound, and an unwritten element of an array of numbers exceeds it. Single bytes may be a copy of anything.
    """
    if structures.points_to_structure(kernel):
        return _USUAL_ALIGNMENT
    meanings = (lift(instruction, kernel.arch) for instruction in kernel.code.instructions)
    effects = (effect for meaning in meanings if isinstance(meaning, Semantics) for effect in meaning.effects)
    stores = (effect.access for effect in effects if isinstance(effect, Store))
    widest = max((store.size for store in stores if store.space in (Space.GLOBAL, Space.GENERIC)), default=1)
    return widest if widest > 1 else _USUAL_ALIGNMENT


def is_padding(undefined: NDArray[np.bool_], start: int, writers: Collection[KernelInfo]) -> bool:
    """Whether each gap could come from alignment, and the gaps repeat as they would in an array of structures.

    `undefined` has a flag for each byte, and `start` is the offset of the first in its allocation. `writers` are the
    kernels that may have stored structures there.
    """
    if not writers or undefined.all():
        return False
    starts, ends = structures.gaps(undefined, start)
    if not structures.may_be_for_alignment(starts, ends):
        return False

    def are_short(lengths: NDArray[np.int64]) -> bool:
        return bool((lengths < max(map(_alignment, writers))).all())

    lengths = ends - starts
    if undefined.size <= _LARGEST_LONE_STRUCTURE and are_short(lengths):
        return True
    periods = (starts[1:][:_MAX_GAPS_IN_A_STRUCTURE] - starts[0]).tolist()
    if not any(np.array_equal(undefined[period:], undefined[:-period]) for period in periods):
        return False
    # A structure that is given a sector or a cache line to itself ends in a gap that no member's width explains.
    fills_sector = (ends % _SECTOR_BYTES == 0) & (lengths >= _USUAL_ALIGNMENT)
    return any(map(structures.may_reach_structure, writers)) or are_short(lengths[~fills_sector])
