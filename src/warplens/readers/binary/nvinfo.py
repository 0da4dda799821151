"""The attributes in a cubin's `.nv.info` sections."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from warplens.errors import InputError
from warplens.program.module import Parameter

FLAG = 1
BYTE = 2
SIZED = 4
_HEAD = struct.Struct("<BBH")
_IN_REGISTER = 5
_SPILL = 1
_UNBOUNDED = 0xFFFFFFFF


class Attribute(IntEnum):
    USES_BLOCK_Z = 0x04
    MAX_THREADS = 0x05
    PARAMETER_BANK = 0x0A
    EXTERNAL_FUNCTIONS = 0x0F
    REQUIRED_THREADS = 0x10
    FRAME_SIZE = 0x11
    STACK_SIZE = 0x12
    PARAMETER = 0x17
    PARAMETER_BYTES = 0x19
    MOST_REGISTERS = 0x1B
    EXITS = 0x1C
    COLLECTIVE_ADDRESSES = 0x28
    COLLECTIVE_MASKS = 0x29
    REGISTERS = 0x2F
    BRANCH_TARGETS = 0x34
    CLUSTER = 0x3D
    EXPLICIT_CLUSTER = 0x3E
    MAX_CLUSTER_RANK = 0x3F
    USED_BYTES = 0x44
    LARGE_PARAMETER = 0x45
    BARRIERS = 0x4C
    ANNOTATIONS = 0x55
    BLOCKS_ARE_CLUSTERS = 0x5B


class InfoRecord(NamedTuple):
    """One attribute of a section. `number` is its value, or in the form `SIZED` the length of its `data`."""

    form: int
    attribute: int
    number: int
    data: bytes

    def __bytes__(self) -> bytes:
        return _HEAD.pack(*self[:3]) + self.data


def records(data: bytes) -> Iterator[InfoRecord]:
    position = 0
    while position + _HEAD.size <= len(data):
        form, attribute, number = _HEAD.unpack_from(data, position)
        start = position + _HEAD.size
        position = start + number * (form == SIZED)
        yield InfoRecord(form, attribute, number, data[start:position])


class Info:
    """The attributes of one section, by their numbers."""

    def __init__(self, data: bytes) -> None:
        self._values: dict[int, list[bytes]] = defaultdict(list)
        self.small: dict[int, int] = {}
        """The attributes that have no data after their headers, with the numbers in those headers."""
        for record in records(data):
            if record.form == SIZED:
                self._values[record.attribute].append(record.data)
            else:
                self.small[record.attribute] = record.number

    def all(self, attribute: Attribute, layout: str) -> list[tuple[int, ...]]:
        """Unpack each value of an attribute with a `struct` layout."""
        try:
            return [struct.unpack_from(layout, value) for value in self._values[attribute]]
        except struct.error:
            raise InputError(f"this cubin is damaged, in its attribute {attribute.name}") from None

    def first(self, attribute: Attribute, layout: str) -> tuple[int, ...] | None:
        return next(iter(self.all(attribute, layout)), None)

    def by_symbol(self, attribute: Attribute) -> dict[int, int]:
        """Return an attribute's value for each symbol that has a bounded one, by the symbol's index."""
        return {symbol: value for symbol, value in self.all(attribute, "<II") if value != _UNBOUNDED}

    def words(self, attribute: int) -> list[int]:
        """Return the 32-bit words of all of an attribute's values, as one list."""
        values = self._values[attribute]
        return [word for value in values for (word,) in struct.iter_unpack("<I", value[: len(value) & ~3])]

    def spills(self) -> list[int]:
        """Return the addresses of the instructions that spill or refill registers."""
        words = self.words(Attribute.ANNOTATIONS)
        return [address for kind, address in zip(words[::2], words[1::2], strict=False) if kind == _SPILL]

    def branch_targets(self) -> dict[int, list[int]]:
        """Return the possible targets of each indirect branch, by the branch's address."""
        words = self.words(Attribute.BRANCH_TARGETS)
        found = {}
        position = 0
        while position + 3 <= len(words):
            address, _, count = words[position : position + 3]
            position += 3 + count
            found[address] = words[position - count : position]
        return found

    def used_bytes(self) -> dict[int, int]:
        """Return a mask of the bytes that are used, for each load that the compiler has widened, by its address."""
        words = self.words(Attribute.USED_BYTES)
        return dict(zip(words[::2], words[1::2], strict=False))

    def member_masks(self) -> dict[int, str]:
        """Return the member mask of each collective, by its address: a register's name, or the whole warp's mask."""
        addresses = self.words(Attribute.COLLECTIVE_ADDRESSES)
        masks = self.words(Attribute.COLLECTIVE_MASKS)
        return {
            address: "0xffffffff" if mask == _UNBOUNDED else f"R{mask & 0xFF}"
            for address, mask in zip(addresses, masks, strict=False)
            if mask == _UNBOUNDED or mask >> 24 == _IN_REGISTER
        }

    def parameters(self) -> list[Parameter]:
        found = {n: Parameter(offset, flags >> 18) for _, n, offset, flags in self.all(Attribute.PARAMETER, "<IHHI")}
        found |= {n: Parameter(offset, size) for _, n, offset, size in self.all(Attribute.LARGE_PARAMETER, "<IHHH")}
        return [found[number] for number in sorted(found)]
