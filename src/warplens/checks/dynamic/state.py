"""What a watched run remembers.

A *stamp* is an access in 63 bits. From the top: its epoch (the cluster, then the clock of the member that made it), its
site (the instruction), the member, the lane, and its strength. A *member* is a warp, or a unit that works for one
asynchronously.

*Knowledge* is a vector of clocks. Its first part has, for each member of the cluster, the clock below which its
accesses come before ours. The second and third have as much of that as a fence has made ready to pass on, within the
block and to other blocks. The fourth has, for each channel between blocks, the last release on it that we have seen,
and the fifth the last that we have also acquired.
"""

from enum import IntEnum
from typing import Annotated

from warplens.native.marks import native
from warplens.native.records import Array, Record, Words, size_of
from warplens.program.arch import MAX_CLUSTER_BLOCKS, WARP_SIZE
from warplens.runtime.state import NAMED_BARRIERS, Block, Room, Warp

LANE_SHIFT = 2
MEMBER_SHIFT = 7
SITE_SHIFT = 18
EPOCH_SHIFT = 32
EPOCH_BITS = 31
STRENGTH_MASK = 3
MEMBER_MASK = (1 << 11) - 1
SITE_MASK = (1 << 14) - 1
CHANNELS = 64
FLAGS = 30
EVENTS = 4096
GROUPS = 64
ENTRIES = 2048
WHO = (1 << SITE_SHIFT) - 1 & ~STRENGTH_MASK
"""The bits of a stamp that say which thread made it."""
CLUSTER_BARRIER = NAMED_BARRIERS
OBJECTS = FLAGS + 2 * (NAMED_BARRIERS + 1)
"""A block's places to leave knowledge: flags by their addresses' hashes, and two generations of each barrier."""


class Strength(IntEnum):
    """Two accesses that are not weak never race. A flag is a write that passes knowledge on."""

    WEAK = 0
    STRONG = 1
    FLAG = 2


class Agent(IntEnum):
    THREAD = 0
    COPIES = 1
    MATRICES = 2
    TENSOR_STORES = 3


class What(IntEnum):
    RACE = 1
    EARLY_USE = 2
    UNDEFINED = 3
    NOT_A_MEMBER = 4
    PARTIAL_BARRIER = 5
    BELOW_SHARED = 6
    HAZARD = 7
    EARLY_REGISTER = 8
    UNDEFINED_STORE = 9
    TENSOR_CONFLICT = 10
    TENSOR_UNALLOCATED = 11
    TENSOR_UNDEFINED = 12
    CLASH = 13
    NOT_ACQUIRED = 14
    NO_PROXY_FENCE = 15
    OUTSIDE_ALLOCATION = 16
    EXTREME = 17
    UNDEFINED_PASSED_ON = 18
    ABSENT_LANE = 19
    IN_SLACK = 20


class Observation(Record):
    """The first time that something happened at an instruction with an `other` cause, and how often it has."""

    what: int
    pc: int
    other: int
    count: int
    block: int
    warp: int
    lane: int
    address_used: int
    detail: int


class Cells(Record):
    """The stamps of a window: its last write and two reads, in three planes with an entry for each word.

    They are kept for every `grain` bytes. A word's further parts have further planes. `rows` has three shorter planes,
    with an entry for each row of words.

    Global memory may have a `Definedness` at `defined`, and the `marks` of a `Footprint`.
    """

    start: int
    plane: int
    grain: int
    size: int
    rows: int
    row_plane: int
    is_written: int
    defined: int
    undefined_if_clear: int
    marks: int
    marked_from: int
    marked_until: int
    slack: int


class Bounds(Record):
    """The part of shared memory that a site may use unnoticed, and the first of its `Watch.extremes`, or zero."""

    start: int
    end: int
    extremes: int


class Release(Record):
    """How much of a block's work has been passed on through a channel, and when it first passed any."""

    earlier: int
    channel: int
    time: int
    clocks: Annotated[Words, 0]


class Watch(Record):
    """`warps` is the number in a cluster, `members` that times the agents, and `length` that of a vector.

    `kinds` and `bounds` are by site. The launch `is_tainted` once it has read undefined global memory.
    """

    warps: int
    members: int
    length: int
    clock_bits: int
    block_mask: int
    cells: Array[Cells]
    undefined_registers: Array[int]
    hazard_states: int
    hazard_count: int
    stack_bytes: int
    sites: Array[int]
    has_matrices: int
    tensor_bytes: int
    shared_floor: int
    reserved_start: int
    reserved_bytes: int
    time: int
    channels: Words
    latest_releases: Array[int]
    next_release: int
    releases_end: int
    release_bytes: int
    events: Array[Observation]
    kinds: Array[int]
    may_clash: int
    bounds: Array[Bounds]
    extremes: Array[Observation]
    heap_granules: int
    follows_global: int
    edges: Array[int]
    edge_count: int
    is_tainted: int


