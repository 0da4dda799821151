"""Decide whether the undefined bytes of a copy look like the padding of structures."""

import re
import sys
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from warplens.ir.effects import Semantics, Space, Store
from warplens.isa import lift
from warplens.program.module import KernelInfo
from warplens.program.names import is_from_numba
from warplens.program.types import Opaque, Pointer, Struct
from warplens.readers import c_types

_USUAL_ALIGNMENT = 16
_WIDEST_ALIGNMENT = 128
_LARGEST_LONE_STRUCTURE = 256
_MAX_GAPS_IN_A_STRUCTURE = 16
_NUMBA_ELEMENT = re.compile(r"\bArray<([^,<]+)")


def may_store_structures(kernel: KernelInfo) -> bool:
    """Whether a kernel may store structures, whose padding is undefined.

    Numba's signatures name the elements of their arrays. PyTorch's tensors hold only numbers, but Thrust and CUB keep
    their temporaries in PyTorch's memory too.
    """
    if is_from_numba(kernel.name) and (elements := _NUMBA_ELEMENT.findall(kernel.signature)):
        return not all(c_types.known(each) or each.startswith("complex") for each in elements)
    return "torch" not in sys.modules or _is_from_thrust_or_cub(kernel)


def _is_from_thrust_or_cub(kernel: KernelInfo) -> bool:
    return not {"thrust", "cub"}.isdisjoint(re.split("[<(]", kernel.signature)[0].split("::"))


def _alignment(kernel: KernelInfo) -> int:
    """Return the largest alignment that a structure which this kernel stores is likely to have.

    A gap is shorter than the member that it aligns. So unless the signature speaks for structures, the widest store is
    the bound, and an unwritten element of an array of numbers exceeds it. Single bytes may be a copy of anything.
    """
    types = (parameter.type for parameter in kernel.parameters or ())
    points_to_structure = any(isinstance(each, Pointer) and isinstance(each.target, Opaque | Struct) for each in types)
    if points_to_structure or _is_from_thrust_or_cub(kernel):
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
    if not writers:
        return False
    edges = np.flatnonzero(np.diff(undefined, prepend=False, append=False)) + start
    starts, ends = edges.reshape(-1, 2).T
    if undefined.all() or (ends - starts >= np.minimum(ends & -ends, _WIDEST_ALIGNMENT)).any():
        return False
    if undefined.size <= _LARGEST_LONE_STRUCTURE and (ends - starts < max(map(_alignment, writers))).all():
        return True
    periods = (starts[1:][:_MAX_GAPS_IN_A_STRUCTURE] - starts[0]).tolist()
    return any(np.array_equal(undefined[period:], undefined[:-period]) for period in periods)
