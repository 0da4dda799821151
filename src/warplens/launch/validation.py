"""Decide whether a GPU would accept a launch's shape. `exec` and the other verbs share these rules."""

import functools
import math
from enum import Enum, auto
from typing import Any, NamedTuple

from warplens.analysis.occupancy import occupancy
from warplens.errors import InputError
from warplens.launch.constants import MULTIPROCESSORS
from warplens.launch.request import Dimensions, block_dimensions, dimensions, whole_number
from warplens.program.arch import MAX_BLOCK_THREADS, MAX_CLUSTER_BLOCKS, MAX_GRID, Arch
from warplens.program.module import KernelInfo

_SM_GROUPS = (18, 18, 18, 18, 18, 18, 16, 8)
"""A cluster can't span two groups of SMs. These sizes give the numbers of active clusters that an H100 reported."""
_UNIT = (1, 1, 1)


class Reason(Enum):
    """Why a launch is refused. CUDA has a status for each."""

    VALUE = auto()
    RESOURCES = auto()
    CLUSTER = auto()
    COOPERATIVE = auto()


class RefusedLaunch(InputError):
    def __init__(self, message: str, reason: Reason = Reason.VALUE) -> None:
        super().__init__(message)
        self.reason = reason


class FunctionLimits(NamedTuple):
    """What a program has chosen through a function's attributes. The defaults allow all that the GPU can do."""

    dynamic_shared: int | None = None
    cluster_blocks: int = MAX_CLUSTER_BLOCKS
    cluster: Dimensions | None = None
    carveout: int | None = None


class Geometry(NamedTuple):
    """A launch as it runs. `grid` counts blocks, and `resident_blocks` is how many the GPU holds at once."""

    grid: Dimensions
    block: Dimensions
    cluster: Dimensions
    shared_mem: int
    resident_blocks: int


def validate(
    kernel: KernelInfo,
    arch: Arch,
    grid: Any,
    block: Any,
    shared_mem: Any,
    cooperative: bool,
    cluster: Any,
    limits: FunctionLimits = FunctionLimits(),  # noqa: B008
) -> Geometry:
    """Return the geometry of a launch on a GPU of `arch`, or raise an `InputError` that says what is wrong with it."""
    blocks = dimensions("grid", grid, MAX_GRID)
    threads = _block(kernel, block_dimensions(block))
    dynamic = _dynamic_shared(kernel, arch, shared_mem, limits)
    per_sm = blocks_per_sm(kernel, arch, math.prod(threads), dynamic, limits.carveout)
    if not per_sm:
        cause = f"{math.prod(threads)} threads of {kernel.registers} registers each do not fit an SM of {arch}"
        raise RefusedLaunch(cause, Reason.RESOURCES)
    shape = _cluster(kernel, arch, cluster, limits)
    if kernel.grid_counts_clusters:
        blocks = dimensions("grid", [count * size for count, size in zip(blocks, shape, strict=True)], MAX_GRID)
    if any(count % size for count, size in zip(blocks, shape, strict=True)):
        cause = f"the grid is {blocks}; expected a whole number of clusters of {shape} blocks"
        raise RefusedLaunch(cause, Reason.CLUSTER)
    if cooperative and math.prod(blocks) > (most := active_clusters(per_sm, math.prod(shape)) * math.prod(shape)):
        cause = f"a cooperative grid must fit the GPU at once: expected at most {most} blocks, not {math.prod(blocks)}"
        raise RefusedLaunch(cause, Reason.COOPERATIVE)
    return Geometry(blocks, threads, shape, dynamic, per_sm * MULTIPROCESSORS)


def blocks_per_sm(kernel: KernelInfo, arch: Arch, threads: int, dynamic_shared: int, carveout: int | None) -> int:
    shared = (kernel.static_shared or 0) + dynamic_shared
    return _occupancy(arch, kernel.registers or 0, shared, threads, kernel.barriers, carveout)


@functools.lru_cache
def _occupancy(arch: Arch, registers: int, shared: int, threads: int, barriers: int, carveout: int | None) -> int:
    return occupancy(arch, registers, shared, threads, barriers, carveout).blocks


def active_clusters(per_sm: int, cluster_blocks: int) -> int:
    """Return how many clusters the GPU holds at once, if each SM holds `per_sm` blocks."""
    return sum(sms * per_sm // cluster_blocks for sms in _SM_GROUPS)


def _block(kernel: KernelInfo, block: Dimensions) -> Dimensions:
    """A block of one thread stands for the size that the kernel requires, if it requires one."""
    if kernel.required_block and block == _UNIT:
        block = block_dimensions(kernel.required_block)
    threads = math.prod(block)
    most = min(kernel.max_threads or MAX_BLOCK_THREADS, MAX_BLOCK_THREADS)
    if threads > most:
        bound = "the kernel's launch bounds allow" if most < MAX_BLOCK_THREADS else "a GPU allows"
        raise RefusedLaunch(f"the block has {threads} threads, but {bound} at most {most}")
    if kernel.required_block and kernel.required_block != block:
        raise RefusedLaunch(f"the block is {block}, but {kernel.title} requires {kernel.required_block}")
    return block


def _dynamic_shared(kernel: KernelInfo, arch: Arch, asked: Any, limits: FunctionLimits) -> int:
    static = kernel.static_shared or 0
    most = arch.multiprocessor.shared_per_block
    if static > most:
        raise RefusedLaunch(f"{kernel.title} needs {static:,} bytes of shared memory, more than {arch} has")
    if limits.dynamic_shared is not None and asked > limits.dynamic_shared:
        allowed = f"the function's attribute allows {limits.dynamic_shared:,}"
        raise RefusedLaunch(f"the launch has {asked:,} bytes of dynamic shared memory, but {allowed}")
    return whole_number(f"on {arch}, the dynamic shared memory", asked, 0, most - static)


def _cluster(kernel: KernelInfo, arch: Arch, asked: Any, limits: FunctionLimits) -> Dimensions:
    required = kernel.cluster or limits.cluster
    if asked is None and not required:
        if kernel.needs_cluster:
            raise RefusedLaunch(f"{kernel.title} needs a cluster, but the launch gives none", Reason.CLUSTER)
        return _UNIT
    most = min(limits.cluster_blocks, kernel.max_cluster_blocks or MAX_CLUSTER_BLOCKS) if arch.number >= 90 else 1
    try:
        shape = dimensions("cluster", required if asked is None else asked, (MAX_CLUSTER_BLOCKS,) * 3)
        if required and shape != required:
            raise InputError(f"the cluster is {shape}, but {kernel.title} requires {required}")
        whole_number(f"on {arch}, the number of blocks in a cluster", math.prod(shape), 1, most)
    except InputError as error:
        raise RefusedLaunch(str(error), Reason.CLUSTER) from None
    return shape
