"""The device's address space.

An address is a window number in the high word and an offset in the low word. Each buffer has its own window, so a
program gets the same addresses in every run, and no 32-bit index reaches a neighbour. Before Volta, an address whose
high word is zero has the window number in its top byte instead.
"""

from enum import IntEnum

from warplens.program.supplied import SIGNATURES


class Window(IntEnum):
    """The window numbers that have a fixed use. Buffers get the windows from `FIRST_BUFFER` on."""

    SHARED = 1
    LOCAL = 2
    DRIVER_CONSTANTS = 3
    USER_CONSTANTS = 4
    ZEROED_DATA = 6
    INITIAL_DATA = 8
    HEAP = 10
    GRID_WORKSPACE = 12
    FIRST_BUFFER = 16

    @property
    def address(self) -> int:
        return self << WINDOW_BITS


MODULE_WINDOWS = (Window.USER_CONSTANTS, Window.ZEROED_DATA, Window.INITIAL_DATA)
"""The windows of a module's data when it is first read. The data moves to windows of its own before a launch."""

WINDOW_BITS = 32
WINDOW_COUNT = 1 << 18
NARROW_WINDOW_BITS = 24
NARROW_MASK = (1 << NARROW_WINDOW_BITS) - 1

STACK_TOP = 0xFFFC00
DEFAULT_STACK_BYTES = 1024
"""The stack that CUDA gives each thread, for calls and allocations whose size the compiler does not know."""
CONSTANT_BANKS = 32
CONSTANT_BANK_BYTES = 0x10000
USER_CONSTANT_BANK = 3
DATA_SECTIONS = {".nv.global": Window.ZEROED_DATA, ".nv.global.init": Window.INITIAL_DATA}
DATA_SECTIONS |= {f".nv.constant{USER_CONSTANT_BANK}": Window.USER_CONSTANTS}

# A kernel's code starts at address 0. Above all code come the handles of the module's kernels, at consecutive
# addresses, and then the functions that the driver and the device runtime supply.
KERNEL_HANDLES = 0x7F000000
GRID_SYNCHRONIZE = 0x7FFE0000
RUNTIME_FUNCTIONS = {name: 0x7FFF0000 + 0x100 * i for i, name in enumerate(SIGNATURES)}
UNDEFINED_FUNCTION = 0x7FFFFF00
_FUNCTION_ALIGNMENT = 0x1000


def function_extent(last: int) -> int:
    """Return how many bytes of address space to reserve for a function whose code ends at the offset `last`."""
    return (last // _FUNCTION_ALIGNMENT + 1) * _FUNCTION_ALIGNMENT
