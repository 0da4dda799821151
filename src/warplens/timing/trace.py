"""The trace: the instructions and memory requests of every warp, as linked entries in one array of 64-bit words.

An *entry* stands for one executed instruction, and its *requests* are the words just before it.

    Entry bits  Field                             Request bits  Field
    0-19        The pc                            0-3           The `RequestKind`
    20-32       The number of requests            4-7           A mask of sectors
    33-35       Three flags                       8-15          A weight
    36-63       The position of the next entry    16-63         The number of a 128-byte line

The next entry is that of the same warp, and its position is 0 at the warp's end.
"""

from enum import IntEnum
from typing import Annotated

from warplens.native.decorators import native
from warplens.native.records import Array, Record
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Warp
from warplens.timing.state import InstructionCost
from warplens.tracing.counting import Tally

PC_MASK = (1 << 20) - 1
COUNT_SHIFT = 20
MOST_REQUESTS = (1 << 13) - 1
NEXT_SHIFT = 36
# An entry's flags: some lane's guard held; all live lanes were active; the active lanes differ from the last entry's.
EXECUTED = 1 << 33
CONVERGED = 1 << 34
SWITCHED = 1 << 35
KIND_MASK = 15
SECTOR_SHIFT = 4
WEIGHT_SHIFT = 8
LINE_SHIFT = 16
LOCAL_LINES = 1 << 46
"""The lines of local memory are numbered from here."""
FLAG_BITS = 20
STATUS_UPDATES = 2
"""The status of a look-back is written twice: with a partial result, and with a total."""
DENSE = 128
"""A flag in an atomic's weight, which says that every pass has a lane for each word of its sector."""


class RequestKind(IntEnum):
    """The kinds of request, some of which give the weight and the line other meanings.

    - A store's weight is its number of bytes.
    - An atomic's weight is its passes: the greatest number of lanes on one address, summed over its sectors.
    - `SHARED` has its wavefronts as the weight, and as the line the wavefronts that it would take without conflicts.
      `REMOTE` is the same for another block's shared memory.
    - `PATTERN` precedes the requests of a global access that spans several lines. Its weight is the wavefronts in L1's
      banks, and its line is the fewest sectors that could hold the bytes.
    - `ARRIVAL` has a barrier's name as the weight, and as the line the warps that the barrier expects, or zero for all.
    - `SLEEP` has its nanoseconds as the line.
    - `UPDATE` and `WAIT` are an instruction's last requests, and have an mbarrier as the weight. The line of an update
      is the rank of the mbarrier's block, and that of a wait is the number of updates that it needs.
    - `SET` and `POLL` come last too, and have a flag as the line. A poll has the updates that it needs in the bits
      above, and there is one for each word that the lanes poll.
    """

    SHARED = 0
    LOAD = 1
    STORE = 2
    LOCAL_STORE = 3
    ATOMIC = 4
    CONSTANT = 5
    PATTERN = 6
    REMOTE = 7
    ARRIVAL = 8
    SLEEP = 9
    UPDATE = 10
    WAIT = 11
    SET = 12
    POLL = 13


class Traffic(Record):
    """One instruction's totals. The first two count the whole launch, and the others only the recorded blocks.

    `stride` is the distance in bytes between two lanes that conflicted in a bank of shared memory, and `padding` is the
    number of bytes to insert after each stride for the fewest conflicts. For a branch, `divergent_issues` counts the
    issues before its lanes reconverged, and `idle_lanes` the inactive lanes in those. `lanes_compete` marks a poll by
    which the lanes of a warp wait for each other.
    """

    issues: int
    executed_lanes: int
    global_requests: int
    sectors: int
    needed_sectors: int
    wavefronts: int
    needed_wavefronts: int
    stride: int
    padding: int
    local_requests: int
    atomic_lanes: int
    divergent_issues: int
    idle_lanes: int
    lanes_compete: int


class WarpLog(Record):
    """The recorder's state for one warp."""

    tail: int
    """The position of the warp's last entry, whose active lanes were `mask`."""
    mask: int
    origin: int
    """The last instruction at which the warp was converged."""
    last_set: int
    """The last flag that the warp has updated."""
    poll: int
    """While the warp waits, the pc of the instruction that polls, plus one. Otherwise 0."""
    before_poll: int
    """The position of the entry before that poll."""
    request: int
    """The position of the poll's request, which is for `flag`."""
    flag: int
    polled_at: int
    """The flag's number of updates at the last poll. `failed_at` is the number at the poll before, or -1."""
    failed_at: int
    last_poll: int
    """The position of the entry of the warp's last poll."""
    tried: int
    """The pc plus one of a try at `mbarrier` that may be repeated, or 0. It came `since_try` instructions ago."""
    mbarrier: int
    since_try: int
    before_try: int


class FlagLog(Record):
    """A flag's number of updates so far, and the number at which a wait for it last ended.

    The first update was made by the warp whose `WarpLog` is at `writer`, at the position `first_set` of the trace.
    """

    key: int
    updates: int
    passed_at: int
    writer: int
    first_set: int


class Log(Record):
    """The recorder's state for a launch. The trace is the first `used` of its `words`."""

    words: Array[int]
    used: int
    first_request: int
    """The position of the first request of the instruction that is being recorded."""
    enough: int
    capacity: int
    blocks: int
    """The number of leading blocks that are kept: those that start before `enough` words, and end before `capacity`."""
    is_concurrent: int
    """Whether a whole wave runs together. If so, all traces are cut off at `enough` words, and `blocks` becomes 0."""
    warps: int
    has_waits: int
    has_mbarriers: int
    heads: Array[int]
    """For each warp of each block, the position of its first entry."""
    warp_logs: Array[WarpLog]
    block_issues: Array[int]
    costs: Array[InstructionCost]
    traffic: Array[Traffic]
    updates: Array[int]
    """The number of updates of each mbarrier of each block."""
    flags: Array[FlagLog]
    sources: Array[int]
    """For each flag that is the status of a look-back, the position of its writer's own poll. Otherwise 0."""
    tally: Tally
    unpadded: Annotated[Array[int], WARP_SIZE]
    """Scratch space for the lanes' addresses while paddings are tried."""


@native
def block_number(warp: Warp) -> int:
    """Return a block's position in the order in which blocks start, where those of a cluster are consecutive."""
    return warp.block.cluster * warp.worker.launch.cluster_blocks + warp.block.rank


@native
def warp_log(log: Log, warp: Warp) -> WarpLog:
    return log.warp_logs[block_number(warp) * log.warps + warp.number]


@native
def add_request(log: Log, kind: int, line: int, sectors: int, weight: int) -> None:
    """Append a request for the current instruction, unless it already has `MOST_REQUESTS`."""
    if log.used - log.first_request < MOST_REQUESTS:
        log.words[log.used] = kind | sectors << SECTOR_SHIFT | min(weight, 255) << WEIGHT_SHIFT | line << LINE_SHIFT
        log.used += 1
