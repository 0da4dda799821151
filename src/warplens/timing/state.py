"""The timing model's state, as native records. All times are in ticks, of which a cycle has `CYCLE`."""

from enum import IntEnum
from typing import Annotated

from warplens.native.records import Array, Record
from warplens.runtime.state import NAMED_BARRIERS

CYCLE = 4096
"""The number of ticks in a cycle."""
NEVER = 1 << 62
SCHEDULERS = 4
SLOTS = 64
BLOCK_SLOTS = 32
# After the six real scoreboards comes one for a warpgroup's matrix products. Each remembers the completion times of its
# `REMEMBERED` latest operations.
MATRIX_SCOREBOARD = 6
NO_SCOREBOARD = 7
SCOREBOARD_SLOTS = 8
REMEMBERED = 16
WAYS = 4
SCATTER = 0x61C8864680B583EB
"""The multiplier for hashing addresses: 2**64 divided by the square of the golden ratio."""
SLICES = 80
FLAGS = 1 << 20
MBARRIERS = 64
"""A block's mbarriers are identified by their addresses in 64-bit words, modulo this number."""


class GpuResource(IntEnum):
    """What can limit a launch.

    Those up to `load_store` are pipes that instructions issue to. Those from `l2` on belong to the whole GPU.
    """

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
    """The reasons why a warp does not issue, under Nsight Compute's names."""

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
    sleeping = 15


PIPES = GpuResource.load_store + 1
RESOURCES = len(GpuResource)
STALLS = len(Stall)


class CostKind(IntEnum):
    """The kinds of instruction that the replay treats specially.

    `COPY` is `cp.async`, and `COMMIT` closes its group.
    """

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
    SLEEP = 12


class InstructionCost(Record):
    """What is known of an instruction before it runs."""

    kind: int
    stall: int
    """The time until the warp can issue again, from the control word."""
    bank_delay: int
    """The extra time for which a conflict between register banks holds the scheduler."""
    waits: int
    """A mask of the scoreboards that must be empty before the instruction issues."""
    write_scoreboard: int
    read_scoreboard: int
    counted_scoreboard: int
    """A scoreboard on which at most `pending` operations may remain, as for `DEPBAR`."""
    pending: int
    pipe: int
    interval: int
    """The time for which the instruction occupies its `pipe`."""
    latency: int
    code_line: int
    constant: int
    """The line of constant memory that an operand reads, or zero."""
    skips_l1: int
    merges_lanes: int
    """Whether this is an atomic whose lanes on the same address are combined."""
    polls: int
    """Whether the instruction may read something that another warp changes."""
    backlog: int
    """How much work the pipe accepts before it holds the next instruction back."""
    factor_reads: int
    """The time for which a warp's part of a `wgmma` occupies the load-store unit, to read its factors."""
    uses_mbarrier: int
    after_copies: int
    """Whether the instruction takes effect only when the warp's asynchronous copies are complete."""
    is_floating: int
    is_strong: int
    """Whether this is an atomic or a volatile store."""
    is_wait: int
    """Whether this is the poll of a wait loop. All of that loop's instructions have `in_wait`."""
    in_wait: int
    nanoseconds: int
    """The length of a sleep, or for a poll that of the sleep in its loop, if it is a constant."""
    sleep_register: int
    """Otherwise the offset of the register that has a sleep's length, from its `Warp`."""
    multicasts: int
    claims_work: int
    """Whether this is an atomic by which a loop may take its next task from a counter."""
    multiplies_matrices: int
    is_ideal: int
    """For advice: replay the instruction without the traffic that it wastes."""
    skipped_share: int
    """For advice: the share of the arithmetic after this branch to skip while lanes are diverged, times `CYCLE`."""


class Parameters(Record):
    """The GPU's parameters that native code needs, each multiplied by `CYCLE`. The files in `gpus/` describe them."""

    sm_stagger: int
    block_interval: int
    block_turnaround: int
    taken_branch: int
    path_switch: int
    barrier_latency: int
    fence_latency: int
    fetch_latency: int
    fetch_interval: int
    cold_fetch_interval: int
    cached_code_lines: int
    preloaded_code_lines: int
    prefetched_lines: int
    constant_miss: int
    parameter_miss: int
    megahertz: int
    sleep_latency: int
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
    l2_read_request: int
    l2_update_request: int
    l2_allocate_interval: int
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
    dram_share: int
    dram_load_latency: int
    refetch_latency: int
    most_readers: int
    joining_window: int
    remote_interval: int
    remote_latency: int
    cluster_latency: int


class CacheLine(Record):
    """A line of 128 bytes, whose `sectors` are valid from the time `ready`. `tag` is its number plus one.

    In L2, atomics keep it occupied until `busy`, and add their time to `work`. Other tables give those two their own
    meanings.
    """

    tag: int
    sectors: int
    ready: int
    busy: int
    work: int


class Cache(Record):
    lines: Array[CacheLine]
    sets: int


class Queue(Record):
    """A resource that many SMs share. It is available from the time `free`, and has worked for `busy`."""

    free: int
    busy: int


