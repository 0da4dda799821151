"""Record the steps of chosen warps. Compiled code fills a buffer, and pauses the run when the buffer is nearly full.

Each step has a `StepEntry` of fixed size, and *details* in an array of words. They are its memory accesses, the
registers that it wrote, its paths, and then its convergence barriers.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.ir.effects import Semantics, Space
from warplens.launch.executable import Executable
from warplens.launch.launch import Launch
from warplens.launch.observers import Observer
from warplens.launch.run import Run
from warplens.launch.selection import Selection
from warplens.native.decorators import native
from warplens.native.intrinsics import bits, peek, poke
from warplens.native.records import Array, Record, Words, array_at, layout, size_of
from warplens.program.addresses import NARROW_WINDOW_BITS, WINDOW_BITS, Window
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import FILE_SIZES, Register
from warplens.runtime.control.convergence import CONVERGENCE_BARRIERS
from warplens.runtime.events import Events
from warplens.runtime.state import SCALAR_BASES, Stop, Use, Warp, register_offset
from warplens.runtime.stops import stop
from warplens.runtime.units.access import full_address, host_address

ACCESS_HEADER = 4
PATH_WORDS = 4
MOST_PATHS = 64
_BARRIERS = FILE_SIZES["B"]
_STEPS = 1 << 13
_WORDS = 1 << 20
_SLACK = 1 << 19


class StepEntry(Record):
    """One step. Its details begin at the word `start`, and the last three fields count the items in them."""

    block: int
    warp: int
    pc: int
    active: int
    executed: int
    alive: int
    taken: int
    start: int
    accesses: int
    paths: int
    barriers: int


ENTRY_FIELDS = tuple(layout(StepEntry))
ENTRY = np.dtype([(name, np.int64) for name in ENTRY_FIELDS])


class _TraceBuffer(Record):
    """One worker's recording, which has `count` entries and `used` words.

    `registers` has the offset and the number of words of each destination, and those of an instruction are from
    `firsts[pc]` up to `firsts[pc + 1]`. `start` and `accesses` are for the step in progress. `allowance` is the number
    of steps that may still be recorded, and `omitted` counts those beyond it.
    """

    firsts: Array[int]
    registers: Array[int]
    entries: Array[StepEntry]
    words: Words
    count: int
    pause_at: int
    used: int
    start: int
    accesses: int
    allowance: int
    omitted: int


@native
def _put(buffer: _TraceBuffer, word: int) -> None:
    buffer.words[buffer.used] = word
    buffer.used += 1


@native
def record_access(buffer: _TraceBuffer, warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    """Append an access to the current step: a header, then each lane's address and any bytes that it wrote."""
    worker = warp.worker
    is_copied = worker.asynchronous and use == Use.LOAD or buffer.used > _WORDS + _SLACK // 2
    if not lanes or not buffer.allowance or is_copied:
        return
    buffer.accesses = buffer.accesses + 1
    own = warp.block.rank << NARROW_WINDOW_BITS
    _put(buffer, space)
    _put(buffer, size)
    _put(buffer, use)
    _put(buffer, lanes)
    for lane in bits(lanes):
        address = full_address(warp, space, worker.low[lane], worker.high[lane])
        _put(buffer, address ^ own if address >> WINDOW_BITS == Window.SHARED and space == Space.GENERIC else address)
        _put(buffer, address >> WINDOW_BITS)
        if use == Use.STORE or use == Use.ATOMIC:
            for word in range((size + 3) // 4):
                host = host_address(warp, lane, space, address + 4 * word, 1, Use.LOAD)
                _put(buffer, peek(host, 4) if size >= 4 else peek(host, 2) if size == 2 else peek(host, 1))


@native
def record_step(buffer: _TraceBuffer, warp: Warp, pc: int, executing: int, leaving: int) -> None:
    """Finish the current step with its destinations and its reconvergence state.

    Pause the run if the buffer is full.
    """
    if not buffer.allowance:
        buffer.omitted += 1
        return
    for i in range(buffer.firsts[pc], buffer.firsts[pc + 1]):
        source = warp.address + buffer.registers[2 * i]
        target = buffer.words.address + 4 * buffer.used
        for pair in range((buffer.registers[2 * i + 1] + 1) // 2):
            poke(target + 8 * pair, 8, peek(source + 8 * pair, 8))
        buffer.used += buffer.registers[2 * i + 1]
    entry = buffer.entries[buffer.count]
    entry.block = warp.block.index
    entry.warp = warp.number
    entry.pc = pc
    entry.taken = leaving
    entry.active = warp.active
    entry.executed = executing
    entry.alive = warp.alive
    entry.start = buffer.start
    entry.accesses = buffer.accesses
    entry.paths = min(warp.path_count, MOST_PATHS)
    entry.barriers = 0
    for i in range(warp.path_count - entry.paths, warp.path_count):
        _put(buffer, warp.paths[i].pc)
        _put(buffer, warp.paths[i].lanes)
        _put(buffer, warp.paths[i].state)
        _put(buffer, warp.paths[i].waits_for)
    for i in range(_BARRIERS):
        if warp.scalars[CONVERGENCE_BARRIERS + i] & warp.alive:
            entry.barriers += 1
            _put(buffer, i)
            _put(buffer, warp.scalars[CONVERGENCE_BARRIERS + i] & warp.alive)
    buffer.count = buffer.count + 1
    buffer.allowance = buffer.allowance - 1
    buffer.start = buffer.used
    buffer.accesses = 0
    if buffer.count >= buffer.pause_at or buffer.used > _WORDS:
        stop(warp, pc, Stop.OBSERVER, 0, 0)


class Chunk(NamedTuple):
    """The steps that were recorded between two pauses, and the words of their details."""

    entries: NDArray[np.void]
    words: NDArray[np.uint32]


def width(register: Register) -> int:
    """Return the number of words that a register takes."""
    return 1 if register.file in SCALAR_BASES else WARP_SIZE


def written(executable: Executable) -> list[tuple[Register, ...]]:
    """Return the destination registers of each instruction."""
    return [meaning.writes if isinstance(meaning, Semantics) else () for meaning in executable.flow.meanings]


class _WorkerTrace(NamedTuple):
    """A worker's buffer, with the arrays that it points to and the memory that it lies in."""

    buffer: _TraceBuffer
    chunk: Chunk
    memory: NDArray[np.uint8]


class StepRecorder(Observer):
    """The observer that records the steps of the selected warps, up to `limit` steps."""

    events = Events(on_step=record_step, on_access=record_access, on_unit_access=record_access)

    def __init__(self, launch: Launch, selection: Selection, limit: int = 1 << 62) -> None:
        self.selection = selection
        self._left = limit
        self._dropped = 0
        writes = written(launch.executable)
        self._firsts = np.cumsum([0, *map(len, writes)])
        self._registers = np.array([(register_offset(r), width(r)) for some in writes for r in some], np.int64)
        self._traces: list[_WorkerTrace] = []

    @property
    def omitted(self) -> int:
        """The number of steps that ran after the limit was reached."""
        return self._dropped + sum(trace.buffer.omitted for trace in self._traces)

    def attach(self, worker: int) -> int:
        """Allocate a worker's buffer, and return its address."""
        chunk = Chunk(np.zeros(2 * _STEPS, ENTRY), np.zeros(_WORDS + _SLACK, np.uint32))
        memory = np.zeros(size_of(_TraceBuffer), np.uint8)
        buffer = _TraceBuffer.at(array_at(memory))
        buffer.firsts = array_at(self._firsts)
        buffer.registers = array_at(self._registers)
        buffer.entries = array_at(chunk.entries)
        buffer.words = array_at(chunk.words)
        buffer.pause_at = 1  # Pause after the first step, so that a debugger can copy memory as it was then.
        buffer.allowance = self._left
        self._traces.append(_WorkerTrace(buffer, chunk, memory))
        return buffer.address

    def chunks(self, run: Run, every_poll: bool = False) -> Iterator[Chunk]:
        """Drive a run that this recorder observes, and yield its steps.

        Those before a fault come before it is raised.
        """
        try:
            for worker in run.pauses(every_poll):
                yield self._drain(self._traces[worker.number])
        except Exception:
            yield from map(self._drain, self._traces)
            raise
        yield from map(self._drain, self._traces)

    def _drain(self, trace: _WorkerTrace) -> Chunk:
        """Copy the steps out of a worker's buffer, and empty it."""
        buffer = trace.buffer
        entries, words = trace.chunk
        count = min(buffer.count, self._left)
        chunk = Chunk(entries[:count].copy(), words[: buffer.start].copy())
        self._left = self._left - count
        self._dropped = self._dropped + buffer.count - count
        buffer.pause_at = _STEPS if buffer.count else buffer.pause_at
        buffer.count = buffer.used = buffer.start = buffer.accesses = 0
        buffer.allowance = self._left
        return chunk
