"""The data that the checker keeps during a watched run, for the launch, for each block and for each warp.

A *clock owner* is a warp, or an asynchronous unit that works for a warp (see `Agent`). Owners are numbered within a
cluster, as `agent * warps + warp`, and each has a clock. A launch without clusters has one block in each cluster. A
*site* is an instruction that accesses memory, numbered by `PreAnalysis.sites`.

An *access record* describes one access in 63 bits. Zero means that there was no access.

    Bits   Field
    0-1    Strength
    2-6    Lane
    7-17   Clock owner
    18-31  Site, modulo 2**14
    32-62  Epoch: the cluster's tag, above `clock_bits` bits for the owner's clock

`WatchedBlock.epoch_base` is the cluster's epoch at clock 0. So `record >> EPOCH_SHIFT ^ epoch_base` gives the clock of
a record from the same cluster, and at least `1 << clock_bits` for a record from any other. Much code relies on that.

A *vector clock* is an array of 32-bit entries in five parts. A kernel without fences has only part 0.

    Part  Entries   Each entry holds
    0     owners    The clock below which that owner's accesses happen before the present
    1     owners    Part 0 as it was at the last fence, which a flag can release within the block
    2     owners    Part 0 as it was at the last device-wide fence, which a flag can release to other blocks
    3     CHANNELS  The time of the last release on that channel that has been observed
    4     CHANNELS  The time of the last release on that channel that has also been acquired

A *flag* is a location through which threads synchronize. A *channel* carries releases between clusters, for all flags
in global memory whose addresses have one hash. `order` has the rules for all of these.
"""

from enum import IntEnum
from typing import Annotated

from warplens.checks.dynamic.reports import REPORT_BYTES, AccessConflict, ExtremeAccess, Report, SizedAccess
from warplens.native.decorators import native, noinline
from warplens.native.records import Array, Record, Words, size_of
from warplens.program.arch import MAX_CLUSTER_BLOCKS, WARP_SIZE
from warplens.runtime.state import NAMED_BARRIERS, Block, ScratchOwner, Warp

LANE_SHIFT = 2
OWNER_SHIFT = 7
SITE_SHIFT = 18
EPOCH_SHIFT = 32
EPOCH_BITS = 31
STRENGTH_MASK = 3
OWNER_MASK = (1 << 11) - 1
SITE_MASK = (1 << 14) - 1
CHANNELS = 64
FLAGS = 30
"""The number of a block's synchronization objects that are for flags and mbarriers, which share them by a hash."""
REPORT_BUCKETS = 512
GROUPS = 64
"""How many of an agent's latest commit groups are remembered."""
LOG_ENTRIES = 2048
"""The capacity of a block's log of deferred accesses."""
THREAD_BITS = (1 << SITE_SHIFT) - 1 & ~STRENGTH_MASK
"""The bits of an access record that identify its thread: the clock owner and the lane."""
CLUSTER_BARRIER = NAMED_BARRIERS
SYNC_OBJECTS = FLAGS + 2 * (NAMED_BARRIERS + 1)
"""The number of a block's synchronization objects: first the flags, then two generations of each barrier."""


class Strength(IntEnum):
    """The strength of an access. `STRONG` is atomic or volatile, and `FLAG` is a write that also releases.

    Two accesses that are both not weak race only in the cases of `visibility.StrongRace`.
    """

    WEAK = 0
    STRONG = 1
    FLAG = 2


class Agent(IntEnum):
    """What performs an access for a warp: its own threads, or one of the asynchronous units."""

    THREAD = 0
    COPIES = 1
    MATRICES = 2
    TENSOR_STORES = 3


class Cause(IntEnum):
    """Why two accesses conflict."""

    UNORDERED = 0
    EARLY_USE = 1  # The earlier access is an asynchronous one that nothing has waited for.
    NOT_ACQUIRED = 2
    NO_PROXY_FENCE = 3
    SCOPE = 4
    SIZE = 5
    LOST_UPDATE = 6


class CheckerLimit(IntEnum):
    """A limit of the checker that a launch has passed, so that its findings cannot be trusted."""

    NONE = 0
    MEMORY = 1


