"""Call CUDA's driver inside the captured program, on the program's own thread and in its context."""

import contextlib
import ctypes
import functools
import struct
from collections.abc import Iterator
from typing import NamedTuple

from warplens.capturing.remote import RemoteThread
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


class AddressRange(NamedTuple):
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


class RemoteDriver:
    """The driver's functions. Their outputs are returned through `_out`, which is memory in the program."""

    def __init__(self, remote: RemoteThread) -> None:
        self.remote = remote
        self._out = remote.allocate(_ANSWER_BYTES)

    def _status(self, name: str, *arguments: int) -> int:
        return self.remote.call(name, *arguments) & 0xFFFFFFFF

    def _require(self, name: str, *arguments: int) -> None:
        if status := self._status(name, *arguments):
            raise Error(f"{name} gave {status_name(status)}")

    def _integer(self) -> int:
        return self.remote.word(self._out) & 0xFFFFFFFF

    def _range(self) -> AddressRange:
        return AddressRange(*struct.unpack("<QQ", self.remote.read(self._out, 16)))

    def synchronize(self) -> str | None:
        """Wait for the GPU, and return the name of a kernel's fault. Faults are sticky, so the program sees it too."""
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
        """Find the module of a `CUfunction` or a `CUkernel`. Asking about a `CUkernel` loads its module."""
        if self._status("cuFuncGetModule", self._out, function):
            self._require("cuKernelGetFunction", self._out, function)
            self._require("cuFuncGetModule", self._out, self.remote.word(self._out))
        return self.remote.word(self._out)

    def variable(self, module: int, symbol: str) -> AddressRange | None:
        """Locate a module's variable. Return None for data that has no name in the source, such as a string."""
        if self._status("cuModuleGetGlobal_v2", self._out, self._out + 8, module, self.remote.string(symbol)):
            return None
        return self._range()

    def _mapping_at(self, address: int) -> AddressRange | None:
        if self._status("cuMemGetAddressRange_v2", self._out, self._out + 8, address):
            return None
        found = self._range()
        return found if found.address <= address < found.end else None

    def allocation_at(self, address: int) -> AddressRange | None:
        """Find the allocation that holds an address. Adjacent mappings in one reserved range count as one."""
        if not (found := self._mapping_at(address)):
            return None
        for place, attribute in enumerate((C.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, C.CU_POINTER_ATTRIBUTE_RANGE_SIZE)):
            if self._status("cuPointerGetAttribute", self._out + 8 * place, attribute, address):
                return found
        reserved = self._range()
        start, end = found.address, found.end
        while start > reserved.address and (before := self._mapping_at(start - 1)):
            start = before.address
        while end < reserved.end and (after := self._mapping_at(end)):
            end = after.end
        return AddressRange(start, end - start)

    @functools.cached_property
    def _staging(self) -> int:
        return self.remote.allocate(_TRANSFER_BYTES)

    def contents(self, extent: AddressRange) -> Iterator[bytearray]:
        """Copy device memory out of the program, a chunk at a time."""
        for start in range(extent.address, extent.end, _TRANSFER_BYTES):
            size = min(extent.end - start, _TRANSFER_BYTES)
            self._require("cuMemcpy", self._staging, start, size)
            yield self.remote.read(self._staging, size)
