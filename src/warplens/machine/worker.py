"""The memory of the blocks that one host thread runs. A slot is reused by block after block."""

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.codegen import state
from warplens.codegen.records import array_at, offset_of, size_of
from warplens.codegen.state import VECTOR_BYTES, Block, Path, Warp, register_offset
from warplens.machine.launch import Launch
from warplens.machine.memory import Bytes, zeros
from warplens.program.addresses import STACK_TOP
from warplens.program.arch import WARP_SIZE
from warplens.program.operands import Register

_CLOCK_FIELDS = slice(offset_of(Warp, "in_turn") // 8, offset_of(Warp, "pc") // 8)


def _aligned(size: int) -> int:
    return size + -size % 64


def register_words(warp: Warp, register: Register) -> NDArray[np.uint32]:
    """A view of a register: a word for each lane, or one word. A predicate is one mask."""
    count = 1 if register.file in state.SCALAR_BASES else WARP_SIZE
    return np.ctypeslib.as_array((ctypes.c_uint32 * count).from_address(warp.address + register_offset(register)))


class Worker:
    def __init__(self, launch: Launch, slots: int) -> None:
        self.launch = launch
        registers = max([launch.executable.registers, *(r.number + 1 for r in launch.registers if r.file == "R")])
        self._paths_offset = size_of(Warp) + VECTOR_BYTES * registers
        self._local_offset = self._paths_offset + _aligned(launch.path_capacity * size_of(Path))
        instrument = launch.executable.instrument
        self._hidden = state.hidden_bytes(registers) if instrument and instrument.hides_registers else 0
        self._warp_bytes = (
            self._hidden + self._local_offset + WARP_SIZE * launch.stack_bytes | 64
        )  # An odd number of cache lines.
        self._shared_offset = _aligned(size_of(Block))
        self._warps_offset = self._shared_offset + _aligned(launch.shared_bytes)
        self._tool_offset = self._warps_offset + launch.warps * self._warp_bytes
        room = (
            instrument.room(launch.warps * launch.record.cluster_blocks, launch.shared_bytes, launch.stack_bytes)
            if instrument
            else (0, 0)
        )
        self._block_room, self._warp_room = map(_aligned, room)
        self.slot_bytes = self._tool_offset + self._block_room + launch.warps * self._warp_room
        self._memory = zeros(size_of(state.Worker))
        self.record = state.Worker.at(self._memory.ctypes.data)
        self.record.launch = launch.record
        self.slots: list[Bytes] = []
        self.grow(slots)
        for register, words in launch.registers.items():
            register_words(self.first_warp, register)[:] = words

    @property
    def first_warp(self) -> Warp:
        return Warp.at(Block.at(self.record.blocks[0]).warps[0])

    def grow(self, slots: int) -> None:
        slots += -slots % self.launch.record.cluster_blocks
        self.slots += [self._new_slot() for _ in range(slots - len(self.slots))]
        self._table = np.array([slot.ctypes.data for slot in self.slots], np.int64)
        self.record.blocks, self.record.slots = array_at(self._table), len(self.slots)

    def running_blocks(self) -> Iterator[Block]:
        return (block for slot in self.slots if (block := Block.at(slot.ctypes.data)).alive)

    def snapshot(self) -> Iterator[bytes]:
        """Everything that decides what the running blocks do next, apart from whose turn it is."""
        for slot in self.slots:
            if (block := Block.at(slot.ctypes.data)).alive:
                yield f"{block.index} {block.runnable}".encode()
                yield slot[offset_of(Block, "barriers") : self._warps_offset].tobytes()
                warps = self._warp_rows(slot).copy()
                warps[:, _CLOCK_FIELDS] = 0
                yield warps.tobytes()

    def _warp_rows(self, slot: Bytes) -> NDArray[np.int64]:
        rows = slot[self._warps_offset : self._tool_offset].view(np.int64).reshape(self.launch.warps, -1)
        return rows[:, self._hidden // 8 :]

    def _new_slot(self) -> Bytes:
        launch, slot = self.launch, zeros(self.slot_bytes)
        start, rows, numbers = slot.ctypes.data, self._warp_rows(slot), np.arange(launch.warps)
        warps = start + self._warps_offset + self._hidden + self._warp_bytes * numbers
        Block.at(start).tool = start + self._tool_offset
        slot[offset_of(Block, "warps") :][: warps.nbytes] = warps.view(np.uint8)
        fields: dict[str, Any] = {
            "worker": self.record.address,
            "block": start,
            "number": numbers,
            "tool": start + self._tool_offset + self._block_room + self._warp_room * numbers,
            "paths": warps + self._paths_offset,
            "windows": array_at(launch.window_table),
            "window_count": len(launch.window_table),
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
