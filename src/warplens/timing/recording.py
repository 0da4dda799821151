"""The observer that records a launch's trace for the timing model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import zeros
from warplens.launch.observers import Observer
from warplens.launch.selection import Selection
from warplens.native.intrinsics import popcount
from warplens.native.marks import native
from warplens.native.records import array_at, layout, size_of
from warplens.runtime.events import Events
from warplens.runtime.state import Warp
from warplens.timing.requests import log_access
from warplens.timing.state import MBARRIERS
from warplens.timing.trace import COUNT_SHIFT, EXECUTED, MOST_REQUESTS, NEXT_SHIFT, SWITCHED, WHOLE, Log, Traffic
from warplens.tracing.counting import CountRow, Tally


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
