"""Encode an instruction's text, by matching it against the templates that the decoder prints from."""

import functools
import re
from typing import NamedTuple

from warplens.encoding.fields import MemoryDescriptorField, NumberField
from warplens.encoding.patterns import OPCODE, Pattern
from warplens.encoding.table import EncodingTable
from warplens.encoding.templates import ChoiceField, ConditionalField, Template

_MNEMONIC = re.compile(r"(?:@\S+ )?(\w*)")
_BRACKETS = re.compile(r"\[[^][]*\]|\{.*\}")


class Encoded(NamedTuple):
    """An instruction word without scheduling bits. If the text leaves out a memory descriptor, the word has UR0."""

    word: int
    pattern: Pattern


class PartialMatch(NamedTuple):
    """A template matched against a text as far as `position`.

    `settled` masks the bits that the text has determined so far, and `word` has their values. `out_of_range` is a
    message about a number that did not fit its field, if there was one.
    """

    position: int = 0
    word: int = 0
    settled: int = 0
    out_of_range: str = ""

    def with_bits(self, mask: int, bits: int, position: int) -> "list[PartialMatch]":
        """Extend the match with values for some more bits.

        The result is empty if an earlier part of the text has given any of those bits another value.
        """
        if (self.word ^ bits) & self.settled & mask:
            return []
        return [PartialMatch(position, self.word | bits, self.settled | mask, self.out_of_range)]


class Matcher:
    """Matches templates against one instruction's text. `furthest` is the longest prefix that any has matched."""

    def __init__(self, text: str, address: int) -> None:
        self.text = text
        self.address = address
        self.furthest = 0

    def whole(self, pattern: Pattern) -> list[PartialMatch]:
        """Return every way in which a pattern matches the whole text."""
        return [match for match in self._sequence(pattern.template, PartialMatch()) if match.position == len(self.text)]

    def _sequence(self, template: Template, start: PartialMatch) -> list[PartialMatch]:
        """Return every way to continue `start` through all the pieces of a template."""
        matches = [start]
        for piece in template:
            matches = [after for before in matches for after in self._piece(piece, before)]
            if not matches:
                break
            self.furthest = max(self.furthest, matches[0].position, matches[-1].position)
        return matches

    def _piece(self, piece: str | NumberField | ChoiceField, match: PartialMatch) -> list[PartialMatch]:
        if isinstance(piece, str):
            is_next = self.text.startswith(piece, match.position)
            return [PartialMatch(match.position + len(piece), *match[1:])] if is_next else []
        if isinstance(piece, ConditionalField):
            return self._test(piece, match)
        if isinstance(piece, ChoiceField):
            return self._choice(piece, match)
        return [match] if isinstance(piece, MemoryDescriptorField) else self._number(piece, match)

    def _number(self, field: NumberField, match: PartialMatch) -> list[PartialMatch]:
        """Match a number in the text, and set its field's bits."""
        found = field.syntax.match(self.text, match.position)
        if not found:
            return []
        if match.settled & field.mask == field.mask and field.render(match.word, self.address) == found[0]:
            return [match._replace(position=found.end())]  # One field may be printed twice.
        value = field.value(found[0], self.address)
        if value is None:
            return [match._replace(position=found.end(), out_of_range=f"{found[0]} is outside {field.limits()}")]
        return match.with_bits(field.mask, field.bits.placed(value), found.end())

    def _choice(self, choice: ChoiceField, match: PartialMatch) -> list[PartialMatch]:
        """Match each option of a choice field that the text may continue with."""
        by_initial = _by_initial(choice)
        options = by_initial.get(self.text[match.position : match.position + 1], by_initial[""])
        return [
            after
            for bits, literal, option in options
            if self.text.startswith(literal, match.position)
            for chosen in match.with_bits(choice.bits.mask, bits, match.position)
            for after in self._sequence(option, chosen)
        ]

    def _test(self, test: ConditionalField, match: PartialMatch) -> list[PartialMatch]:
        """Match a conditional field.

        Its general spelling is accepted for the special value too: `[R2+0x0]` is `[R2]`.
        """
        general, special = test.options
        matches = [] if general is None else self._sequence(general, match)
        if special is not None:
            value = test.value
            passed = (
                [match] if value is None else match.with_bits(test.bits.mask, test.bits.placed(value), match.position)
            )
            matches += (after for before in passed for after in self._sequence(special, before))
        return matches


class _Option(NamedTuple):
    """One option of a choice field. `literal` is the fixed text that the option begins with."""

    bits: int
    literal: str
    template: Template


@functools.cache
def _by_initial(choice: ChoiceField) -> dict[str, list[_Option]]:
    """Index a choice's options by their first character. The key "" has the options that may begin with any."""
    options = [
        _Option(choice.bits.placed(value), option[0] if option and isinstance(option[0], str) else "", option)
        for value, option in enumerate(choice.options)
        if option is not None and value not in choice.aliases
    ]
    initials = {"", *(option.literal[:1] for option in options)}
    return {initial: [option for option in options if option.literal[:1] in ("", initial)] for initial in initials}


def mnemonic_of(text: str) -> str:
    found = _MNEMONIC.match(text)
    assert found
    return found[1]


def standard(text: str) -> str:
    """Respell the brackets and the guard of a tidied instruction as nvdisasm prints them."""

    def compact(found: re.Match[str]) -> str:
        return re.sub(r"(?<=\w)-", "+-", found[0].replace(" ", ""))

    return _BRACKETS.sub(compact, re.sub(r"^@U?PT ", "", text))


def encode(text: str, address: int, table: EncodingTable) -> Encoded | None:
    """Encode one instruction, or return None if it has no encoding. `diagnosis.diagnose` then says why."""
    text = standard(text)
    matcher = Matcher(text, address)
    patterns = table.by_mnemonic.get(mnemonic_of(text), ())
    for is_compiled in (True, False):
        exact: dict[int, Encoded] = {}
        alike = []
        for pattern in (each for each in patterns if each.is_compiled == is_compiled):
            for word in (pattern.bits | match.word for match in matcher.whole(pattern) if not match.out_of_range):
                if (printed := pattern.render(word, address)) == text:
                    exact.setdefault(word & OPCODE, Encoded(word, pattern))
                elif printed:
                    alike.append(Encoded(word, pattern))
        # An opcode's patterns are sorted by frequency of use. If several opcodes print alike, take the word with the
        # fewest set bits: the others have an extra RZ that is not printed.
        if exact or alike:
            return min(exact.values(), key=lambda each: each.word.bit_count()) if exact else alike[0]
    return None
