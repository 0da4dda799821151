"""Decode instruction words into text. A word with any bit that the table does not account for is not decoded."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from warplens import collector
from warplens.encoding.fields import INSTRUCTION_BYTES
from warplens.encoding.patterns import CONTROL_SHIFT, REUSE, SCHEDULING, Pattern
from warplens.encoding.table import EncodingTable
from warplens.program.instruction import ControlWord

LONGEST_STALL_WITHOUT_YIELD = 11
_MOST_REMEMBERED = 1 << 15


class Undecoded(Exception):
    """The tables do not account for something in a cubin. The message says what."""


class Decoded(NamedTuple):
    """An instruction word, its text, and the pattern that matched it."""

    word: int
    text: str
    pattern: Pattern


def words_of(code: bytes) -> list[int]:
    """Split machine code into its 128-bit instruction words."""
    if len(code) % INSTRUCTION_BYTES:
        raise Undecoded("the code ends inside an instruction")
    return [low | high << 64 for low, high in struct.iter_unpack("<QQ", code)]


def decode(word: int, address: int, table: EncodingTable) -> Decoded | None:
    """Decode one word, ignoring its scheduling bits. Return None if no pattern matches."""
    for pattern in table.with_opcode(word & 0xFFF):
        if text := pattern.render(word, address):
            return Decoded(word, text, pattern)
    return None


def control_fault(control: ControlWord, instruction: Decoded) -> str | None:
    """Return the reason why `control` is illegal for an instruction, or None if it is legal."""
    word, text, pattern = instruction
    if control.is_damaged:
        return "there is no scoreboard 6"
    if not control.yields and not 1 <= control.stall <= LONGEST_STALL_WITHOUT_YIELD:
        return f"a stall of {control.stall} needs the yield flag"
    if control.yields and ".reuse" in text or control.drains and word & REUSE:
        return "`.reuse` can't be combined with the yield flag"
    if control.write_scoreboard is not None and not pattern.takes_write_scoreboard:
        return "it can't have a write scoreboard"
    if control.read_scoreboard is not None and not pattern.takes_read_scoreboard:
        return "it can't have a read scoreboard"
    if control.wait_mask and not pattern.takes_waits:
        return "it can't have a wait mask"
    return None


def disassemble(code: bytes, table: EncodingTable) -> Iterator[Decoded]:
    """Decode the instructions of a function that starts at address 0, and check their control words."""
    texts = table.decoded
    if len(texts) > _MOST_REMEMBERED:
        texts.clear()
    legal: set[tuple[Pattern, int]] = set()
    for index, word in enumerate(words_of(code)):
        address = index * INSTRUCTION_BYTES
        unscheduled = word & ~SCHEDULING
        if (known := texts.get(unscheduled)) is None:
            if (decoded := decode(word, address, table)) is None:
                raise Undecoded(f"the encoding {word:#034x} at {address:#x} is not in the tables")
            known = decoded.text, decoded.pattern
            if decoded.pattern.target is None:
                texts[unscheduled] = known
                collector.exempt((known,))
        text, pattern = known
        if (scheduled := (pattern, word >> CONTROL_SHIFT)) not in legal:
            if fault := control_fault(ControlWord.decode(word >> CONTROL_SHIFT), Decoded(word, text, pattern)):
                raise Undecoded(f"`{text}` at {address:#x} is illegal: {fault}")
            legal.add(scheduled)
        yield Decoded(word, text, pattern)
