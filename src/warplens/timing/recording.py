"""Record the instructions and memory traffic of every warp, as linked entries in one array.

An entry has an instruction's index, its number of requests, three flags and the place of the warp's next entry. Its
requests come just before it. Each has a kind, a mask of sectors, a weight and a line of 128 bytes.
"""

from enum import IntEnum
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from warplens.ir.effects import Space
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import zeros
from warplens.launch.observers import Observer
from warplens.launch.selection import Selection
from warplens.native.intrinsics import bits, lowest, popcount
from warplens.native.marks import native
from warplens.native.records import Array, Record, array_at, layout, size_of
from warplens.program.addresses import NARROW_WINDOW_BITS
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.events import Events
from warplens.runtime.state import Use, Warp
from warplens.timing.state import MBARRIERS, CostKind, InstructionCost
from warplens.tracing import counting
from warplens.tracing.counting import SECTOR_BYTES, CountRow, Tally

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
    after each such stretch would have left the fewest conflicts.
    """

    issues: int
    executed_lanes: int
    global_requests: int
    sectors: int
    needed_sectors: int
    shared_requests: int
    wavefronts: int
    needed_wavefronts: int
    stride: int
    padding: int
    local_requests: int
    atomic_lanes: int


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
def log_step(log: Log, warp: Warp, pc: int, executing: int, leaving: int) -> None:
    block = warp.block.index
    log.traffic[pc].issues += 1
    log.traffic[pc].executed_lanes += popcount(executing)
    if log.steps[pc].polls and warp.fuel > 0:  # End its turn, so that the trace does not fill with spinning.
        warp.worker.retired -= warp.fuel
        warp.fuel = 0
    if block >= log.blocks:
        return
    number = block * log.warps + warp.number
    if log.used >= log.room or log.used >= log.enough and not log.heads[block * log.warps]:
        log.blocks = block
        log.used = log.first_request
        return
    entry = pc | log.used - log.first_request << COUNT_SHIFT | EXECUTED * (executing != 0)
    entry |= WHOLE * (warp.active == warp.alive)
    if log.heads[number]:
        log.words[log.tails[number]] |= log.used << NEXT_SHIFT
        entry |= SWITCHED * (warp.active != log.masks[number])
    else:
        log.heads[number] = log.used
    log.words[log.used] = entry
    log.tails[number] = log.used
    log.masks[number] = warp.active
    log.used = log.first_request = log.used + 1


@native
def _request(log: Log, kind: int, line: int, sectors: int, weight: int) -> None:
    if log.used - log.first_request < MOST_REQUESTS:
        log.words[log.used] = kind | sectors << SECTOR_SHIFT | min(weight, 255) << WEIGHT_SHIFT | line << LINE_SHIFT
        log.used += 1


@native
def _most_alike(warp: Warp, lanes: int, mask: int) -> int:
    """The size of the largest group of lanes whose addresses agree in the bits of `mask`."""
    hosts = warp.worker.hosts
    most = 0
    while lanes:
        group = 0
        address = -1
        for lane in bits(lanes):
            address = hosts[lane] & mask if address < 0 else address
            group |= (hosts[lane] & mask == address) << lane
        lanes = lanes & ~group
        most = max(most, popcount(group))
    return most


@native
def _coalesce(log: Log, warp: Warp, lanes: int, kind: int, unit: int) -> int:
    """A request for each piece of `1 << unit` bytes. Return their sectors."""
    hosts = warp.worker.hosts
    total = 0
    while lanes:
        group = 0
        line = -1
        sectors = 0
        for lane in bits(lanes):
            line = hosts[lane] >> unit if line < 0 else line
            if hosts[lane] >> unit == line:
                group = group | 1 << lane
                sectors = sectors | 1 << (hosts[lane] >> 5 & 3)
        _request(log, kind, line, sectors, _most_alike(warp, group, 127) if kind == RequestKind.ATOMIC else 1)
        total += popcount(sectors)
        lanes &= ~group
    return total


@native
def _local(log: Log, warp: Warp, lanes: int, size: int, use: int) -> None:
    """A warp's local memory is interleaved word by word."""
    hosts = warp.worker.hosts
    base = LOCAL_LINES + (warp.block.index * log.warps + warp.number << 22)
    for lane in bits(lanes):
        hosts[lane] = (base + ((hosts[lane] & ALL_LANES) >> 2) << 7) + 4 * lane
    for _ in range(max(size // 4, 1)):
        _coalesce(log, warp, lanes, RequestKind.LOCAL_STORE if use == Use.STORE else RequestKind.LOAD, 7)
        for lane in bits(lanes):
            hosts[lane] += 4 * WARP_SIZE


@native
def _banked(log: Log, warp: Warp, lanes: int, size: int, use: int) -> int:
    """The wavefronts that an access takes. Those that conflicts add are left in the tally."""
    counts = log.tally.counts[0]
    counts.shared_load_wavefronts = counts.shared_store_wavefronts = counts.bank_conflicts = 0
    counting.count_shared(log.tally, warp, counts, lanes, size, use == Use.STORE)
    return counts.shared_load_wavefronts + counts.shared_store_wavefronts


@native
def _spans_lines(warp: Warp, lanes: int) -> int:
    hosts = warp.worker.hosts
    differing = 0
    for lane in bits(lanes):
        differing |= hosts[lane] ^ hosts[lowest(lanes)]
    return differing >> 7


@native
def _global(log: Log, warp: Warp, traffic: Traffic, lanes: int, kind: int, size: int, use: int) -> None:
    """L1's data has the banks of shared memory, so lanes in different lines can conflict too."""
    if use == Use.ATOMIC:
        traffic.atomic_lanes += popcount(lanes)
        _coalesce(log, warp, lanes, kind, 7)
        return
    needed = 0
    if _spans_lines(warp, lanes):
        needed = (counting.distinct(log.tally, warp, lanes, size) * size + SECTOR_BYTES - 1) // SECTOR_BYTES
        _request(log, RequestKind.SHAPE, needed, 0, _banked(log, warp, lanes, size, use))
    sectors = _coalesce(log, warp, lanes, kind, 7)
    traffic.global_requests += 1
    traffic.sectors += sectors
    traffic.needed_sectors += needed if needed else sectors


@native
def _bulk(log: Log, warp: Warp, lanes: int, kind: int) -> None:
    """The copy unit's pieces come in order, and those of one line are one request."""
    for lane in bits(lanes):
        line = warp.worker.hosts[lane] >> 7
        sector = 1 << (warp.worker.hosts[lane] >> 5 & 3)
        last = log.words[log.used - 1]
        if log.used > log.first_request and last >> LINE_SHIFT == line and last & 15 == kind:
            log.words[log.used - 1] = last | sector << SECTOR_SHIFT
        elif log.used - log.first_request < MOST_REQUESTS - 1:  # One is kept for the mbarrier.
            _request(log, kind, line, sector, 1)


@native
def _stride(warp: Warp, lanes: int) -> int:
    """The least distance from the first lane's address to another in its bank, or zero."""
    hosts = warp.worker.hosts
    least = 0
    for lane in bits(lanes):
        distance = max(hosts[lane] - hosts[lowest(lanes)], hosts[lowest(lanes)] - hosts[lane])
        if distance and not distance % 128 and (not least or distance < least):
            least = distance
    return least


@native
def _padding(log: Log, warp: Warp, lanes: int, size: int, use: int, stride: int) -> int:
    """Try each on this access. It is zero if none helps."""
    hosts = warp.worker.hosts
    start = hosts[lowest(lanes)]
    for lane in bits(lanes):
        start = min(start, hosts[lane])
        log.unpadded[lane] = hosts[lane]
    best = 0
    fewest = _banked(log, warp, lanes, size, use)
    unit = max(size, 4)
    for count in range(1, 128 // unit):
        for lane in bits(lanes):
            hosts[lane] = log.unpadded[lane] + (log.unpadded[lane] - start) // stride * count * unit
        wavefronts = _banked(log, warp, lanes, size, use)
        if wavefronts < fewest:
            fewest = wavefronts
            best = count * unit
    return best


@native
def _shared(log: Log, warp: Warp, traffic: Traffic, lanes: int, size: int, use: int) -> None:
    wavefronts = _banked(log, warp, lanes, size, use)
    needed = wavefronts - log.tally.counts[0].bank_conflicts
    _request(log, RequestKind.SHARED, needed, 0, wavefronts)
    traffic.shared_requests += 1
    traffic.wavefronts += wavefronts
    traffic.needed_wavefronts += needed
    if wavefronts > needed and not traffic.stride:
        traffic.stride = _stride(warp, lanes)
        traffic.padding = _padding(log, warp, lanes, size, use, traffic.stride) if traffic.stride else 0


@native
def _mbarrier(log: Log, warp: Warp, lanes: int, space: int, use: int) -> None:
    """Only the block's own are followed, and only the first lane's."""
    address = warp.worker.hosts[lowest(lanes)]
    if space == Space.GENERIC and address >> NARROW_WINDOW_BITS & 0xFF != warp.block.rank:
        return
    number = address // 8 % MBARRIERS
    place = warp.block.index * MBARRIERS + number
    if use == Use.LOAD:
        _request(log, RequestKind.WAIT, log.updates[place], 0, number)
    elif log.used == log.first_request or log.words[log.used - 1] & 15 != RequestKind.UPDATE:
        log.updates[place] += 1
        _request(log, RequestKind.UPDATE, 0, 0, number)


@native
def log_access(log: Log, warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    if warp.block.index >= log.blocks:
        return
    found = counting.locate(warp, lanes, space)
    in_shared = found & lanes
    in_local = found >> WARP_SIZE & lanes
    in_global = lanes & ~in_shared & ~in_local
    if space == Space.CONSTANT:
        _coalesce(log, warp, lanes, RequestKind.CONSTANT, 3)
        return
    step = log.steps[pc]
    traffic = log.traffic[pc]
    kind = RequestKind.ATOMIC if use == Use.ATOMIC else RequestKind.STORE if use == Use.STORE else RequestKind.LOAD
    if warp.worker.asynchronous:  # Those units read and write shared memory by whole rows.
        if step.kind == CostKind.BULK_COPY:
            _bulk(log, warp, in_global, kind)
        return
    if in_global:
        _global(log, warp, traffic, in_global, kind, size, use)
    if in_local:
        traffic.local_requests += 1
        _local(log, warp, in_local, size, use)
    if not in_shared:
        return
    if step.uses_mbarrier and use != Use.STORE:
        _mbarrier(log, warp, in_shared, space, use)
    elif use == Use.ATOMIC and not step.merges_lanes:
        traffic.atomic_lanes += popcount(in_shared)
        _request(log, RequestKind.SHARED, 1, 0, _most_alike(warp, in_shared, 124))
    else:
        _shared(log, warp, traffic, in_shared, size, use)


class TrafficRecorder(Observer):
    """It needs a launch with one host thread. `costs` has an `InstructionCost` for each instruction."""

    events = Events(on_step=log_step, on_access=log_access, on_unit_access=log_access)

    def __init__(self, launch: Launch, costs: NDArray[Any], enough: int, room: int, most_warps: int) -> None:
        self.selection = Selection(launch)
        self.traffic = np.zeros(len(costs), [(name, np.int64) for name in layout(Traffic)])
        self.issues = self.traffic["issues"]
        self._memory: list[NDArray[Any]] = [costs]
        log = self.log = Log.at(self._zeroed(size_of(Log)))
        log.blocks = min(launch.blocks, most_warps // launch.warps)
        log.warps = launch.warps
        log.words = self._zeroed(8 * (room + 2 * MOST_REQUESTS))  # It is only touched as the trace grows.
        log.heads = self._zeroed(8 * log.blocks * log.warps)
        log.tails = self._zeroed(8 * log.blocks * log.warps)
        log.masks = self._zeroed(8 * log.blocks * log.warps)
        log.used = log.first_request = 1
        log.enough = enough
        log.room = room
        log.steps = array_at(costs)
        log.traffic = array_at(self.traffic)
        log.updates = self._zeroed(8 * log.blocks * MBARRIERS)
        log.tally = self._zeroed(size_of(Tally))
        log.tally.counts = self._zeroed(size_of(CountRow))

    def attach(self, worker: int) -> int:
        assert worker == 0
        return self.log.address

    def _zeroed(self, size: int) -> Any:
        self._memory.append(zeros(size))
        return array_at(self._memory[-1])
