"""A launch as the user gave it, and the checks of the numbers in it."""

import numbers
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from warplens.errors import InputError
from warplens.launch.counters import CounterStore
from warplens.launch.memory.address_space import Arguments
from warplens.launch.memory.late_buffers import LateBuffers
from warplens.program.arch import MAX_BLOCK

MOST_THREADS = 1024
Dimensions = tuple[int, int, int]
Progress = Callable[[int, int, int], None]
"""A function that is called with the blocks finished, the blocks in all, and the warp instructions so far."""


@dataclass(frozen=True)
class Request:
    """A launch as the user gave it."""

    grid: Any
    block: Any
    args: Arguments
    shared_mem: int = 0
    cooperative: bool = False
    threads: int | None = None
    max_instructions: int | None = None
    stack_size: int | None = None
    constants: Mapping[int, Any] = field(default_factory=dict)
    registers: Mapping[str, Any] | None = None
    cluster: Any = None
    schedule: int | None = None
    progress: Progress | None = None
    output: Callable[[str], object] | None = None
    addresses: Mapping[str, int] | None = None
    late_buffers: LateBuffers | None = None
    """The memory that is allocated while a watched launch runs."""
    coverage: CounterStore | None = None
    """Where the launch and its child grids count the threads that run each part of their code."""
    gives_up: Callable[[float], bool] | None = None
    """If others can change the memory, this decides whether a kernel that has spun for some seconds is deadlocked.
    """


def whole_number(name: str, value: Any, lowest: int, highest: int) -> int:
    """Return a value as an int, or raise an `InputError` that names it unless it is an integer in the range."""
    if not isinstance(value, int | numbers.Integral) or not lowest <= operator.index(value) <= highest:
        raise InputError(f"{name} is {value!r}; expected a whole number from {lowest:,} to {highest:,}")
    return operator.index(value)


def dimensions(name: str, shape: Any, limits: Dimensions) -> Dimensions:
    """Convert a number, or a sequence of up to three, to sizes in x, y and z that are within `limits`."""
    is_sequence = isinstance(shape, tuple | list) or not isinstance(shape, int) and np.ndim(shape) == 1
    sizes = list(shape) if is_sequence else [shape]
    if not 1 <= len(sizes) <= 3:
        raise InputError(f"the {name} is {shape!r}; expected one to three sizes")
    padded = zip("xyz", [*sizes, 1, 1], limits, strict=False)
    x, y, z = (whole_number(f"the {name}'s size in {axis}", size, 1, limit) for axis, size, limit in padded)
    return x, y, z


def block_dimensions(shape: Any) -> Dimensions:
    return dimensions("block", shape, MAX_BLOCK)
