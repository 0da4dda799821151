"""Memory that processes share. It moves into a file in memory, which the others open through `/proc`."""

import os
import struct
from typing import NamedTuple, Self

from warplens.dropin.model import pages
from warplens.dropin.model.memory import Allocation, Kind, Memory
from warplens.dropin.model.status import Failure, Status, require
from warplens.launch.memory.address_space import Bytes

_TICKET = struct.Struct("<8s5q16x")
_MARK = b"warplens"


class Ticket(NamedTuple):
    """The 64 bytes that one process passes to another."""

    process: int
    file: int
    inode: int
    size: int
    device: int

    @classmethod
    def for_file(cls, file: int, size: int, device: int) -> Self:
        return cls(os.getpid(), file, os.fstat(file).st_ino, size, device)

    @classmethod
    def unpacked(cls, data: bytes) -> Self:
        mark, *fields = _TICKET.unpack(data)
        require(mark == _MARK)
        return cls(*fields)

    @property
    def is_own(self) -> bool:
        return self.process == os.getpid()

    def packed(self) -> bytes:
        return _TICKET.pack(_MARK, *self)

    def show_in(self, memory: Bytes) -> None:
        try:
            with open(f"/proc/{self.process}/fd/{self.file}", "r+b", buffering=0) as file:
                require(os.fstat(file.fileno()).st_ino == self.inode, Status.INVALID_HANDLE)
                pages.show_file(memory, file.fileno())
        except OSError as error:
            cause = f"what process {self.process} shared can't be opened: {error.strerror}"
            raise Failure(Status.INVALID_HANDLE, cause) from None


def export(memory: Memory, allocation: Allocation) -> Ticket:
    """Nothing may write to the allocation while it moves. What other processes write there is not followed."""
    allocation.contents = None
    memory.publish(allocation)
    if allocation.file is None:
        allocation.file = pages.new_file(allocation.room.size)
        with open(allocation.file, "wb", closefd=False) as file:
            file.write(allocation.room.data)
        pages.show_file(allocation.room, allocation.file)
    return Ticket.for_file(allocation.file, allocation.size, allocation.device)


def imported(memory: Memory, ticket: Ticket, device: int, owner: object) -> Allocation:
    allocation = memory.reserve(ticket.size, Kind.IMPORTED, device, owner)
    try:
        ticket.show_in(allocation.room)
    except Failure:
        memory.free(allocation)
        raise
    memory.bring_to_life(allocation)
    return allocation
