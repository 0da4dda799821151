"""The observer that records a launch's trace for the timing model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.launch.launch import Launch
from warplens.launch.observers import Observer
from warplens.launch.selection import Selection
from warplens.native.decorators import native
from warplens.native.intrinsics import popcount
from warplens.native.records import array_at, layout, size_of
from warplens.program.arch import WARP_SIZE
from warplens.runtime.events import Events
from warplens.runtime.state import Warp
from warplens.timing import flags
from warplens.timing.arena import Arena
from warplens.timing.requests import complete_requests, log_access
from warplens.timing.state import FLAGS, MBARRIERS, CostKind, InstructionCost
from warplens.timing.trace import (
    CONVERGED,
    COUNT_SHIFT,
    EXECUTED,
    MOST_REQUESTS,
    NEXT_SHIFT,
    SWITCHED,
    FlagLog,
    Log,
    RequestKind,
    Traffic,
    WarpLog,
    add_request,
    block_number,
    warp_log,
)
from warplens.tracing.counting import CountRow, Tally


@native
def _follow_waits(log: Log, warp: Warp, own: WarpLog, pc: int, executing: int) -> None:
    """Track a warp's polling loops before an instruction is logged, so that only a wait's last poll is kept."""
    instruction = log.costs[pc]
    if own.poll == pc + 1 and instruction.is_wait and warp.active == own.mask:
        flags.cut_back(log, own, own.before_poll)
    elif own.poll and not (instruction.is_wait or instruction.in_wait and log.costs[own.poll - 1].is_wait):
        flags.end_wait(log, warp, own, log.costs[own.poll - 1])
    if _is_cluster_barrier(instruction) and executing and warp.active == warp.alive:
        flags.log_cluster_barrier(log, warp, instruction)
    if own.request >= log.first_request:
        own.poll = pc + 1
        own.before_poll = own.tail
        own.last_poll = log.used


@native
def _is_cluster_barrier(instruction: InstructionCost) -> int:
    return instruction.kind == CostKind.CLUSTER_ARRIVAL or instruction.kind == CostKind.CLUSTER_WAIT


@native
def log_step(log: Log, warp: Warp, pc: int, executing: int, leaving: int) -> None:
    """Count an instruction, and append its entry to the warp's trace, after the requests that it has made."""
    block = block_number(warp)
    log.traffic[pc].issues += 1
    log.traffic[pc].executed_lanes += popcount(executing)
    # End the warp's time slice, so that the trace does not fill with spinning.
    if log.costs[pc].polls and warp.fuel > 0:
        warp.worker.retired -= warp.fuel
        warp.fuel = 0
    if block >= log.blocks:
        return
    first_of_cluster = block - warp.block.rank
    is_new = not log.heads[first_of_cluster * log.warps]
    if log.used >= log.capacity or log.used >= log.enough and (is_new or log.is_concurrent):
        log.blocks = 0 if log.is_concurrent else first_of_cluster
        log.used = log.first_request
        return
    own = warp_log(log, warp)
    log.block_issues[block] += 1
    if executing and (log.costs[pc].kind == CostKind.SLEEP or log.costs[pc].multicasts):
        complete_requests(log, warp, log.costs[pc], executing)
    if log.has_mbarriers:
        flags.drop_failed_tries(log, warp, own, pc)
    if log.has_waits:
        _follow_waits(log, warp, own, pc, executing)
    entry = pc | log.used - log.first_request << COUNT_SHIFT | EXECUTED * (executing != 0)
    if warp.active == warp.alive:
        entry |= CONVERGED
        own.origin = pc
    else:
        log.traffic[own.origin].divergent_issues += 1
        log.traffic[own.origin].idle_lanes += popcount(warp.alive & ~warp.active)
    if own.tail:
        log.words[own.tail] |= log.used << NEXT_SHIFT
        entry |= SWITCHED * (warp.active != own.mask)
    else:
        log.heads[block * log.warps + warp.number] = log.used
    log.words[log.used] = entry
    own.tail = log.used
    own.mask = warp.active
    log.used = log.first_request = log.used + 1


@native
def log_barrier(log: Log, warp: Warp, name: int, threads: int) -> None:
    """Record an arrival at a named barrier, with the number of warps that the barrier expects."""
    if block_number(warp) < log.blocks:
        add_request(log, RequestKind.ARRIVAL, (threads + WARP_SIZE - 1) // WARP_SIZE, 0, name)


class TrafficRecorder(Observer):
    """Records a launch that runs on one host thread. `costs` has an `InstructionCost` for each instruction.

    `Log` explains `enough` and `capacity`. At most `most_warps` warps are traced, but all are counted.
    """

    events = Events(on_step=log_step, on_access=log_access, on_barrier=log_barrier, on_unit_access=log_access)

    def __init__(self, launch: Launch, costs: NDArray[Any], enough: int, capacity: int, most_warps: int) -> None:
        self.selection = Selection(launch)
        self.costs = costs
        self.traffic = np.zeros(len(costs), [(name, np.int64) for name in layout(Traffic)])
        self.issues = self.traffic["issues"]
        arena = self._arena = Arena()
        log = self.log = arena.new(Log)
        blocks = min(launch.blocks, most_warps // launch.warps)
        log.blocks = blocks - blocks % launch.record.cluster_blocks
        self.most_blocks = log.blocks
        log.warps = launch.warps
        log.has_mbarriers = bool(costs["uses_mbarrier"].any())
        log.has_waits = bool((costs["is_wait"] | (costs["kind"] == CostKind.CLUSTER_WAIT)).any())
        log.words = arena.array(8, capacity + 2 * MOST_REQUESTS)  # Its pages take memory only as the trace grows.
        log.heads = arena.array(8, log.blocks * log.warps)
        log.warp_logs = arena.array(size_of(WarpLog), log.blocks * log.warps)
        self.block_issues = np.zeros(log.blocks, np.int64)
        log.block_issues = array_at(self.block_issues)
        log.used = log.first_request = 1
        log.enough = enough
        log.capacity = capacity
        log.costs = array_at(costs)
        log.traffic = array_at(self.traffic)
        log.updates = arena.array(8, log.blocks * MBARRIERS)
        log.flags = arena.array(size_of(FlagLog), FLAGS)
        log.sources = arena.array(8, FLAGS)
        log.tally = arena.new(Tally)
        log.tally.counts = arena.array(size_of(CountRow), 1)

    def attach(self, worker: int) -> int:
        assert worker == 0
        return self.log.address
