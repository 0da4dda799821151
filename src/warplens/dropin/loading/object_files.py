"""Link an object file from LLVM into the code of a shared library. This needs no LLVM."""

from enum import IntEnum
from typing import NamedTuple

from warplens.dropin.loading.shared_object import DATA_OFFSET
from warplens.readers.binary.elf import Elf

_ALLOCATED = 2
_END_ALIGNMENT = 64


class _Type(IntEnum):
    """The relocations that LLVM uses, by their names in each processor's ELF supplement."""

    X86_64_PC32 = 2
    X86_64_PLT32 = 4
    AARCH64_PREL32 = 261
    AARCH64_ADR_PREL_PG_HI21 = 275
    AARCH64_ADD_ABS_LO12_NC = 277
    AARCH64_JUMP26 = 282
    AARCH64_CALL26 = 283
    AARCH64_LDST64_ABS_LO12_NC = 286
    AARCH64_LDST128_ABS_LO12_NC = 299


class Reference(NamedTuple):
    """A word of code at the offset `place`, which refers to the offset `target` as a relocation's `type` says."""

    place: int
    type: int
    target: int

    def moved(self, distance: int) -> "Reference":
        return Reference(self.place + distance, self.type, self.target + distance)

    def resolve(self, code: bytearray) -> None:
        """Fill in the word. The code must be loaded at a multiple of 4,096."""
        word = int.from_bytes(code[self.place : self.place + 4], "little")
        for position, width, value in self._bit_fields():
            mask = (1 << width) - 1 << position
            word = word & ~mask | value << position & mask
        code[self.place : self.place + 4] = word.to_bytes(4, "little")

    def _bit_fields(self) -> list[tuple[int, int, int]]:
        """Return the position, the width and the value of each group of bits to set."""
        pages, in_page = divmod(self.target, 4096)
        pages -= self.place // 4096
        match _Type(self.type):
            case _Type.X86_64_PC32 | _Type.X86_64_PLT32 | _Type.AARCH64_PREL32:
                return [(0, 32, self.target - self.place)]
            case _Type.AARCH64_JUMP26 | _Type.AARCH64_CALL26:
                return [(0, 26, (self.target - self.place) // 4)]
            case _Type.AARCH64_ADR_PREL_PG_HI21:
                return [(29, 2, pages), (5, 19, pages >> 2)]
            case _Type.AARCH64_ADD_ABS_LO12_NC:
                return [(10, 12, in_page)]
            case _Type.AARCH64_LDST64_ABS_LO12_NC:
                return [(10, 12, in_page // 8)]
            case _Type.AARCH64_LDST128_ABS_LO12_NC:
                return [(10, 12, in_page // 16)]


class LinkedObject(NamedTuple):
    """Code, the offset in it of each section and symbol, and its references, which are resolved."""

    code: bytes
    offsets: dict[str, int]
    references: list[Reference]


def link(object_file: bytes) -> LinkedObject:
    """Lay out an object's sections. Its only outside symbols may be `data`, the library's data, and `end_of_code`."""
    elf = Elf(object_file)
    code = bytearray()
    starts: dict[int, int] = {}
    for index, section in enumerate(elf.sections):
        if section.flags & _ALLOCATED:
            code += bytes(-len(code) % max(section.alignment, 1))
            starts[index] = len(code)
            code += elf.contents(section) + bytes(4)  # A zero word marks the end of `.eh_frame`.
    code += bytes(-len(code) % _END_ALIGNMENT)

    outside = {"data": DATA_OFFSET, "end_of_code": len(code)}
    symbols = elf.symbols()
    targets = [starts[each.section] + each.value if each.section in starts else None for each in symbols]
    references = []
    for index, start in starts.items():
        for place, type, symbol, addend in elf.relocations(elf.sections[index].name):
            target = outside[symbols[symbol].name] if (inside := targets[symbol]) is None else inside
            references.append(Reference(start + place, type, target + (addend or 0)))
            references[-1].resolve(code)
    offsets = {elf.sections[index].name: start for index, start in starts.items()}
    offsets |= {each.name: at for each, at in zip(symbols, targets, strict=True) if each.is_function and at is not None}
    return LinkedObject(bytes(code), offsets, references)
