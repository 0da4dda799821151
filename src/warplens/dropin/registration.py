"""What code from nvcc tells the runtime at start-up, and the symbols that it names by their host addresses."""

from warplens.dropin import copies, device
from warplens.dropin.calls import Failure, Status, Text, Word, Words, api
from warplens.dropin.device import Code, Function
from warplens.launch.memory.address_space import Buffer

_symbols: dict[int, tuple[Code, str]] = {}


@api("__cudaRegisterFatBinary", always=True)
def register_code(wrapper: Word) -> int:
    return Code(device.image_at(wrapper)).handle


@api("__cudaInitModule", always=True)
def initialise_code(handle: Word) -> int:
    return 1


@api("__cudaRegisterFunction __cudaRegisterVar", always=True)
def register_symbol(handle: Word, address: Word, on_device: Word, name: Text) -> None:
    _symbols[address] = device.held(handle, Code), name.decode(errors="replace")


@api("__cudaRegisterManagedVar", always=True)
def register_managed(handle: Word, pointer: Words, on_device: Word, name: Text) -> None:
    pointer[0] = device.held(handle, Code).variable(name.decode(errors="replace")).address
    register_symbol(handle, pointer[0], on_device, name)


def handle_of(address: int) -> int:
    """The runtime takes a kernel's host function, or a handle."""
    if address not in _symbols:
        device.held(address, Function, Status.INVALID_DEVICE_FUNCTION)
        return address
    code, name = _symbols[address]
    return code.function(name)


def _variable(address: int) -> Buffer:
    if address not in _symbols:
        raise Failure(Status.INVALID_SYMBOL)
    code, name = _symbols[address]
    return code.variable(name)


def _part(symbol: int, offset: int, size: int) -> int:
    """The address of some bytes of a variable. Its neighbours are in the same allocation, so it is checked here."""
    variable = _variable(symbol)
    if offset + size > variable.bytes.size:
        reach = f"{size:,} bytes at offset {offset:,} of {variable.name}, which has {variable.bytes.size:,}"
        raise copies.misuse("copy", f"it reaches {reach}")
    return variable.address + offset


@api("__cudaGetKernel cudaGetKernel cudaGetFuncBySymbol", always=True)
def kernel_of_symbol(result: Words, address: Word) -> None:
    result[0] = handle_of(address)


@api("cudaGetSymbolAddress")
def symbol_address(result: Words, symbol: Word) -> None:
    result[0] = _variable(symbol).address


@api("cudaGetSymbolSize")
def symbol_size(result: Words, symbol: Word) -> None:
    result[0] = _variable(symbol).bytes.size


@api("cudaMemcpyToSymbol cudaMemcpyToSymbolAsync")
def copy_to_symbol(symbol: Word, source: Word, size: Word, offset: Word) -> None:
    copies.copy(_part(symbol, offset, size), source, size)


@api("cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync")
def copy_from_symbol(target: Word, symbol: Word, size: Word, offset: Word) -> None:
    copies.copy(target, _part(symbol, offset, size), size)
