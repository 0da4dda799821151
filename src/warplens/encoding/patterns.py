"""A pattern is one line of a table: some fixed bits, and a template that accounts for all the others."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from warplens.encoding import templates
from warplens.encoding.fields import Bits, IntegerField, MemoryDescriptorField, RegisterField
from warplens.encoding.templates import ChoiceField, Template, TemplateParser

CONTROL_SHIFT = 105
SCHEDULING = (1 << 17) - 1 << CONTROL_SHIFT
"""The bits of the control word, except for the reuse flags, which the text shows."""
REUSE = 15 << 122
OPCODE = 0xFFF | 1 << 91
_FIRST_SOURCE = 0xFF << 24
_FIRST_REUSE_FLAG = 122
_ZERO_REGISTER = 255
_UNSCHEDULED = (1 << 128) - 1 & ~SCHEDULING


class ReusableSource(NamedTuple):
    """A source register in an operand position that has a reuse flag.

    `place` is the flag's bit position, and `is_kept` says whether the flag is set.
    """

    place: int
    register: int
    is_kept: bool


@dataclass(eq=False)
class Pattern:
    """One encoding of an instruction. `bits` has the values of the fixed bits, and zeros elsewhere.

    `flags` are the letters on the table's line, which the properties below interpret. `text` is the unparsed template.
    """

    bits: int
    flags: str
    text: str
    parser: TemplateParser

    @functools.cached_property
    def template(self) -> Template:
        return self.parser.template(self.text)

    @functools.cached_property
    def fixed(self) -> int:
        """The mask of the bits that belong neither to a field nor to the scheduling."""
        return _UNSCHEDULED & ~templates.mask_of(self.template)

    @functools.cached_property
    def target(self) -> IntegerField | None:
        """The field that holds a relative code address, if there is one."""
        return next((each for each in self.template if isinstance(each, IntegerField) and each.is_target), None)

    @functools.cached_property
    def descriptor(self) -> MemoryDescriptorField | None:
        """The field that holds a memory descriptor which the text omits, if there is one."""
        return next((each for each in self.template if isinstance(each, MemoryDescriptorField)), None)

    @functools.cached_property
    def _reusable(self) -> dict[int, Bits]:
        """Map the bit position of each reuse flag to the field of its register. A flag is printed after its register.

        Some forms print no flag for their first source, but that source still occupies the first reuse position.
        """
        found: dict[int, Bits] = {}
        first: dict[int, Bits] = {}
        latest = None
        for slot in templates.slots(self.template):
            if isinstance(slot, RegisterField) and slot.kind == "R":
                latest = slot.bits
                first |= {_FIRST_REUSE_FLAG: latest} if latest.mask == _FIRST_SOURCE else {}
            elif latest and isinstance(slot, ChoiceField) and any(".reuse" in str(option) for option in slot.options):
                flag = slot.bits.mask & REUSE
                found |= {flag.bit_length() - 1: latest} if flag else {}
        return first | found if found else {}

    def sources(self, word: int) -> list[ReusableSource]:
        """Return the registers that a word reads in reusable positions, except for RZ."""
        read = (ReusableSource(flag, bits.read(word), bool(word >> flag & 1)) for flag, bits in self._reusable.items())
        return [source for source in read if source.register != _ZERO_REGISTER]

    @property
    def is_compiled(self) -> bool:
        """Whether a compiler was seen to emit this pattern. The others were found by varying compiled encodings."""
        return "c" in self.flags

    @property
    def takes_write_scoreboard(self) -> bool:
        return "w" in self.flags

    @property
    def takes_read_scoreboard(self) -> bool:
        return "r" in self.flags

    @property
    def takes_waits(self) -> bool:
        return "n" not in self.flags

    def render(self, word: int, address: int) -> str | None:
        """Return the text of a word, or None if the word does not match this pattern."""
        if word & self.fixed != self.bits:
            return None
        try:
            return templates.render(self.template, word, address)
        except templates.InvalidEncoding:
            return None
