"""What we ask of CUDA's driver, in the program's own thread and context."""

import contextlib
import ctypes
import functools
import struct
from collections.abc import Iterator
from typing import NamedTuple

from warplens.capturing.remote import Remote
from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.errors import Error

FUNCTIONS = (
    *("cuCtxSynchronize", "cuCtxGetDevice", "cuCtxGetLimit", "cuDeviceGetName", "cuStreamIsCapturing"),
    *("cuFuncGetModule", "cuKernelGetFunction", "cuModuleGetGlobal_v2", "cuMemGetAddressRange_v2"),
    *("cuPointerGetAttribute", "cuMemcpy"),
)
_TRANSFER_BYTES = 16 << 20
_ANSWER_BYTES = 256


class Extent(NamedTuple):
    address: int
    size: int

    @property
    def end(self) -> int:
        return self.address + self.size


def has_gpu() -> bool:
    count = ctypes.c_int()
    with contextlib.suppress(OSError):
        driver = ctypes.CDLL(abi.DRIVER)
        return not driver.cuInit(0) and not driver.cuDeviceGetCount(ctypes.byref(count)) and count.value > 0
    return False


def status_name(status: int) -> str:
    return abi.names("CUDA_ERROR_").get(status, f"error {status}")


class Driver:
    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self._out = remote.allocate(_ANSWER_BYTES)

    def _status(self, name: str, *arguments: int) -> int:
        return self.remote.call(name, *arguments) & 0xFFFFFFFF

    def _require(self, name: str, *arguments: int) -> None:
        if status := self._status(name, *arguments):
            raise Error(f"{name} gave {status_name(status)}")

    def _integer(self) -> int:
        return self.remote.word(self._out) & 0xFFFFFFFF

    def _extent(self) -> Extent:
        return Extent(*struct.unpack("<QQ", self.remote.read(self._out, 16)))

    def synchronize(self) -> str | None:
        """The fault, if a kernel had one. The program's next call gets it too, since a fault stays."""
        status = self._status("cuCtxSynchronize")
        return status_name(status) if status else None

    def device_name(self) -> str:
        self._require("cuCtxGetDevice", self._out)
        self._require("cuDeviceGetName", self._out, _ANSWER_BYTES, self._integer())
        return self.remote.text(self._out)

    def stack_size(self) -> int:
        self._require("cuCtxGetLimit", self._out, C.CU_LIMIT_STACK_SIZE)
        return self.remote.word(self._out)

    def is_capturing(self, stream: int) -> bool:
        return bool(self._status("cuStreamIsCapturing", stream, self._out) or self._integer())

    def module_of(self, function: int) -> int:
        """A launch may name a library's kernel in place of a function. Asking for that loads its module."""
        if self._status("cuFuncGetModule", self._out, function):
            self._require("cuKernelGetFunction", self._out, function)
            self._require("cuFuncGetModule", self._out, self.remote.word(self._out))
        return self.remote.word(self._out)

    def variable(self, module: int, symbol: str) -> Extent | None:
        """What has no name in the source, such as a string, is not found."""
        if self._status("cuModuleGetGlobal_v2", self._out, self._out + 8, module, self.remote.string(symbol)):
            return None
        return self._extent()

    def _mapping_at(self, address: int) -> Extent | None:
        if self._status("cuMemGetAddressRange_v2", self._out, self._out + 8, address):
            return None
        found = self._extent()
        return found if found.address <= address < found.end else None

    def allocation_at(self, address: int) -> Extent | None:
        """Where a program maps memory itself, that is all the mappings that lie together in one reservation."""
        if not (found := self._mapping_at(address)):
            return None
        for place, attribute in enumerate((C.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, C.CU_POINTER_ATTRIBUTE_RANGE_SIZE)):
            if self._status("cuPointerGetAttribute", self._out + 8 * place, attribute, address):
                return found
        reserved = self._extent()
        start, end = found.address, found.end
        while start > reserved.address and (before := self._mapping_at(start - 1)):
            start = before.address
        while end < reserved.end and (after := self._mapping_at(end)):
            end = after.end
        return Extent(start, end - start)

    @functools.cached_property
    def _room(self) -> int:
        return self.remote.allocate(_TRANSFER_BYTES)

    def contents(self, extent: Extent) -> Iterator[bytearray]:
        for start in range(extent.address, extent.end, _TRANSFER_BYTES):
            size = min(extent.end - start, _TRANSFER_BYTES)
            self._require("cuMemcpy", self._room, start, size)
            yield self.remote.read(self._room, size)
