"""Decide whether a launch that reads the clock waits for some time to pass, or for ever.

A loop that reads the clock changes its registers all the time, so its state never repeats, even if the clock only
chooses how long it sleeps. So the launch is run on trial, with a clock that shows the same time in every time slice.
That time is then moved once round the whole range of the clock, past every timeout. If the threads end up in the
states in which they started, no time can release them.

A trial leaves no trace. It runs code that no observer sees, its stores to global memory go to copies of their pages,
and the workers are put back as they were.
"""

import contextlib
import ctypes
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from warplens.ir.effects import Space
from warplens.launch.executable import Translation
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Buffer, Bytes, copy_of
from warplens.launch.memory.segments import SegmentRow, Segments
from warplens.launch.worker import Worker
from warplens.native.linking import callable_of
from warplens.native.records import array_at, size_of
from warplens.program.arch import ALL_LANES
from warplens.runtime import scheduler
from warplens.runtime.state import LaunchState, Stop, Use, Warp

_PAGE_BYTES = 1 << 16
_MOST_COPIED_PAGES = 16
_MOST_LAPS = 3
_LATEST = (1 << 63) - 1
# A difference of 32-bit times may be past its timeout only briefly before it wraps, so those times are visited closely.
_NEAR_DELAYS = range(1 << 25, 1 << 32, 1 << 25)
_FAR_TIMES = (*(1 << bits for bits in range(34, 63, 4)), _LATEST - (1 << 40), -_LATEST, -(1 << 40), 1)
_STEPS = len(_NEAR_DELAYS) + len(_FAR_TIMES)


class _Cycle(NamedTuple):
    """What the workers do at one time, again and again. `states` has each state that any part of them passes."""

    states: frozenset[tuple[int, int]]
    rounds: int
    instructions: int


class _Inconclusive(Exception):
    """The trial has to end: a thread has done something that can't be undone, or the budget is spent."""


class _Store(Exception):
    """A thread has tried to write to global memory, at the address that is the argument."""


class _PrivateMemory:
    """A view of global memory that is read-only, except for the pages of which it has its own copies."""

    def __init__(self, buffers: Sequence[Buffer], copied: set[int]) -> None:
        self.pages: list[Bytes] = []
        self.segments = Segments()
        self.segments.replace(part for row in _segments(buffers) for part in self._split(row, copied))

    def _split(self, row: SegmentRow, copied: set[int]) -> Iterator[SegmentRow]:
        """Cut a segment at the edges of the `copied` pages, which are given by their addresses."""
        edges = {edge for page in copied for edge in (page, page + _PAGE_BYTES) if row.start < edge < row.end}
        starts = [row.start, *sorted(edges)]
        for start, end in zip(starts, [*starts[1:], row.end], strict=True):
            host = row.host + start - row.start
            if is_copied := row.is_writable and start - start % _PAGE_BYTES in copied:
                self.pages.append(copy_of(ctypes.string_at(host, end - start), end - start))
                host = self.pages[-1].ctypes.data
            yield SegmentRow(start, end, host, start, is_copied)


def _segments(buffers: Sequence[Buffer]) -> Iterator[SegmentRow]:
    """Describe all of the buffers' memory by segments, including the memory that windows normally describe."""
    for buffer in buffers:
        yield from buffer.segments()
        if size := buffer.plain_size if buffer.parts is None or buffer.alias else 0:
            yield SegmentRow(buffer.address, buffer.address + size, buffer.bytes.ctypes.data, buffer.address, True)


