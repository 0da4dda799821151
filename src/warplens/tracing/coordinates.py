"""The names by which the debugger knows a thread's place in its launch, such as `lane` and `threadIdx.x`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.launch.launch import Launch
from warplens.program.arch import WARP_SIZE

_VECTORS = ("threadIdx", "blockIdx", "blockDim", "gridDim")
NAMES = ("lane", "warp", "block", *(f"{vector}.{axis}" for vector in _VECTORS for axis in "xyz"))


def by_lane(name: str, launch: Launch, block: int, warp: int) -> NDArray[Any]:
    """Return the value that one of `NAMES` has in each lane of a warp."""
    vector, _, axis = name.partition(".")

    def value(lane: int) -> int:
        if not axis:
            return {"lane": lane, "warp": warp, "block": block}[name]
        vectors = launch.thread_coordinates(warp, lane), launch.block_coordinates(block), launch.block, launch.grid
        return vectors[_VECTORS.index(vector)]["xyz".index(axis)]

    return np.array([value(lane) for lane in range(WARP_SIZE)])