class Cells(Record):
    """The shadow memory of one window, or of one block's shared memory, which has `size` bytes.

    A *cell* covers `granularity` bytes (4, 2 or 1), and holds three access records: the last write and two reads. The
    records lie in three *planes* of `plane` bytes from `start`, each with an 8-byte entry for each word. Below a
    granularity of 4, each further part of a word has three more planes. `rows` points to three shorter planes of
    `row_plane` bytes, with an entry for each row of words; see the module `rows`.
    """

    start: int
    plane: int
    granularity: int
    size: int
    rows: int
    row_plane: int
    is_written: int
    defined: int
    """For global memory, the address of its `Definedness` bits, or 0 if they are not tracked."""
    undefined_if_clear: int
    """The word to XOR with a word of those bits, so that a one means undefined."""
    marks: int
    """The address of the 16-bit `Mark`s of each word, for a `Footprint`, or 0.

    The next two fields bound those in use.
    """
    marked_from: int
    marked_until: int
    slack: int
    """The number of bytes at the end of the window that are addressable, but lie past the end of its buffer."""


class SiteBounds(Record):
    """The range of shared memory that a site has used so far. An access inside the range needs no further attention.

    `extremes` is the index in `CheckerState.extremes` of the site's lowest access, which its highest follows. It is 0
    for a site that is not tracked, whose range is unbounded.
    """

    start: int
    end: int
    extremes: int


class Release(Record):
    """What one cluster has released on one channel: a clock for each owner, and the `time` of its first release.

    A cluster's releases form a linked list, in which `earlier` is the address of the next, or 0.
    """

    earlier: int
    channel: int
    time: int
    clocks: Annotated[Words, 0]


