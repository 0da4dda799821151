"""Run a saved launch again, in several legal orders of its blocks and warps."""

import math
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from warplens.api import capture
from warplens.api.capture import SavedLaunch
from warplens.api.reordering.memory import Addresses, MemoryImage, positions_in
from warplens.api.reordering.write_log import WriteLog, Writes
from warplens.errors import KernelFault
from warplens.launch.launch import Launch
from warplens.launch.request import Request
from warplens.launch.run import Run
from warplens.launch.snapshot import Snapshot
from warplens.program.arch import MAX_BLOCK_THREADS, WARP_SIZE
from warplens.runtime.control.grid import SHUFFLED_BLOCKS

SHUFFLED_RUNS = 32
_ROTATIONS_PER_WARP = 4
_MOST_ROTATIONS = 1024
_WORK_FOR_ROTATIONS = 10_000_000
"""A launch gets no more rotations than fit in this much work: its warp instructions, its writes and its KiB."""
_MOST_PARTS = 2048
_BUDGET_FACTOR = 100
_BUDGET_FLOOR = 10_000_000


class OrderedRun(NamedTuple):
    """The outcome of one order. `schedule` is the seed that repeats it, if a seed alone does.

    `writes` are in the order that they were made. For each, `tickets` has the position in the whole log of the atomic
    whose result it most likely used, and `counters` has that atomic's address. Both are 0 where there is none.
    """

    schedule: int | None
    memory: MemoryImage
    writes: Writes
    tickets: Addresses
    counters: Addresses
    has_atomics: bool


def split(writes: Writes, width: int, elements: Addresses) -> tuple[Addresses, Addresses, Writes]:
    """Cut writes into pieces of `width` bytes, and keep those that land in some sorted elements.

    Return each piece's element and write, as positions, and the piece. They are sorted by element, and then by time.
    """
    counts = np.maximum(writes["size"] // width, 1)
    origins = np.repeat(np.arange(writes.size), counts)
    offsets = width * (np.arange(origins.size) - (np.cumsum(counts, dtype=np.int64) - counts)[origins])
    positions, found = positions_in(elements, writes["address"][origins] + offsets & -width)
    kept = np.flatnonzero(found)[np.argsort(positions[found], kind="stable")]
    pieces = writes[origins[kept]]
    pieces["value"] = pieces["value"] >> (8 * offsets[kept]).astype(np.uint64) & np.uint64((1 << 8 * width) - 1)
    return positions[kept], origins[kept], pieces


def _tickets(writes: Writes) -> Addresses:
    """For each write, find the latest atomic whose result was read: the thread's, else its warp's, else its block's."""
    tickets = np.full(writes.size, -1)
    for threads in (MAX_BLOCK_THREADS, WARP_SIZE, 1) if writes["is_ticket"].any() else ():
        groups = writes["thread"] // threads
        order = np.argsort(groups, kind="stable")
        latest = np.maximum.accumulate(np.where(writes["is_ticket"][order], np.arange(order.size), -1))
        has_one = (latest >= 0) & (groups[order][latest] == groups[order])
        tickets[order[has_one]] = order[latest[has_one]]
    return tickets


class Reorderer:
    """Runs a copy of a launch. `saved` has the result that the other orders are compared with."""

    def __init__(self, saved: SavedLaunch, budget: int | None) -> None:
        self._saved = saved
        self._copy = capture.restore(saved.stored)
        self._budget = budget
        self._work = 0
        launch = self._launch(None)
        self._warps = launch.blocks * launch.warps
        self._start = Snapshot(launch)
        self.initial = MemoryImage(self._copy.buffers)
        """The memory before the launch. It is restored after each run."""

    def runs(self) -> Iterator[OrderedRun]:
        """Yield the usual order, a seeded one, the blocks in reverse, and then shuffles and rotations of the blocks.

        A run that faults is left out. If moving the blocks makes one fault, as when blocks wait for earlier ones, the
        remaining runs differ only in their seeds.
        """
        if not (usual := self._run(None, None)):
            return
        yield usual
        may_move_blocks = not self._copy.keywords["cooperative"]
        rotations = min(_ROTATIONS_PER_WARP * self._warps, _MOST_ROTATIONS, _WORK_FOR_ROTATIONS // self._work)
        for number in range(1, SHUFFLED_RUNS + rotations):
            seed = number // 2 + 1 if number % 2 else None
            run = self._run(seed, number) if may_move_blocks and number > 1 else None
            may_move_blocks &= number == 1 or run is not None
            if run := run or self._run(number, None):
                yield run

    def _launch(self, seed: int | None) -> Launch:
        kernel = self._copy.kernel.internal
        if heap := kernel.program.memory.heap(needed=False):
            heap.resize(heap.bytes.size)
        limits: dict[str, Any] = {"threads": 1, "max_instructions": self._budget}
        return kernel.launch(Request(**self._copy.keywords | limits, schedule=seed, output=len))

    def _run(self, seed: int | None, order: int | None) -> OrderedRun | None:
        launch = self._launch(seed)
        log = WriteLog(launch)
        try:
            for blocks in _parts(launch, order):
                run = Run(launch, log)
                run.run_blocks(blocks)
            self._budget = self._budget or _BUDGET_FACTOR * run.retired + _BUDGET_FLOOR
            pairs = zip(self._saved.buffers, self._copy.buffers, strict=True)
            memory = MemoryImage.of(self._saved.buffers, ((ours, 0, other.bytes) for ours, other in pairs))
        except KernelFault:
            return None
        finally:
            self._start.restore()
        writes = log.writes()
        self._work = self._work or run.retired + writes.size + sum(each.size >> 10 for each in self._copy.buffers)
        tickets = _tickets(writes)
        counters = np.where(tickets >= 0, writes["address"][tickets], 0)
        is_global = writes["address"] > 0
        schedule = None if order else seed
        has_atomics = bool(writes["update"].any())
        return OrderedRun(schedule, memory, writes[is_global], tickets[is_global] + 1, counters[is_global], has_atomics)


def _parts(launch: Launch, order: int | None) -> list[range]:
    """Cut the grid into ranges of blocks, for the order of some number. A seed alone only swaps neighbouring blocks.

    The rotations let each block come first once, and last once.
    """
    if not order:
        return [range(launch.blocks)]
    unit = launch.record.cluster_blocks * (SHUFFLED_BLOCKS if launch.seed else 1)
    if order >= SHUFFLED_RUNS:
        first = order // 2 % math.ceil(launch.blocks / unit) * unit
        return [part for part in (range(first, launch.blocks), range(first)) if part]
    step = unit * math.ceil(launch.blocks / unit / _MOST_PARTS)
    parts = [range(start, min(start + step, launch.blocks)) for start in range(0, launch.blocks, step)]
    return parts[::-1] if order == 2 else random.Random(order).sample(parts, len(parts))
