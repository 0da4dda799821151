"""A program's modules and their kernels.

CUDA's modules and libraries are both loaded into each context that uses them.
"""

import contextlib
import ctypes
import functools
import re
import struct
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from warplens import collector, readers
from warplens.api.kernel import Kernel
from warplens.api.module import Module
from warplens.dropin import coverage
from warplens.dropin.model.devices import Context, Device
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.memory import Allocation, AllocationKind
from warplens.dropin.status import Failure, Status, require
from warplens.errors import InputError
from warplens.launch.memory.address_space import Buffer
from warplens.launch.memory.module_memory import ModuleMemory
from warplens.launch.request import Dimensions
from warplens.program.addresses import Window
from warplens.program.arch import Arch
from warplens.program.declarations import Declarations, with_declarations
from warplens.program.module import KernelInfo, ModuleData, ModuleInfo
from warplens.readers import names
from warplens.readers.binary import elf, fatbin
from warplens.readers.binary.cubin import Cubin
from warplens.readers.binary.nvinfo import Attribute

_MANAGED_SYMBOL = 0x04
_FATBIN_WRAPPER = b"\xb1\x43\x62\x46"
_FRAMEWORK = re.compile(
    r"/(?:site|dist)-packages/(?:torch|torchvision|torchaudio|cupy|jaxlib|jax_plugins|jax_cuda\w+)/"
)


class _Declared(threading.local):
    kernel: tuple[str, Declarations] | None = None


_declared = _Declared()


@contextlib.contextmanager
def declaring(symbol: str, parameters: Declarations) -> Iterator[None]:
    """Declare the parameters of a kernel that this thread loads in the body of the `with` statement."""
    _declared.kernel = symbol, parameters
    try:
        yield
    finally:
        _declared.kernel = None


def image_at(address: int) -> bytes:
    """Copy the cubin, fatbin or PTX at an address. Its header, or the final zero of PTX, gives its size."""
    require(address)
    start = ctypes.string_at(address, 4)
    if start == _FATBIN_WRAPPER:
        return image_at(ctypes.c_uint64.from_address(address + 8).value)
    if start == fatbin.MAGIC[:4]:
        return ctypes.string_at(address, 16 + ctypes.c_uint64.from_address(address + 8).value)
    if start != elf.MAGIC:
        return ctypes.string_at(address)
    programs, sections, *sizes = struct.unpack_from("<QQ6xHHHH", ctypes.string_at(address, 64), 32)
    return ctypes.string_at(address, max(programs + sizes[0] * sizes[1], sections + sizes[2] * sizes[3]))


def is_binary(image: bytes) -> bool:
    return image.startswith((elf.MAGIC, fatbin.MAGIC[:4]))


def _managed_symbols(cubin: bytes) -> set[str]:
    file = elf.Elf(cubin)
    entries = zip(file.symbols(), file.table(".symtab", elf.SYMBOL_LAYOUT), strict=True)
    return {symbol.name for symbol, (_, _, other, *_) in entries if other & _MANAGED_SYMBOL}


def with_arch_specific_features(arch: Arch) -> Arch:
    """Return the variant such as sm_90a, which a driver prefers. Hopper was the first to have one."""
    return Arch(arch.number, "a") if arch.number >= 90 else arch


def ptx_failure(error: InputError) -> Failure:
    """Convert an error of the PTX compiler to the driver's status."""
    is_too_new = "Unsupported .version" in str(error)
    return Failure(Status.UNSUPPORTED_PTX_VERSION if is_too_new else Status.INVALID_PTX, str(error))


class LaunchConfig(NamedTuple):
    """The sizes of a launch, as the program gives them."""

    grid: Dimensions
    block: Dimensions
    shared_mem: int = 0
    cooperative: bool = False
    cluster: Dimensions | None = None


class _Loaded(NamedTuple):
    module: Module
    resets: int
    sections: list[Allocation]


