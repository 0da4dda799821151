"""The state of a running launch, as compiled code sees it: the launch, its workers, their blocks and their warps.

A `pc` is an instruction's index, not its address. A mask has a bit for each lane of a warp, or each warp of a block.
"""

import functools
import itertools
import math
from enum import IntEnum
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from warplens.native.records import Array, Record, Words, offset_of
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import FILE_SIZES, HIDDEN_COPIES, Register

VECTOR_BYTES = 4 * WARP_SIZE
WARPGROUP_BARRIERS = 16
"""The number of the first warpgroup's barrier. These come after the barriers that a kernel can name."""
NAMED_BARRIERS = WARPGROUP_BARRIERS + 8
MOST_OBSERVERS = 32
_SCALAR_FILES = ("P", "UP", "CC", "B", "UR")
SCALAR_BASES = dict(
    zip(_SCALAR_FILES, itertools.accumulate((FILE_SIZES[f] for f in _SCALAR_FILES), initial=0), strict=False)
)
SCALARS = 304
STRIDES = 32
CODE_COLUMNS = 3
BYTECODE_COLUMN = 2
"""A row of a dispatch table has a function for a whole warp, one for a partial warp, and the address of bytecode."""
# A loop that streams through global memory gets short time slices, so that warps stay close and share cache lines.
#
# Other time slices are long, since code that works on a GPU may rely on no warp stalling between two nearby atomics.
TIME_SLICE_INSTRUCTIONS = 1024
STREAMING_SLICE_INSTRUCTIONS = 64


class Stop(IntEnum):
    """Why a worker went back to Python. `WorkerState.detail` says more."""

    NONE = 0
    FINISHED = 1
    NEEDS_CODE = 2
    REFUSED = 3
    RUNTIME_CALL = 4
    OBSERVER = 5
    OUT_OF_BOUNDS = 6
    MISALIGNED = 7
    TRAP = 8
    BAD_TARGET = 9
    CONTROL_STACK = 10
    DEADLOCK = 11
    UNIT_ERROR = 12
    OVERRUN = 13


class UnitError(IntEnum):
    """What a copy, texture or matrix unit found wrong with its work, or can't do.

    It is the detail of `Stop.UNIT_ERROR`.
    """

    TEXTURE_HANDLE = 0
    TEXTURE_SHAPE = 1
    MAP_RANK = 2
    MAP_MODE = 3
    MAP_NOT_MODELLED = 4
    PRODUCT_DESCRIPTOR = 5
    PRODUCT_NOT_MODELLED = 6
    NO_PAIR = 7
    PAST_TENSOR_MEMORY = 8
    TENSOR_MEMORY_KEPT = 9
    HOST_ALIGNMENT = 10


class TensorUse(IntEnum):
    """The kind of an access to tensor memory.

    `LOAD` and `STORE` are a warp's own, and the rest are the matrix unit's.
    """

    LOAD = 0
    STORE = 1
    READ = 2
    WRITE = 3
    ACCUMULATE = 4


class Next(IntEnum):
    """What the scheduler does when code returns.

    Fuel is checked only where a loop may close, however the code is split.
    """

    END_SLICE = 0
    CHECK_FUEL = 1
    GO_ON = 2


class Use(IntEnum):
    """The kind of a memory access. A partial load reads fewer bytes than its size, and zeros for the rest."""

    LOAD = 0
    STORE = 1
    ATOMIC = 2
    PARTIAL_LOAD = 3


class HostRange(Record):
    """`size` bytes of the host's memory: a window of the address space, or a constant bank."""

    start: int
    size: int


class MappedSegment(Record):
    """The device addresses from `start` to `end`, which lie at `host`. See `units.segments`.

    `canonical` is the address that the first byte has in its window. It differs from `start` only for an alias.
    """

    start: int
    end: int
    host: int
    canonical: int
    is_writable: int


class SegmentTable(Record):
    """Segments in ascending order. A table never changes; its owner replaces it."""

    count: int
    segments: Array[MappedSegment]


