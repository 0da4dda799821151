"""The functions with which nvcc's start-up code registers modules, and the lookup of symbols by host address."""

import functools
import os

from warplens import collector
from warplens.dropin import coverage
from warplens.dropin.calls import ApiCall, Pointer, api
from warplens.dropin.checking.reports import invalid_access
from warplens.dropin.loading import objects
from warplens.dropin.model.code import CudaModule, image_at
from warplens.dropin.model.devices import Context
from warplens.dropin.model.system import System
from warplens.dropin.status import Failure, Status, require
from warplens.launch.memory.address_space import Buffer


@api("__cudaRegisterFatBinary", before_init=True)
def register_code(wrapper: int, *, system: System) -> int:
    """Register a module. Coverage wants it even if it is never loaded, unless it is one of a package's hundreds."""
    code = CudaModule(functools.partial(image_at, wrapper), system.arch)
    recorder = coverage.recorder()
    if recorder or system.policy.settings.floats:
        from warplens.coverage.selection import is_installed

        path, _ = objects.file_at(wrapper)
        if ".so" in os.path.basename(path) and is_installed(path):
            code.installed_in = os.path.abspath(path)
        elif recorder:
            recorder.add_image(image_at(wrapper))
    return code.handle


@api("__cudaRegisterFatBinaryEnd __cudaUnregisterFatBinary", before_init=True)
def mark_code(code: int) -> None:
    """Keep the module, because it is unregistered as the program exits, when its launches may still have to run."""


@api("__cudaInitModule", before_init=True)
def initialise_code(code: CudaModule) -> int:
    """Report success. The module's managed variables got their memory when they were registered."""
    return 1


@api("__cudaRegisterFunction __cudaRegisterVar", before_init=True)
def register_symbol(code: CudaModule, address: int, on_device: int, name: bytes, *rest: int, system: System) -> None:
    """Associate a host address with a kernel or a variable. The module itself has the other arguments' facts."""
    entry = system.symbols[address] = code, name
    collector.exempt((entry,))  # PyTorch registers tens of thousands.


@api("__cudaRegisterManagedVar", before_init=True)
def register_managed(
    code: CudaModule, pointer: Pointer, on_device: int, name: bytes, *rest: int, system: System
) -> None:
    code.add_managed_variable(name.decode(errors="replace"))
    pointer[0] = code.variable(system.devices[0].primary, name.decode(errors="replace")).address
    system.symbols[pointer[0]] = code, name


def _variable(system: System, context: Context, symbol: int) -> Buffer:
    require(symbol in system.symbols, Status.INVALID_SYMBOL)
    code, name = system.symbols[symbol]
    try:
        return code.variable(context, name.decode(errors="replace"))
    except Failure as failure:
        raise Failure(Status.INVALID_SYMBOL) if failure.status == Status.NOT_FOUND else failure from None


def part_of_symbol(system: System, context: Context, symbol: int, offset: int, size: int) -> int:
    """Return the address of some bytes of a variable.

    The bounds are checked here, because a module's variables share one allocation.
    """
    variable = _variable(system, context, symbol)
    if size and offset + size > variable.bytes.size:
        extent = f"{size:,} bytes at offset {offset:,} of {variable.name}, which has {variable.bytes.size:,}"
        raise invalid_access("a copy on the host", f"it reaches {extent}")
    return variable.address + offset


@api("__cudaGetKernel cudaGetKernel cudaGetFuncBySymbol")
def kernel_of_symbol(out: Pointer, address: int, *, system: System, call: ApiCall) -> None:
    """Return a kernel's handle.

    nvcc's stub asks for the handle once and then launches it, so for a kernel with no code the launch is what must
    fail.
    """
    try:
        out[0] = system.function(address).handle
    except Failure as failure:
        if call.name != "__cudaGetKernel" or failure.status != Status.NO_BINARY_FOR_GPU:
            raise
        out[0] = address


@api("cudaGetSymbolAddress")
def symbol_address(out: Pointer, symbol: int, *, system: System, context: Context) -> None:
    out[0] = _variable(system, context, symbol).address


@api("cudaGetSymbolSize")
def symbol_size(out: Pointer, symbol: int, *, system: System, context: Context) -> None:
    out[0] = _variable(system, context, symbol).bytes.size
