"""An observer that logs every store to global memory, and every atomic, with the thread that made it."""

from dataclasses import replace
from enum import IntEnum
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from warplens.analysis.cfg.flow import Flow, Meaning
from warplens.errors import UnsupportedError
from warplens.ir.effects import Atomic, Effect, Semantics, Space, Store
from warplens.ir.evaluator import evaluate
from warplens.ir.types import BOOL, U32, U64
from warplens.ir.values import Value, high_word, low_word
from warplens.launch.arguments import dtypes
from warplens.launch.instruments import Instrument, ScratchBytes, call
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import reserved, zeros
from warplens.launch.observers import Observer
from warplens.launch.selection import Selection
from warplens.native.decorators import native
from warplens.native.intrinsics import bits
from warplens.native.records import Array, Record, array_at, size_of
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import MAX_BLOCK_THREADS, WARP_SIZE
from warplens.runtime.events import Events
from warplens.runtime.state import ScratchOwner, Use, Warp
from warplens.runtime.units import bulk
from warplens.runtime.units.access import full_address, host_address, window_of
from warplens.runtime.units.bulk import ELEMENT_OPERAND, Element

_CAPACITY = 1 << 26


class Update(IntEnum):
    """What a write does to memory. `EXCHANGE` includes compare-and-swap, whether or not that succeeds."""

    STORE = 0
    EXCHANGE = 1
    OTHER_ATOMIC = 2
    ADD_F16 = 3
    ADD_BF16 = 4
    ADD_F32 = 5
    ADD_F64 = 6


FLOAT_SUMS = {Update.ADD_F16: "f16", Update.ADD_BF16: "bf16", Update.ADD_F32: "f32", Update.ADD_F64: "f64"}
WRITE = np.dtype(
    [
        *[("address", "<i8"), ("value", "<u8"), ("thread", "<i8")],
        *[("pc", "<u4"), ("size", "u1"), ("update", "u1"), ("is_ticket", "?"), ("unused", "u1")],
    ]
)
"""One lane's write of at most 8 bytes. An atomic's `value` is its last operand, and it `is_ticket` if the thread reads
its result. A shared address is made negative, and unique to its block."""
Writes = NDArray[np.void]


class _Entry(Record):
    """A `WRITE`. `details` packs its fields from `pc` on."""

    target: int
    value: int
    thread: int
    details: int


class _LogState(Record):
    """`sources` has the addresses that the copy unit last read. `is_addition` has a flag for each instruction."""

    entries: Array[_Entry]
    count: int
    is_addition: Array[int]
    sources: Annotated[Array[int], WARP_SIZE]


@native
def _append(log: _LogState, warp: Warp, lane: int, address: int, value: int, details: int) -> None:
    if log.count < _CAPACITY:
        entry = log.entries[log.count]
        entry.target = address
        entry.value = value
        entry.thread = warp.block.index * MAX_BLOCK_THREADS + warp.number * WARP_SIZE + lane
        entry.details = details
    log.count += 1


@native
def _details(pc: int, size: int, update: int, is_ticket: int) -> int:
    return pc | min(size, 8) << 32 | update << 40 | is_ticket << 48


