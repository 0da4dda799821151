"""Record an edited function's registers, barriers and exits where the driver looks for them."""

import struct
from collections.abc import Iterator

from warplens.analysis.facts import Facts
from warplens.assembler.attributes import AttributeUpdater
from warplens.assembler.code import EncodedLine
from warplens.assembler.image import EditableCubin
from warplens.assembler.source import EditedFunction
from warplens.errors import InputError
from warplens.ir import ops
from warplens.ir.effects import Action, Control
from warplens.isa import Trait
from warplens.program.arch import MAX_BLOCK_REGISTERS
from warplens.program.operands import FILE_SIZES, Name, RegisterOperand
from warplens.readers.binary import nvinfo
from warplens.readers.binary.cubin import Cubin
from warplens.readers.binary.elf import BARRIERS_SHIFT
from warplens.readers.binary.nvinfo import Attribute, Info

_RESERVED_REGISTERS = 2
"""Compilers reserve this many registers above the highest one that a kernel names."""
_BARRIERS = 16
_REGISTER_SHIFT = 24
_BLOCK_Z = Name("SR_CTAID.Z")


class ResourceUpdater:
    """Updates the resource counts of one edited function."""

    def __init__(
        self, source: EditedFunction, words: list[EncodedLine], facts: Facts, cubin: Cubin, image: EditableCubin
    ) -> None:
        self.source = source
        self.words = words
        self.facts = facts
        self.cubin = cubin
        self.image = image
        self.text = f".text.{source.name}"
        self.semantics = {index: meaning for index, meaning in facts.semantics.items() if index < len(words)}

    def update(self, attributes: AttributeUpdater) -> Iterator[str]:
        """Update the exits, barriers and registers, and yield notes for the user."""
        if self.source.name in self.cubin.entries:
            exits = [self.words[index].line.address for index, _ in self._controls(Action.EXIT)]
            attributes.set_words(Attribute.EXITS, exits)
        if any(_BLOCK_Z in instruction.form.operands for instruction in self.facts.code.instructions):
            attributes.raise_to(Attribute.USES_BLOCK_Z, nvinfo.FLAG, 0)
        self._update_barriers(attributes)
        yield from self._update_registers(attributes.old)

    def _controls(self, action: Action) -> Iterator[tuple[int, Control]]:
        """Yield the function's effects that have this action, each with its instruction's index."""
        for index, meaning in self.semantics.items():
            yield from (
                (index, each) for each in meaning.effects if isinstance(each, Control) and each.action is action
            )

    def _update_barriers(self, attributes: AttributeUpdater) -> None:
        """Raise the barrier count to cover the edited instructions. Older cubins keep it in the section's flags."""
        edited = (
            each for index, each in self._controls(Action.BLOCK_BARRIER) if not self.words[index].line.is_unchanged
        )
        numbers = [each.scalars[0].detail if each.scalars[0].op is ops.CONSTANT else _BARRIERS - 1 for each in edited]
        header = self.image.headers[self.text]
        in_flags = header.barriers
        count = max(numbers, default=-1) + 1
        if count > in_flags and (in_flags or ".note.nv.cuinfo" not in self.image.headers):
            self.image.headers[self.text] = header._replace(flags=header.flags + (count - in_flags << BARRIERS_SHIFT))
        elif count > in_flags:
            attributes.raise_to(Attribute.BARRIERS, nvinfo.BYTE, count)

    def _highest_register(self) -> int:
        """Return the highest register that an edited instruction uses. The old count covers the other instructions."""
        highest = -1
        for index, word in enumerate(self.words):
            if not word.line.is_unchanged:
                operands = self.facts.code.instructions[index].form.operands
                named = [operand.register for operand in operands if isinstance(operand, RegisterOperand)]
                used = (
                    (*self.semantics[index].reads, *self.semantics[index].writes) if index in self.semantics else named
                )
                highest = max([highest, *(register.number for register in used if register.file == "R")])
        return highest

    def _update_registers(self, info: Info) -> Iterator[str]:
        """Raise the register count if the edits or the listing need more, and yield a note if it changes."""
        name = self.source.name
        symbol = (self.cubin.entries | self.cubin.helpers)[name]
        header = self.image.headers[self.text]
        old = self.cubin.registers(name) or 0
        if any(Trait.REALLOCATES_REGISTERS in traits for traits in self.facts.traits):
            return  # The kernel's own instructions set each warp's register count.
        needed = min(self._highest_register() + 1 + _RESERVED_REGISTERS, FILE_SIZES["R"])
        count = max(old, needed, min(self.source.registers or 0, FILE_SIZES["R"]))
        if count == old:
            return
        if name not in self.cubin.entries and not self.image.elf.is_relocatable:
            raise InputError(f"{name} needs {count} registers, but its callers were linked for {old}")
        record = nvinfo.InfoRecord(nvinfo.SIZED, Attribute.REGISTERS, 8, struct.pack("<II", symbol, old))
        raised = record._replace(data=struct.pack("<II", symbol, count))
        records = nvinfo.records(bytes(self.image[".nv.info"]))
        self.image[".nv.info"][:] = b"".join(bytes(raised if each == record else each) for each in records)
        if header.info >> _REGISTER_SHIFT:
            self.image.headers[self.text] = header._replace(info=header.info + (count - old << _REGISTER_SHIFT))
        required = info.first(Attribute.REQUIRED_THREADS, "<III") or (1, 1, 1)
        if count * required[0] * required[1] * required[2] > MAX_BLOCK_REGISTERS:
            raise InputError(f"{name} needs {count} registers, which is too many for the block that it requires")
        yield f"{name} now has {count} registers for each thread; it had {old}"