class LoggedAccess(Record):
    """An access to shared memory that is not in the cells yet."""

    offsets: Annotated[Words, WARP_SIZE]
    stamp: int
    lanes: int
    size: int


ENTRY_BYTES = size_of(LoggedAccess)
LOG_BYTES = ENTRIES * ENTRY_BYTES


class WatchedBlock(Record):
    """A block's part. `objects` is the knowledge left at flags and barriers, and `filled` marks those with any.

    Every access with a clock below `floor` comes before whatever the block does now. The `latest` fields are the
    highest clocks in the cells and in the log. Shared memory is defined up to `defined_until`. In a cluster's first
    block, `proxied` has for each warp the clock below which a proxy fence has covered its stores.
    """

    base: int
    filled: Annotated[Array[int], 2]
    objects: Words
    defined: int
    defined_until: int
    floor: int
    floor_barriers: int
    latest_read: int
    latest_write: int
    log: int
    logged: int
    latest_logged: int
    most_barriers: int
    barrier_pc: int
    fewest_barriers: int
    exit_pc: int
    exit_thread: int
    tensor_stamps: int
    has_stores: int
    proxied: Annotated[Words, 32 * MAX_CLUSTER_BLOCKS]
    cells: Annotated[Array[Cells], 1]
    end: Annotated[Words, 0]


class WatchedWarp(Record):
    """A warp's part.

    `synced` has, for each lane, the clock below which each other lane's accesses come before its own. The last lanes
    to synchronize are `together` instead. `origins` has the last undefined value that came into each lane.
    `busy` has, for each register, the matrix unit's last use of it: the clock, the instruction, and whether it writes.
    `met_clock` is that of the last shuffle or vote. The warp `has_ticket` if an atomic may have told it of others.
    """

    watch: Watch
    shared: WatchedBlock
    member: int
    known: Words
    fenced: int
    remote: int
    cluster_waits: int
    just_fenced: int
    together: int
    together_clock: int
    has_synced: int
    syncing: int
    barrier: int
    is_for_all: int
    waiting: int
    barriers: int
    local_defined: int
    local_low: int
    origin_lane: int
    last_pc: int
    last_address: int
    met_clock: int
    needs_acquire: int
    has_ticket: int
    clocks: Annotated[Array[int], len(Agent)]
    commits: Annotated[Array[int], len(Agent)]
    groups: Annotated[Words, GROUPS * len(Agent)]
    masks: Annotated[Words, WARP_SIZE]
    origins: Annotated[Array[int], 2 * WARP_SIZE]
    saved: Annotated[Words, 14 * WARP_SIZE]
    busy: Annotated[Array[int], 256]
    synced: Annotated[Words, WARP_SIZE * WARP_SIZE]


@native
def watched_warp(warp: Warp) -> WatchedWarp:
    return WatchedWarp.at(warp.rooms[Room.CHECKER])


@native
def watched_block(block: Block) -> WatchedBlock:
    return WatchedBlock.at(block.rooms[Room.CHECKER])


@native
def note(warp: Warp, what: int, pc: int, other: int, lane: int, address: int, detail: int) -> None:
    events = watched_warp(warp).watch.events
    first = (pc * 8191 + other * 31 + what) % EVENTS
    for probe in range(64):
        if observe(events[(first + probe) % EVENTS], warp, what, pc, other, lane, address, detail):
            return


@native
def observe(
    event: Observation, warp: Warp, what: int, pc: int, other: int, lane: int, address: int, detail: int
) -> int:
    """False if the record has something else."""
    if not event.what:
        event.what = what
        event.pc = pc
        event.other = other
        event.address_used = address
        event.detail = detail
        event.block = warp.block.index
        event.warp = warp.number
        event.lane = lane
    if event.what != what or event.pc != pc or event.other != other:
        return False
    event.count += 1
    return True


@native
def remember_origin(watched: WatchedWarp, pc: int, lane: int, address: int) -> None:
    watched.origins[2 * lane] = pc + 1
    watched.origins[2 * lane + 1] = address
    watched.origin_lane = lane
