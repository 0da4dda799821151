"""The attributes in a cubin's `.nv.info` sections."""

import struct
from collections import defaultdict
from enum import IntEnum

from warplens.errors import InputError
from warplens.program.module import Parameter

_SIZED = 4
_IN_REGISTER = 5
_UNBOUNDED = 0xFFFFFFFF


class Attribute(IntEnum):
    MAX_THREADS = 0x05
    PARAMETER_BANK = 0x0A
    REQUIRED_THREADS = 0x10
    FRAME_SIZE = 0x11
    STACK_SIZE = 0x12
    PARAMETER = 0x17
    COLLECTIVE_ADDRESSES = 0x28
    COLLECTIVE_MASKS = 0x29
    REGISTERS = 0x2F
    CLUSTER = 0x3D
    EXPLICIT_CLUSTER = 0x3E
    LARGE_PARAMETER = 0x45
    BARRIERS = 0x4C


class Info:
    def __init__(self, data: bytes) -> None:
        self._values: dict[int, list[bytes]] = defaultdict(list)
        self.small: dict[int, int] = {}
        """The attributes whose values, if they have any, are in their headers."""
        position = 0
        while position + 4 <= len(data):
            form, attribute, size = struct.unpack_from("<BBH", data, position)
            position += 4
            if form == _SIZED:
                self._values[attribute].append(data[position : position + size])
                position += size
            else:
                self.small[attribute] = size

    def all(self, attribute: Attribute, layout: str) -> list[tuple[int, ...]]:
        try:
            return [struct.unpack_from(layout, value) for value in self._values[attribute]]
        except struct.error:
            raise InputError(f"this cubin is damaged, in its attribute {attribute.name}") from None

    def first(self, attribute: Attribute, layout: str) -> tuple[int, ...] | None:
        return next(iter(self.all(attribute, layout)), None)

    def by_symbol(self, attribute: Attribute) -> dict[int, int]:
        return {symbol: value for symbol, value in self.all(attribute, "<II") if value != _UNBOUNDED}

    def member_masks(self) -> dict[int, str]:
        """By address, where each collective has its member mask: in a register, or else it is the whole warp."""
        addresses, masks = (
            [
                word
                for value in self._values[attribute]
                for (word,) in struct.iter_unpack("<I", value[: len(value) & ~3])
            ]
            for attribute in (Attribute.COLLECTIVE_ADDRESSES, Attribute.COLLECTIVE_MASKS)
        )
        return {
            address: "0xffffffff" if mask == _UNBOUNDED else f"R{mask & 0xFF}"
            for address, mask in zip(addresses, masks, strict=False)
            if mask == _UNBOUNDED or mask >> 24 == _IN_REGISTER
        }

    def parameters(self) -> list[Parameter]:
        found = {n: Parameter(offset, flags >> 18) for _, n, offset, flags in self.all(Attribute.PARAMETER, "<IHHI")}
        found |= {n: Parameter(offset, size) for _, n, offset, size in self.all(Attribute.LARGE_PARAMETER, "<IHHH")}
        return [found[number] for number in sorted(found)]