class WarpSlot(Record):
    """A resident warp."""

    entry: int
    """The position in the trace of the warp's next instruction."""
    pc: int
    block: int
    """The block slot of the warp's block on its SM."""
    warp: int
    code_line: int
    copies: int
    """When the warp's asynchronous copies are complete. `stores` and `loaded` say the same of its stores and loads."""
    stores: int
    loaded: int
    origin: int
    """The last instruction at which the warp was converged."""
    credit: int
    """The accumulated `skipped_share`. Each whole `CYCLE` of it skips one instruction."""
    since: int
    """The time up to which the next instruction's stalls have been accounted for."""
    reason: int
    """The reason for the next instruction's longest stall so far, which lasted `longest`."""
    longest: int
    long_scoreboards: int
    """A mask of the scoreboards whose latest operation counts as a long one."""
    barrier: int
    """The barrier that the warp waits at. Mbarriers are numbered after the named barriers, and must reach `updates`."""
    updates: int
    poll: int
    """The position in the trace of the warp's last poll."""
    window: int
    """While the warp looks back, the position of the earlier poll whose words it reads next. Otherwise 0."""
    counts: Annotated[Array[int], SCOREBOARD_SLOTS]
    """For each scoreboard, the number of operations that have been started on it."""
    latest: Annotated[Array[int], SCOREBOARD_SLOTS]
    """For each scoreboard, when all of those are complete. `history` has a ring of its earlier values."""
    history: Annotated[Array[int], SCOREBOARD_SLOTS * REMEMBERED]


class UpdateCounter(Record):
    """An mbarrier or a flag: its number of `updates`, and the times when the first and the last take effect."""

    updates: int
    first_updated: int
    updated: int


class ResidentBlock(Record):
    """A block on an SM: its number, its count of live warps, and the arrivals at each named barrier."""

    number: int
    alive: int
    arrivals: Annotated[Array[int], NAMED_BARRIERS]


class Sm(Record):
    """One SM. `ready`, `pipe` and `age` are indexed by warp slot, and a slot's scheduler is its number modulo four."""

    wake: Annotated[Array[int], SCHEDULERS]
    """For each scheduler, the time before which it has nothing to issue."""
    free: Annotated[Array[int], SCHEDULERS]
    """For each scheduler, the time before which it cannot issue."""
    last: Annotated[Array[int], SCHEDULERS]
    """For each scheduler, the slot that it issued from last."""
    pipe_free: Annotated[Array[int], SCHEDULERS * PIPES]
    """For each scheduler and pipe, when the pipe accepts another instruction."""
    products_end: Annotated[Array[int], SCHEDULERS]
    """For each scheduler, when its queued warpgroup products are complete."""
    ready: Annotated[Array[int], SLOTS]
    pipe: Annotated[Array[int], SLOTS]
    age: Annotated[Array[int], SLOTS]
    busy: Annotated[Array[int], RESOURCES]
    blocks: Annotated[Array[ResidentBlock], BLOCK_SLOTS]
    slots: Annotated[Array[WarpSlot], SLOTS]
    number: int
    alive: int
    load_store: int
    """When the load-store unit is free.

    The next four fields say the same of the link from L2, the link to it, block launch and the barrier unit.
    """
    port_in: int
    port_out: int
    dispatch: int
    barriers: int
    missed: int
    """When the latest miss in L1 is complete."""
    gpc: Queue
    """The link to L2 that the SMs of a GPC share."""
    in_flight: Cache
    """The reads that this SM or a neighbour has in flight to L2, which a later read can join.

    A line's `busy` is when it was requested, and its `work` is its number of readers times `CYCLE`.
    """
    code: Array[int]
    """For each line of code, when it arrives, or 0 if it has not been fetched."""
    fetch_numbers: Array[int]
    """For each line of code, the SM's number of `fetches` when it was last fetched."""
    fetches: int
    l1: Cache
    constants: Cache


class IssueEvent(Record):
    """The issue of one instruction on the first SM, for the timeline."""

    time: int
    slot: int
    block: int
    warp: int
    pc: int
    reason: int


class Model(Record):
    """The state of one replay."""

    parameters: Parameters
    costs: Array[InstructionCost]
    trace: Array[int]
    heads: Array[int]
    """For each warp of each block, the position of its first entry in the `trace`."""
    sms: Array[Sm]
    sm_count: int
    blocks: int
    cluster_blocks: int
    next_block: int
    places: Array[int]
    """For each block that has started, `sm * BLOCK_SLOTS + block slot + 1`."""
    mbarriers: Array[UpdateCounter]
    flags: Array[UpdateCounter]
    sources: Array[int]
    """The `Log.sources` of the flags."""
    progress: int
    """The last time at which any warp did more than poll."""
    ended_blocks: int
    halfway: int
    """The time at which half of the blocks had ended."""
    warps: int
    resident: int
    """The number of blocks that an SM holds."""
    code_lines: int
    now: int
    """The start of the quantum of time that is being simulated."""
    end: int
    """The time of the latest completion so far."""
    l2: Cache
    pages: Cache
    l2_inbound: Queue
    """The links that bring requests and written data to L2. The next two are its tag lookups and its links back."""
    l2_tags: Queue
    l2_outbound: Queue
    dram_free: int
    dram_load: int
    """DRAM's recent work, as it was at the time `dram_load_at`."""
    dram_load_at: int
    dram_draws: int
    dram_credit: int
    first_dram_answer: int
    """When DRAM answers the launch's first read, or 0 before that read."""
    rows: Cache
    """For each 4 KB of DRAM that is being read, its latency in `work`."""
    read_sectors: int
    written_sectors: int
    written: Cache
    """The lines to which the launch stores partial sectors."""
    slices: Annotated[Array[Queue], SLICES]
    """The atomic units of L2."""
    l2_room: int
    """The number of sectors that L2 can still take in before it must write back."""
    busy: Annotated[Array[int], RESOURCES]
    stalls: Array[int]
    """The stall time of each instruction, by reason."""
    events: Array[IssueEvent]
    event_count: int
    event_capacity: int
