"""Record the instructions and memory traffic of every warp, as linked entries in one array.

An entry has an instruction's index, its number of requests, three flags and the place of the warp's next entry. Its
requests come just before it. Each has a kind, a mask of sectors, a weight and a line of 128 bytes.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.ir.effects import Space
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import zeros
from warplens.launch.observers import Observer
from warplens.launch.selection import Selection
from warplens.native.intrinsics import bits, popcount
from warplens.native.marks import native
from warplens.native.records import Array, Record, array_at, size_of
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.events import Events
from warplens.runtime.state import Use, Warp
from warplens.timing.state import InstructionCost
from warplens.tracing import counting
from warplens.tracing.counting import CountRow, Tally

PC_MASK = (1 << 20) - 1
COUNT_SHIFT = 20
MOST_REQUESTS = 255
NEXT_SHIFT = 32
# Some lane's guard held; no lane was elsewhere; the lanes are not those of the entry before.
EXECUTED = 1 << 28
WHOLE = 1 << 29
SWITCHED = 1 << 30
SECTOR_SHIFT = 4
WEIGHT_SHIFT = 8
LINE_SHIFT = 16
_LOCAL_LINES = 1 << 46


class RequestKind(IntEnum):
    """The weight is wavefronts in shared memory, and the most lanes on one address for an atomic."""

    SHARED = 0
    LOAD = 1
    STORE = 2
    LOCAL_STORE = 3
    ATOMIC = 4
    CONSTANT = 5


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
    issues: Array[int]
    tally: Tally


@native
def log_step(log: Log, warp: Warp, pc: int, executing: int, leaving: int) -> None:
    block = warp.block.index
    log.issues[pc] += 1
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
def _coalesce(log: Log, warp: Warp, lanes: int, kind: int, unit: int) -> None:
    """A request for each piece of `1 << unit` bytes."""
    hosts = warp.worker.hosts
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
        lanes &= ~group


@native
def _local(log: Log, warp: Warp, lanes: int, size: int, use: int) -> None:
    """A warp's local memory is interleaved word by word."""
    hosts = warp.worker.hosts
    base = _LOCAL_LINES + (warp.block.index * log.warps + warp.number << 22)
    for lane in bits(lanes):
        hosts[lane] = (base + ((hosts[lane] & ALL_LANES) >> 2) << 7) + 4 * lane
    for _ in range(max(size // 4, 1)):
        _coalesce(log, warp, lanes, RequestKind.LOCAL_STORE if use == Use.STORE else RequestKind.LOAD, 7)
        for lane in bits(lanes):
            hosts[lane] += 4 * WARP_SIZE


@native
def log_access(log: Log, warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    if warp.block.index >= log.blocks:
        return
    found = counting.locate(warp, lanes, space)
    in_shared = found & lanes
    in_local = found >> WARP_SIZE & lanes
    if space == Space.CONSTANT:
        _coalesce(log, warp, lanes, RequestKind.CONSTANT, 3)
        return
    kind = RequestKind.ATOMIC if use == Use.ATOMIC else RequestKind.STORE if use == Use.STORE else RequestKind.LOAD
    _coalesce(log, warp, lanes & ~in_shared & ~in_local, kind, 7)
    if in_local:
        _local(log, warp, in_local, size, use)
    if in_shared and use == Use.ATOMIC and not log.steps[pc].merges_lanes:
        _request(log, RequestKind.SHARED, 0, 0, _most_alike(warp, in_shared, 124))
    elif in_shared:
        counts = log.tally.counts[0]
        counts.shared_load_wavefronts = counts.shared_store_wavefronts = 0
        counting.count_shared(log.tally, warp, counts, in_shared, size, use == Use.STORE)
        _request(log, RequestKind.SHARED, 0, 0, counts.shared_load_wavefronts + counts.shared_store_wavefronts)


class TrafficRecorder(Observer):
    """It needs a launch with one host thread. `costs` has an `InstructionCost` for each instruction."""

    events = Events(on_step=log_step, on_access=log_access, on_unit_access=log_access)

    def __init__(self, launch: Launch, costs: NDArray[np.int64], enough: int, room: int, most_warps: int) -> None:
        self.selection = Selection(launch)
        self.issues = np.zeros(len(launch.executable.instructions), np.int64)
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
        log.issues = array_at(self.issues)
        log.tally = self._zeroed(size_of(Tally))
        log.tally.counts = self._zeroed(size_of(CountRow))

    def attach(self, worker: int) -> int:
        assert worker == 0
        return self.log.address

    def _zeroed(self, size: int) -> Any:
        self._memory.append(zeros(size))
        return array_at(self._memory[-1])
