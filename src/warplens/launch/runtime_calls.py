"""Implement the functions that a driver supplies to device code: `printf`, `assert`, `malloc` and `free`."""

from collections.abc import Callable

from warplens.errors import KernelFault
from warplens.launch import device_runtime
from warplens.launch.callers import Caller
from warplens.launch.launch import Launch
from warplens.launch.printing import format_text
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Warp


def call(launch: Launch, warp: Warp, pc: int, lanes: int, write: Callable[[str], object]) -> None:
    """Run the function whose stub is at `pc`, for each of `lanes`. `write` receives what is printed.

    The arguments are in R4 and the registers after it, and the result goes to R4 and R5.
    """
    name = launch.executable.instructions[pc].text
    for lane in (lane for lane in range(WARP_SIZE) if lanes >> lane & 1):
        thread = Caller(launch, warp, lane)
        if name == "vprintf":
            thread.set_result(_print(thread, write))
        elif name == "__assertfail":
            raise _failed_assertion(thread)
        elif name == "malloc":
            thread.set_result(device_runtime.allocate(thread, thread.wide(0)))
        elif name == "free":
            thread.set_result(device_runtime.free(thread))
        elif name == "cudaGraphSetConditional":  # A condition's handle is its address.
            thread.write(thread.wide(0), thread.words[2], 4)
        else:
            thread.set_result(device_runtime.call(name, thread))


def _print(thread: Caller, write: Callable[[str], object]) -> int:
    """Implement `vprintf`, which returns the number of arguments used."""
    if not thread.wide(0):
        return -1

    def read(offset: int, size: int) -> bytes:
        return thread.read(thread.wide(2) + offset, size)

    text, count = format_text(thread.string(thread.wide(0)), read, thread.string)
    write(_as_text(text))
    return count


def _failed_assertion(thread: Caller) -> KernelFault:
    condition, file, function = (_as_text(thread.string(thread.wide(position))) for position in (0, 2, 6))
    return thread.fault("assert", f"{file}:{thread.words[4]}: {function}: assertion `{condition}` failed")


def _as_text(bytewise: str) -> str:
    """Decode a string that has one character for each byte as UTF-8.

    Bytes that are not UTF-8 become lone surrogates, from which they can be recovered.
    """
    return bytewise.encode("latin-1").decode(errors="surrogateescape")
