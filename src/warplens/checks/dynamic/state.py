"""The data that the checker keeps during a watched run, for the launch, for each block and for each warp.

A *clock owner* is a warp, or an asynchronous unit that works for a warp (see `Agent`). Owners are numbered within a
cluster, as `agent * warps + warp`, and each has a clock. A launch without clusters has one block in each cluster. A
*site* is an instruction that accesses memory or calls a unit, numbered by `PreAnalysis.sites`. A
*variant* is a site together with an `AccessMode`, and gets its number when it first occurs.

An *access record* describes one access in 63 bits. Zero means that there was no access.

    Bits   Field
    0-4    Lane, or for `Agent.BULK` the channel
    5-16   Clock owner. The largest cluster has 512 warps, each with up to seven owners
    17-32  Variant. Its two low bits are those of its mode: whether it writes, and whether it is strong
    33-62  Epoch: the cluster's tag, above `clock_bits` bits for the owner's clock

`WatchedBlock.epoch_base` is the cluster's epoch at clock 0. So `record >> EPOCH_SHIFT ^ epoch_base` gives the clock of
a record from the same cluster, and at least `1 << clock_bits` for a record from any other. Much code relies on that.
"""

from enum import IntEnum, IntFlag
from typing import Annotated

from warplens.checks.dynamic.modes import AGENT_MASK, AGENT_SHIFT, AccessMode
from warplens.checks.dynamic.reports import REPORT_BYTES, ExtremeAccess, Report, SizedAccess
from warplens.launch.memory.definedness import DefinedBits
from warplens.native.decorators import inline, native, noinline
from warplens.native.records import Array, Record, Words
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import NAMED_BARRIERS, Block, ScratchOwner, Warp

LANE_MASK = WARP_SIZE - 1
OWNER_SHIFT = 5
VARIANT_SHIFT = 17
EPOCH_SHIFT = 33
EPOCH_BITS = 63 - EPOCH_SHIFT
OWNER_MASK = (1 << VARIANT_SHIFT - OWNER_SHIFT) - 1
VARIANT_MASK = (1 << EPOCH_SHIFT - VARIANT_SHIFT) - 1
IS_WRITE = AccessMode.WRITES.value << VARIANT_SHIFT
IS_STRONG = AccessMode.STRONG.value << VARIANT_SHIFT
OFFSETS, WINDOWS, VALUES, UNDEFINED = (row * WARP_SIZE for row in (0, 1, 2, 6))
"""Where an access's operands start: the offsets, the windows, four rows of stored values, and their undefined bits."""
REPORT_BUCKETS = 512
GROUPS = 64
"""How many of an agent's latest commit groups are remembered."""
THREAD_BITS = (1 << VARIANT_SHIFT) - 1
"""The bits of an access record that identify its thread: the clock owner and the lane."""
THREAD_AND_VARIANT = (1 << EPOCH_SHIFT) - 1
EXITS = 2 * NAMED_BARRIERS
SYNC_OBJECTS = EXITS + 1
"""The number of a block's synchronization objects: two phases of each barrier, and then one for its threads' exits."""
CLUSTER_PHASES = 4
ACQUIRED, PROXY_FENCED, FIRST_CLUSTER_PHASE = range(SYNC_OBJECTS, SYNC_OBJECTS + 3)
BLOCK_VIEWS = FIRST_CLUSTER_PHASE + CLUSTER_PHASES
"""The number of a block's views. One for each synchronization object comes first. `ACQUIRED` has what the block's
threads have acquired. A cluster's first block also has what proxy fences cover, and a ring for the cluster's barrier.
"""
LOAD_SLOTS = 64
JOIN_CACHE = 1 << 13
"""After a grid's barrier, all blocks make much the same joins, of several nodes for each block."""
PRUNING_SLOTS = 256


class Agent(IntEnum):
    """What performs an access for a warp: its own threads, or one of the asynchronous units.

    `COPIES` complete in groups, and `BULK` copies on an mbarrier. `LOADS` is for the module `loads_in_flight`.
    A bulk store reads as one of the `COPIES`. Its `BULK_WRITES` have the same clock, but not every wait covers them.
    """

    THREAD = 0
    COPIES = 1
    BULK = 2
    MATRICES = 3
    TENSOR_STORES = 4
    LOADS = 5
    BULK_WRITES = 6


