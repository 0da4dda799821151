"""Bring a function's `.nv.info` up to date: the lists of its instructions, its jump tables and its resources."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from warplens.assembler.image import EditableCubin
from warplens.assembler.source import EditedFunction
from warplens.errors import InputError
from warplens.readers.binary import nvinfo
from warplens.readers.binary.nvinfo import Attribute, Info, InfoRecord
from warplens.readers.listing import edits


class EntryLayout(NamedTuple):
    """The layout of an attribute that lists instructions: the `words` in an entry, and which is the `address`."""

    words: int
    address: int = 0


# The attributes that list instructions, with their layouts and names as nvdisasm prints them.
_LISTS = {
    0x1D: EntryLayout(1),  # S2RCTAID_INSTR_OFFSETS
    0x25: EntryLayout(1),  # LD_CACHEMOD_INSTR_OFFSETS
    0x27: EntryLayout(1),  # ATOM_SYS_INSTR_OFFSETS
    0x2D: EntryLayout(1),  # ATOMF16_EMUL_INSTR_OFFSETS
    0x2E: EntryLayout(2),  # ATOM16_EMUL_INSTR_REG_MAP
    0x31: EntryLayout(1),  # INT_WARP_WIDE_INSTR_OFFSETS
    0x39: EntryLayout(4),  # MBARRIER_INSTR_OFFSETS
    0x40: EntryLayout(3),  # INSTR_REG_MAP
    0x44: EntryLayout(2),  # UNUSED_LOAD_BYTE_OFFSET
    0x46: EntryLayout(1),  # SYSCALL_OFFSETS
    0x47: EntryLayout(1),  # nvdisasm has no name for this one.
    Attribute.ANNOTATIONS: EntryLayout(2, address=1),
    0x57: EntryLayout(1),  # STACK_CANARY_TRAP_OFFSETS
    0x59: EntryLayout(1),  # LOCAL_CTA_ASYNC_STORE_OFFSETS
    0x65: EntryLayout(1),  # IGNOREOOB_CP_ASYNC_BULK_INSTR_OFFSETS
}
# These attributes hold no code addresses: they are parameters, images, sizes, limits and versions.
_WITHOUT_ADDRESSES = {0x2, 0x5, 0x6, 0x7, 0x8, 0x9, 0xA, 0xE, 0xF, 0x10, 0x11, 0x12, 0x13, 0x14, 0x17, 0x1E, 0x23, 0x26}
_WITHOUT_ADDRESSES |= {0x2F, 0x32, 0x36, 0x37, 0x3D, 0x3F, 0x42, 0x45, 0x49, 0x4F, 0x5E, 0x64, 0x66}
_HANDLED = {Attribute.EXITS, Attribute.BRANCH_TARGETS, Attribute.COLLECTIVE_ADDRESSES, Attribute.COLLECTIVE_MASKS}
_LONGEST_VALUE = 0xFFFF
_DATA_BANK = re.compile(r"\.nv\.constant[1-9]")


def _packed(words: list[int]) -> bytes:
    return struct.pack(f"<{len(words)}I", *words)


class AttributeUpdater:
    """Rewrites the `.nv.info` section of one function. `old` has its original attributes."""

    def __init__(self, source: EditedFunction, image: EditableCubin) -> None:
        self.source = source
        self.image = image
        self.section = f".nv.info.{source.name}"
        self.records = list(nvinfo.records(image.elf.named(self.section)))
        self.old = Info(image.elf.named(self.section))

    def update(self) -> None:
        """Update every attribute that holds code addresses.

        Refuse to move code if an unknown attribute might hold some.
        """
        known = {*_LISTS, *_WITHOUT_ADDRESSES, *_HANDLED}
        unknown = [each.attribute for each in self.records if each.form == nvinfo.SIZED and each.attribute not in known]
        if unknown and self.source.has_moved:
            raise InputError(
                f"{self.source.name} has the attribute {unknown[0]:#x}, which may hold addresses and is not known, so "
                "its instructions can be changed but not moved"
            )
        for attribute, layout in _LISTS.items():
            words = self.old.words(attribute)
            entries = [words[start : start + layout.words] for start in range(0, len(words), layout.words)]
            self.set_words(attribute, [word for entry in self._moved(entries, layout) for word in entry])
        self._update_collectives()
        self._update_branches()

    def _moved(self, entries: list[list[int]], layout: EntryLayout) -> Iterator[list[int]]:
        """Yield a list's entries at their instructions' new addresses.

        An entry that says more than an address is kept only if its instruction is unchanged.
        """
        for entry in (entry for entry in entries if len(entry) == layout.words):
            for line in self.source.copies.get(entry[layout.address], ()):
                if layout.words == 1 or layout.address or line.is_unchanged:
                    yield [*entry[: layout.address], line.address, *entry[layout.address + 1 :]]

    def _update_collectives(self) -> None:
        """Update the parallel lists of collectives and of their member masks. Older compilers write only the first."""
        addresses = self.old.words(Attribute.COLLECTIVE_ADDRESSES)
        masks = self.old.words(Attribute.COLLECTIVE_MASKS)
        kept = [(line, at) for at, address in enumerate(addresses) for line in self.source.copies.get(address, ())]
        self.set_words(Attribute.COLLECTIVE_ADDRESSES, [line.address for line, _ in kept])
        self.set_words(Attribute.COLLECTIVE_MASKS, [masks[at] for _, at in kept if at < len(masks)])

    def _update_branches(self) -> None:
        """Update the targets of indirect branches, both in their attribute and in their jump tables."""
        source = self.source
        if not (source.has_moved or source.changes_jump_tables):
            return
        words = []
        tables: dict[tuple[int, ...], list[int]] = {}
        for line in source.lines:
            if line.origin and (targets := source.branch_targets(line)):
                words += [line.address, 0, len(targets), *targets]
                if tables.setdefault(tuple(source.old_targets[line.origin.address or 0]), targets) != targets:
                    line.refuse("it shares its jump table with another branch, whose targets differ")
            elif edits.INDIRECT_BRANCH.match(line.row.text):
                line.refuse("the cubin does not say where it goes, so the code can't be moved")
        self.set_words(Attribute.BRANCH_TARGETS, words)
        self._rewrite_tables(tables)

    def _rewrite_tables(self, tables: dict[tuple[int, ...], list[int]]) -> None:
        """Replace the old targets by the new in each jump table.

        A table is in the function's own constant bank, and is found by its contents, unless relocations fill it.
        """
        elf = self.image.elf
        banks = [name for name in elf.by_name if _DATA_BANK.match(name)]
        own = [name for name in banks if name.split(".", 3)[3:] == [self.source.name]]
        for before, after in sorted(tables.items(), key=lambda item: len(item[0])):
            places = [(bank, at) for bank in own or banks for at in _occurrences(elf.named(bank), _packed([*before]))]
            if not places and not any(any(elf.relocations(bank)) for bank in own):
                raise InputError(f"can't find a jump table of {self.source.name}, so its code can't be moved")
            for bank, at in places:
                self.image[bank][at : at + 4 * len(after)] = _packed(after)

    def set_words(self, attribute: int, words: list[int]) -> None:
        """Replace an attribute's value, or remove the attribute if `words` is empty."""
        if words != self.old.words(attribute):
            if 4 * len(words) > _LONGEST_VALUE:
                raise InputError(f"{self.source.name} has too many instructions for its attribute {attribute:#x}")
            self._set(attribute, InfoRecord(nvinfo.SIZED, attribute, 4 * len(words), _packed(words)) if words else None)

    def raise_to(self, attribute: Attribute, form: int, value: int) -> None:
        """Make sure that an attribute is present and that its value is at least `value`."""
        if attribute not in self.old.small or self.old.small[attribute] < value:
            self._set(attribute, InfoRecord(form, attribute, value, b""))

    def _set(self, attribute: int, record: InfoRecord | None) -> None:
        position = next((at for at, each in enumerate(self.records) if each.attribute == attribute), len(self.records))
        self.records = [each for each in self.records if each.attribute != attribute]
        self.records[position:position] = [record] if record else []
        if self.section in self.image.headers:
            self.image[self.section][:] = b"".join(map(bytes, self.records))


def _occurrences(data: bytes, wanted: bytes) -> list[int]:
    """Return the aligned offsets at which `wanted` occurs in `data`."""
    return [at for at in range(0, len(data), 4) if data.startswith(wanted, at)]
