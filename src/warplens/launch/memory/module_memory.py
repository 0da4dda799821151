"""The memory that lasts from one launch to the next: each module's variables, and the heap that all modules share."""

import copy
import weakref
from collections.abc import Callable, Mapping

from warplens.launch.memory.address_allocator import ADDRESSES
from warplens.launch.memory.address_space import Buffer, Bytes, zeros
from warplens.launch.memory.heap import Heap
from warplens.program.addresses import CONSTANT_BANK_BYTES, USER_CONSTANT_BANK, WINDOW_BITS, Window
from warplens.program.module import ModuleData, Segment

_NAME = "the module's variables"

Allocate = Callable[[Window, int], Buffer]
"""A function that returns a zeroed buffer of a size, for the data that was read into one of the `MODULE_WINDOWS`."""


class ModuleMemory:
    """A module's variables. As on a GPU, they keep their values and addresses from one launch to the next.

    Unless `allocate` places them, they get their addresses from the process, and every launch can reach them.
    Those that are `placed` are in a launch's buffers instead, at the addresses that a GPU gave them.
    """

    def __init__(
        self,
        data: ModuleData,
        allocate: Allocate | None = None,
        heap: Heap | None = None,
        placed: Mapping[str, int] = {},
    ) -> None:
        self.placed = placed
        self.variables = data.variables
        self.is_private = allocate is not None
        self._heap = heap
        sizes = {Window.ZEROED_DATA: data.zeroed_bytes, Window.INITIAL_DATA: len(data.initial.data)}
        sizes[Window.USER_CONSTANTS] = CONSTANT_BANK_BYTES if USER_CONSTANT_BANK in data.banks else 0
        self.sections = {window: (allocate or _allocate)(window, size) for window, size in sizes.items() if size}
        self.windows: dict[int, Bytes] = dict.fromkeys(sizes, zeros(0))
        self.windows |= {window: buffer.bytes for window, buffer in self.sections.items()}
        self.moves = {int(window): buffer.address >> WINDOW_BITS for window, buffer in self.sections.items()}
        """For each of the `MODULE_WINDOWS`, the window at which its data really lies."""
        self._fill(self.windows[Window.INITIAL_DATA], data.initial)
        self.banks = self.constant_banks(data.banks)
        if USER_CONSTANT_BANK in self.banks:
            self.windows[Window.USER_CONSTANTS][:] = self.banks[USER_CONSTANT_BANK]
            self.banks[USER_CONSTANT_BANK] = self.windows[Window.USER_CONSTANTS]
        if self.sections and not self.is_private:
            _MODULES[id(self)] = self

    def with_copies(self, copies: Mapping[int, Buffer]) -> "ModuleMemory":
        """Return a module whose sections are the `copies` at their addresses, and that has a copy of the heap."""
        memory = copy.copy(self)
        memory.sections = {window: copies[section.address] for window, section in self.sections.items()}
        memory.windows = self.windows | {window: buffer.bytes for window, buffer in memory.sections.items()}
        if self._heap:
            memory._heap = heap = Heap(self._heap.bytes.size)  # noqa: SLF001
            if self._heap.has_been_used:
                heap.restore(self._heap.bytes.tobytes(), dict(self._heap.sizes))
        return memory

    def constant_banks(self, banks: Mapping[int, Segment]) -> dict[int, Bytes]:
        """Allocate and fill the memory of some constant banks."""
        return {number: self._fill(zeros(CONSTANT_BANK_BYTES), segment) for number, segment in banks.items()}

    def variable(self, name: str) -> Bytes:
        variable = self.variables[name]
        return self.windows[variable.window][variable.offset : variable.offset + variable.size]

    def address(self, name: str) -> int:
        variable = self.variables[name]
        return self.placed.get(name) or (self.moves[variable.window] << WINDOW_BITS) + variable.offset

    def reachable(self) -> list[Buffer]:
        """Return the buffers of all the variables that a launch of this module can reach, other modules' included."""
        others = [] if self.is_private else [module for ref in _MODULES.valuerefs() if (module := ref())]
        foreign = (buffer for module in others if module is not self for buffer in module.sections.values())
        return [*self.sections.values(), *(buffer._replace(name="another module's variables") for buffer in foreign)]

    def heap(self, needed: bool) -> Heap | None:
        """Return the heap, or None if there is none and it is not `needed`.

        The process's shared heap lives as long as any module that has needed it.
        """
        heap = self._heap or (None if self.is_private else _HEAPS.get("process"))
        if needed and not self._heap:
            heap = self._heap = Heap() if self.is_private else heap or _HEAPS.setdefault("process", Heap())
        return heap

    def _fill(self, memory: Bytes, segment: Segment) -> Bytes:
        """Copy a segment's data into `memory`, and relocate the pointers in it."""
        memory[: len(segment.data)] = memoryview(segment.data)
        for offset in segment.pointers:
            pointer = memory[offset : offset + 8].view("<u8")
            pointer[0] = self._moved(int(pointer[0]))
        return memory

    def _moved(self, address: int) -> int:
        """Translate an address from where the reader put the module's data to where that data really lies."""
        window, offset = divmod(address, 1 << WINDOW_BITS)
        for name, start in self.placed.items():
            variable = self.variables[name]
            if variable.window == window and 0 <= offset - variable.offset < variable.size:
                return start + offset - variable.offset
        return self.moves.get(window, window) << WINDOW_BITS | offset


_MODULES = weakref.WeakValueDictionary[int, ModuleMemory]()
_HEAPS = weakref.WeakValueDictionary[str, Heap]()


def _allocate(window: Window, size: int) -> Buffer:
    memory = zeros(size)
    return Buffer(_NAME, ADDRESSES.address(object(), size, memory), memory)


def at_addresses(addresses: Mapping[int, int]) -> Allocate:
    """Return an allocator that puts a module's data at given addresses, to copy a module that has run elsewhere."""
    return lambda window, size: Buffer(_NAME, addresses[window], zeros(size))
