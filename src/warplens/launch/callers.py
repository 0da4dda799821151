"""Access the arguments and the memory of a thread that has called a function which the host supplies."""

import ctypes

from warplens.errors import FaultKind, KernelFault
from warplens.ir.effects import Space, Token
from warplens.launch import faults
from warplens.launch.completion import CALL_ARGUMENTS, RETURN_ADDRESS
from warplens.launch.launch import Launch
from warplens.launch.worker import register_words
from warplens.native.linking import callable_of
from warplens.runtime.state import Use, Warp
from warplens.runtime.units import access

_MAX_STRING = 1 << 16


class Caller:
    """One thread in a call. `words` has its argument registers, from R4 on, and `pc` is the calling instruction."""

    def __init__(self, launch: Launch, warp: Warp, lane: int) -> None:
        self.launch = launch
        self.warp = warp
        self.lane = lane
        self.pc = self._call_site()
        self.words = [int(register_words(warp, register)[lane]) for register in CALL_ARGUMENTS]

    def _call_site(self) -> int:
        """Find the calling instruction from the return address, which before Volta is on the reconvergence stack."""
        warp = self.warp
        if self.launch.kernel.arch.independent_threads:
            address = int(register_words(warp, RETURN_ADDRESS)[self.lane])
            after = self.launch.executable.flow.code.index_at.get(address, warp.pc)
        else:
            entries = (warp.paths[i] for i in reversed(range(warp.path_count)))
            after = next((entry.pc for entry in entries if entry.state == Token.RETURN), warp.pc)
        return max(after - 1, 0)

    def wide(self, position: int) -> int:
        """Return the 64-bit argument that starts at a position in `words`."""
        return self.words[position] | self.words[position + 1] << 32

    def set_result(self, result: int) -> None:
        """Put the function's result in R4 and R5."""
        for half, register in enumerate(CALL_ARGUMENTS[:2]):
            register_words(self.warp, register)[self.lane] = result >> 32 * half & 0xFFFFFFFF

    def fault(self, kind: FaultKind, cause: str) -> KernelFault:
        return faults.fault(self.launch, self.warp, self.pc, self.lane, kind, cause)

    def host(self, address: int, size: int = 1, use: Use = Use.LOAD) -> int:
        """Translate a generic address to a host address, or raise a fault.

        A thread's stack is interleaved with those of the other lanes, so it is contiguous only within a word.
        """
        full = callable_of(access.full_address)(self.warp.address, Space.GENERIC, address & 0xFFFFFFFF, address >> 32)
        host: int = callable_of(access.host_address)(self.warp.address, self.lane, Space.GENERIC, full, size, use)
        if not host:
            raise self.fault("out-of-bounds", f"it passes the address {address:#x}, which is in no buffer")
        return host

    def read(self, address: int, size: int) -> bytes:
        return bytes(ctypes.c_uint8.from_address(self.host(address + i)).value for i in range(size))

    def write(self, address: int, value: int, size: int) -> None:
        for i, byte in enumerate(value.to_bytes(size, "little")):
            ctypes.c_uint8.from_address(self.host(address + i, use=Use.STORE)).value = byte

    def string(self, address: int) -> str:
        """Read a C string, with one character for each byte, so that widths in a format count bytes as they do in C."""
        data = b""
        while len(data) < _MAX_STRING and (byte := self.read(address + len(data), 1)) != b"\0":
            data += byte
        return data.decode("latin-1")
