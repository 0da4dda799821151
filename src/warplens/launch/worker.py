"""Lay out and allocate the memory of the blocks that one host thread runs.

A *slot* holds one running block, and is reused by block after block. It has the `Block`, its shared memory, any tensor
memory, its warps, and last the instruments' scratch space. Each warp has its hidden registers, the `Warp` with its
registers, its parked lanes, and its threads' stacks.
"""

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from warplens.analysis.dataflow.liveness import members
from warplens.launch.instruments import Instrument
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Bytes, reserved, zeros
from warplens.launch.request import Dimensions
from warplens.native.linking import quick_callable_of
from warplens.native.records import array_at, layout, offset_of, size_of
from warplens.program.addresses import STACK_TOP
from warplens.program.arch import TENSOR_COLUMNS, TENSOR_LANES, WARP_SIZE
from warplens.program.operands import Register
from warplens.runtime import state
from warplens.runtime.slots import SlotPlan, lay_out
from warplens.runtime.state import VECTOR_BYTES, Block, ParkedLanes, Warp, register_offset

_CLOCK_FIELDS = slice(offset_of(Warp, "slice_state") // 8, offset_of(Warp, "pc") // 8)
_RECORD_BYTES = size_of(state.WorkerState)
_LARGE_SLOT_BYTES = 1 << 18
_TENSOR_BYTES = 4 * TENSOR_LANES * TENSOR_COLUMNS


def _aligned(size: int) -> int:
    return size + -size % 64


def register_words(warp: Warp, register: Register) -> NDArray[np.uint32]:
    """Return a view of a register, which has a word for each lane or else one word. A predicate is one lane mask."""
    count = 1 if register.file in state.SCALAR_BASES else WARP_SIZE
    return np.ctypeslib.as_array((ctypes.c_uint32 * count).from_address(warp.address + register_offset(register)))


@functools.lru_cache(maxsize=64)
def _thread_indices(block: Dimensions) -> NDArray[np.uint32]:
    return np.array(list(state.thread_indices(block).values()), np.uint32)


class SlotLayout:
    """Where everything lies in the slots of one run. Its code uses `registers` R registers."""

    def __init__(self, launch: Launch, registers: int, instruments: Sequence[Instrument]) -> None:
        self.launch = launch
        registers = max([registers, *(r.number + 1 for r in launch.registers if r.file == "R")])
        hides_registers = any(instrument.hides_registers for instrument in instruments)
        self.hidden_bytes = state.hidden_bytes(registers) if hides_registers else 0
        paths = size_of(Warp) + VECTOR_BYTES * registers
        local = paths + _aligned(launch.path_capacity * size_of(ParkedLanes))
        # An odd number of cache lines keeps the same register of different warps in different sets of the cache.
        warp_bytes = self.hidden_bytes + local + WARP_SIZE * launch.stack_bytes | 64

        shared = _aligned(size_of(Block))
        tensor_memory = shared + _aligned(launch.shared_bytes)
        self.warps_offset = tensor_memory + _TENSOR_BYTES * launch.executable.needs.uses_tensor_memory
        self.state_bytes = self.warps_offset + launch.warps * warp_bytes
        """The size of a slot without the instruments' scratch space."""
        self.slot_bytes = self.state_bytes
        self._scratch = np.array([self._add_scratch(instrument) for instrument in instruments], np.int64)
        self._thread_indices = _thread_indices(launch.block)
        fields = {
            "shared": shared,
            "tensor_memory": tensor_memory,
            "first_warp": self.warps_offset + self.hidden_bytes,
            "warp_bytes": warp_bytes,
            "paths": paths,
            "local": local,
            "warps": launch.warps,
            "shared_limit": launch.shared_bytes,
            "stack_limit": STACK_TOP - launch.stack_bytes,
            "windows": array_at(launch.window_table),
            "window_count": len(launch.window_table),
            "banks": array_at(launch.bank_table),
            "thread_indices": array_at(self._thread_indices),
            "scratch": array_at(self._scratch),
            "scratch_count": len(instruments),
        }
        self._memory = np.array([fields[name] for name in layout(SlotPlan)], np.int64)
        self.plan = SlotPlan.at(array_at(self._memory))

    def use_new_windows(self) -> None:
        """Give the launch's current table of windows to the slots that are laid out from now on."""
        self.plan.windows = array_at(self.launch.window_table)
        self.plan.window_count = len(self.launch.window_table)

    def _add_scratch(self, instrument: Instrument) -> tuple[int, int, int, int]:
        """Reserve an instrument's scratch space at the end of the slot, and return its `ScratchPlace`."""
        launch = self.launch
        cluster_warps = launch.warps * launch.record.cluster_blocks
        wanted = instrument.scratch_bytes(cluster_warps, launch.shared_bytes, launch.stack_bytes)
        block = self.slot_bytes
        first_warp = block + _aligned(wanted.block)
        self.slot_bytes = first_warp + launch.warps * _aligned(wanted.warp)
        return instrument.scratch_owner, block, first_warp, _aligned(wanted.warp)


class Worker:
    """One host thread's share of a launch: its slots, and the `WorkerState` that native code sees as `record`."""

    def __init__(self, layout: SlotLayout, number: int, slots: int) -> None:
        self.layout = layout
        self.launch = launch = layout.launch
        self.number = number
        self._memory = zeros(_RECORD_BYTES)
        self.record = state.WorkerState.at(array_at(self._memory))
        self.record.launch = launch.record
        self._inherited = 0
        self.slots: list[Bytes] = []
        self.grow(slots)
        for register, words in launch.registers.items():
            register_words(self.first_warp, register)[:] = words

    @property
    def first_warp(self) -> Warp:
        return Warp.at(Block.at(self.record.blocks[0]).warps[0])

    @property
    def retired(self) -> int:
        """The number of warp instructions that this worker has run."""
        return self.record.retired - self._inherited

    @property
    def is_idle(self) -> bool:
        """Whether the worker has no running block, and has claimed none."""
        blocks = map(Block.at, self._table[: len(self.slots)].tolist())
        is_running = any(block.alive or block.pending for block in blocks)
        return not is_running and self.record.next_block == self.record.claimed_until

    def grow(self, slots: int) -> None:
        """Allocate slots until there are at least `slots`, in whole clusters."""
        slots += -slots % self.launch.record.cluster_blocks
        self._use_slots(self.slots + [self._new_slot() for _ in range(slots - len(self.slots))])

    def _new_slot(self) -> Bytes:
        """A helper's large slot is mapped, since `zeros` may clear all of it while the other helpers wait to start."""
        size = self.layout.slot_bytes
        if self.number and not self.slots and size >= _LARGE_SLOT_BYTES:
            return np.frombuffer(reserved(size, "to run this launch"), np.uint8)
        return zeros(size)

    def take_slots(self, other: "Worker", count: int) -> None:
        """Give this new worker the last `count` slots of a paused one, with their blocks."""
        self._inherited = self.record.retired = other.record.retired  # The blocks' clocks must not go back.
        self._use_slots(other.slots[-count:])
        for block in map(Block.at, self._table.tolist()):
            block.first_slot -= len(other.slots) - count
        other.keep_slots(len(other.slots) - count)

    def keep_slots(self, count: int) -> None:
        """Give up all but the first `count` slots."""
        del self.slots[count:]
        self.record.slots = count
        self.record.slot %= count

    def _use_slots(self, slots: list[Bytes]) -> None:
        """Replace the slots by a longer list that begins with them, and lay out the new ones."""
        addresses = [array_at(slot) for slot in slots]
        self._lay_out(addresses[len(self.slots) :])
        self.slots = slots
        self._table = np.array(addresses, np.int64)
        self.record.blocks = array_at(self._table)
        self.record.slots = len(slots)

    def _lay_out(self, addresses: list[int]) -> None:
        for address in addresses:
            quick_callable_of(lay_out)(self.layout.plan.address, self.record.address, address)

    def use_new_windows(self) -> None:
        """Point every warp to the launch's table of windows, after that has been replaced."""
        self.layout.use_new_windows()
        self._lay_out([array_at(slot) for slot in self.slots])

    def running_blocks(self) -> Iterator[Block]:
        return (block for slot in self.slots if (block := Block.at(slot.ctypes.data)).alive)

    def running_warps(self) -> Iterator[Warp]:
        numbers = range(self.launch.warps)
        return (Warp.at(block.warps[n]) for block in self.running_blocks() for n in numbers if block.alive >> n & 1)

    @contextlib.contextmanager
    def restored_afterwards(self) -> Iterator[None]:
        """Undo what the body of the `with` statement does to the worker and its blocks, but for their scratch space."""
        parts = [self._memory, *(slot[: self.layout.state_bytes] for slot in self.slots)]
        saved = [part.copy() for part in parts]
        try:
            yield
        finally:
            for part, old in zip(parts, saved, strict=True):
                part[:] = old

    def snapshot(self, ignores_counters: bool) -> Iterator[bytes]:
        """Yield the bytes of all that decides what the running blocks do next, apart from which warp runs next.

        With `ignores_counters`, the registers that have no effect on a warp's loop are left out, which is slower.
        """
        for slot in self.slots:
            if (block := Block.at(slot.ctypes.data)).alive:
                yield f"{block.index} {block.runnable}".encode()
                yield slot[offset_of(Block, "barriers") : self.layout.warps_offset].tobytes()
                warps = self._warp_rows(slot).copy()
                warps[:, _CLOCK_FIELDS] = 0
                for number in range(self.launch.warps) if ignores_counters else ():
                    self._clear_counters(Warp.at(block.warps[number]), Warp.at(warps[number].ctypes.data))
                yield from (warp.tobytes() for warp in warps)

    def _clear_counters(self, warp: Warp, copy: Warp) -> None:
        parked = (warp.paths[position].pc for position in range(warp.path_count))
        for register in members(self.launch.executable.counters.at([warp.pc, *parked]) if warp.alive else 0):
            register_words(copy, register)[:] = 0

    def _warp_rows(self, slot: Bytes) -> NDArray[np.int64]:
        """View a slot's warps as an array of 64-bit words, with a row for each warp that starts at its `Warp`."""
        rows = slot[self.layout.warps_offset : self.layout.state_bytes].view(np.int64).reshape(self.launch.warps, -1)
        return rows[:, self.layout.hidden_bytes // 8 :]
