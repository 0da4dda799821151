"""A launch that has been validated for its kernel and architecture, and laid out in memory for compiled code."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from warplens.cores import usable_cores
from warplens.errors import InputError, UnsupportedError
from warplens.launch import constants, validation
from warplens.launch.arguments import fragments, overlaps, packing
from warplens.launch.memory.address_space import (
    AddressSpace,
    Buffer,
    Bytes,
    ResidentArguments,
    argument_values,
    copy_of,
    zeros,
)
from warplens.launch.memory.heap import HeapWatcher
from warplens.launch.program import Program
from warplens.launch.queued import ChildGridQueue, ChildWatcher, StreamPosition
from warplens.launch.request import MOST_THREADS, Dimensions, Request, whole_number
from warplens.native.records import array_at, size_of
from warplens.program.addresses import CONSTANT_BANK_BYTES, CONSTANT_BANKS, DEFAULT_STACK_BYTES, WINDOW_BITS, Window
from warplens.program.arch import (
    KIB,
    SHARED_GRANULE,
    WARP_SIZE,
)
from warplens.runtime.state import LaunchState

_MAX_STACK = 512 * KIB
_LISTING_STACK = 16 * KIB
_STACK_ENTRIES = 1024
_WORKSPACE_BYTES = 64
_HIDDEN_PARAMETERS = (
    "NVIDIA's driver makes the tensor maps of this tile kernel through an undocumented interface. Compile it with "
    "`allow_tma=False` on its loads and stores"
)


def _supplied_banks(given: Mapping[int, Any]) -> dict[int, Bytes]:
    banks = {}
    for number, value in given.items():
        data = value if isinstance(value, bytes) else np.asarray(value).tobytes()
        whole_number(f"the size of constant bank {number}", len(data), 1, CONSTANT_BANK_BYTES)
        bank = whole_number("a constant bank's number", number, 1, CONSTANT_BANKS - 1)
        banks[bank] = copy_of(data, len(data) + -len(data) % 4)
    return banks


def _host_threads(asked: int | None) -> int:
    return usable_cores() if asked is None else whole_number("threads", asked, 1, MOST_THREADS)


def _optional_count(name: str, value: int | None) -> int | None:
    return None if value is None else whole_number(name, value, 1, 1 << 62)


class Launch:
    """A prepared launch.

    `threads` and `warps` count one block's, and `record` is the state that compiled code reads.
    """

    def __init__(self, program: Program, request: Request) -> None:
        self.program = program
        self.kernel = program.kernel
        self.request = request
        self.memory = program.memory
        self.queue = ChildGridQueue()
        self.lineage: tuple[StreamPosition, ...] = ()
        """For a grid that a kernel has launched, the positions of its ancestors and its own."""
        self.has_children = False
        self.heap_watcher: HeapWatcher | None = None
        self.child_watcher: ChildWatcher | None = None

        if self.kernel.has_hidden_parameters:
            raise UnsupportedError(f"can't run {self.kernel.title}: {_HIDDEN_PARAMETERS}")
        asked = request.grid, request.block, request.shared_mem, request.cooperative, request.cluster
        geometry = validation.validate(self.kernel, self.kernel.arch, *asked)
        self.grid, self.block, self.cluster, dynamic_shared, self.resident_limit = geometry
        self.blocks = math.prod(self.grid)
        self.threads = math.prod(self.block)
        self.warps = -(-self.threads // WARP_SIZE)

        self.shared_bytes = self._shared_end(dynamic_shared)
        self.banks = program.banks | _supplied_banks(request.constants)
        self.executable = program.executable(self.banks, fragment=request.registers is not None)
        self.reserved_shared = self._reserved_shared()
        self.shared_bytes = max(self.shared_bytes, self.reserved_shared.stop)

        self.host_threads = min(_host_threads(request.threads), self.blocks)
        self.seed = _optional_count("the schedule's seed", request.schedule) or 0
        self.budget = _optional_count("max_instructions", request.max_instructions)

        self._take_arguments()
        if self.executable.needs.uses_tensor_memory:  # Tensor memory's allocator keeps its state in that part.
            self.reserved_shared = range(self.kernel.arch.reserved_shared)
        self.stack_bytes = self._stack_size()
        self.path_capacity = WARP_SIZE + 1 if self.kernel.arch.independent_threads else _STACK_ENTRIES
        self._driver_bytes = self._driver_constants(dynamic_shared)
        self.banks[0] = zeros(CONSTANT_BANK_BYTES)
        self._lay_out()
        self._map_arguments()

    def release_arguments(self) -> None:
        """Drop every reference to the arguments and to other modules' memory, until `rebind`."""
        self.request = replace(self.request, args=(), output=None, progress=None)
        del self.space, self.overlaps, self.heap

    def rebind(self, request: Request) -> None:
        """Make a finished launch as new, for a request that differs only in its arguments and its callbacks."""
        self.request = request
        self.record.next_block = 0
        self.banks[0].fill(0)
        self._take_arguments()
        self._map_arguments()

    def _take_arguments(self) -> None:
        """Give the buffers their addresses, and pack the parameters."""
        request = self.request
        is_fragment = request.registers is not None
        resident = request.args if isinstance(request.args, ResidentArguments) else None
        self.space = AddressSpace(self.kernel.pointer_bytes, resident, request.addresses)
        self.overlaps = overlaps.find_overlaps(request.args) if isinstance(request.args, tuple | list) else []
        if resident is None:
            self.space.joined = [overlap.memory for overlap in self.overlaps]
            values = argument_values(request.args)
            self.parameters = packing.pack(self.kernel, values, self.space, self.program.arguments, is_fragment)
        else:
            self.parameters = resident.parameters
        self.registers = fragments.initial_words(request.registers or {}, self.kernel.pointer_bytes, self.space.place)
        if is_fragment and (self.blocks > 1 or self.warps > 1):
            raise InputError("a fragment runs in one warp; expected a grid of 1 and a block of at most 32 threads")
        self._check_parameters(self.parameters)

    def _check_parameters(self, parameters: bytes) -> None:
        """If no declared parameters have checked the arguments, require as many bytes as the code reads."""
        given = len(parameters)
        if self.kernel.parameters is not None and given:
            return
        if (needed := self.executable.parameter_bytes) > given + -given % 4:
            hint = "a buffer takes 8 and most numbers 4, and `warplens explain` shows how each is used"
            raise InputError(
                f"{self.kernel.title} reads {needed} bytes of parameters, but the arguments have {given}; {hint}"
            )

    def _reserved_shared(self) -> range:
        """Return the system's part of shared memory if the kernel uses it.

        Before Hopper it follows the kernel's own.
        """
        arch = self.kernel.arch
        if not self.executable.needs.uses_reserved_shared:
            return range(0)
        start = 0 if arch.shared_base else self.shared_bytes + -self.shared_bytes % SHARED_GRANULE
        return range(start, start + arch.reserved_shared)

    def _driver_constants(self, dynamic_shared: int) -> bytes:
        """Return the bytes that the driver puts before the parameters in constant bank 0."""
        shape = constants.LaunchShape(
            grid=self.grid,
            block=self.block,
            dynamic_shared=dynamic_shared,
            all_shared=self.shared_bytes,
            cooperative=bool(self.request.cooperative),
            cluster=self.cluster,
            user_constants=self.memory.moves.get(Window.USER_CONSTANTS, Window.USER_CONSTANTS),
            reserved_start=self.reserved_shared.start,
        )
        return constants.driver_bytes(self.kernel.arch, self.kernel.parameter_base, shape)

    def _shared_end(self, dynamic: int) -> int:
        """Return where shared memory ends. A listing does not give the static size, so its kernel gets all there is."""
        arch = self.kernel.arch
        static = self.kernel.static_shared
        return arch.shared_base + (arch.multiprocessor.shared_per_block if static is None else static + dynamic)

    def _stack_size(self) -> int:
        """Return the bytes of each thread's stack, with a margin if calls or `alloca` make its need unknown."""
        known = self.kernel.stack
        asked = self.request.stack_size
        is_open_ended = self.executable.needs.is_stack_open_ended
        size = _LISTING_STACK if known is None else known + DEFAULT_STACK_BYTES * is_open_ended
        size = size if asked is None else max(whole_number("stack_size", asked, 0, _MAX_STACK), known or 0)
        whole_number("the kernel's stack size", size, 0, _MAX_STACK + DEFAULT_STACK_BYTES)
        return size + -size % 16 if self.executable.needs.uses_stack else 0

    def _map_arguments(self) -> None:
        """Put the parameters in constant bank 0, and build the table of windows."""
        space = self.space
        memory = self.memory
        known = self._driver_bytes + self.parameters
        self.banks[0].data[: len(known)] = known
        space.fix(Window.DRIVER_CONSTANTS, self.banks[0], "the parameters")
        space.add(memory.reachable())
        self.heap = memory.heap(needed=self.executable.needs.has_calls)
        if self.heap:
            space.fix(Window.HEAP, self.heap.bytes, "the heap")
        if self.request.cooperative:
            space.fix(Window.GRID_WORKSPACE, zeros(_WORKSPACE_BYTES), "the grid's barrier")
        self.window_table = space.table()
        self._textures = np.array(space.textures, np.int64)
        self.record.textures = array_at(self._textures)
        self.record.texture_count = len(space.textures)
        self.record.segments = space.segments.address

    def _lay_out(self) -> None:
        """Build the table of constant banks, and fill in the fields of `record` that no argument affects."""
        executable = self.executable
        self.bank_table = np.zeros((CONSTANT_BANKS, 2), np.int64)
        for number, bank in self.banks.items():
            self.bank_table[number] = bank.ctypes.data, bank.size
        self._record_memory = zeros(size_of(LaunchState))
        record = self.record = LaunchState.at(self._record_memory.ctypes.data)
        record.blocks = self.blocks
        record.threads = self.threads
        record.host_threads = 1
        record.may_wait = executable.needs.may_wait
        record.cluster_blocks = math.prod(self.cluster)
        record.grid_x = self.grid[0] // self.cluster[0]
        record.grid_y = self.grid[1] // self.cluster[1]
        record.cluster_x, record.cluster_y, record.cluster_z = self.cluster
        record.independent_threads = self.kernel.arch.independent_threads
        record.narrow_windows = not self.kernel.arch.independent_threads
        record.path_capacity = self.path_capacity
        record.has_tensor_memory = executable.needs.uses_tensor_memory
        record.first_wave = self.resident_limit
        record.seed = self.seed
        record.addresses = array_at(executable.addresses)
        record.indices = array_at(executable.indices)
        record.address_count = len(executable.addresses)

    def adopt(self, buffers: Sequence[Buffer]) -> bool:
        """Make those of some buffers reachable whose windows are unused. Return whether `window_table` is new."""
        used = set(np.flatnonzero(self.space.window_extents(self.window_table)).tolist())
        if fresh := [buffer for buffer in buffers if buffer.size and buffer.address >> WINDOW_BITS not in used]:
            self.space.adopt(fresh)
            self.window_table = self.space.table()
        return bool(fresh)

    def trim_constant_banks(self) -> None:
        """Make a read past a bank's data fault, although a GPU allows it."""
        sizes = {0: self.kernel.parameter_base + len(self.parameters)} if self.kernel.parameters is not None else {}
        data = {**(self.kernel.data.banks if self.kernel.data else {}), **self.kernel.banks}
        sizes |= {number: len(bank.data) for number, bank in data.items() if number not in self.request.constants}
        for number, size in sizes.items():
            self.bank_table[number, 1] = size

    def pointers(self) -> Iterator[tuple[int, int]]:
        """Yield the position and the value of each parameter that may be a pointer."""
        for index, parameter in enumerate(self.kernel.parameters or ()):
            start = self.kernel.parameter_base + parameter.offset
            if parameter.size == 8:
                yield index, int.from_bytes(self.banks[0][start : start + 8].tobytes(), "little")

    def warp_of(self, block: Dimensions, thread: Dimensions) -> tuple[int, int]:
        """Return the numbers of a thread's block and of its warp in that block."""
        return _number(block, self.grid), _number(thread, self.block) // WARP_SIZE

    def block_coordinates(self, index: int) -> Dimensions:
        return _coordinates(index, self.grid)

    def block_in_cluster(self, cluster: int, rank: int) -> int:
        """Return the number in the grid of the block that has a rank in a cluster."""
        counts = [blocks // size for blocks, size in zip(self.grid, self.cluster, strict=True)]
        outer = _coordinates(cluster, counts)
        inner = _coordinates(rank, self.cluster)
        x, y, z = (a * size + b for a, size, b in zip(outer, self.cluster, inner, strict=True))
        return x + self.grid[0] * (y + self.grid[1] * z)

    def thread_coordinates(self, warp: int, lane: int) -> Dimensions:
        return _coordinates(warp * WARP_SIZE + lane, self.block)


def _coordinates(index: int, shape: Sequence[int]) -> Dimensions:
    return index % shape[0], index // shape[0] % shape[1], index // (shape[0] * shape[1])


def _number(coordinates: Dimensions, shape: Dimensions) -> int:
    return coordinates[0] + shape[0] * (coordinates[1] + shape[1] * coordinates[2])
