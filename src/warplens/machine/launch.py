"""A launch: checked against the kernel and the architecture, and laid out in memory for compiled code."""

import contextlib
import functools
import math
import numbers
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from warplens.analysis.occupancy import occupancy
from warplens.codegen.records import array_at, size_of
from warplens.codegen.state import Launch as LaunchRecord
from warplens.errors import InputError
from warplens.machine import arguments, constants, fragments
from warplens.machine.executable import Executable
from warplens.machine.instruments import Instrument
from warplens.machine.memory import AddressSpace, Bytes, Resident, copy_of, zeros
from warplens.machine.module_memory import ModuleMemory
from warplens.program.addresses import CONSTANT_BANK_BYTES, CONSTANT_BANKS, STACK_TOP, Window
from warplens.program.arch import (
    KIB,
    MAX_BLOCK,
    MAX_BLOCK_THREADS,
    MAX_CLUSTER_BLOCKS,
    MAX_GRID,
    SHARED_GRANULE,
    WARP_SIZE,
    Arch,
)
from warplens.program.module import Data, Kernel

Dimensions = tuple[int, int, int]
_MAX_STACK = 512 * KIB
_CALL_STACK = KIB  # CUDA's default, for calls and allocations whose size the compiler does not know.
_LISTING_STACK = 16 * KIB
_STACK_ENTRIES = 1024
_WORKSPACE_BYTES = 64


@dataclass(frozen=True)
class Request:
    """A launch as the user gave it."""

    grid: Any
    block: Any
    args: Sequence[object]
    shared_mem: int = 0
    cooperative: bool = False
    threads: int | None = None
    max_instructions: int | None = None
    stack_size: int | None = None
    constants: Mapping[int, Any] = field(default_factory=dict)
    registers: Mapping[str, Any] | None = None
    cluster: Any = None
    schedule: int | None = None
    progress: Callable[[int, int, int], None] | None = None
    output: Callable[[str], object] | None = None
    addresses: Mapping[str, int] | None = None


class Program:
    """A kernel with its module's memory, and the forms in which it has been made ready to run."""

    def __init__(self, kernel: Kernel, memory: ModuleMemory | None) -> None:
        self.kernel = kernel
        self.memory = memory or ModuleMemory(Data())
        self.banks = self.memory.banks | self.memory.constant_banks(kernel.banks)
        if kernel.arch.number < 30:
            stack_top = bytes(constants.FERMI_STACK_OFFSET) + STACK_TOP.to_bytes(4, "little")
            self.banks[constants.FERMI_STACK_BANK] = copy_of(stack_top, len(stack_top))
        self._executables: dict[object, Executable] = {}

    def executable(self, banks: Mapping[int, Bytes], fragment: bool, instrument: Instrument | None) -> Executable:
        sizes = {number: bank.size for number, bank in sorted(banks.items())}
        key = (*sizes.items(), fragment, instrument and instrument.key)
        if key not in self._executables:
            self._executables[key] = Executable(self.kernel, sizes, self.memory.moves, fragment, instrument)
        return self._executables[key]


def whole_number(name: str, value: Any, lowest: int, highest: int) -> int:
    if not isinstance(value, int | numbers.Integral) or not lowest <= operator.index(value) <= highest:
        raise InputError(f"{name} is {value!r}; expected a whole number from {lowest:,} to {highest:,}")
    return operator.index(value)


def _dimensions(name: str, shape: Any, limits: Dimensions) -> Dimensions:
    sizes = (
        list(shape)
        if isinstance(shape, tuple | list) or not isinstance(shape, int) and np.ndim(shape) == 1
        else [shape]
    )
    if not 1 <= len(sizes) <= 3:
        raise InputError(f"the {name} is {shape!r}; expected one to three sizes")
    padded = zip("xyz", [*sizes, 1, 1], limits, strict=False)
    x, y, z = (whole_number(f"the {name}'s size in {axis}", size, 1, limit) for axis, size, limit in padded)
    return x, y, z


def block_dimensions(shape: Any) -> Dimensions:
    return _dimensions("block", shape, MAX_BLOCK)


def _supplied_banks(given: Mapping[int, Any]) -> dict[int, Bytes]:
    banks = {}
    for number, value in given.items():
        data = value if isinstance(value, bytes) else np.asarray(value).tobytes()
        whole_number(f"the size of constant bank {number}", len(data), 1, CONSTANT_BANK_BYTES)
        banks[whole_number("a constant bank's number", number, 1, CONSTANT_BANKS - 1)] = copy_of(
            data, len(data) + -len(data) % 4
        )
    return banks


@functools.lru_cache
def _blocks_that_fit(arch: Arch, registers: int, shared: int, threads: int) -> int:
    return occupancy(arch, registers, shared, threads).blocks


def _shuffling() -> Instrument:
    from warplens.machine.shuffling import Shuffling

    return Shuffling()