class CudaModule(HandleObject):
    """A module or a library. Its image is not read until it is first used.

    `origin` returns the path of the file that has registered or loaded the module, if that is known.
    """

    def __init__(self, read_image: Callable[[], bytes], arch: Arch, origin: Callable[[], str] = str) -> None:
        super().__init__()
        self.context: Context | None = None
        """The context that a module was loaded into. A library has none, and serves them all."""
        self.managed_variables: set[str] = set()
        """The plain names of the `__managed__` variables, of which all contexts share one copy."""
        self.installed_in = ""
        """Under coverage or `--floats`, the file of an installed package that has registered the module, if one has."""
        self._read_image = read_image
        self._arch = arch
        self._origin = origin
        self._declared = _declared.kernel
        self._info: ModuleInfo | None = None
        self._functions: dict[str, Function] = {}
        self._loaded: dict[Context, _Loaded] = {}
        self._managed_copy: _Loaded | None = None
        """The first copy that was loaded, if there are managed variables. It holds them for all later copies."""

    def read(self) -> ModuleInfo:
        if self._info is None:
            self._info = self._parsed()
        return self._info

    @collector.paused()
    def _parsed(self) -> ModuleInfo:
        image = self._read_image()
        if not is_binary(image) and b".version" not in image:
            raise Failure(Status.INVALID_IMAGE, "this is not a cubin, a fatbin or PTX")
        try:
            info = readers.read_bytes(image, with_arch_specific_features(self._arch), readers.Build())
        except InputError as error:
            if not is_binary(image):
                raise ptx_failure(error) from None
            raise Failure(Status.NO_BINARY_FOR_GPU, f"{error}; `warplens exec --arch` chooses the GPU") from None
        if not self.installed_in and (recorder := coverage.recorder()):
            recorder.add_image(image)
        if self._declared:
            info = with_declarations(info, *self._declared)
        return replace(info, is_prebuilt=True) if _FRAMEWORK.search(self._origin()) else info

    @functools.cached_property
    def kernels(self) -> dict[str, KernelInfo]:
        return {kernel.name: kernel for kernel in self.read().kernels}

    def function(self, name: str) -> "Function":
        if name not in self._functions:
            if (info := self.read().kernel(name)) is None:
                raise Failure(Status.NOT_FOUND)
            self._functions[name] = Function(self, info)
        return self._functions[name]

    def module(self, context: Context) -> Module:
        """Return the module as it is loaded in a context, with that context's variables."""
        loaded = self._loaded.get(context)
        if loaded is None or loaded.resets != context.resets:
            sections: list[Allocation] = []
            holds_managed = bool(self.managed_variables) and not self._managed_copy
            new_memory = functools.partial(self._new_memory, context, sections, holds_managed)
            module = Module(lambda _: self.read(), readers.Build(), new_memory)
            loaded = self._loaded[context] = _Loaded(module, context.resets, sections)
            if holds_managed:
                self._managed_copy = loaded
        return loaded.module

    def _new_memory(
        self, context: Context, sections: list[Allocation], holds_managed: bool, data: ModuleData
    ) -> ModuleMemory:
        """Allocate the variables of one cubin, and add the allocations to `sections`."""
        device = context.device
        kind, owner = (AllocationKind.MANAGED, self) if holds_managed else (AllocationKind.VARIABLE, context)
        shared = () if holds_managed else self.managed_variables.intersection(data.variables)
        placed = {name: self._variable(context, name).address for name in shared}

        def allocate(window: Window, size: int) -> Buffer:
            section = device.memory.allocate(size, kind, device.ordinal, owner)
            section.name = AllocationKind.VARIABLE.value
            section.is_internal = True
            device.memory.publish(section)
            sections.append(section)
            return Buffer("the module's variables", section.address, section.backing[:size])

        return ModuleMemory(data, allocate, device.heap, placed)

    def variable(self, context: Context, name: str) -> Buffer:
        """Return the memory of a variable in a context. `name` may be mangled."""
        return self._variable(context, names.demangle(name))

    def _variable(self, context: Context, name: str) -> Buffer:
        module = self.module(context)
        if self._managed_copy and name in self.managed_variables:
            module = self._managed_copy.module
        try:
            memory = module.internal.owner_of(name)
        except InputError:
            raise Failure(Status.NOT_FOUND) from None
        return Buffer(name, memory.address(name), memory.variable(name))

    @property
    def managed_sections(self) -> list[Allocation]:
        """The allocations that hold the managed variables."""
        return self._managed_copy.sections if self._managed_copy else []

    def add_managed_variable(self, symbol: str) -> None:
        self.managed_variables.add(names.demangle(symbol))

    def managed_symbols(self) -> set[str]:
        """Return the symbols that the cubins mark as `__managed__` variables."""
        images = {id(kernel.image): kernel.image for kernel in self.read().kernels if kernel.image}
        return {symbol for image in images.values() for symbol in _managed_symbols(image)}

    def unload(self) -> None:
        for context, loaded in list(self._loaded.items()):
            context.work.wait_until_idle()
            for section in loaded.sections + self.managed_sections:
                context.device.memory.free(section)
        for function in self._functions.values():
            function.release()
        self.release()


class Function(HandleObject):
    """A kernel of a module, which serves as both `CUfunction` and `CUkernel`."""

    def __init__(self, code: CudaModule, info: KernelInfo) -> None:
        super().__init__()
        self.code = code
        self.info = info
        self.host_address = 0
        self.parameters = [(parameter.offset, parameter.size) for parameter in info.parameters or ()]
        self.parameter_bytes = info.parameter_bytes
        self.accepted: dict[tuple[Context, LaunchConfig], LaunchConfig] = {}
        """The configurations that have passed validation since an attribute last changed, with their results."""
        self._kernels: dict[Context, Kernel] = {}
        self._settings: dict[Device, dict[int, int]] = {}

    def settings(self, device: Device) -> dict[int, int]:
        """Return the attributes that the program has set for a device, by their numbers."""
        return self._settings.setdefault(device, {})

    def calls(self, name: str) -> bool:
        """Whether the kernel calls a function that the driver supplies, such as `vprintf`."""
        image = self.info.image
        if not image or name.encode() not in image:
            return False
        cubin = Cubin(image)
        external = cubin.info(f".nv.info.{self.info.name}").words(Attribute.EXTERNAL_FUNCTIONS)
        return any(symbol.name == name for number, symbol in enumerate(cubin.symbols) if number in external)

    def kernel(self, context: Context) -> Kernel:
        """Load the kernel in a context. This allocates its module's variables at once, because that needs the lock."""
        if self not in context.kernels:
            module = self.code.module(context)
            if self.info.data:
                module.internal.memory_of(self.info.data)
            self._kernels[context] = module[self.info.name]
            context.kernels.add(self)
        return self._kernels[context]
