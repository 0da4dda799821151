"""A pattern is one line of a table: some fixed bits, and a template that accounts for all the others."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from warplens.encoding import templates
from warplens.encoding.fields import Bits, Descriptor, Integer, RegisterNumber
from warplens.encoding.templates import Choice, Parser, Template

CONTROL_SHIFT = 105
SCHEDULING = (1 << 17) - 1 << CONTROL_SHIFT
"""The control word but for its reuse flags, which the text shows."""
REUSE = 15 << 122
OPCODE = 0xFFF | 1 << 91
_FIRST_SOURCE = 0xFF << 24
_FIRST_REUSE_FLAG = 122
_ZERO_REGISTER = 255
_UNSCHEDULED = (1 << 128) - 1 & ~SCHEDULING


class Source(NamedTuple):
    """A register that an instruction reads in one of the places that have a reuse flag."""

    place: int
    register: int
    is_kept: bool


@dataclass(eq=False)
class Pattern:
    """`bits` has the values of the fixed bits, and zeros elsewhere. `flags` are those of a table's line."""

    bits: int
    flags: str
    text: str
    parser: Parser

    @functools.cached_property
    def template(self) -> Template:
        return self.parser.template(self.text)

    @functools.cached_property
    def fixed(self) -> int:
        return _UNSCHEDULED & ~templates.mask_of(self.template)

    @functools.cached_property
    def target(self) -> Integer | None:
        """The field that gives a place in the code by its distance."""
        return next((each for each in self.template if isinstance(each, Integer) and each.is_target), None)

    @functools.cached_property
    def descriptor(self) -> Descriptor | None:
        return next((each for each in self.template if isinstance(each, Descriptor)), None)

    @functools.cached_property
    def _reusable(self) -> dict[int, Bits]:
        """By the bit of its reuse flag, the field of each register that can have one. The flag is printed after it.

        Some forms print none for their first source, which takes that place all the same.
        """
        found: dict[int, Bits] = {}
        first: dict[int, Bits] = {}
        latest = None
        for slot in templates.slots(self.template):
            if isinstance(slot, RegisterNumber) and slot.kind == "R":
                latest = slot.bits
                first |= {_FIRST_REUSE_FLAG: latest} if latest.mask == _FIRST_SOURCE else {}
            elif latest and isinstance(slot, Choice) and any(".reuse" in str(option) for option in slot.options):
                flag = slot.bits.mask & REUSE
                found |= {flag.bit_length() - 1: latest} if flag else {}
        return first | found if found else {}

    def sources(self, word: int) -> list[Source]:
        """Without RZ."""
        read = (Source(flag, bits.read(word), bool(word >> flag & 1)) for flag, bits in self._reusable.items())
        return [source for source in read if source.register != _ZERO_REGISTER]

    @property
    def is_compiled(self) -> bool:
        """Whether a compiler was seen to emit it. The others are known only from varying such encodings."""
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
        """None if the word is not one of this pattern's."""
        if word & self.fixed != self.bits:
            return None
        try:
            return templates.render(self.template, word, address)
        except templates.InvalidEncoding:
            return None