class Cause(IntEnum):
    """Why two accesses conflict."""

    NONE = 0
    UNORDERED = 1
    EARLY_USE = 2  # The earlier access is an asynchronous one that nothing has waited for.
    NOT_ACQUIRED = 3
    NO_PROXY_FENCE = 4
    SCOPE = 5
    SIZE = 6
    LOST_UPDATE = 7
    UNFENCED_LOCK = 8
    READ_ONLY = 9
    IN_FLIGHT = 10
    UNFENCED_FLAG = 11
    ONLY_SOURCE_READ = 12  # The wait for a bulk copy to global memory was only for its reads.


class CheckerLimit(IntEnum):
    """A limit of the checker that a launch has passed, so that its findings cannot be trusted."""

    NONE = 0
    MEMORY = 1
    VARIANTS = 2


class Loss(IntFlag):
    """A way in which a launch has outgrown the checker's precision. Each can hide a race, and none can invent one."""

    CLOCK = 1
    CHANNELS = 2
    READS = 4
    ATOMICS = 8


class BufferUsage(Record):
    """Whether the launch has written to a buffer, and whether it has forgotten reads, as it may until then."""

    is_written: int
    has_forgotten: int


class Plane(IntEnum):
    """The bitmaps of a window, named as the `Mark`s of a footprint. A log needs only the first two."""

    READ = 0
    WRITTEN = 1
    CHANGED = 2
    STRONG_READ = 3
    STRONG_WRITE = 4


class Bitmap(Record):
    """A bit for each byte of a window, at `start`. `count` of them are set, all for offsets from `low` to `high`."""

    start: int
    low: int
    high: int
    count: int


class Cells(Record):
    """The shadow memory of one window, or of one block's shared memory, which has `size` bytes.

    A *cell* covers `granularity` bytes (4, 2 or 1), and has three slots, which `compact` and `history` use. The
    slots lie in three *planes* of `plane` bytes from `start`, each with an 8-byte entry for each word. Below a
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
    has_forgotten: int
    """This field and the one before are the window's `BufferUsage`."""
    window: int
    defined: DefinedBits
    """Which bits are defined, or null if that is not tracked. The window starts at `defined_offset` in those."""
    defined_offset: int
    log: int
    """The address of the log of deferred accesses, whose entries go up to `log_end`."""
    log_end: int
    defers: int
    """For global memory, whether accesses may still go to the log. Repeated reads take `repeated_bytes` of it."""
    repeated_bytes: int
    updates: int
    """The address of the window's `updates.Updates`, or 0."""
    is_input: int
    """Whether a tentative run takes it that nothing will write to the window, so that plain reads need no record."""
    has_footprint: int
    """Whether the bitmaps get every access to global memory, and not only those in the log."""
    used_pages: int
    """If the checker `keeps_bitmaps`, the address of the bytes that `sharing` describes, and otherwise 0."""
    next: int
    """The address of the cells that were made before these, or 0."""
    slack: int
    """The number of bytes at the end of the window that are addressable, but lie past the end of its buffer."""
    work: int
    """How much work the general path has done here."""
    has_raced: int
    is_sampled: int
    """Whether a thread's read may have been dropped here, because another thread's stands for it."""
    bitmaps: Annotated[Array[Bitmap], len(Plane)]


class WatchedWindow(Record):
    """What `Cells` must know of a window of global memory. Its `cells` are null until the launch first uses it."""

    size: int
    slack: int
    defined: int
    defined_offset: int
    is_input: int
    cells: Cells


class SiteBounds(Record):
    """The range of shared memory that a site has used so far. An access inside the range needs no further attention.

    `extremes` is the index in `CheckerState.extremes` of the site's lowest access, which its highest follows. It is 0
    for a site that is not tracked, whose range is unbounded.
    """

    start: int
    end: int
    extremes: int


