"""An editable cubin. Sections can be replaced, and everything else in the file only shifts to make space."""

import struct

from warplens.errors import InputError
from warplens.readers.binary.elf import HEADER, RELOCATION_LAYOUTS, SECTION_HEADER, Elf, Relocation

_SEGMENT = struct.Struct("<IIQQQQQQ")
_LARGEST_ALIGNMENT = 1 << 16


class EditableCubin:
    """A cubin with pending changes to its sections and their `headers`. `bytes(image)` builds the new file."""

    def __init__(self, elf: Elf) -> None:
        self.elf = elf
        self.headers = dict(elf.by_name)
        self._contents: dict[str, bytearray] = {}

    def __getitem__(self, section: str) -> bytearray:
        """Return a section's bytes, which the caller may change in place."""
        if section not in self._contents:
            self._contents[section] = bytearray(self.elf.named(section))
        return self._contents[section]

    def relocations(self, section: str) -> list[Relocation]:
        tables = ((self[prefix + section], struct.Struct(layout)) for prefix, layout in RELOCATION_LAYOUTS.items())
        return [Relocation(*entry) for data, layout in tables for entry in layout.iter_unpack(data)]

    def set_relocations(self, section: str, relocations: list[Relocation]) -> None:
        plain, with_addends = RELOCATION_LAYOUTS.items()
        for (prefix, layout), has_addend in ((plain, False), (with_addends, True)):
            entries = (each[: 3 + has_addend] for each in relocations if (each.addend is not None) == has_addend)
            self[prefix + section][:] = b"".join(struct.pack(layout, *entry) for entry in entries)

    def __bytes__(self) -> bytes:
        changed = [self.elf.by_name[name] for name, data in self._contents.items() if data != self.elf.named(name)]
        alignment = max(8, *(section.alignment for section in self.elf.sections))
        if alignment > _LARGEST_ALIGNMENT:
            raise InputError("this cubin is damaged, in the alignment of a section")
        file = bytearray(self.elf.data)
        growth: dict[int, int] = {}
        for section in sorted(changed, key=lambda section: -section.offset):
            data = self._contents[section.name]
            end = section.offset + section.size
            # Whatever follows keeps its alignment.
            growth[end] = -((section.size - len(data)) // alignment) * alignment
            file[section.offset : end] = data.ljust(section.size + growth[end], b"\0")
            self.headers[section.name] = self.headers[section.name]._replace(size=len(data))

        def moved(offset: int) -> int:
            """Map an offset in the old file to its offset in the new one."""
            return offset + sum(amount for end, amount in growth.items() if end <= offset)

        old = self.elf.header
        header = old._replace(section_table=moved(old.section_table), segment_table=moved(old.segment_table))
        HEADER.pack_into(file, 0, *header)
        for number, section in enumerate(self.elf.sections):
            current = self.headers[section.name] if self.elf.by_name[section.name] is section else section
            place = header.section_table + number * SECTION_HEADER.size
            SECTION_HEADER.pack_into(file, place, *current._replace(offset=moved(section.offset))[1:])
        for place in range(header.segment_table, header.segment_table + old.segments * _SEGMENT.size, _SEGMENT.size):
            type, flags, offset, virtual, physical, stored, in_memory, align = _SEGMENT.unpack_from(file, place)
            extra = moved(offset + stored) - moved(offset) - stored
            fields = (type, flags, moved(offset), virtual, physical, stored + extra, in_memory + extra, align)
            _SEGMENT.pack_into(file, place, *fields)
        return bytes(file)
