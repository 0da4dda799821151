"""The phrases with which findings name a launch's threads, its instructions and places in its memory."""

from typing import NamedTuple

import numpy as np

from warplens.checks.dynamic.heap import HeapAllocation, HeapHistory
from warplens.checks.dynamic.instrument import CheckerInstrument
from warplens.checks.dynamic.layout import CheckerMemory
from warplens.checks.dynamic.modes import AccessMode
from warplens.checks.dynamic.state import EPOCH_SHIFT, LANE_MASK, OWNER_MASK, OWNER_SHIFT
from warplens.checks.static import hazards
from warplens.ir.effects import Atomic, Call, Semantics, Store
from warplens.launch.faults import buffer_name
from warplens.launch.launch import Launch
from warplens.program.addresses import STACK_TOP, WINDOW_BITS, Window
from warplens.program.instruction import Instruction


def brief(instruction: Instruction) -> str:
    """Name an instruction by its opcode, its address and its source line."""
    source = f" ({instruction.source})" if instruction.source else ""
    return hazards.brief(instruction) + source


class Thread(NamedTuple):
    """A thread, by the numbers of its block, its warp and its lane."""

    block: int
    warp: int
    lane: int


class Wording:
    """Translates the checker's numbers (pcs, access records and addresses) into the terms of one launch."""

    def __init__(
        self, launch: Launch, instrument: CheckerInstrument, memory: CheckerMemory, heap: HeapHistory | None
    ) -> None:
        self._launch = launch
        self._instrument = instrument
        self._memory = memory
        self._heap = heap

    def thread(self, block: int, warp: int, lane: int) -> str:
        return f"thread {self._launch.thread_coordinates(warp, lane)} of block {self._launch.block_coordinates(block)}"

    def thread_of(self, record: int) -> Thread:
        """Return the block, the warp and the lane that made a recorded access."""
        checker = self._memory.checker
        rank, warp = divmod((record >> OWNER_SHIFT & OWNER_MASK) % checker.warps, self._launch.warps)
        block = self._launch.block_in_cluster((record >> EPOCH_SHIFT >> checker.clock_bits) - 1, rank)
        is_channel = self._memory.variant(record).mode & AccessMode.ON_MBARRIER
        return Thread(block, warp, 0 if is_channel else record & LANE_MASK)

    def author(self, record: int) -> str:
        """Name the thread that made a recorded access. For a copy on an mbarrier, only the warp is known."""
        thread = self.thread_of(record)
        if self._memory.variant(record).mode & AccessMode.ON_MBARRIER:
            return f"warp {thread.warp} of block {self._launch.block_coordinates(thread.block)}"
        return self.thread(*thread)

    def instruction(self, record: int) -> Instruction:
        """Return the instruction that made a recorded access."""
        return self._launch.executable.instructions[
            int(np.argmax(self._memory.sites == self._memory.variant(record).site))
        ]

    def index(self, pc: int) -> int:
        """Convert a pc to an index in the kernel's own code, which lacks the instructions that were added to complete
        it.
        """
        return self._launch.kernel.code.index_at.get(self._launch.executable.instructions[pc].address, 0)

    def verb(self, instruction: Instruction) -> str:
        """Return the verb for what an instruction does to memory."""
        meaning = self._instrument.facts.flow.meanings[self._launch.kernel.code.index_at.get(instruction.address, 0)]
        effects = meaning.effects if isinstance(meaning, Semantics) else ()
        if any(isinstance(effect, Call) and not effect.moves for effect in effects):
            return "accesses"
        kinds = set(map(type, effects))
        return "updates" if Atomic in kinds else "writes" if Store in kinds else "reads"

    def place(self, address: int) -> str:
        """Describe an address by the buffer, variable or allocation that it lies in."""
        window, offset = divmod(address, 1 << WINDOW_BITS)
        if window == Window.SHARED:
            return self._shared_place(offset)
        if window == Window.LOCAL:
            return f"local memory, {STACK_TOP - offset} bytes below the top of the stack"
        if window == Window.HEAP and self._heap and (allocation := self._heap.nearest(offset)):
            return f"offset {offset - allocation.start} of {self.allocation(allocation)}"
        for name, variable in self._launch.memory.variables.items():
            if 0 <= (distance := address - self._launch.memory.address(name)) < variable.size:
                return f"offset {distance} of {name}"
        found = self._launch.space.nearest(address)
        return f"offset {found[1]} of {buffer_name(self._launch, found[0])}" if found else f"{address:#x}"

    def _shared_place(self, offset: int) -> str:
        plain = f"offset {offset - self._launch.kernel.arch.shared_base} of shared memory"
        if not (holder := self._memory.shared_layout().holder(offset)) or not holder.variable.size:
            return plain
        inside = "in" if holder.start is None else f"offset {offset - holder.start} of"
        return f"{plain} ({inside} {holder.variable.name})"

    def allocation(self, allocation: HeapAllocation) -> str:
        if not allocation.call:
            return f"{allocation.size:,} bytes from an earlier launch's `malloc`"
        return f"the {allocation.size:,} bytes from `malloc` at {self.call(allocation.call.pc)}"

    def call(self, pc: int) -> str:
        """Name the call at a pc by its source line, or else by its address."""
        instruction = self._launch.executable.instructions[pc]
        return str(instruction.source or hex(instruction.address))
