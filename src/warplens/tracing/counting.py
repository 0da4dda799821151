"""Count what a launch does, for each instruction, the way Nsight Compute counts it."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from warplens.ir.effects import Space
from warplens.launch.launch import Launch
from warplens.launch.observers import Observer
from warplens.launch.selection import Selection
from warplens.native.decorators import native
from warplens.native.intrinsics import bits, lowest, popcount
from warplens.native.records import Array, Record, Words, array_at, layout, size_of
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.events import Events
from warplens.runtime.state import Use, Warp
from warplens.runtime.units.access import full_address

SECTOR_BYTES = 32
_BANKS = 32


class CountRow(Record):
    """The counts of one instruction. `stats.Counts` is their public form."""

    warp_instructions: int
    active_lanes: int
    executed_lanes: int
    divergent_branches: int
    global_load_sectors: int
    global_store_sectors: int
    shared_load_wavefronts: int
    shared_store_wavefronts: int
    bank_conflicts: int


NAMES = tuple(layout(CountRow))


class Tally(Record):
    """A worker's counts, with a row for each instruction. `seen` and `depths` are scratch space."""

    counts: Array[CountRow]
    seen: Annotated[Array[int], WARP_SIZE]
    depths: Annotated[Words, _BANKS]


@native
def count_step(tally: Tally, warp: Warp, pc: int, executing: int, leaving: int) -> None:
    """Count an executed instruction, and any replays that the runtime has noted since the last one."""
    table = tally.counts
    if warp.replayed_lanes:
        again = table[warp.replayed_pc]
        again.warp_instructions += warp.replays
        again.active_lanes += warp.replayed_lanes
        again.executed_lanes += warp.replayed_lanes
        warp.replays = warp.replayed_lanes = 0
    counts = table[pc]
    counts.warp_instructions += 1
    counts.active_lanes += popcount(warp.active)
    counts.executed_lanes += popcount(executing)
    counts.divergent_branches += leaving != 0 and leaving != warp.active


@native
def distinct(tally: Tally, warp: Warp, lanes: int, unit: int) -> int:
    """Put the distinct `unit`-byte pieces that the lanes touch in `Tally.seen`, and return their number.

    `unit` is a power of two, and `locate` must have been called.
    """
    seen = tally.seen
    count = 0
    for lane in bits(lanes):
        piece = warp.worker.hosts[lane] >> lowest(unit)
        position = count - 1
        while position >= 0 and seen[position] != piece:
            position -= 1
        if position < 0:
            seen[count] = piece
            count += 1
    return count


@native
def _wavefronts(tally: Tally, warp: Warp, lanes: int, size: int) -> int:
    """Return the greatest number of distinct words that one bank must serve."""
    words = max(size // 4, 1)
    most = 0
    for bank in range(_BANKS):
        tally.depths[bank] = 0
    for i in range(distinct(tally, warp, lanes, 4 * words)):
        bank = tally.seen[i] * words % _BANKS
        tally.depths[bank] += 1
        most = max(most, tally.depths[bank])
    return most


@native
def _paired(warp: Warp, lanes: int, distance: int) -> int:
    """Whether each lane has the same address as the lane whose number is its own XOR `distance`."""
    for lane in bits(lanes):
        if lanes >> (lane ^ distance) & 1 and warp.worker.hosts[lane] != warp.worker.hosts[lane ^ distance]:
            return False
    return True


@native
def count_shared(tally: Tally, warp: Warp, counts: CountRow, lanes: int, size: int, is_store: int) -> None:
    """Count the wavefronts and bank conflicts of an access to shared memory.

    A wide access is served a half or a quarter of the warp at a time. A load is served twice as many lanes at a time if
    neighbouring lanes share their addresses.
    """
    width = WARP_SIZE // max(size // 4, 1)
    if size > 4 and not is_store and (_paired(warp, lanes, 1) or _paired(warp, lanes, 2)):
        width *= 2
    for part in range(WARP_SIZE // width):
        wavefronts = _wavefronts(tally, warp, lanes & ALL_LANES >> WARP_SIZE - width << part * width, size)
        counts.bank_conflicts += max(wavefronts - 1, 0)
        if is_store:
            counts.shared_store_wavefronts += wavefronts
        else:
            counts.shared_load_wavefronts += wavefronts


@native
def locate(warp: Warp, lanes: int, space: int) -> int:
    """Put the lanes' full addresses in `worker.hosts`.

    Return the mask of the lanes that access shared memory, and in the 32 bits above it those that access local memory.
    """
    worker = warp.worker
    found = 0
    for lane in bits(lanes):
        worker.hosts[lane] = full_address(warp, space, worker.low[lane], worker.high[lane])
        window = worker.hosts[lane] >> WINDOW_BITS
        found |= ((window == Window.SHARED) | (window == Window.LOCAL) << WARP_SIZE) << lane
    return found


@native
def count_access(tally: Tally, warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    """Count the sectors or wavefronts of a load or a store. Constants, atomics and asynchronous units are left out."""
    if space == Space.CONSTANT or use == Use.ATOMIC or warp.worker.asynchronous:
        return
    found = locate(warp, lanes, space)
    counts = tally.counts[pc]
    in_shared = found & lanes
    in_global = lanes & ~found & ~(found >> WARP_SIZE)
    if use == Use.STORE:
        counts.global_store_sectors += distinct(tally, warp, in_global, SECTOR_BYTES)
    else:
        counts.global_load_sectors += distinct(tally, warp, in_global, SECTOR_BYTES)
    if in_shared:
        count_shared(tally, warp, counts, in_shared, size, use == Use.STORE)


class Counter(Observer):
    """The observer that counts every warp of a launch. Each worker has its own table."""

    events = Events(on_step=count_step, on_access=count_access, on_unit_access=count_access)

    def __init__(self, launch: Launch) -> None:
        self.selection = Selection(launch)
        self._instructions = len(launch.executable.instructions)
        self._tables: list[NDArray[np.int64]] = []
        self._tallies: list[NDArray[np.uint8]] = []

    def attach(self, worker: int) -> int:
        self._tables.append(np.zeros((self._instructions, len(NAMES)), np.int64))
        self._tallies.append(np.zeros(size_of(Tally), np.uint8))
        tally = Tally.at(array_at(self._tallies[-1]))
        tally.counts = array_at(self._tables[-1])
        return tally.address

    def table(self) -> NDArray[np.int64]:
        """Return the sum of the workers' counts, with a row for each instruction and a column for each of `NAMES`."""
        return np.asarray(np.sum(self._tables, axis=0))
