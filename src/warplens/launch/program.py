"""Keep a kernel's state from one launch to the next."""

import copy
from collections.abc import Callable, Mapping, Sequence

from warplens.launch import constants
from warplens.launch.arguments.remembered import RememberedArguments
from warplens.launch.executable import Executable
from warplens.launch.memory.address_space import Bytes, copy_of
from warplens.launch.memory.module_memory import ModuleMemory
from warplens.program.addresses import STACK_TOP
from warplens.program.module import KernelInfo, ModuleData


class Program:
    """A kernel with its module's memory, and the forms in which it has been made ready to run.

    `siblings` gives the kernels that it can launch, in the order of their handles.
    """

    def __init__(
        self, kernel: KernelInfo, memory: ModuleMemory | None, siblings: Callable[[], Sequence[KernelInfo]] = tuple
    ) -> None:
        self.kernel = kernel
        self.siblings = siblings
        self._launched: dict[str, Program] = {}
        self.memory = memory or ModuleMemory(ModuleData())
        self.banks = self.memory.banks | self.memory.constant_banks(kernel.banks)
        if kernel.arch.number < 30:
            stack_top = bytes(constants.FERMI_STACK_OFFSET) + STACK_TOP.to_bytes(4, "little")
            self.banks[constants.FERMI_STACK_BANK] = copy_of(stack_top, len(stack_top))
        self._executables: dict[object, Executable] = {}
        self.arguments: RememberedArguments = {}

    def sibling(self, kernel: KernelInfo) -> "Program":
        """Return the program of a kernel that this one launches. The two share their module's memory."""
        if kernel.name == self.kernel.name:
            return self
        if kernel.name not in self._launched:
            self._launched[kernel.name] = Program(kernel, self.memory, self.siblings)
        return self._launched[kernel.name]

    def with_memory(self, memory: ModuleMemory) -> "Program":
        """Return a program that shares this one's code, for a `memory` that is a copy at the same addresses."""
        program = copy.copy(self)
        program.memory = memory
        program._launched = {}  # noqa: SLF001
        return program

    @property
    def executables(self) -> list[Executable]:
        """The forms in which the kernel has been prepared so far."""
        return list(self._executables.values())

    def executable(self, banks: Mapping[int, Bytes], fragment: bool) -> Executable:
        """Return the kernel prepared for constant banks of these sizes, as a whole kernel or as a `fragment`."""
        sizes = {number: bank.size for number, bank in sorted(banks.items())}
        key = (*sizes.items(), fragment)
        if key not in self._executables:
            self._executables[key] = Executable(self.kernel, sizes, self.memory.moves, fragment, self.memory.placed)
        return self._executables[key]
