"""Print relocations in code as nvdisasm does."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from warplens.encoding.decoder import Decoded, Undecoded
from warplens.encoding.fields import Bits

_MARK = 0x5EED50
"""A recognisable value, which is put in a field to find where the text prints that field."""
_CONSTANT = re.compile(r"c\[0x\w+\]\[(?:U?RZ|0x0|(U?R\d+))\]")


@dataclass(frozen=True)
class FieldRelocation:
    """Prints a relocation that fills a field. `prefix` says which part of the address the field takes."""

    bits: Bits
    prefix: str

    def __call__(self, decoded: Decoded, expression: str) -> str | None:
        marked = decoded.pattern.render(decoded.word | self.bits.placed(_MARK), 0)
        if self.bits.read(decoded.word) or not marked or marked.count(hex(_MARK)) != 1:
            return None
        return marked.replace(hex(_MARK), f"{self.prefix}({expression})")


def _call(decoded: Decoded, expression: str) -> str | None:
    """Print the relocated target of a call. After a register, an offset of zero is not printed."""
    call = decoded.text.removesuffix(" 0x0")
    return None if "0x" in call else f"{call} `({expression})"


def _constant(decoded: Decoded, expression: str) -> str | None:
    """Print a relocated constant operand. The symbol gives the bank as well as the offset."""
    found = _CONSTANT.search(decoded.text)
    index = f"{found[1]}+" if found and found[1] else ""
    return found and f"{decoded.text[: found.start()]}c[{index}`({expression})]{decoded.text[found.end() :]}"


def _unprinted(decoded: Decoded, expression: str) -> str:
    """Leave the text as it is. These relocations only let a linker turn a `YIELD` into a `NOP`."""
    return decoded.text


_IMMEDIATE = Bits("32-63")
_WRITERS: dict[int, Callable[[Decoded, str], str | None]] = {
    0x37: FieldRelocation(_IMMEDIATE, "`"),
    0x38: FieldRelocation(_IMMEDIATE, "32@lo"),
    0x39: FieldRelocation(_IMMEDIATE, "32@hi"),
    0x3A: _call,
    0x3E: FieldRelocation(_IMMEDIATE, "32@lo"),
    0x3F: FieldRelocation(_IMMEDIATE, "32@hi"),
    0x40: _constant,
    0x42: _constant,
    0x44: _unprinted,
    0x45: _unprinted,
    0x4A: FieldRelocation(Bits("40-63"), "`"),
    0x4B: _call,
    0x72: _call,
    0x73: _constant,
}
KERNEL_HANDLES = (0x3E, 0x3F)


def relocated(decoded: Decoded, type: int, expression: str) -> str:
    """Return an instruction's text with a symbolic `expression` in the operand that a relocation fills."""
    text = _WRITERS[type](decoded, expression) if type in _WRITERS else None
    if text is None:
        raise Undecoded(f"`{decoded.text}` has a relocation of type {type:#x}, which is not known for it")
    return text
