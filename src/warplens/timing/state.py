"""The model's state, as compiled code sees it. Times are in ticks."""

from enum import IntEnum
from typing import Annotated

from warplens.native.records import Array, Record
from warplens.runtime.state import NAMED_BARRIERS

CYCLE = 4096
"""Ticks in a cycle."""
NEVER = 1 << 62
SCHEDULERS = 4
SLOTS = 64
BLOCK_SLOTS = 32
# After the six scoreboards comes one for a warpgroup's matrices. Each remembers its latest operations.
MATRIX_BOARD = 6
NO_BOARD = 7
BOARDS = 8
REMEMBERED = 16
WAYS = 4
SCATTER = 0x1E3779B97F4A7C15
SLICES = 80
FLAGS = 1 << 20
MBARRIERS = 64
"""A block's mbarriers are told apart by their addresses, modulo so many words of 64 bits."""


class Resource(IntEnum):
    """Those up to `load_store` are pipes that instructions issue to. Those from `l2` on belong to the whole GPU."""

    issue = 0
    alu = 1
    fma = 2
    multiply = 3
    half = 4
    double = 5
    transcendental = 6
    tensor = 7
    load_store = 8
    l2_port = 9
    block_launch = 10
    barriers = 11
    gpc_port = 12
    l2 = 13
    dram = 14
    atomics = 15


class Stall(IntEnum):
    """Nsight Compute's names."""

    selected = 0
    not_selected = 1
    wait = 2
    short_scoreboard = 3
    long_scoreboard = 4
    math_pipe_throttle = 5
    mio_throttle = 6
    lg_throttle = 7
    barrier = 8
    membar = 9
    branch_resolving = 10
    no_instruction = 11
    imc_miss = 12
    dispatch_stall = 13
    gmma = 14


PIPES = Resource.load_store + 1
RESOURCES = len(Resource)
STALLS = len(Stall)


class CostKind(IntEnum):
    PLAIN = 0
    SHARED = 1
    GLOBAL = 2
    COPY = 3
    COMMIT = 4
    BARRIER = 5
    ARRIVAL = 6
    FENCE = 7
    CONSTANT = 8
    BULK_COPY = 9
    CLUSTER_ARRIVAL = 10
    CLUSTER_WAIT = 11


class InstructionCost(Record):
    """What is known of an instruction before it runs. `constant` is the line that an operand reads, or zero.

    One that `is_ideal` is replayed without what its accesses waste, to tell how much that costs. `backlog` is
    how much work its pipe takes before it holds the next instruction back. One that `is_wait` polls in a loop, whose
    instructions are `in_wait`. Of what follows a branch while its lanes are apart, the share `spared` is left out.
    """

    kind: int
    stall: int
    bank_delay: int
    waits: int
    write_board: int
    read_board: int
    counted_board: int
    pending: int
    pipe: int
    interval: int
    latency: int
    code_line: int
    constant: int
    skips_l1: int
    merges_lanes: int
    polls: int
    backlog: int
    uses_mbarrier: int
    after_copies: int
    is_floating: int
    is_marked: int
    is_wait: int
    in_wait: int
    is_ideal: int
    spared: int


class Parameters(Record):
    """Those that compiled code needs. All are scaled by `CYCLE`. The data files describe them."""

    sm_stagger: int
    block_interval: int
    block_turnaround: int
    taken_branch: int
    path_switch: int
    barrier_latency: int
    fence_latency: int
    fetch_latency: int
    fetch_interval: int
    prefetched_lines: int
    constant_miss: int
    operand_read: int
    queue_depth: int
    shared_latency: int
    wavefront_interval: int
    tag_interval: int
    l1_latency: int
    l2_latency: int
    dram_latency: int
    translation_miss: int
    store_drain: int
    port_read_interval: int
    port_write_interval: int
    port_read_request: int
    port_write_request: int
    l2_write_request: int
    l2_fill_interval: int
    gpc_read_interval: int
    barrier_interval: int
    bulk_latency: int
    mbarrier_latency: int
    l2_read_interval: int
    l2_write_interval: int
    dram_interval: int
    atomic_latency: int
    atomic_interval: int
    atomic_pass_interval: int
    atomic_clash_interval: int
    l2_partial_interval: int
    dram_read_interval: int
    dram_spread: int
    most_readers: int
    joining_window: int
    remote_interval: int
    remote_latency: int
    cluster_latency: int


