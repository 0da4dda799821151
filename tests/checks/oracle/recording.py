"""Run a launch and record its events. An event says what a warp did, and nothing about what that means for order.

The order of warps depends only on the kernel and the seed, so a watched run of the same launch has the same events.
"""

import ctypes
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from oracle.sites import is_arithmetic, matrix_registers, registers_of
from warplens import cache
from warplens.analysis.scheduling.copies import copy_waits
from warplens.ir import warp as lanewise
from warplens.ir.effects import Accessing, Action, Atomic, Control, Semantics, Space, Store
from warplens.ir.nodes import register_leaf
from warplens.ir.types import BOOL, U32, U64
from warplens.ir.values import Value, high_word, low_word, number
from warplens.launch.arguments.fragments import register_named
from warplens.launch.instruments import Instrument, ScratchBytes, call
from warplens.launch.observers import Observer
from warplens.launch.run import Run
from warplens.launch.selection import Selection
from warplens.native.decorators import native
from warplens.native.intrinsics import invoke
from warplens.native.records import offset_of
from warplens.program.addresses import NARROW_MASK, NARROW_WINDOW_BITS, Window
from warplens.program.operands import Register
from warplens.runtime.events import Events
from warplens.runtime.state import ScratchOwner, Use, Warp, WorkerState

BLOCK_THREADS = 1024
"""A thread's number is its block's number times this, plus its place in the block."""
SHARED = 1 << 64
"""Shared memory's addresses start here, with the number of their block above the offset."""
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 6)
_STEP, _ACCESS, _UNIT_ACCESS = range(3)


class Step(NamedTuple):
    """A warp starts an instruction. `active` and `executing` list threads, and `warp` is the number of its lane 0.

    `operand` has each lane's member mask, the parity that it tests, or its barrier's count above 8 bits for the name.
    `parities` has a bit for each of the block's barriers, which flips when that barrier completes.
    """

    address: int
    warp: int
    active: list[int]
    executing: list[int]
    operand: list[int]
    parities: int

    @property
    def barrier(self):
        """The count and the name of the barrier at which the threads arrive."""
        return divmod(self.operand[self.executing[0] % 32], 256)


class Touch(NamedTuple):
    """One access by the latest `Step`. `thread` is None if a copy, matrix or texture unit made it.

    `stored` and `loaded` have the bytes that it wrote and found, where those are recorded.
    """

    thread: int | None
    start: int
    size: int
    use: Use
    on_mbarrier: bool = False
    stored: bytes | None = None
    loaded: bytes | None = None


class Recording(NamedTuple):
    """A launch's events. `copy_waits` maps each wait for copies to the number of groups that may stay in flight."""

    events: list[Step | Touch]
    cluster_blocks: int
    copy_waits: dict[int, int]
    instructions: int


# The cache knows native code by its name and by warplens's own source. Rename these two functions if you change them.
@native
def forward_event(warp: Warp, pc: int, lanes: int, event: int, detail: int) -> None:
    invoke(warp.worker.observer_states[0], warp.address, pc, lanes, event, detail, 0)