class ParkedLanes(Record):
    """Lanes that are not running, and where they will go on. Before Volta, an entry of the reconvergence stack."""

    pc: int
    lanes: int
    state: int
    waits_for: int


class Barrier(Record):
    """A named barrier. `arrived` and `waiting` are masks of warps, while `arrivals` and `expected` count warps.

    For a barrier that reduces a predicate, `votes` counts the threads in which it holds, out of `voters`.
    """

    arrived: int
    arrivals: int
    waiting: int
    parity: int
    expected: int
    votes: int
    voters: int
    mode: int


class ScratchOwner(IntEnum):
    """The instruments that have scratch space beside each block and warp.

    It indexes `Block.scratch` and `Warp.scratch`.
    """

    CHECKER = 0
    RANDOM_SCHEDULE = 1
    TIMERS = 2
    FLOATS = 3


class Subscription(Record):
    """An observer, as the runtime sees it. `runtime.events` describes the fields."""

    selection: Array[int]
    needs_steps: int
    on_unit_access: int
    before_unit_store: int
    on_tensor_access: int
    on_tensor_tile: int
    on_block_start: int


class LaunchState(Record):
    """The state that all workers share. The grid's sizes count clusters. With a `seed`, the schedule is random.

    `code` and `observed_code` are the dispatch tables for ordinary warps and for single-stepped ones. `addresses` and
    `indices` map addresses to instructions. `first_wave` counts the blocks that a GPU starts at once, which can't be
    cancelled. `host_threads` is 1 until helpers join. If blocks `may_wait` for each other, they start in order.
    """

    next_block: int
    padding: Annotated[Array[int], 8]  # Every thread writes `next_block`, so it has a cache line to itself.
    blocks: int
    grid_x: int
    grid_y: int
    threads: int
    host_threads: int
    may_wait: int
    independent_threads: int
    narrow_windows: int
    path_capacity: int
    addresses: Array[int]
    indices: Array[int]
    address_count: int
    code: Array[int]
    observed_code: Array[int]
    cluster_x: int
    cluster_y: int
    cluster_z: int
    cluster_blocks: int
    textures: int
    texture_count: int
    segments: Array[int]
    """One word, which holds the address of the current `SegmentTable`."""
    has_tensor_memory: int
    first_wave: int
    seed: int
    subscription_count: int
    subscriptions: Annotated[Array[Subscription], MOST_OBSERVERS]


class Block(Record):
    """A running thread block. Its masks are of warps, and `pending` has those that have yet to run in this round.

    The blocks of a cluster have consecutive slots, from `first_slot` on in order of `rank`. `allocated` has a bit for
    each 32 columns of tensor memory, and `allocated_at` is the instruction that last set one.
    """

    index: int
    cluster: int
    rank: int
    first_slot: int
    block_x: int
    block_y: int
    block_z: int
    alive: int
    runnable: int
    pending: int
    barriers_used: int
    tensor_memory: Words
    allocated: int
    allocated_at: int
    warps: Annotated[Array[int], 32]
    scratch: Annotated[Array[int], len(ScratchOwner)]
    barriers: Annotated[Array[Barrier], NAMED_BARRIERS]


class Batch(Record):
    """Accesses by a unit of which the observers have yet to be notified. `kind` packs their size, use and unit."""

    addresses: Annotated[Array[int], WARP_SIZE]
    count: int
    kind: int