class Launch:
    def __init__(self, program: Program, request: Request, instrument: Instrument | None = None) -> None:
        self.kernel = kernel = program.kernel
        self.request = request
        self.memory = program.memory
        self.grid, self.block = (
            _dimensions("grid", request.grid, MAX_GRID),
            block_dimensions(request.block),
        )
        self.blocks, self.threads = math.prod(self.grid), math.prod(self.block)
        self.warps = -(-self.threads // WARP_SIZE)
        self._check_block()
        self.cluster = self._cluster()
        dynamic, self.shared_bytes = self._shared_memory()
        self.reserved_shared = range(0)
        if kernel.code.uses_reserved_shared:
            # Before Hopper, the system's part comes after the kernel's own.
            start = 0 if kernel.arch.shared_base else self.shared_bytes + -self.shared_bytes % SHARED_GRANULE
            self.reserved_shared = range(start, start + kernel.arch.reserved_shared)
            self.shared_bytes = max(self.shared_bytes, self.reserved_shared.stop)
        self.resident_limit = self._resident_limit(dynamic)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.host_threads = min(
            cores if request.threads is None else whole_number("threads", request.threads, 1, 1024), self.blocks
        )
        self.seed = 0 if request.schedule is None else whole_number("the schedule's seed", request.schedule, 1, 1 << 62)
        if instrument := instrument or (_shuffling() if self.seed else None):
            self.host_threads = 1
        budget = request.max_instructions
        self.budget = None if budget is None else whole_number("max_instructions", budget, 1, 1 << 62)
        resident = request.args if isinstance(request.args, Resident) else None
        self.space, optional = (
            AddressSpace(kernel.pointer_bytes, resident, request.addresses),
            request.registers is not None,
        )
        parameters = (
            arguments.pack(kernel, request.args, self.space, optional) if resident is None else resident.parameters
        )
        self.registers = fragments.initial_words(request.registers or {}, kernel.pointer_bytes, self.space.place)
        if request.registers is not None and (self.blocks > 1 or self.warps > 1):
            raise InputError("a fragment runs in one warp; expected a grid of 1 and a block of at most 32 threads")
        self.banks = program.banks | _supplied_banks(request.constants)
        self.executable = program.executable(self.banks, request.registers is not None, instrument)
        if (kernel.parameters is None or not parameters) and self.executable.parameter_bytes > len(parameters) + -len(
            parameters
        ) % 4:
            needed = self.executable.parameter_bytes
            raise InputError(
                f"{kernel.title} reads {needed} bytes of parameters, but the arguments have {len(parameters)}"
            )
        self._parameter_bytes = len(parameters)
        self.stack_bytes = self._stack_size()
        self.path_capacity = WARP_SIZE + 1 if kernel.arch.independent_threads else _STACK_ENTRIES
        user_constants = self.memory.moves.get(Window.USER_CONSTANTS, Window.USER_CONSTANTS)
        shape = constants.Shape(
            self.grid,
            self.block,
            dynamic,
            self.shared_bytes,
            bool(request.cooperative),
            self.cluster,
            user_constants,
            self.reserved_shared.start,
        )
        self.banks[0] = copy_of(
            constants.driver_bytes(kernel.arch, kernel.parameter_base, shape) + parameters, CONSTANT_BANK_BYTES
        )
        self._lay_out()

    def _check_block(self) -> None:
        kernel = self.kernel
        if self.threads > (most := min(kernel.max_threads or MAX_BLOCK_THREADS, MAX_BLOCK_THREADS)):
            bound = "the kernel's launch bounds allow" if most < MAX_BLOCK_THREADS else "a GPU allows"
            raise InputError(f"the block has {self.threads} threads, but {bound} at most {most}")
        if kernel.required_block and kernel.required_block != self.block:
            raise InputError(f"the block is {self.block}, but {kernel.title} requires {kernel.required_block}")

    def _cluster(self) -> Dimensions:
        kernel, given = self.kernel, self.request.cluster
        shape = _dimensions("cluster", kernel.cluster or 1 if given is None else given, (MAX_CLUSTER_BLOCKS,) * 3)
        if kernel.cluster and shape != kernel.cluster:
            raise InputError(f"the cluster is {shape}, but {kernel.title} requires {kernel.cluster}")
        most = MAX_CLUSTER_BLOCKS if kernel.arch.number >= 90 else 1
        whole_number(f"on {kernel.arch}, the number of blocks in a cluster", math.prod(shape), 1, most)
        if any(blocks % size for blocks, size in zip(self.grid, shape, strict=True)):
            raise InputError(f"the grid is {self.grid}; expected a whole number of clusters of {shape} blocks")
        return shape

    def _shared_memory(self) -> tuple[int, int]:
        """The dynamic size, and the end of shared memory. A listing does not give the static size, so it gets all."""
        arch, static = self.kernel.arch, self.kernel.static_shared
        most = arch.multiprocessor.shared_per_block
        if (static or 0) > most:
            raise InputError(f"{self.kernel.title} needs {static:,} bytes of shared memory, more than {arch} has")
        dynamic = whole_number(
            f"on {arch}, the dynamic shared memory", self.request.shared_mem, 0, most - (static or 0)
        )
        return dynamic, arch.shared_base + (most if static is None else static + dynamic)

    def _resident_limit(self, dynamic: int) -> int:
        kernel = self.kernel
        fit = _blocks_that_fit(kernel.arch, kernel.registers or 0, (kernel.static_shared or 0) + dynamic, self.threads)
        if not fit:
            raise InputError(
                f"{self.threads} threads of {kernel.registers} registers each do not fit an SM of {kernel.arch}"
            )
        limit = fit * constants.MULTIPROCESSORS
        if self.request.cooperative and self.blocks > limit:
            raise InputError(
                f"a cooperative grid must fit the GPU at once: expected at most {limit} blocks, not {self.blocks}"
            )
        return limit

    def _stack_size(self) -> int:
        known, asked = self.kernel.stack, self.request.stack_size
        is_open_ended = self.executable.has_calls or self.executable.grows_stack
        size = _LISTING_STACK if known is None else known + _CALL_STACK * is_open_ended
        size = size if asked is None else max(whole_number("stack_size", asked, 0, _MAX_STACK), known or 0)
        whole_number("the kernel's stack size", size, 0, _MAX_STACK + _CALL_STACK)
        return size + -size % 16 if self.executable.uses_stack else 0

    def _lay_out(self) -> None:
        space, memory, executable = self.space, self.memory, self.executable
        space.fix(Window.DRIVER_CONSTANTS, self.banks[0], "the parameters")
        space.add(memory.reachable())
        self.heap = memory.heap(needed=executable.has_calls)
        if self.heap:
            space.fix(Window.HEAP, self.heap.bytes, "the heap")
        if self.request.cooperative:
            space.fix(Window.GRID_WORKSPACE, zeros(_WORKSPACE_BYTES), "the grid's barrier")
        self.window_table = space.table()
        self.bank_table = np.zeros((CONSTANT_BANKS, 2), np.int64)
        for number, bank in self.banks.items():
            self.bank_table[number] = bank.ctypes.data, bank.size
        self._record_memory = zeros(size_of(LaunchRecord))
        record = self.record = LaunchRecord.at(self._record_memory.ctypes.data)
        record.blocks, record.threads, record.cluster_blocks = self.blocks, self.threads, math.prod(self.cluster)
        record.grid_x, record.grid_y = self.grid[0] // self.cluster[0], self.grid[1] // self.cluster[1]
        record.cluster_x, record.cluster_y, record.cluster_z = self.cluster
        self._textures = np.array(space.textures, np.int64)
        record.textures, record.texture_count = array_at(self._textures), len(space.textures)
        record.independent_threads = self.kernel.arch.independent_threads
        record.narrow_windows = not self.kernel.arch.independent_threads
        record.path_capacity, record.seed, record.host_threads = self.path_capacity, self.seed, self.host_threads
        record.addresses, record.indices = array_at(executable.addresses), array_at(executable.indices)
        record.address_count, record.code = len(executable.addresses), array_at(executable.compiled.table(None))

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        """Put the launch's memory back as it is now, after a run whose effects are not wanted."""
        saved = [(buffer.bytes, buffer.bytes.copy()) for buffer in self.space.buffers]
        allocations = dict(self.heap.sizes) if self.heap else {}
        try:
            yield
        finally:
            for memory, before in saved:
                memory[:] = before
            if self.heap:
                self.heap.restore(self.heap.bytes.tobytes(), allocations)

    def trim_constant_banks(self) -> None:
        """Make reading past a bank's data a fault. A GPU lets it pass."""
        sizes = {0: self.kernel.parameter_base + self._parameter_bytes} if self.kernel.parameters is not None else {}
        data = {**(self.kernel.data.banks if self.kernel.data else {}), **self.kernel.banks}
        for number, size in (
            sizes | {n: len(bank.data) for n, bank in data.items() if n not in self.request.constants}
        ).items():
            self.bank_table[number, 1] = size

    def block_coordinates(self, index: int) -> Dimensions:
        return _coordinates(index, self.grid)

    def block_in_cluster(self, cluster: int, rank: int) -> int:
        counts = [blocks // size for blocks, size in zip(self.grid, self.cluster, strict=True)]
        outer, inner = _coordinates(cluster, counts), _coordinates(rank, self.cluster)
        x, y, z = (a * size + b for a, size, b in zip(outer, self.cluster, inner, strict=True))
        return x + self.grid[0] * (y + self.grid[1] * z)

    def thread_coordinates(self, warp: int, lane: int) -> Dimensions:
        return _coordinates(warp * WARP_SIZE + lane, self.block)


def _coordinates(index: int, shape: Sequence[int]) -> Dimensions:
    return index % shape[0], index // shape[0] % shape[1], index // (shape[0] * shape[1])