class ClockTrial:
    """One trial of some workers that have paused between two rounds. `translation` is the code that they were running.

    The trial gives up once it has run `budget` warp instructions, or sees that it would have to.
    """

    def __init__(self, launch: Launch, translation: Translation, workers: Sequence[Worker], budget: int) -> None:
        self._launch = launch
        self._translation = translation
        self._plain = launch.executable.translation(()).compiled
        self._workers = workers
        self._budget = budget
        self._now = max(worker.record.retired for worker in workers)
        self._buffers = launch.space.buffers
        self._enter = callable_of(scheduler.run)

    def waits_for_ever(self) -> bool:
        """Return whether it is certain that no time lets a thread go on, unless something else changes memory."""
        copied: set[int] = set()
        while len(copied) <= _MOST_COPIED_PAGES:
            self._memory = _PrivateMemory(self._buffers, copied)
            try:
                with self._isolated():
                    return self._returns_to_its_start()
            except _Store as store:
                page = store.args[0] - store.args[0] % _PAGE_BYTES
                if page in copied:
                    break
                copied.add(page)
            except _Inconclusive:
                break
        return False

    @contextlib.contextmanager
    def _isolated(self) -> Iterator[None]:
        """Give the workers a launch of their own, which has no observers and starts no blocks. Restore them after."""
        size = size_of(LaunchState)
        memory = copy_of(ctypes.string_at(self._launch.record.address, size), size)
        record = LaunchState.at(memory.ctypes.data)
        record.next_block = record.blocks
        record.host_threads = 1
        record.subscription_count = record.seed = record.texture_count = 0
        record.segments = self._memory.segments.address
        with contextlib.ExitStack() as stack:
            for worker in self._workers:
                stack.enter_context(worker.restored_afterwards())
                worker.record.launch = record
                for warp in worker.running_warps():
                    self._translation.compiled.materialize(warp)
                    warp.code = array_at(self._plain.table(None))
                    warp.window_count = warp.observers = 0
            yield

    def _returns_to_its_start(self) -> bool:
        """Return whether going round the clock changes nothing. Most delays are told by a lap of a few long steps."""
        cycle = self._cycle_at(self._now)
        if 2 * _STEPS * cycle.instructions > self._budget:
            return False
        return self._laps_repeat((), _FAR_TIMES[-4::2]) and self._laps_repeat(_NEAR_DELAYS, _FAR_TIMES)

    def _laps_repeat(self, delays: Sequence[int], times: Sequence[int]) -> bool:
        """Move the time round the clock, and return whether that leads to a cycle that the workers were in before.

        The first lap may leave other stale times in the registers than there were, so it can take more than one.
        """
        cycle = self._cycle_at(self._now)
        earlier = []
        for _ in range(_MOST_LAPS):
            earlier.append(cycle.states)
            for delay in delays:
                for _ in range(cycle.rounds):
                    self._run_round(self._now + delay)
            for time in times:
                self._cycle_at(time)
            cycle = self._cycle_at(self._now)
            if cycle.states in earlier:
                return True
        return False

    def _cycle_at(self, time: int) -> _Cycle:
        """Run rounds at one time until the workers' state repeats, and return the cycle that they are in."""
        budgets: dict[tuple[int, ...], int] = {}
        least = self._budget - self._budget // 8
        while (state := self._checksums()) not in budgets:
            if len(budgets) > 2 and self._budget < least:
                raise _Inconclusive
            budgets[state] = self._budget
            self._run_round(time)
        cycle = list(budgets)[list(budgets).index(state) :]
        states = frozenset(part for each in cycle for part in enumerate(each))
        return _Cycle(states, len(cycle), budgets[state] - self._budget)

    def _checksums(self) -> tuple[int, ...]:
        """Return a checksum for each warp, for the rest of each block, and for each copied page."""
        parts = (part for worker in self._workers for part in worker.snapshot(ignores_counters=True))
        return (*map(zlib.crc32, parts), *(zlib.crc32(page.data) for page in self._memory.pages))

    def _run_round(self, time: int) -> None:
        """Give every runnable warp a time slice that starts at `time`."""
        for worker in self._workers:
            record = worker.record
            record.fixed_time = time
            rounds = record.rounds
            self._budget += record.retired
            while record.rounds == rounds:
                record.deadline = record.retired + 1
                self._serve(worker, Stop(self._enter(record.address)))
            self._budget -= record.retired
        if self._budget < 0:
            raise _Inconclusive

    def _serve(self, worker: Worker, stop: Stop) -> None:
        """Give a stopped worker the code that it needs. Any other stop ends the attempt."""
        record = worker.record
        if stop is Stop.NEEDS_CODE:
            warp = Warp.at(record.warp)
            self._plain.provide(warp.code.address, record.pc, warp.active == ALL_LANES)
        elif stop is Stop.OUT_OF_BOUNDS and record.space != Space.CONSTANT and record.use in (Use.STORE, Use.ATOMIC):
            raise _Store(record.detail)
        elif stop is not Stop.NONE:
            raise _Inconclusive