@native
def forward_unit_access(callback: int, warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    invoke(callback, warp.address, pc, lanes, _UNIT_ACCESS, size, use)


def _step_operand(instruction, meaning):
    """Return the value that gives a `Step` its `operand`."""
    if "PHASECHK" in instruction.form.modifiers:
        name = instruction.text.split(",")[-1].strip(" ;").removesuffix(".reuse")
        return number(U32, 0).node if name.endswith("Z") else register_leaf(register_named(name))
    for effect in meaning.effects:
        if isinstance(effect, Control) and effect.action is Action.BLOCK_BARRIER:
            name, threads = (Value(each, U32) for each in effect.scalars[:2])
            return (threads << 8 | name).node
        if isinstance(effect, Control) and effect.per_lane:
            return effect.per_lane
    members = instruction.members or "0"
    return register_leaf(Register("R", int(members[1:]))) if members[0] == "R" else number(U32, int(members, 0)).node


def _stored_words(effect):
    """Return the words of a store, or of the exchange that initializes an mbarrier."""
    if isinstance(effect, Store):
        return effect.words
    if isinstance(effect, Atomic) and effect.access.synchronizes and len(effect.operands) == 1:
        return tuple(word(Value(effect.operands[0], U64)).node for word in (low_word, high_word))
    return ()


def _loaded_words(effect):
    return () if isinstance(effect, Store) or effect.access.space is Space.GLOBAL else effect.results


class _Reporting(Instrument):
    """Adds a call before each instruction that may matter, and another after each access.

    Arithmetic matters only if it waits for copies, or shares a register with a matrix instruction of a warpgroup.
    """

    key = ("oracle", cache.digest(Path(__file__).read_bytes()))
    scratch_owner = ScratchOwner.CHECKER

    def scratch_bytes(self, cluster_warps, shared_bytes, stack_bytes):
        return ScratchBytes(0, 0)

    def apply(self, flow):
        waits = copy_waits(flow)
        shared = matrix_registers(flow)
        return [
            self._reported(instruction, meaning, pc in waits or bool(shared & registers_of(meaning)))
            if isinstance(meaning, Semantics)
            else meaning
            for pc, (instruction, meaning) in enumerate(zip(flow.code.instructions, flow.meanings, strict=True))
        ]

    def _reported(self, instruction, meaning, matters):
        if is_arithmetic(instruction, meaning) and not matters:
            return meaning
        executing = lanewise.ballot(lanewise.ACTIVE & Value(meaning.guard, BOOL))
        effects = [call(forward_event, _STEP, executing, operands=[_step_operand(instruction, meaning)])]
        for position, effect in enumerate(meaning.effects):
            effects.append(effect)
            if isinstance(effect, Accessing) and effect.access.space not in (Space.LOCAL, Space.CONSTANT):
                access = effect.access
                rows = [access.low, access.high, *_stored_words(effect), *_loaded_words(effect)]
                effects.append(call(forward_event, _ACCESS, position, when=Value(access.when, BOOL), operands=rows))
        mask = instruction.members or ""
        reads = (Register("R", int(mask[1:])),) if mask.startswith("R") else ()
        return replace(meaning, effects=tuple(effects), reads=meaning.reads + reads)


class _Recorder(Observer):
    """Turns the calls of `_Reporting`, and the units' accesses, into events."""

    events = Events(on_unit_access=forward_unit_access)
    instrument = _Reporting()

    def __init__(self, launch):
        self.selection = Selection(launch)
        self.recorded = []
        self.errors = []
        self.cluster_blocks = launch.record.cluster_blocks
        self._flow = launch.executable.flow
        self._narrow_windows = launch.record.narrow_windows
        self._callback = _CALLBACK(self._on_event)

    def attach(self, worker):
        return ctypes.cast(self._callback, ctypes.c_void_p).value

    def _on_event(self, warp, pc, lanes, event, detail, use):
        try:
            warp = Warp.at(warp)
            if event == _STEP:
                self._on_step(warp, pc, lanes, detail)
            elif event == _ACCESS:
                self._on_access(warp, self._flow.meanings[pc].effects[detail], lanes)
            else:
                self._on_unit_access(warp, lanes, detail, Use(use))
        except BaseException as error:  # An exception can't pass through native code.
            self.errors.append(error)
        return 0

    def _on_step(self, warp, pc, active, executing):
        block = warp.block
        self._block = block.cluster * self.cluster_blocks + block.rank
        self._warp = self._block * BLOCK_THREADS + 32 * warp.number
        parities = sum(block.barriers[name].parity << name for name in _bits(block.barriers_used))
        threads = ([self._warp + lane for lane in _bits(mask)] for mask in (active, executing))
        [operand] = _rows(warp, "operands", 1)
        self.recorded.append(Step(self._flow.code.instructions[pc].address, self._warp, *threads, operand, parities))

    def _on_access(self, warp, effect, lanes):
        access = effect.access
        count = len(_stored_words(effect))
        low, high, *words = _rows(warp, "operands", 2 + count + len(_loaded_words(effect)))
        use = Use.STORE if isinstance(effect, Store) else Use.ATOMIC if isinstance(effect, Atomic) else Use.LOAD
        for lane in _bits(lanes):
            skipped = low[lane] % access.size if access.partial else 0
            start = self._address(access.space, low[lane] - skipped, high[lane])
            if start is not None:
                data = b"".join([row[lane].to_bytes(4, "little") for row in words])
                values = data[: 4 * count] or None, data[4 * count :] or None
                size = access.size - skipped
                self.recorded.append(Touch(self._warp + lane, start, size, use, access.synchronizes, *values))

    def _on_unit_access(self, warp, lanes, size, use):
        [low], [high] = _rows(warp, "low", 1), _rows(warp, "high", 1)
        for lane in _bits(lanes):
            self.recorded.append(Touch(None, self._address(Space.GENERIC, low[lane], high[lane]), size, use))

    def _address(self, space, low, high):
        """Return an address that is unique in the launch, or None for local memory."""
        if space is Space.SHARED:
            return SHARED + (self._block << NARROW_WINDOW_BITS) + (low & NARROW_MASK)
        if space is Space.GENERIC and self._narrow_windows and not high:
            low, high = low & NARROW_MASK, low >> NARROW_WINDOW_BITS
        if high == Window.SHARED:  # The block's rank in its cluster is above the offset.
            return SHARED + (self._block - self._block % self.cluster_blocks << NARROW_WINDOW_BITS) + low
        return None if high == Window.LOCAL else high << 32 | low


def owner_of(address):
    """Return the block whose shared memory has an address, or None for global memory."""
    return address - SHARED >> NARROW_WINDOW_BITS if address >= SHARED else None


def _bits(mask):
    return [position for position in range(mask.bit_length()) if mask >> position & 1]


def _rows(warp, field, count):
    """Read some rows of 32 words from a field of the worker's state."""
    words = (ctypes.c_uint32 * (32 * count)).from_address(warp.worker.address + offset_of(WorkerState, field))
    return [words[32 * row : 32 * row + 32] for row in range(count)]


def record(launch):
    """Run a launch's own grid to its end, and return its `Recording`. A fault is raised as usual."""
    recorder = _Recorder(launch)
    instructions = Run(launch, recorder).finish_own_grid()
    if recorder.errors:
        raise recorder.errors[0]
    flow = launch.executable.flow
    waits = {flow.code.instructions[pc].address: pending for pc, pending in copy_waits(flow).items()}
    return Recording(recorder.recorded, recorder.cluster_blocks, waits, instructions)
