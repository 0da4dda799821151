"""The lookup of registered kernels and variables by their addresses on the host."""

from warplens.dropin.calls import ApiCall, Pointer, api
from warplens.dropin.checking.reports import invalid_access
from warplens.dropin.model.devices import Context
from warplens.dropin.model.system import System
from warplens.dropin.status import Failure, Status, require
from warplens.launch.memory.address_space import Buffer


@api("__cudaInitModule", before_init=True)
def initialise_code(code: int) -> int:
    """Report success. The host is about to use a managed variable, which any call gives its memory."""
    return 1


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