class CheckerState(Record):
    """The checker's state for a whole launch."""

    warps: int
    """The number of warps in a cluster."""
    owners: int
    """The number of clock owners in a cluster: its warps times the agents that the kernel uses."""
    vector_length: int
    """The number of entries in a vector clock."""
    clock_bits: int
    block_mask: int
    """A cluster's tag is its number modulo this value, plus one."""
    cells: Array[Cells]
    """The shadow memory of each window."""
    undefined_registers: Array[int]
    """The shadow registers that start undefined: their number, then each one's offset in `Warp` and size."""
    hazard_states: int
    """The offset in `Warp` of the `hazard_count` registers that hold the states of the hazards' state machines."""
    hazard_count: int
    stack_bytes: int
    sites: Array[int]
    """The site of each pc."""
    has_matrices: int
    tensor_bytes: int
    shared_floor: int
    """The lowest offset of shared memory that the kernel may use."""
    reserved_start: int
    """The start of the `reserved_bytes` of shared memory that the system keeps, which count as defined."""
    reserved_bytes: int
    time: int
    """The number of releases on all channels so far."""
    channels: Words
    """For each channel, the times on all channels that an acquire from it observes. Its own is on the diagonal."""
    latest_releases: Array[int]
    """For each cluster's tag, the address of its newest `Release`, or 0, or `order.UNRECORDED`."""
    next_release: int
    """The address of the next free `Release`. Each takes `release_bytes`, and the pool stops at `releases_end`."""
    releases_end: int
    release_bytes: int
    limit: int
    """The `CheckerLimit` that the launch has passed, if any."""
    free: int
    """The next free address of the arena, from which everything that grows is allocated. It ends at `arena_end`."""
    arena_end: int
    newest_report: int
    site_traits: Array[int]
    """The `SiteTrait`s of each site."""
    strong_may_race: int
    """Whether those traits allow two strong accesses of this kernel to race."""
    bounds: Array[SiteBounds]
    """The bounds of each site."""
    extremes: Array[ExtremeAccess]
    heap_granules: int
    """The address of the device heap's table of valid bytes in each granule, or 0 if there is no heap."""
    follows_global: int
    """Whether undefined bits are tracked through global memory."""
    edges: Array[int]
    """The sorted starts and ends of all buffers, if some window holds several."""
    edge_count: int
    has_aliases: int
    phases: int
    """The address of a `phases.PhaseState`, or 0 unless the launch takes part in a programmatic dependency."""
    is_tainted: int
    """Whether the launch has read undefined global memory."""
    report_buckets: Annotated[Array[int], REPORT_BUCKETS]
    discarded: Annotated[Array[int], REPORT_BYTES // 8]
    """Takes the fields of each occurrence of a report after the first."""


class LoggedAccess(Record):
    """A deferred access to shared memory, which has not been entered in the cells yet."""

    offsets: Annotated[Words, WARP_SIZE]
    record: int
    lanes: int
    size: int


ENTRY_BYTES = size_of(LoggedAccess)
LOG_BYTES = LOG_ENTRIES * ENTRY_BYTES


class WatchedBlock(Record):
    """The checker's state for one running block. Later blocks in the same slot reuse it.

    The record is followed in memory by the log, the cells of tensor memory, the synchronization objects, the defined
    bits of shared memory, and the planes of its cells.
    """

    epoch_base: int
    filled: Annotated[Array[int], 2]
    """A bit for each synchronization object that this block has released into. The others hold stale data."""
    sync_objects: Words
    """A vector clock for each synchronization object."""
    defined: int
    """The address of a copy of shared memory that has a one for each defined bit."""
    defined_until: int
    """All shared memory from the `shared_floor` up to this offset is defined."""
    ordered_below: int
    """Every access with a clock below this one happens before whatever the block does now."""
    ordered_barriers: int
    """The number of block-wide barriers that had been passed when `ordered_below` was last raised."""
    latest_read: int
    """The highest clock of a read in the cells of shared memory, or -1. `latest_write` is the same for writes."""
    latest_write: int
    log: int
    """The address of the log, which has `logged` entries. The highest clock among them is `latest_logged`."""
    logged: int
    latest_logged: int
    most_barriers: int
    """The most block-wide barriers that any warp has arrived at. `barrier_pc` is the last of them."""
    barrier_pc: int
    fewest_barriers: int
    """The fewest that any thread had passed when it exited. That thread is `exit_thread`, at `exit_pc`."""
    exit_pc: int
    exit_thread: int
    tensor_cells: int
    has_stores: int
    """Whether a thread has made an ordinary store to this block's shared memory."""
    proxy_fenced: Annotated[Words, 32 * MAX_CLUSTER_BLOCKS]
    """In a cluster's first block: for each warp, the clock below which a proxy fence has covered its stores."""
    cells: Annotated[Array[Cells], 1]
    end: Annotated[Words, 0]


class WatchedWarp(Record):
    """The checker's state for one warp.

    It is followed in memory by its vector clock and local memory's defined bits.
    """

    checker: CheckerState
    block: WatchedBlock
    """The warp's block. It points to another block while that one's shared memory or barrier is in use."""
    owner: int
    """The warp's number in the cluster, which is also the clock owner of its threads."""
    vector_clock: Words
    fenced: int
    """Whether the warp has executed a fence, or has learnt of one through a barrier."""
    remote: int
    """The address bits that select the block whose shared memory the current access uses."""
    cluster_waits: int
    just_fenced: int
    """Whether the warp has executed a fence since its last access to shared or global memory."""
    last_sync_lanes: int
    """The last subset of the warp's lanes to synchronize, at `last_sync_clock`. It is not in `lane_clocks` yet."""
    last_sync_clock: int
    has_synced: int
    """Whether `lane_clocks` has been written, and so must be cleared for the next block."""
    syncing: int
    """The lanes that have arrived at a warp synchronization and not yet left. `masks` has their member masks."""
    barrier: int
    """The synchronization object of the barrier that the `waiting` lanes wait at, or 0."""
    is_for_all: int
    """Whether that barrier is for the whole block."""
    waiting: int
    barriers: int
    """The number of block-wide barriers that the warp has arrived at."""
    local_defined: int
    """The address of local memory's defined bits, with the 32 lanes' words interleaved."""
    local_low: int
    """The lowest offset in those bits that has been used. The next block clears them from there on."""
    origin_lane: int
    """The lane whose entry in `origins` was written last."""
    last_pc: int
    """The warp's last read, from `last_address`. A deadlock's message names it."""
    last_address: int
    collective_clock: int
    """The warp's clock just after its last shuffle or vote."""
    needs_acquire: int
    """Whether the current access is ordered only by releases that the warp has acquired, and not just observed."""
    has_ticket: int
    """Whether an atomic on global memory may have observed a release since the warp's last acquire."""
    clocks: Annotated[Array[int], len(Agent)]
    """The current clock of each agent."""
    commits: Annotated[Array[int], len(Agent)]
    """The number of groups that each agent has committed."""
    groups: Annotated[Words, GROUPS * len(Agent)]
    """For each agent, a ring of the clocks at which its latest groups were committed."""
    masks: Annotated[Words, WARP_SIZE]
    origins: Annotated[Array[int], 2 * WARP_SIZE]
    """For each lane, where its latest undefined value came from: the pc plus one, then the address or source lane."""
    saved: Annotated[Words, 14 * WARP_SIZE]
    """Holds a unit's operands and results while its access is checked."""
    matrix_uses: Annotated[Array[int], 256]
    """For each register, the matrix unit's last use of it, as `clock + 1 << 32 | pc << 1 | writes`."""
    lane_clocks: Annotated[Words, WARP_SIZE * WARP_SIZE]
    """At `32 * lane + other`, the clock below which the other lane's accesses happen before that lane's present."""


@native
def watched_warp(warp: Warp) -> WatchedWarp:
    return WatchedWarp.at(warp.scratch[ScratchOwner.CHECKER])


@native
def watched_block(block: Block) -> WatchedBlock:
    return WatchedBlock.at(block.scratch[ScratchOwner.CHECKER])


@native
def allocate(checker: CheckerState, size: int) -> int:
    """Return the address of `size` zeroed bytes that last until the launch ends, or 0 if the arena is full."""
    start = checker.free
    if start + size > checker.arena_end:
        checker.limit = CheckerLimit.MEMORY
        return 0
    checker.free = start + size
    return start


@native
@noinline
def report(warp: Warp, kind: int, pc: int, key: int, lane: int) -> int:
    """Count an occurrence of a `Report`, and return the address at which the caller fills in its type's own fields."""
    checker = watched_warp(warp).checker
    bucket = (pc * 8191 + key * 31 + kind) % REPORT_BUCKETS
    seen = Report.at(checker.report_buckets[bucket])
    while seen.address:
        if seen.kind == kind and seen.pc == pc and seen.key == key:
            seen.count += 1
            return checker.discarded.address
        seen = Report.at(seen.next)
    seen = Report.at(allocate(checker, REPORT_BYTES))
    if not seen.address:
        return checker.discarded.address
    start_report(seen, warp, kind, pc, lane)
    seen.key = key
    seen.next = checker.report_buckets[bucket]
    seen.previous = checker.newest_report
    checker.report_buckets[bucket] = checker.newest_report = seen.address
    return seen.address


@native
def start_report(seen: Report, warp: Warp, kind: int, pc: int, lane: int) -> None:
    """Fill in the common fields of a report, for its first occurrence."""
    seen.kind = kind
    seen.pc = pc
    seen.count = 1
    seen.block = warp.block.index
    seen.warp = warp.number
    seen.lane = lane


@native
def report_access(warp: Warp, kind: int, pc: int, lane: int, location: int, size: int) -> None:
    """Count an occurrence of a kind of `SizedAccess` that has no further fields."""
    seen = SizedAccess.at(report(warp, kind, pc, 0, lane))
    seen.location = location
    seen.size = size


@native
def report_conflict(warp: Warp, pc: int, lane: int, location: int, earlier: int, cause: int) -> None:
    """Count an occurrence of a `AccessConflict`."""
    seen = AccessConflict.at(
        report(warp, AccessConflict.KIND, pc, (earlier >> SITE_SHIFT & SITE_MASK) << 8 | cause, lane)
    )
    seen.location = location
    seen.earlier = earlier
    seen.cause = cause


@native
def remember_origin(watched: WatchedWarp, pc: int, lane: int, address: int) -> None:
    """Remember that a lane has just received an undefined value from `address`, for a later finding to name."""
    watched.origins[2 * lane] = pc + 1
    watched.origins[2 * lane + 1] = address
    watched.origin_lane = lane
