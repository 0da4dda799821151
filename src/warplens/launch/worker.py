"""Lay out and allocate the memory of the blocks that one host thread runs.

A *slot* holds one running block, and is reused by block after block. It has the `Block`, its shared memory, any tensor
memory, its warps, and last the instruments' scratch space. Each warp has its hidden registers, the `Warp` with its
registers, its parked lanes, and its threads' stacks.
"""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.launch.instruments import Instrument
from warplens.launch.launch import Launch
from warplens.launch.memory.address_space import Bytes, zeros
from warplens.native.records import array_at, offset_of, size_of
from warplens.program.addresses import STACK_TOP
from warplens.program.arch import TENSOR_COLUMNS, TENSOR_LANES, WARP_SIZE
from warplens.program.operands import Register
from warplens.runtime import state
from warplens.runtime.state import VECTOR_BYTES, Block, ParkedLanes, ScratchOwner, Warp, register_offset

_CLOCK_FIELDS = slice(offset_of(Warp, "slice_state") // 8, offset_of(Warp, "pc") // 8)
_TENSOR_BYTES = 4 * TENSOR_LANES * TENSOR_COLUMNS


class _ScratchPlace(NamedTuple):
    """The offsets in a slot of one instrument's scratch space."""

    scratch_owner: ScratchOwner
    block: int
    first_warp: int
    warp_bytes: int


def _aligned(size: int) -> int:
    return size + -size % 64


def register_words(warp: Warp, register: Register) -> NDArray[np.uint32]:
    """Return a view of a register, which has a word for each lane or else one word. A predicate is one lane mask."""
    count = 1 if register.file in state.SCALAR_BASES else WARP_SIZE
    return np.ctypeslib.as_array((ctypes.c_uint32 * count).from_address(warp.address + register_offset(register)))


class Worker:
    """One host thread's share of a launch: its slots, and the `WorkerState` that native code sees as `record`."""

    def __init__(
        self, launch: Launch, number: int, slots: int, registers: int, instruments: Sequence[Instrument]
    ) -> None:
        self.launch = launch
        self.number = number
        registers = max([registers, *(r.number + 1 for r in launch.registers if r.file == "R")])

        hides_registers = any(instrument.hides_registers for instrument in instruments)
        self._hidden = state.hidden_bytes(registers) if hides_registers else 0
        self._paths_offset = size_of(Warp) + VECTOR_BYTES * registers
        self._local_offset = self._paths_offset + _aligned(launch.path_capacity * size_of(ParkedLanes))
        # An odd number of cache lines keeps the same register of different warps in different sets of the cache.
        self._warp_bytes = self._hidden + self._local_offset + WARP_SIZE * launch.stack_bytes | 64

        self._shared_offset = _aligned(size_of(Block))
        self._tensor_offset = self._shared_offset + _aligned(launch.shared_bytes)
        self._warps_offset = self._tensor_offset + _TENSOR_BYTES * launch.executable.needs.uses_tensor_memory
        self.state_bytes = self._warps_offset + launch.warps * self._warp_bytes
        """The size of a slot without the instruments' scratch space."""
        self.slot_bytes = self.state_bytes
        self._scratch = [self._add_scratch(instrument) for instrument in instruments]

        self._memory = zeros(size_of(state.WorkerState))
        self.record = state.WorkerState.at(self._memory.ctypes.data)
        self.record.launch = launch.record
        self.slots: list[Bytes] = []
        self.grow(slots)
        for register, words in launch.registers.items():
            register_words(self.first_warp, register)[:] = words

    def _add_scratch(self, instrument: Instrument) -> _ScratchPlace:
        """Reserve an instrument's scratch space at the end of the slot."""
        launch = self.launch
        cluster_warps = launch.warps * launch.record.cluster_blocks
        wanted = instrument.scratch_bytes(cluster_warps, launch.shared_bytes, launch.stack_bytes)
        place = _ScratchPlace(
            instrument.scratch_owner, self.slot_bytes, self.slot_bytes + _aligned(wanted.block), _aligned(wanted.warp)
        )
        self.slot_bytes = place.first_warp + launch.warps * place.warp_bytes
        return place

    @property
    def first_warp(self) -> Warp:
        return Warp.at(Block.at(self.record.blocks[0]).warps[0])

    def grow(self, slots: int) -> None:
        """Allocate slots until there are at least `slots`, in whole clusters."""
        slots += -slots % self.launch.record.cluster_blocks
        self.slots += [self._new_slot() for _ in range(slots - len(self.slots))]
        self._table = np.array([slot.ctypes.data for slot in self.slots], np.int64)
        self.record.blocks = array_at(self._table)
        self.record.slots = len(self.slots)

    def running_blocks(self) -> Iterator[Block]:
        return (block for slot in self.slots if (block := Block.at(slot.ctypes.data)).alive)

    def running_warps(self) -> Iterator[Warp]:
        numbers = range(self.launch.warps)
        return (Warp.at(block.warps[n]) for block in self.running_blocks() for n in numbers if block.alive >> n & 1)

    @contextlib.contextmanager
    def restored_afterwards(self) -> Iterator[None]:
        """Undo what the body of the `with` statement does to the worker and its blocks, but for their scratch space."""
        parts = [self._memory, *(slot[: self.state_bytes] for slot in self.slots)]
        saved = [part.copy() for part in parts]
        try:
            yield
        finally:
            for part, old in zip(parts, saved, strict=True):
                part[:] = old

    def snapshot(self) -> Iterator[bytes]:
        """Yield the bytes of all that decides what the running blocks do next, apart from which warp runs next."""
        for slot in self.slots:
            if (block := Block.at(slot.ctypes.data)).alive:
                yield f"{block.index} {block.runnable}".encode()
                yield slot[offset_of(Block, "barriers") : self._warps_offset].tobytes()
                warps = self._warp_rows(slot).copy()
                warps[:, _CLOCK_FIELDS] = 0
                yield from (warp.tobytes() for warp in warps)

    def _warp_rows(self, slot: Bytes) -> NDArray[np.int64]:
        """View a slot's warps as an array of 64-bit words, with a row for each warp that starts at its `Warp`."""
        rows = slot[self._warps_offset : self.state_bytes].view(np.int64).reshape(self.launch.warps, -1)
        return rows[:, self._hidden // 8 :]

    def _window_fields(self) -> dict[str, int]:
        return {"windows": array_at(self.launch.window_table), "window_count": len(self.launch.window_table)}

    def use_new_windows(self) -> None:
        """Point every warp to the launch's table of windows, after that has been replaced."""
        for slot in self.slots:
            for name, value in self._window_fields().items():
                self._warp_rows(slot)[:, offset_of(Warp, name) // 8] = value

    def _new_slot(self) -> Bytes:
        """Allocate a slot, and fill in the fields that are the same for every block that will use it."""
        launch = self.launch
        slot = zeros(self.slot_bytes)
        start = slot.ctypes.data
        rows = self._warp_rows(slot)
        numbers = np.arange(launch.warps)
        warps = start + self._warps_offset + self._hidden + self._warp_bytes * numbers
        Block.at(start).tensor_memory = array_at(slot[self._tensor_offset :])
        for place in self._scratch:
            Block.at(start).scratch[place.scratch_owner] = start + place.block
            rows[:, offset_of(Warp, "scratch") // 8 + place.scratch_owner] = (
                start + place.first_warp + place.warp_bytes * numbers
            )
        slot[offset_of(Block, "warps") :][: warps.nbytes] = warps.view(np.uint8)
        fields: dict[str, Any] = {
            "worker": self.record.address,
            "block": start,
            "number": numbers,
            "paths": warps + self._paths_offset,
            **self._window_fields(),
            "banks": array_at(launch.bank_table),
            "shared": start + self._shared_offset,
            "shared_limit": launch.shared_bytes,
            "local": warps + self._local_offset,
            "stack_limit": STACK_TOP - launch.stack_bytes,
        }
        for name, value in fields.items():
            rows[:, offset_of(Warp, name) // 8] = value
        for name, values in state.thread_indices(launch.block).items():
            rows.view(np.uint32)[:, offset_of(Warp, name) // 4 :][:, :WARP_SIZE] = values
        return slot