class CacheLine(Record):
    """128 bytes in a cache. `sectors` are valid from `ready` on. Atomics keep it `busy`, and add to its `work`."""

    tag: int
    sectors: int
    ready: int
    busy: int
    work: int


class Cache(Record):
    lines: Array[CacheLine]
    sets: int


class Gpc(Record):
    """Neighbouring SMs share a link to L2."""

    free: int
    busy: int


class WarpSlot(Record):
    """A resident warp. `entry` is its next instruction's place in the trace, and `reason` its longest stall there.

    `barrier` is the one that it waits at. Mbarriers come after the named ones, and are to have had `updates`.
    """

    entry: int
    pc: int
    block: int
    warp: int
    code_line: int
    copies: int
    stores: int
    loaded: int
    origin: int
    credit: int
    since: int
    reason: int
    longest: int
    long_boards: int
    barrier: int
    updates: int
    counts: Annotated[Array[int], BOARDS]
    latest: Annotated[Array[int], BOARDS]
    history: Annotated[Array[int], BOARDS * REMEMBERED]


class Counted(Record):
    """An mbarrier or a flag has had so many `updates`, the last of which takes effect when it is `updated`."""

    updates: int
    updated: int


class Slice(Record):
    """A part of L2. Its unit for atomics is `free` from some time on."""

    free: int
    busy: int


class ResidentBlock(Record):
    number: int
    alive: int
    arrivals: Annotated[Array[int], NAMED_BARRIERS]


class Sm(Record):
    """`ready`, `pipe` and `age` are by slot; a slot's scheduler is its number modulo four.

    A scheduler can't issue before `free`, and has nothing to issue before `wake`. `gates` say when each of its pipes
    takes another instruction. A read joins one that a neighbour `asked` for and that L2 has yet to serve. Such a line's
    `busy` is when it was asked for, and its `work` counts its readers, in the unit of the parameters.
    """

    wake: Annotated[Array[int], SCHEDULERS]
    free: Annotated[Array[int], SCHEDULERS]
    last: Annotated[Array[int], SCHEDULERS]
    gates: Annotated[Array[int], SCHEDULERS * PIPES]
    products_end: Annotated[Array[int], SCHEDULERS]
    ready: Annotated[Array[int], SLOTS]
    pipe: Annotated[Array[int], SLOTS]
    age: Annotated[Array[int], SLOTS]
    busy: Annotated[Array[int], RESOURCES]
    blocks: Annotated[Array[ResidentBlock], BLOCK_SLOTS]
    slots: Annotated[Array[WarpSlot], SLOTS]
    number: int
    alive: int
    load_store: int
    port_in: int
    port_out: int
    fetching: int
    dispatch: int
    barriers: int
    gpc: Gpc
    asked: Cache
    code: Array[int]
    l1: Cache
    constants: Cache


class IssueEvent(Record):
    """An issue on the first SM."""

    time: int
    slot: int
    block: int
    warp: int
    pc: int
    reason: int


class Model(Record):
    """`heads` has where each warp's trace starts. `now` is the start of the stretch of time being simulated.

    `places` has, for each block that has started, one more than its SM's number times `BLOCK_SLOTS` plus its place.
    `written` has the lines with partial stores. `progress` is the last time at which a warp did more than poll, and
    `halfway` that at which half of the blocks had ended.
    """

    parameters: Parameters
    steps: Array[InstructionCost]
    trace: Array[int]
    heads: Array[int]
    sms: Array[Sm]
    sm_count: int
    blocks: int
    cluster_blocks: int
    next_block: int
    places: Array[int]
    mbarriers: Array[Counted]
    flags: Array[Counted]
    progress: int
    ended_blocks: int
    halfway: int
    warps: int
    resident: int
    code_lines: int
    now: int
    end: int
    l2: Cache
    pages: Cache
    l2_free: int
    dram_free: int
    dram_draws: int
    rows: Cache
    read_sectors: int
    written_sectors: int
    written: Cache
    slices: Annotated[Array[Slice], SLICES]
    l2_dirty_room: int
    busy: Annotated[Array[int], RESOURCES]
    stalls: Array[int]
    events: Array[IssueEvent]
    event_count: int
    event_room: int