class GroupMember(Record):
    """A load of a load group (see `merging`), `distance` instructions and `displacement` bytes from its leader.

    `next` is the site of the group's next load, or 0. The other fields are the leader's: the number of `members`, the
    site of the `last`, and the range of shared memory in which the group is within the `SiteBounds` of all its loads.
    """

    next: int
    distance: int
    displacement: int
    members: int
    last: int
    start: int
    end: int


class Variant(Record):
    """A site and a mode. `next` is the number of the site's next variant, or 0."""

    site: int
    mode: int
    next: int
    replayed: int
    """The address of what `replay` keeps of the variant's latest access, or 0."""


class ViewPool(Record):
    """The nodes of all views, and the state of their garbage collector. See the module `views`."""

    nodes: Words
    top: int
    """The level of a view's root. Leaves have level 0."""
    owner_bits: int
    used: int
    """The number of nodes that have ever been used, out of `capacity`."""
    capacity: int
    free: int
    """The first node of the free list, or 0."""
    allowance: int
    """The number of nodes that may still be made before the next collection."""
    marks: int
    roots: Words
    """Every place that holds a view. `root_count` are in use, out of `capacity`."""
    root_count: int
    is_full: int
    joins: Annotated[Words, 4 * JOIN_CACHE]
    """A direct-mapped cache of recent joins: two nodes and their result."""
    children: Annotated[Words, 8 * 17]
    """For each level, the children of the node that is being built."""
    row: Annotated[Words, WARP_SIZE]


class CellAccess(Record):
    """The access that the race detector is working on, and for its general path the current lanes and cell."""

    warp: Warp
    pc: int
    cells: Cells
    usage: BufferUsage
    forgets: int
    """Whether a read that finds no free slot may be forgotten."""
    arrival: int
    """The view that this instruction's arrivals release, once the first has been made."""
    window: int
    is_shared: int
    size: int
    mode: int
    record: int
    """The access record, in which the lane is 0 unless a unit makes the access."""
    recorded: int
    """The lanes of this instruction whose accesses are in the cells already."""
    needs_acquire: int
    is_saturable: int
    """Whether nothing can order two clusters' accesses here, so that any later access is unordered with one of two."""
    is_replay: int
    """Whether the access comes from the log, so that the warp's present says nothing about it."""
    known: int
    """The latest record that was found to happen before all the lanes, by more than the dense vector clock."""
    known_before: int
    lanes: int
    """The lanes that make the current access together, to the cell at `offset`, whose first slot is at `cell`."""
    offset: int
    cell: int
    value: int
    """The stored value, at the cell's place in its word, which `value_mask` gives."""
    value_mask: int
    observer: int
    """The entry of the read by which the latest strong write was found to be observed, or 0."""
    offsets: Annotated[Words, WARP_SIZE]
    """The lanes' offsets, for an access that comes from the log."""


class HistoryPool(Record):
    """The state of the module `history`."""

    sequence: int
    """The number of the latest entry."""
    work: int
    """How much work the general path has done in all windows."""
    budget: int
    """How much work the general path may do for a window before that keeps only compact histories."""
    allocated: int
    """The number of bytes that histories have taken from the arena."""
    prunings: int
    remembered: Annotated[Array[int], 6]
    """The latest change by a read: its cells, record and lanes, the cell's last two slots, and the new history."""
    free: Annotated[Array[int], 48]
    """A free list for each power of two of capacity."""
    seen: Annotated[Array[int], 4 * PRUNING_SLOTS]
    """A direct-mapped table for pruning. A slot has the pruning's number, two words of key, and a value."""
    sole: Annotated[Array[int], 4]
    """Holds an entry that stands for a record which is in no history."""


