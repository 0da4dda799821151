"""Decide whether the undefined bytes of a copy look like the padding of structures."""

import numpy as np
from numpy.typing import NDArray

_USUAL_ALIGNMENT = 16
_WIDEST_ALIGNMENT = 128
_LARGEST_LONE_STRUCTURE = 256
_MAX_GAPS_IN_A_STRUCTURE = 16


def is_padding(undefined: NDArray[np.bool_], start: int) -> bool:
    """Whether each gap could come from alignment, and the gaps repeat as they would in an array of structures.

    `undefined` has a flag for each byte, and `start` is the offset of the first in its allocation.
    """
    edges = np.flatnonzero(np.diff(undefined, prepend=False, append=False)) + start
    starts, ends = edges.reshape(-1, 2).T
    if undefined.all() or (ends - starts >= np.minimum(ends & -ends, _WIDEST_ALIGNMENT)).any():
        return False
    if undefined.size <= _LARGEST_LONE_STRUCTURE and (ends - starts < _USUAL_ALIGNMENT).all():
        return True
    periods = (starts[1:][:_MAX_GAPS_IN_A_STRUCTURE] - starts[0]).tolist()
    return any(np.array_equal(undefined[period:], undefined[:-period]) for period in periods)
