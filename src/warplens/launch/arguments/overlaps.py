"""Find and copy arguments that are overlapping views of one array. The kernel must see those as one buffer."""

import copy
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from warplens.launch.arguments.packing import buffers_in
from warplens.launch.memory.address_space import Bytes, zeros

_T = TypeVar("_T")
_ALIGNMENT = 16


class Overlap(NamedTuple):
    """Some `views` that overlap without all being identical, and the `memory` that covers them all."""

    memory: Bytes
    views: list[NDArray[Any]]


def find_overlaps(args: Sequence[object]) -> list[Overlap]:
    """Find the sets of overlapping arrays among a launch's arguments."""
    extents = [
        (_start(array), array.nbytes, array)
        for argument in args
        for _, array in buffers_in("an argument", argument)
        if array.size and array.flags.c_contiguous and not array.dtype.hasobject
    ]
    groups: list[list[NDArray[Any]]] = []
    differing: dict[int, list[NDArray[Any]]] = {}
    previous = None
    end = 0
    for start, size, array in sorted(extents, key=operator.itemgetter(0)):
        if start >= end:
            groups.append([])
        elif (start, size) != previous:
            differing[len(groups)] = groups[-1]
        groups[-1].append(array)
        previous = start, size
        end = max(end, start + size)
    return [Overlap(_spanning(views), views) for views in differing.values()]


def deep_copy(value: _T, overlaps: Iterable[Overlap]) -> _T:
    """Make a deep copy of `value` in which the copied views overlap as the originals do."""
    copies: dict[int, Any] = {}
    for memory, views in overlaps:
        twin = zeros(memory.size)
        twin[:] = memory
        for view in views:
            copies[id(view)] = twin[_start(view) - _start(memory) :][: view.nbytes].view(view.dtype).reshape(view.shape)
    return copy.deepcopy(value, copies)


def _start(array: NDArray[Any]) -> int:
    return int(array.ctypes.data)


def _spanning(views: list[NDArray[Any]]) -> Bytes:
    """Return the bytes that cover all of `views`, which are sorted by address.

    The bytes start early enough for each view to be as well aligned as it is in the array that the views come from.
    """
    first = views[0]
    early = (_start(first) - _start(first.base)) % _ALIGNMENT if isinstance(first.base, np.ndarray) else 0
    size = max(_start(view) + view.nbytes for view in views) - _start(first)
    as_strided = np.lib.stride_tricks.as_strided
    lowest = as_strided(first.reshape(-1).view(np.uint8), (early + 1,), (-1,))[early:]
    return as_strided(lowest, (early + size,), (1,))