class CheckerState(Record):
    """The checker's state for a whole launch."""

    warps: int
    """The number of warps in a cluster."""
    owners: int
    """The number of clock owners in a cluster: its warps times the agents that the kernel uses."""
    block_warps: int
    clock_bits: int
    """The number of an epoch's low bits that hold a clock. Above them is the cluster's tag: its number plus one."""
    access: CellAccess
    replayed: CellAccess
    views: ViewPool
    histories: HistoryPool
    windows: Array[WatchedWindow]
    opened: int
    """The address of the latest `Cells` that were made for a window, or 0."""
    keeps_bitmaps: int
    """Whether every window's bitmaps get every access, because other workers may run some of the blocks."""
    undo: int
    save_pattern: int
    """In a tentative run, the addresses of the `undo.SavedWindow`s and of `undo.save_pattern`, and otherwise 0."""
    repeats_shift: int
    """A log's room for repeated reads includes its window's size, shifted right by this."""
    keeps_footprints: int
    spare_log_bytes: int
    """How many bytes of repeated reads the log of even the smallest window may have."""
    patterns: int
    """The address of the `patterns.PatternTable`."""
    replays: int
    """How often a log has been replayed."""
    groups: Array[GroupMember]
    """For each site that is in a load group, its place there."""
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
    synchronize: int
    """The address of `flags.synchronize`. It and the next four are compiled only if the launch needs them, else 0."""
    acquire: int
    check_proxies: int
    check_lifetimes: int
    exit_lanes: int
    has_bulk_copies: int
    has_fences: int
    has_flags: int
    """Whether any write has released or signalled anything so far."""
    signal: Words
    """Holds the view that the current instruction signals. See the module `messages`."""
    granularity: int
    """The size of the smallest access that can race, up to a word."""
    buckets: Array[int]
    """The hash table of the module `table`, which has `entry_count` entries in `bucket_count` buckets."""
    bucket_count: int
    entry_count: int
    variants: Array[Variant]
    first_variants: Array[int]
    """The number of each site's first variant, or 0."""
    site_count: int
    no_clocks: Words
    """A dense vector clock that stays empty."""
    spare_sites: int
    """Stands in for a warp's `executed` once the arena is full."""
    barrier_count: int
    """The number of the kernel's block barriers."""
    barrier_pcs: Array[int]
    executions: Array[int]
    """For each warp of the launch, the address of its `WatchedWarp.executed`, or of a copy once it has ended."""
    updates: Array[int]
    """The number of pairs of sites that follow. In each, a volatile store adds to or multiplies a volatile load."""
    losses: int
    """The `Loss`es of precision so far."""
    limit: int
    """The `CheckerLimit` that the launch has passed, if any."""
    free: int
    """The next free address of the arena, from which everything that grows is allocated. It ends at `arena_end`."""
    arena_end: int
    newest_report: int
    latest_report: int
    """The address of the report whose occurrence was counted last, or 0."""
    proxy_fenced: int
    """The latest record that was found to be covered by a proxy fence, in all its lanes."""
    site_modes: Array[int]
    """The bits of each site's `AccessMode` that come from analysing the kernel."""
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
    usages: Array[BufferUsage]
    """The usage of what ends at each of those edges. The first counts as written, and stands for any mixture."""
    has_aliases: int
    phases: int
    """The address of a `phases.PhaseState`, or 0 unless the launch takes part in a programmatic dependency."""
    is_tainted: int
    """Whether the launch has read undefined global memory."""
    shadow_memory: Annotated[Array[int], 2]
    """The next free addresses for the shadow memory of windows: one with small pages, and one with huge ones."""
    no_cells: Annotated[Array[Cells], 1]
    """Stands in for the cells of a window that has no memory."""
    tested_phases: Annotated[Array[int], WARP_SIZE]
    """For each lane that is testing an mbarrier, what `mbarrier_phases.check_test` has left for the test's result."""
    variant_counts: Annotated[Array[int], 4]
    report_buckets: Annotated[Array[int], REPORT_BUCKETS]
    discarded: Annotated[Array[int], REPORT_BYTES // 8]
    """Takes the fields of each occurrence of a report after the first."""


class WatchedBlock(Record):
    """The checker's state for one running block. Later blocks in the same slot reuse it.

    The record is followed in memory by the log, the cells of tensor memory, the arrays that its fields point to, and
    the planes of its cells.
    """

    epoch_base: int
    filled: int
    """A bit for each synchronization object that is in use. The others hold stale data."""
    sync_objects: Words
    """A dense vector clock for each synchronization object."""
    views: Words
    settled: Words
    """The dense vector clock of the accesses that happen before whatever can still touch the block's shared memory."""
    interval: int
    """A number that changes whenever `settled` does."""
    defined_until: int
    """All shared memory from the `shared_floor` up to this offset is defined."""
    settled_barriers: int
    """The number of block-wide barriers that had been passed when `settled` was last raised."""
    unsettled: int
    """The `shared_log.Unsettled` kinds of access that may be in the cells of shared memory."""
    logged: int
    """The number of entries in the log. Those up to the address `marked` are in the bitmaps."""
    marked: int
    logged_kinds: int
    """The `shared_log.Unsettled` kinds of access in the log."""
    logged_atomics: int
    """The mode of the atomics in the log, or 0 if it has none."""
    has_dropped: int
    """Whether the log has overflowed with atomics, so that its older ones are left only in the bitmap."""
    has_flags: int
    """Whether a cell may have a write that releases something."""
    dependents: int
    """The address of the first table entry for an access that must happen before the block's end, or 0."""
    most_barriers: int
    """The most block-wide barriers that any warp has arrived at. That warp is `leader`, at `barrier_pc`."""
    leader: int
    barrier_pc: int
    fewest_barriers: int
    """The fewest that any thread had passed when it exited. That thread is `exit_thread`, at `exit_pc`."""
    exit_pc: int
    exit_thread: int
    exit_counts: Words
    """That thread's `WatchedWarp.barrier_counts` when it exited."""
    tensor_cells: int
    recorded: Annotated[Array[Bitmap], 1]
    """The bytes whose cells may have any of this block's accesses. The cells of all others need no look."""
    defined: Annotated[Array[DefinedBits], 1]
    cells: Annotated[Array[Cells], 1]
    end: Annotated[Words, 0]


class LaneOrder(Record):
    """The order among the lanes of one warp that only some of them have synchronized."""

    lanes: int
    """The last subset to synchronize, at `clock`. It is not in `clocks` yet."""
    clock: int
    has_clocks: int
    """Whether `clocks` has been written, and so must be cleared for the next block."""
    clocks: Annotated[Words, WARP_SIZE * WARP_SIZE]
    """At `32 * lane + other`, the clock below which the other lane's accesses happen before that lane's present."""


class WatchedWarp(Record):
    """The checker's state for one warp.

    It is followed in memory by the arrays that its fields point to, and local memory's defined bits.
    """

    checker: CheckerState
    block: WatchedBlock
    """The warp's block. It points to another block while that one's shared memory or barrier is in use."""
    owner: int
    """The warp's number in the cluster, which is also the clock owner of its threads."""
    members: int
    """The lanes that the warp started with."""
    vector_clock: Words
    """For each owner in the cluster, the clock below which all its accesses happen before every live lane's present."""
    views: Words
    """For each lane, the view of what else happens before its present. `has_views` has those that are not empty."""
    has_views: int
    covered: int
    """The lanes that know of a fence, and so have something to release."""
    executed: Words
    """For each site, the lanes that have executed it."""
    serial: int
    """The warp's index in `CheckerState.executions`."""
    last_copy: Words
    """The copy of `executed` that was made when the slot's previous warp ended."""
    last_barrier: int
    barrier_counts: Words
    """How often the warp has arrived at each of the kernel's block-wide barriers."""
    remote: int
    """The address bits that select the block whose shared memory the current access uses."""
    cluster_waiting: int
    """The lanes that wait at the cluster's barrier."""
    after_fence: int
    """The lanes whose next access directly follows a fence."""
    after_load: int
    """The lanes whose latest access was a volatile load, which `loads` describes."""
    guarded: int
    lacking_acquire: int
    started_peers: int
    """A bit for each block of the cluster that all lanes know to have started."""
    channel_count: int
    syncing: int
    """The lanes that have arrived at a warp synchronization and not yet left. `masks` has their member masks."""
    barrier: int
    """One more than the synchronization object of the barrier that the `waiting` lanes wait at, or 0."""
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
    """The warp's clock just after the last shuffle or vote of all its lanes."""
    has_tickets: int
    """The lanes that have read with a global atomic since their last block barrier."""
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
    unfenced_uses: Annotated[Words, 256]
    """For each register, any other use since the last `MatrixFence`, as `pc + 1 << 1 | writes`. A write comes first."""
    loads: Annotated[Array[int], 2 * WARP_SIZE]
    """For each lane, the site and the address of its latest volatile load."""
    mbarriers: Annotated[Words, WARP_SIZE]
    """The mbarrier of each *channel*. A warp's copies that complete on one mbarrier become known in order."""
    channels: Annotated[Words, WARP_SIZE]
    """The channel of each lane's latest copy. A unit's copy has that of `issuer`."""
    issuer: int
    load_clocks: Annotated[Words, LOAD_SLOTS]
    """For each load that may be in flight at an arrival, a clock above that of its latest execution."""
    lane_orders: Annotated[Array[LaneOrder], 2]
    """The order of all accesses, and that of loads. The second is kept only once some lanes have shuffled alone."""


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
            checker.latest_report = seen.address
            return checker.discarded.address
        seen = Report.at(seen.next)
    checker.latest_report = allocate(checker, REPORT_BYTES)
    seen = Report.at(checker.latest_report)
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
def variant_of(checker: CheckerState, record: int) -> Variant:
    return checker.variants[record >> VARIANT_SHIFT & VARIANT_MASK]


@native
@inline
def make_record(watched: WatchedWarp, site: int, mode: int) -> int:
    """Return the record of an access that lane 0 makes now."""
    checker = watched.checker
    number = checker.first_variants[site]
    if not number or checker.variants[number].mode != mode:
        number = _variant_number(checker, site, mode)
    agent = mode >> AGENT_SHIFT & AGENT_MASK
    epoch = watched.block.epoch_base | watched.clocks[agent]
    return epoch << EPOCH_SHIFT | number << VARIANT_SHIFT | agent * checker.warps + watched.owner << OWNER_SHIFT


@native
def with_site(checker: CheckerState, record: int, site: int) -> int:
    """Return the record that an access would have had at another site."""
    number = _variant_number(checker, site, variant_of(checker, record).mode)
    return record & ~(VARIANT_MASK << VARIANT_SHIFT) | number << VARIANT_SHIFT


@native
@noinline
def _variant_number(checker: CheckerState, site: int, mode: int) -> int:
    """Return the number of a variant, which is new if the variant is."""
    number = checker.first_variants[site]
    while number:
        if checker.variants[number].mode == mode:
            return number
        number = checker.variants[number].next
    low_bits = mode & 3
    number = checker.variant_counts[low_bits] + 1 << 2 | low_bits
    if number > VARIANT_MASK:
        checker.limit = CheckerLimit.VARIANTS
        return low_bits
    checker.variant_counts[low_bits] += 1
    variant = checker.variants[number]
    variant.site = site
    variant.mode = mode
    variant.next = checker.first_variants[site]
    checker.first_variants[site] = number
    return number


@native
def note_write(checker: CheckerState, usage: BufferUsage) -> None:
    usage.is_written = True
    checker.losses |= Loss.READS if usage.has_forgotten else 0


@native
def note_plain_access(watched: WatchedWarp, lanes: int) -> None:
    """Note that the next access of some lanes directly follows no fence and no volatile load."""
    watched.after_fence &= ~lanes
    watched.after_load &= ~lanes


@native
def unit_lane(watched: WatchedWarp, mode: int) -> int:
    """Return what the lane field has in the record of an access that a unit makes now."""
    return watched.channels[watched.issuer] if mode & AccessMode.ON_MBARRIER else watched.issuer


@native
def recorded_lane(access: CellAccess, lane: int) -> int:
    """Return what the lane field of a lane's access record has."""
    if access.mode & AccessMode.BY_UNIT:
        return access.record & LANE_MASK
    return watched_warp(access.warp).channels[lane] if access.mode & AccessMode.ON_MBARRIER else lane


@native
def remember_origin(watched: WatchedWarp, pc: int, lane: int, address: int) -> None:
    """Remember that a lane has just received an undefined value from `address`, for a later finding to name."""
    watched.origins[2 * lane] = pc + 1
    watched.origins[2 * lane + 1] = address
    watched.origin_lane = lane