class WorkerState(Record):
    """One host thread's share of a launch.

    The arrays at the start carry a value for each lane between compiled code and the runtime. The fields from `stop` on
    say why and where the worker last stopped. With a `fixed_time`, every time slice starts with the clock at that. The
    worker has claimed the blocks from `next_block` up to `claimed_until`, and has not started them yet.
    """

    low: Annotated[Words, WARP_SIZE]
    high: Annotated[Words, WARP_SIZE]
    data: Annotated[Words, 4 * WARP_SIZE]
    hosts: Annotated[Array[int], WARP_SIZE]
    operands: Annotated[Words, 40 * WARP_SIZE]
    results: Annotated[Words, 8 * WARP_SIZE]
    random: int
    asynchronous: int
    batches: Annotated[Array[Batch], 2]
    observer_states: Annotated[Array[int], MOST_OBSERVERS]
    counters: Array[int]
    """The counters of the code's probes, which no other worker adds to."""
    launch: LaunchState
    blocks: Array[int]
    slots: int
    slot: int
    rounds: int
    next_block: int
    claimed_until: int
    finished: int
    retired: int
    deadline: int
    pause_at: int
    """Unless this is 0, a worker that has retired this much stops for its observer when it has no running block."""
    fixed_time: int
    stop: int
    warp: int
    pc: int
    lane: int
    detail: int
    space: int
    size: int
    use: int


class Warp(Record):
    """A running warp. `scalars` has the registers of one word, in which a predicate is a lane mask. The R registers
    come last.

    `slice_state` is not zero if a stop has interrupted the warp's time slice. `paths` has the parked lanes. The
    `replay` fields count reissued instructions for the observers. `strides` has the last address and the last two
    strides of some instructions, for prefetching, and a hint of how to load their words. `resumes_at`, `trusted` and
    `tokens` hold the resume tokens of optimized code.
    """

    thread_x: Annotated[Words, WARP_SIZE]
    thread_y: Annotated[Words, WARP_SIZE]
    thread_z: Annotated[Words, WARP_SIZE]
    resume: Annotated[Words, WARP_SIZE]
    return_address: Annotated[Words, 2 * WARP_SIZE]
    scalars: Annotated[Words, SCALARS]
    slice_state: int
    fuel: int
    clock: int
    pc: int
    active: int
    alive: int
    code: Array[int]
    worker: WorkerState
    block: Block
    number: int
    path_count: int
    paths: Array[ParkedLanes]
    votes: int
    barrier_count: int
    barrier_outcome: int
    scratch: Annotated[Array[int], len(ScratchOwner)]
    windows: Array[HostRange]
    window_count: int
    banks: Array[HostRange]
    shared: int
    shared_limit: int
    local: int
    stack_limit: int
    observers: int
    cluster_lanes: int
    cluster_arrivals: int
    matrices: int
    replayed_pc: int
    replays: int
    replayed_lanes: int
    strides: Annotated[Words, 4 * STRIDES]
    resumes_at: int
    trusted: int
    tokens: Annotated[Array[int], WARP_SIZE + 1]
    registers: Annotated[Words, 0]


def thread_indices(block: tuple[int, int, int]) -> dict[str, NDArray[np.int64]]:
    """Return the values of the `Warp` fields that hold `threadIdx`, each with a row for every warp of a block."""
    width, height, _ = block
    count = math.prod(block)
    numbers = np.arange(count + -count % WARP_SIZE).reshape(-1, WARP_SIZE)
    return {"thread_x": numbers % width, "thread_y": numbers // width % height, "thread_z": numbers // (width * height)}


def hidden_bytes(registers: int) -> int:
    """Return the bytes needed before a `Warp` for the hidden copies of its scalars and of `registers` R registers."""
    return HIDDEN_COPIES * (4 * SCALARS + VECTOR_BYTES * registers)


@functools.cache
def register_offset(register: Register) -> int:
    """Return a register's offset in bytes from its `Warp`. The offset of a hidden copy is negative."""
    if register.copy and register.file == "R":
        return -hidden_bytes(register.visible.number) - VECTOR_BYTES * register.copy
    if register.copy:
        return 4 * (SCALAR_BASES[register.file] + register.visible.number - SCALARS * register.copy)
    if register.file in SCALAR_BASES:
        return offset_of(Warp, "scalars") + 4 * (SCALAR_BASES[register.file] + register.number)
    field = "registers" if register.file == "R" else "return_address"
    return offset_of(Warp, field) + VECTOR_BYTES * register.number
