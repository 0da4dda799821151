"""The one device of a process: its memory, its handles, and the code that has been loaded."""

import ctypes
import functools
import itertools
import struct
from dataclasses import dataclass, field
from typing import TypeVar

from warplens import readers
from warplens.api.kernel import Kernel
from warplens.api.module import Module
from warplens.dropin.allocations import Allocation, Allocations, Kind
from warplens.dropin.calls import Failure, Status
from warplens.dropin.session import settings
from warplens.errors import InputError
from warplens.launch.memory.address_space import Buffer
from warplens.launch.memory.module_memory import Heap, ModuleMemory
from warplens.program.addresses import Window
from warplens.program.arch import KIB, Arch
from warplens.program.module import Data
from warplens.readers import names
from warplens.readers.binary import elf, fatbin

PRIMARY_CONTEXT = 0x100
DEFAULT_SHARED_BYTES = 48 * KIB
MOST_DYNAMIC_SHARED = 8
_FATBIN_WRAPPER = b"\xb1\x43\x62\x46"
_T = TypeVar("_T")
MEMORY, HEAP = Allocations(), Heap()
_handles: dict[int, object] = {}
_numbers = itertools.count(0x1000, 0x10)


@functools.cache
def arch() -> Arch:
    return Arch.parse(settings().arch)


def register(thing: object) -> int:
    _handles[handle := next(_numbers)] = thing
    return handle


def held(handle: int, kind: type[_T], status: Status = Status.INVALID_HANDLE) -> _T:
    if not isinstance(thing := _handles.get(handle), kind):
        raise Failure(status)
    return thing


def release(handle: int, kind: type[_T]) -> _T:
    thing = held(handle, kind)
    del _handles[handle]
    return thing


def image_at(address: int) -> bytes:
    """A cubin, a fatbin or PTX says itself where it ends."""
    if not address:
        raise Failure(Status.INVALID_VALUE)
    start = ctypes.string_at(address, 4)
    if start == _FATBIN_WRAPPER:
        return image_at(ctypes.c_uint64.from_address(address + 8).value)
    if start == fatbin.MAGIC[:4]:
        return ctypes.string_at(address, 16 + ctypes.c_uint64.from_address(address + 8).value)
    if start != elf.MAGIC:
        return ctypes.string_at(address)
    programs, sections, *sizes = struct.unpack_from("<QQ6xHHHH", ctypes.string_at(address, 64), 32)
    return ctypes.string_at(address, max(programs + sizes[0] * sizes[1], sections + sizes[2] * sizes[3]))


@dataclass(eq=False)
class Function:
    kernel: Kernel
    code: int
    """The handle of its `Code`."""
    settings: dict[int, int] = field(default_factory=dict)
    """The attributes that have been set, by their numbers."""

    @property
    def dynamic_shared_limit(self) -> int:
        return self.settings.get(MOST_DYNAMIC_SHARED, max(DEFAULT_SHARED_BYTES - (self.kernel.shared_bytes or 0), 0))


class Code:
    """A module or a library. It is read when first used."""

    def __init__(self, image: bytes) -> None:
        self.image, self.handle = image, register(self)
        self._functions: dict[str, int] = {}
        self._sections: list[Allocation] = []

    @functools.cached_property
    def module(self) -> Module:
        is_binary = self.image.startswith((elf.MAGIC, fatbin.MAGIC[:4]))
        if not is_binary and b".version" not in self.image:
            raise Failure(Status.INVALID_IMAGE, "this is not a cubin, a fatbin or PTX")
        # A driver prefers code with its GPU's own features, which first came with Hopper.
        gpu = Arch(arch().number, "a") if arch().number >= 90 else arch()
        try:
            return Module(functools.partial(readers.read_bytes, self.image, gpu), readers.Build(), self._new_memory)
        except InputError as error:
            advice = "; `warplens exec --arch` chooses the GPU" * is_binary
            raise Failure(Status.NO_BINARY_FOR_GPU if is_binary else Status.INVALID_PTX, f"{error}{advice}") from None

    def function(self, name: str) -> int:
        if name not in self._functions:
            if name not in self.module.internal.symbols:
                raise Failure(Status.NOT_FOUND)
            self._functions[name] = register(Function(self.module[name], self.handle))
        return self._functions[name]

    def variable(self, name: str) -> Buffer:
        plain = names.demangle(name)
        try:
            memory = self.module.internal.owner_of(plain)
        except InputError:
            raise Failure(Status.NOT_FOUND) from None
        return Buffer(plain, memory.address(plain), memory.variable(plain))

    def _new_memory(self, data: Data) -> ModuleMemory:
        return ModuleMemory(data, self._allocate, HEAP)

    def _allocate(self, window: Window, size: int) -> Buffer:
        """The host sees it at its device address, as a `__managed__` variable needs."""
        self._sections.append(section := MEMORY.allocate(size, Kind.VARIABLE, 0, name="a module's variables"))
        return Buffer("the module's variables", section.address, section.bytes)

    def unload(self) -> None:
        for section in self._sections:
            MEMORY.free(section)
        for handle in self._functions.values():
            release(handle, Function)
        release(self.handle, Code)
