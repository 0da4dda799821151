"""Share memory between processes. The memory moves into a file in memory, which the others open through `/proc`."""

import os
import struct
from typing import NamedTuple, Self

from warplens.dropin.model import pages
from warplens.dropin.model.memory import Allocation, AllocationKind, MemoryManager
from warplens.dropin.status import Failure, Status, require
from warplens.launch.memory.address_space import Bytes

_LAYOUT = struct.Struct("<8s5q16x")
_MAGIC = b"warplens"


class IpcHandle(NamedTuple):
    """The contents of the 64 bytes that one process passes to another."""

    process: int
    file: int
    inode: int
    size: int
    device: int

    @classmethod
    def for_file(cls, file: int, size: int = 0, device: int = 0) -> Self:
        return cls(os.getpid(), file, os.fstat(file).st_ino, size, device)

    @classmethod
    def unpacked(cls, data: bytes) -> Self:
        magic, *fields = _LAYOUT.unpack_from(data)
        require(magic == _MAGIC)
        return cls(*fields)

    @property
    def is_own(self) -> bool:
        return self.process == os.getpid()

    def packed(self) -> bytes:
        return _LAYOUT.pack(_MAGIC, *self)

    def open(self, flags: int) -> int:
        """Return a new descriptor of the file."""
        try:
            file = os.open(f"/proc/{self.process}/fd/{self.file}", flags | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            cause = f"what process {self.process} shared can't be opened: {error.strerror}"
            raise Failure(Status.INVALID_HANDLE, cause) from None
        if os.fstat(file).st_ino != self.inode:  # The process has closed it, and has opened another.
            os.close(file)
            raise Failure(Status.INVALID_HANDLE)
        return file

    def map_into(self, memory: Bytes) -> None:
        """Map the other process's file over `memory`."""
        with open(self.open(os.O_RDWR), "r+b", buffering=0) as file:
            pages.map_file(memory, file.fileno())


def export(memory: MemoryManager, allocation: Allocation) -> IpcHandle:
    """Move an allocation into a file, and return its handle. Nothing may write to the allocation meanwhile.

    Undefined bits are no longer tracked in it, because the writes of other processes are not seen.
    """
    allocation.undefined = None
    memory.publish(allocation)
    if allocation.file is None:
        allocation.file = pages.new_file(allocation.backing.size)
        with open(allocation.file, "wb", closefd=False) as file:
            file.write(allocation.backing.data)
        pages.map_file(allocation.backing, allocation.file)
    return IpcHandle.for_file(allocation.file, allocation.size, allocation.device)


def imported(memory: MemoryManager, ipc_handle: IpcHandle, device: int, owner: object) -> Allocation:
    """Map another process's allocation into this one."""
    allocation = memory.reserve(ipc_handle.size, AllocationKind.IMPORTED, device, owner)
    try:
        ipc_handle.map_into(allocation.backing)
    except Failure:
        memory.free(allocation)
        raise
    memory.activate(allocation)
    return allocation
