"""The grids that a grid's threads have launched. They run once it has ended."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from warplens.launch.request import Dimensions
from warplens.program.module import KernelInfo


class Origin(NamedTuple):
    """The address of a call that launched a kernel, and the thread that made it."""

    address: int
    block: Dimensions
    thread: Dimensions


class ChildGrid(NamedTuple):
    """A launch that a thread has made."""

    kernel: KernelInfo
    grid: Dimensions
    block: Dimensions
    shared_mem: int
    origin: Origin
    parameters: bytes = b""


@dataclass
class ChildGridQueue:
    """The state of the device runtime in one grid.

    `children` and `tail` are the ordinary launches and the tail launches. `prepared` has the grid of each parameter
    buffer, and `errors` the last error of each thread, by its block and thread indices.
    """

    children: list[ChildGrid] = field(default_factory=list)
    tail: list[ChildGrid] = field(default_factory=list)
    prepared: dict[int, ChildGrid] = field(default_factory=dict)
    errors: dict[tuple[Dimensions, Dimensions], int] = field(default_factory=dict)
    handles: "itertools.count[int]" = field(default_factory=lambda: itertools.count(0x100))