@native
def log_write(warp: Warp, pc: int, lanes: int, space: int, size: int, update: int, is_ticket: int) -> None:
    """Log an instruction's own write. The operands are the two words of the address, and then the words written."""
    log = _LogState.at(warp.worker.observer_states[0])
    rows = warp.worker.operands
    details = _details(pc, size, update, is_ticket)
    for lane in bits(lanes):
        address = full_address(warp, space, rows[lane], rows[WARP_SIZE + lane])
        if window_of(address) == Window.SHARED:
            if update != Update.STORE:
                _append(log, warp, lane, ~(warp.block.index << WINDOW_BITS | rows[lane]), 0, details)
        elif window_of(address) != Window.LOCAL:
            for part in range((size + 7) // 8):
                low = (2 + 2 * part) * WARP_SIZE + lane
                _append(log, warp, lane, address + 8 * part, rows[low] | rows[low + WARP_SIZE] << 32, details)


@native
def _reduction(element: int) -> int:
    """The update that a bulk addition makes to elements of a type."""
    if element == Element.F32 or element == Element.F32_FTZ:
        return Update.ADD_F32
    if element == Element.F16 or element == Element.BF16:
        return Update.ADD_F16 if element == Element.F16 else Update.ADD_BF16
    return Update.ADD_F64 if element == Element.F64 else Update.OTHER_ATOMIC


@native
def log_unit_access(log: _LogState, warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    """Log the copy unit's writes. It reports a batch of a reduction's sources just before the batch of its targets."""
    worker = warp.worker
    reduction = _reduction(worker.operands[ELEMENT_OPERAND]) if log.is_addition[pc] else Update.OTHER_ATOMIC
    update = Update.STORE if use == Use.STORE else reduction
    for lane in bits(lanes):
        address = full_address(warp, space, worker.low[lane], worker.high[lane])
        if use == Use.LOAD:
            log.sources[lane] = address
        elif window_of(address) != Window.SHARED:
            source = host_address(warp, 0, space, address if use == Use.STORE else log.sources[lane], size, Use.LOAD)
            for part in range((size + 7) // 8 if source else 0):
                value = bulk.read(source + 8 * part, min(size, 8))
                _append(log, warp, 0, address + 8 * part, value, _details(pc, size, update, False))


def _repeated(number: float, format: str, size: int) -> int:
    """The bits of `size` bytes that are filled with a float."""
    dtype = dtypes.named(format)
    return int.from_bytes(np.full(size // dtype.itemsize, number, dtype).tobytes(), "little")


def _update_of(atomic: Atomic) -> Update:
    """Classify an atomic by what its definition computes from sample values."""

    def result(old: int, operand: int) -> int:
        given = [old] * len(atomic.operands) + [operand]  # The expected value of a compare-and-swap is the old one.
        return evaluate(atomic.update, dict(zip(atomic.formals, given, strict=True)))[0]

    size = atomic.access.size
    for update, format in FLOAT_SUMS.items():
        if dtypes.named(format).itemsize <= size:
            old, operand, total = (_repeated(number, format, size) for number in (1.5, 2.25, 3.75))
            if result(old, operand) == total:
                return update
    return Update.EXCHANGE if (result(5, 3), result(3, 5)) == (3, 5) else Update.OTHER_ATOMIC


def _logged(effect: Effect, meaning: Semantics) -> list[Effect]:
    """An effect, after the call that logs it if it needs one."""
    if isinstance(effect, Store) and effect.access.space in (Space.GLOBAL, Space.GENERIC):
        words, update, is_ticket = effect.words, Update.STORE, False
    elif isinstance(effect, Atomic) and not effect.access.synchronizes:
        words, update, is_ticket = effect.operands[-1:], _update_of(effect), bool(meaning.writes)
        if words and effect.access.size == 8:
            words = low_word(Value(words[0], U64)).node, high_word(Value(words[0], U64)).node
        elif words:
            words = (Value(words[0], words[0].type).to(U32).node,)
    else:
        return [effect]
    access = effect.access
    rows = access.low, access.high, *words
    details = access.space, access.size, update, is_ticket
    return [call(log_write, *details, when=Value(access.when, BOOL), operands=rows), effect]


class _LogWrites(Instrument):
    key = "write log"
    scratch_owner = ScratchOwner.CHECKER  # The log keeps nothing there, and never runs together with the checker.

    def apply(self, flow: Flow) -> list[Meaning]:
        return [
            replace(meaning, effects=tuple(new for effect in meaning.effects for new in _logged(effect, meaning)))
            if isinstance(meaning, Semantics)
            else meaning
            for meaning in flow.meanings
        ]

    def scratch_bytes(self, cluster_warps: int, shared_bytes: int, stack_bytes: int) -> ScratchBytes:
        return ScratchBytes(block=0, warp=0)


class WriteLog(Observer):
    """Logs the writes of any number of runs of one launch, in order. It must be each run's first observer."""

    events = Events(on_unit_access=log_unit_access)
    instrument = _LogWrites()

    def __init__(self, launch: Launch) -> None:
        self.selection = Selection(launch)
        self._entries = np.frombuffer(reserved(_CAPACITY * WRITE.itemsize, "to log the launch's writes"), WRITE)
        self._additions = np.array(["ADD" in each.form.modifiers for each in launch.executable.instructions], np.int64)
        self._memory = zeros(size_of(_LogState))
        self._state = _LogState.at(array_at(self._memory))
        self._state.entries = array_at(self._entries)
        self._state.is_addition = array_at(self._additions)

    def attach(self, worker: int) -> int:
        return self._state.address

    def writes(self) -> Writes:
        if self._state.count > _CAPACITY:
            raise UnsupportedError(
                f"the result differs from the GPU's, and with over {_CAPACITY:,} writes the launch is too large to "
                "tell whether order is the cause"
            )
        return self._entries[: self._state.count]
