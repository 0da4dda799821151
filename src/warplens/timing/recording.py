"""Record the instructions and memory traffic of every warp, as linked entries in one array.

An entry has an instruction's index, its number of requests, three flags and the place of the warp's next entry. Its
requests come just before it. Each has a kind, a mask of sectors, a weight and a line of 128 bytes.
"""

from enum import IntEnum

import numpy as np

from warplens.codegen.intrinsics import bits, popcount
from warplens.codegen.native import native, symbol
from warplens.codegen.records import Array, Record, array_at, size_of
from warplens.codegen.state import Use, Warp
from warplens.codegen.variants import Observer
from warplens.ir.effects import Space
from warplens.machine.launch import Launch
from warplens.machine.memory import zeros
from warplens.machine.selection import Selection
from warplens.machine.worker import Worker
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.timing.state import Step
from warplens.tracing import counting
from warplens.tracing.counting import Counts, Tally

PC_MASK, COUNT_SHIFT, MOST_REQUESTS, NEXT_SHIFT = (1 << 20) - 1, 20, 255, 32
EXECUTED, WHOLE, SWITCHED = 1 << 28, 1 << 29, 1 << 30
"""Some lane's guard held; no lane was elsewhere; the lanes are not those of the entry before."""
SECTOR_SHIFT, WEIGHT_SHIFT, LINE_SHIFT = 4, 8, 16
_LOCAL_LINES = 1 << 46


class Request(IntEnum):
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
    steps: Array[Step]
    issues: Array[int]


@native
def log_step(warp: Warp, pc: int, executing: int, leaving: int) -> None:
    log, block = Log.at(Tally.at(warp.worker.observer).trace), warp.block.index
    log.issues[pc] += 1
    if log.steps[pc].polls and warp.fuel > 0:  # End its turn, so that the trace does not fill with spinning.
        warp.worker.retired -= warp.fuel
        warp.fuel = 0
    if block >= log.blocks:
        return
    number = block * log.warps + warp.number
    if log.used >= log.room or log.used >= log.enough and not log.heads[block * log.warps]:
        log.blocks, log.used = block, log.first_request
        return
    entry = pc | log.used - log.first_request << COUNT_SHIFT | EXECUTED * (executing != 0)
    entry |= WHOLE * (warp.active == warp.alive)
    if log.heads[number]:
        log.words[log.tails[number]] |= log.used << NEXT_SHIFT
        entry |= SWITCHED * (warp.active != log.masks[number])
    else:
        log.heads[number] = log.used
    log.words[log.used], log.tails[number], log.masks[number] = entry, log.used, warp.active
    log.used = log.first_request = log.used + 1


@native
def _request(log: Log, kind: int, line: int, sectors: int, weight: int) -> None:
    if log.used - log.first_request < MOST_REQUESTS:
        log.words[log.used] = kind | sectors << SECTOR_SHIFT | min(weight, 255) << WEIGHT_SHIFT | line << LINE_SHIFT
        log.used += 1


@native
def _most_alike(warp: Warp, lanes: int, mask: int) -> int:
    """The size of the largest group of lanes whose addresses agree in the bits of `mask`."""
    hosts, most = warp.worker.hosts, 0
    while lanes:
        group, address = 0, -1
        for lane in bits(lanes):
            address = hosts[lane] & mask if address < 0 else address
            group |= (hosts[lane] & mask == address) << lane
        lanes, most = lanes & ~group, max(most, popcount(group))
    return most


@native
def _coalesce(log: Log, warp: Warp, lanes: int, kind: int, unit: int) -> None:
    """A request for each piece of `1 << unit` bytes."""
    hosts = warp.worker.hosts
    while lanes:
        group, line, sectors = 0, -1, 0
        for lane in bits(lanes):
            line = hosts[lane] >> unit if line < 0 else line
            if hosts[lane] >> unit == line:
                group, sectors = group | 1 << lane, sectors | 1 << (hosts[lane] >> 5 & 3)
        _request(log, kind, line, sectors, _most_alike(warp, group, 127) if kind == Request.ATOMIC else 1)
        lanes &= ~group


@native
def _local(log: Log, warp: Warp, lanes: int, size: int, use: int) -> None:
    """A warp's local memory is interleaved word by word."""
    hosts, base = warp.worker.hosts, _LOCAL_LINES + (warp.block.index * log.warps + warp.number << 22)
    for lane in bits(lanes):
        hosts[lane] = (base + ((hosts[lane] & ALL_LANES) >> 2) << 7) + 4 * lane
    for _ in range(max(size // 4, 1)):
        _coalesce(log, warp, lanes, Request.LOCAL_STORE if use == Use.STORE else Request.LOAD, 7)
        for lane in bits(lanes):
            hosts[lane] += 4 * WARP_SIZE


@native
def log_access(warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    tally = Tally.at(warp.worker.observer)
    log = Log.at(tally.trace)
    if warp.block.index >= log.blocks:
        return
    found = counting.locate(warp, lanes, space)
    in_shared, in_local = found & lanes, found >> WARP_SIZE & lanes
    if space == Space.CONSTANT:
        _coalesce(log, warp, lanes, Request.CONSTANT, 3)
        return
    kind = Request.ATOMIC if use == Use.ATOMIC else Request.STORE if use == Use.STORE else Request.LOAD
    _coalesce(log, warp, lanes & ~in_shared & ~in_local, kind, 7)
    if in_local:
        _local(log, warp, in_local, size, use)
    if in_shared and use == Use.ATOMIC and not log.steps[pc].merges_lanes:
        _request(log, Request.SHARED, 0, 0, _most_alike(warp, in_shared, 124))
    elif in_shared:
        counts = tally.counts[0]
        counts.shared_load_wavefronts = counts.shared_store_wavefronts = 0
        counting.count_shared(warp, counts, in_shared, size, use == Use.STORE)
        _request(log, Request.SHARED, 0, 0, counts.shared_load_wavefronts + counts.shared_store_wavefronts)


class Recorder:
    """A watcher of a launch that runs on one host thread. Memory is only touched as the trace grows."""

    def __init__(self, launch: Launch, steps: int, enough: int, room: int, most_warps: int) -> None:
        self.hooks, self.selection = Observer(symbol(log_step), symbol(log_access)), Selection(launch)
        blocks = min(launch.blocks, most_warps // launch.warps)
        self.issues = np.zeros(len(launch.executable.instructions), np.int64)
        self._records = [zeros(size_of(record)) for record in (Log, Tally, Counts)]
        self._arrays = [np.zeros(n, np.int64) for n in (room + 2 * MOST_REQUESTS, *[blocks * launch.warps] * 3)]
        log = self.log = Log.at(array_at(self._records[0]))
        log.words, log.heads, log.tails, log.masks = map(array_at, self._arrays)
        log.used = log.first_request = 1
        log.enough, log.room, log.blocks, log.warps = enough, room, blocks, launch.warps
        log.steps, log.issues = steps, array_at(self.issues)  # type: ignore[assignment]

    def attach(self, worker: Worker) -> int:
        tally = Tally.at(array_at(self._records[1]))
        tally.trace, tally.counts = self.log.address, array_at(self._records[2])
        return tally.address
