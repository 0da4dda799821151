"""The functions that a driver gives to device code: `printf`, `assert`, `malloc` and `free`."""

import ctypes
from collections.abc import Callable

from warplens.errors import KernelFault
from warplens.ir.effects import Space, Token
from warplens.launch import faults
from warplens.launch.completion import CALL_ARGUMENTS, RETURN_ADDRESS
from warplens.launch.launch import Launch
from warplens.launch.printing import format_text
from warplens.launch.worker import register_words
from warplens.native.linking import callable_of
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Warp
from warplens.runtime.units import access

_MAX_STRING = 1 << 16


def call(launch: Launch, warp: Warp, pc: int, lanes: int, write: Callable[[str], object]) -> None:
    """Arguments are in R4 and the registers after it, and the result goes to R4 and R5."""
    name = launch.executable.instructions[pc].text
    registers = [register_words(warp, register) for register in CALL_ARGUMENTS]
    for lane in (lane for lane in range(WARP_SIZE) if lanes >> lane & 1):
        thread = _Caller(launch, warp, lane, _call_site(launch, warp, lane), [int(r[lane]) for r in registers])
        if name == "vprintf":
            result = thread.print(write)
        elif name == "__assertfail":
            raise thread.failed_assertion()
        else:
            result = thread.allocate() if name == "malloc" else thread.free()
        registers[0][lane] = result & 0xFFFFFFFF
        registers[1][lane] = result >> 32 & 0xFFFFFFFF


def _call_site(launch: Launch, warp: Warp, lane: int) -> int:
    if launch.kernel.arch.independent_threads:
        after = launch.executable.flow.code.index_at.get(int(register_words(warp, RETURN_ADDRESS)[lane]), warp.pc)
    else:
        entries = (warp.paths[i] for i in reversed(range(warp.path_count)))
        after = next((entry.pc for entry in entries if entry.state == Token.RETURN), warp.pc)
    return max(after - 1, 0)


class _Caller:
    def __init__(self, launch: Launch, warp: Warp, lane: int, pc: int, words: list[int]) -> None:
        self.launch = launch
        self.warp = warp
        self.lane = lane
        self.pc = pc
        self.words = words

    def wide(self, position: int) -> int:
        return self.words[position] | self.words[position + 1] << 32

    def fault(self, kind: str, cause: str) -> KernelFault:
        return faults.fault(self.launch, self.warp, self.pc, self.lane, kind, cause)

    def byte(self, address: int) -> int:
        full = callable_of(access.full_address)(self.warp.address, Space.GENERIC, address & 0xFFFFFFFF, address >> 32)
        host = callable_of(access.host_address)(self.warp.address, self.lane, Space.GENERIC, full, 1)
        if not host:
            raise self.fault("out-of-bounds", f"it passes the address {address:#x}, which is in no buffer")
        return ctypes.c_uint8.from_address(host).value

    def string(self, address: int) -> str:
        """A character for each byte, so that widths count bytes as they do in C."""
        data = bytearray()
        while len(data) < _MAX_STRING and (byte := self.byte(address + len(data))):
            data.append(byte)
        return data.decode("latin-1")

    def print(self, write: Callable[[str], object]) -> int:
        if not self.wide(0):
            return -1

        def read(offset: int, size: int) -> bytes:
            return bytes(self.byte(self.wide(2) + offset + i) for i in range(size))

        text, count = format_text(self.string(self.wide(0)), read, self.string)
        write(_as_text(text))
        return count

    def failed_assertion(self) -> KernelFault:
        condition, file, function = (_as_text(self.string(self.wide(position))) for position in (0, 2, 6))
        return self.fault("assert", f"{file}:{self.words[4]}: {function}: assertion `{condition}` failed")

    def allocate(self) -> int:
        assert self.launch.heap
        return self.launch.heap.allocate(self.wide(0))

    def free(self) -> int:
        assert self.launch.heap
        if self.wide(0) and not self.launch.heap.free(self.wide(0)):
            raise self.fault("bad-free", f"it frees {self.wide(0):#x}, which malloc did not return or is already free")
        return 0


def _as_text(bytewise: str) -> str:
    """Bytes that are not UTF-8 become lone surrogates, from which they can be had again."""
    return bytewise.encode("latin-1").decode(errors="surrogateescape")
