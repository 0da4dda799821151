"""The instructions and memory traffic of every warp, as linked entries in one array.

An entry has an instruction's index, its number of requests, three flags and the place of the warp's next entry. Its
requests come just before it. Each has a kind, a mask of sectors, a weight and a line of 128 bytes.
"""

from enum import IntEnum
from typing import Annotated

from warplens.native.marks import native
from warplens.native.records import Array, Record
from warplens.program.arch import WARP_SIZE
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
SECTOR_SHIFT = 4
WEIGHT_SHIFT = 8
LINE_SHIFT = 16
LOCAL_LINES = 1 << 46


class RequestKind(IntEnum):
    """An atomic's weight is the most lanes on one address.

    - `SHARED` has the wavefronts as its weight, and in place of a line those that it would take with no conflict.
    - `SHAPE` comes before a global access's other requests, if there are several. Its weight is the wavefronts in
      L1's banks, and in place of a line it has the fewest sectors that could hold the bytes.
    - `UPDATE` and `WAIT` come last, and have an mbarrier as their weight. A wait has in place of a line the number of
      updates that came before it on the host. That order is one that a GPU could take, so waiting for them ends.
    """

    SHARED = 0
    LOAD = 1
    STORE = 2
    LOCAL_STORE = 3
    ATOMIC = 4
    CONSTANT = 5
    SHAPE = 6
    UPDATE = 7
    WAIT = 8


class Traffic(Record):
    """An instruction's totals. Those of memory are for the recorded blocks.

    `stride` is the distance in bytes between two lanes that met in a bank of shared memory. So many bytes of `padding`
    after each such stretch would have left the fewest conflicts. `atomic_line` is the one line that a global atomic
    has used, or -1 if there were several.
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
    atomic_line: int


class Log(Record):
    """Only the first `blocks` are kept: those that start before `enough` words are used, and end before `room`."""

    words: Array[int]
    used: int
    first_request: int
    enough: int
    room: int
    blocks: int
    warps: int
    heads: Array[int]
    tails: Array[int]
    masks: Array[int]
    steps: Array[InstructionCost]
    traffic: Array[Traffic]
    updates: Array[int]
    tally: Tally
    unpadded: Annotated[Array[int], WARP_SIZE]


@native
def add_request(log: Log, kind: int, line: int, sectors: int, weight: int) -> None:
    if log.used - log.first_request < MOST_REQUESTS:
        log.words[log.used] = kind | sectors << SECTOR_SHIFT | min(weight, 255) << WEIGHT_SHIFT | line << LINE_SHIFT
        log.used += 1
