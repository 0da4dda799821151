"""The text of an encoding, as a template: plain text, and fields in angle brackets that the encoding fills.

<R 16-23>            a number; `fields` has the kinds, which may end with a scale (`*4`) and a bias (`+1`)
<78-79:;.RM;.RP;?>   a choice: the value of the bits picks a template, and `?` is no instruction
<84:.U;=.U>          `=` marks a second encoding of one text, which is read but never written
<24-31=0xff:A;B>     a test: B if the bits have that value, else A. `=2^n` asks for a power of two, `=-` for a sign
<size>               a field that the table defines under that name
"""

import re
from collections.abc import Callable, Collection, Iterable

from warplens.encoding import fields
from warplens.encoding.fields import Bits, IntegerField, NumberField

POWER_OF_TWO = "2^n"
NEGATIVE = "-"
INVALID = "?"
ALIAS = "="
_MOST_REMEMBERED_BITS = 12
"""A field this narrow remembers its `texts` by its bits in a word, unless they depend on the address."""
_MARK = re.compile(r"[<>;]")


class InvalidEncoding(Exception):
    """The bits of a choice field have a value that no instruction has."""


class ChoiceField:
    """A field whose value selects one of several templates. `mask` covers its own bits and those of nested fields.

    An option is None if its value is invalid. `aliases` are the values that are decoded but never encoded.
    """

    def __init__(self, bits: Bits, options: "list[Template | None]", aliases: Collection[int] = ()) -> None:
        self.bits = bits
        self.options = options
        self.aliases = aliases
        self.mask = bits.mask | mask_of(piece for option in options if option for piece in option)
        self.texts: dict[int, str] = {}

    def position(self, word: int) -> int:
        """Return the index of the option that a word selects."""
        return self.bits.read(word)

    def render(self, word: int, address: int) -> str:
        option = self.options[self.position(word)]
        if option is None:
            raise InvalidEncoding
        return render(option, word, address)


class ConditionalField(ChoiceField):
    """A field that selects the second of two templates if its bits meet a condition, and otherwise the first.

    `value` is the one value that meets the condition, or None if several do.
    """

    def __init__(self, bits: Bits, condition: str, options: "list[Template | None]") -> None:
        super().__init__(bits, options)
        self.condition = condition
        self.value = None if condition in (POWER_OF_TWO, NEGATIVE) else int(condition, 16)

    def position(self, word: int) -> int:
        value = self.bits.read(word)
        if self.value is not None:
            return value == self.value
        return value.bit_count() == 1 if self.condition == POWER_OF_TWO else value > self.bits.ones >> 1


TemplateField = NumberField | ChoiceField
Template = tuple[str | TemplateField, ...]


def render(template: Template, word: int, address: int) -> str:
    """Fill in a template from the bits of a word."""
    text = ""
    for piece in template:
        if isinstance(piece, str):
            text += piece
        elif (known := piece.texts.get(word & piece.mask)) is not None:
            text += known
        else:
            text += (rendered := piece.render(word, address))
            if piece.mask.bit_count() <= _MOST_REMEMBERED_BITS and not _has_target(piece):
                piece.texts[word & piece.mask] = rendered
    return text


def _has_target(piece: TemplateField) -> bool:
    return any(isinstance(slot, IntegerField) and slot.is_target for slot in slots((piece,)))


def mask_of(pieces: Iterable[str | TemplateField]) -> int:
    """Return the mask of the bits that the text of these pieces depends on."""
    mask = 0
    for piece in pieces:
        if not isinstance(piece, str):
            mask |= piece.mask
    return mask


def slots(template: Template) -> list[TemplateField]:
    """Return all the fields of a template, including those nested in choices."""
    found: list[TemplateField] = []
    for piece in template:
        if not isinstance(piece, str):
            found.append(piece)
        if isinstance(piece, ChoiceField):
            found += (slot for option in piece.options if option for slot in slots(option))
    return found


class TemplateParser:
    """Parses templates. The same fields recur all over a table, so each is parsed once.

    `named` looks up the text of a field that the table defines under a name.
    """

    def __init__(self, named: Callable[[str], str]) -> None:
        self._named = named
        self._fields: dict[str, TemplateField] = {}

    def template(self, text: str) -> Template:
        if "<" not in text:
            return (text,) if text else ()
        pieces = _split(text, "<>")
        return tuple(self._field(piece) if position % 2 else piece for position, piece in enumerate(pieces) if piece)

    def _field(self, text: str) -> TemplateField:
        if text not in self._fields:
            self._fields[text] = self._parse_field(text)
        return self._fields[text]

    def _parse_field(self, text: str) -> TemplateField:
        """Parse the text between a field's angle brackets."""
        if text[0].isdigit():
            selector, _, listed = text.partition(":")
            places, _, condition = selector.partition("=")
            texts = _split(listed, ";")
            options = [None if text == INVALID else self.template(text.removeprefix(ALIAS)) for text in texts]
            aliases = {value for value, text in enumerate(texts) if text.startswith(ALIAS)}
            return (
                ConditionalField(Bits(places), condition, options)
                if condition
                else ChoiceField(Bits(places), options, aliases)
            )
        if " " not in text:
            return self._field(self._named(text))
        kind, places, *extras = text.split()
        scale = next((int(extra[1:]) for extra in extras if extra[0] == "*"), 1)
        bias = next((int(extra) for extra in extras if extra[0] != "*"), 0)
        return fields.number(kind, Bits(places), scale, bias)


def _split(text: str, marks: str) -> list[str]:
    """Split a text at the `marks` that are outside every field. A field's own angle brackets count as outside it."""
    if "<" not in text:
        return text.split(marks)
    pieces = []
    start = 0
    depth = 0
    for found in _MARK.finditer(text):
        depth -= found[0] == ">"
        if not depth and found[0] in marks:
            pieces.append(text[start : found.start()])
            start = found.end()
        depth += found[0] == "<"
    return [*pieces, text[start:]]
