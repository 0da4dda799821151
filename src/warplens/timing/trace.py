"""The instructions and memory traffic of every warp, as linked entries in one array.

An entry has an instruction's index, its number of requests, three flags and the place of the warp's next entry. Its
requests come just before it. Each has a kind, a mask of sectors, a weight and a line of 128 bytes.
"""

from enum import IntEnum
from typing import Annotated

from warplens.native.marks import native
from warplens.native.records import Array, Record
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Warp
from warplens.timing.state import InstructionCost
from warplens.tracing.counting import Tally

PC_MASK = (1 << 20) - 1
COUNT_SHIFT = 20
MOST_REQUESTS = (1 << 13) - 1
NEXT_SHIFT = 36
# Some lane's guard held; no lane was elsewhere; the lanes are not those of the entry before.
EXECUTED = 1 << 33
WHOLE = 1 << 34
SWITCHED = 1 << 35
KIND_MASK = 15
SECTOR_SHIFT = 4
WEIGHT_SHIFT = 8
LINE_SHIFT = 16
LOCAL_LINES = 1 << 46
FLAG_BITS = 20
DENSE = 128
"""In an atomic's weight: every pass has a lane for each word of its sector."""


class RequestKind(IntEnum):
    """A store's weight is its bytes. An atomic's is its passes: over its sectors, the most lanes on one address.

    - `SHARED` has the wavefronts as its weight, and in place of a line those that it would take with no conflict.
      `REMOTE` is the same for another block's shared memory.
    - `SHAPE` comes before a global access's other requests, if there are several. Its weight is the wavefronts in
      L1's banks, and in place of a line it has the fewest sectors that could hold the bytes.
    - `ARRIVAL` has a barrier's name as its weight. In place of a line it has the warps that the barrier expects, or
      zero for all.
    - `UPDATE` and `WAIT` come last, and have an mbarrier as their weight. In place of a line, the first has the rank
      of the mbarrier's block, and the second the updates that it needs.
    - `SET` and `POLL` come last too. They have a flag in place of a line, and a poll has above it the updates.
    """

    SHARED = 0
    LOAD = 1
    STORE = 2
    LOCAL_STORE = 3
    ATOMIC = 4
    CONSTANT = 5
    SHAPE = 6
    REMOTE = 7
    ARRIVAL = 8
    UPDATE = 9
    WAIT = 10
    SET = 11
    POLL = 12


class Traffic(Record):
    """An instruction's totals. All but the first two are for the recorded blocks.

    `stride` is the distance in bytes between two lanes that met in a bank of shared memory. So many bytes of `padding`
    after each such stretch would have left the fewest conflicts. A branch has the `parted_issues` that came before its
    lanes met again, and the `idle_lanes` in those.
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
    parted_issues: int
    idle_lanes: int
    polls_several: int


class WarpLog(Record):
    """`tail` is the place of a warp's last entry, and `origin` the last instruction that all its lanes were at.

    While it waits, `poll` is one more than the index of the instruction that polls, and `request` the place of what it
    asked of its `flag`. The flag had had `polled_at` updates then, and `failed_at` a turn before.
    """

    tail: int
    mask: int
    origin: int
    last_set: int
    poll: int
    before_poll: int
    request: int
    flag: int
    polled_at: int
    failed_at: int


class FlagLog(Record):
    """`passed_at` is the count at which a wait last ended."""

    updates: int
    passed_at: int


class Log(Record):
    """Only the first `blocks` are kept: those that start before `enough` words are used, and end before `room`."""

    words: Array[int]
    used: int
    first_request: int
    enough: int
    room: int
    blocks: int
    warps: int
    has_waits: int
    heads: Array[int]
    warp_logs: Array[WarpLog]
    block_issues: Array[int]
    steps: Array[InstructionCost]
    traffic: Array[Traffic]
    updates: Array[int]
    flags: Array[FlagLog]
    tally: Tally
    unpadded: Annotated[Array[int], WARP_SIZE]


@native
def block_number(warp: Warp) -> int:
    """In the order in which blocks start, where those of a cluster are together."""
    return warp.block.cluster * warp.worker.launch.cluster_blocks + warp.block.rank


@native
def warp_log(log: Log, warp: Warp) -> WarpLog:
    return log.warp_logs[block_number(warp) * log.warps + warp.number]


@native
def add_request(log: Log, kind: int, line: int, sectors: int, weight: int) -> None:
    if log.used - log.first_request < MOST_REQUESTS:
        log.words[log.used] = kind | sectors << SECTOR_SHIFT | min(weight, 255) << WEIGHT_SHIFT | line << LINE_SHIFT
        log.used += 1
