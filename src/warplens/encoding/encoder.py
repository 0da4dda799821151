"""Text to bits, by matching the text against the templates that the decoder prints from."""

import functools
import re
from typing import NamedTuple

from warplens.encoding.fields import Descriptor, Number
from warplens.encoding.patterns import OPCODE, Pattern
from warplens.encoding.table import Table
from warplens.encoding.templates import Choice, Template, Test

_MNEMONIC = re.compile(r"(?:@\S+ )?(\w*)")
_BRACKETS = re.compile(r"\[[^][]*\]|\{.*\}")


class Encoded(NamedTuple):
    """The word has no scheduling. Where the text leaves out a descriptor, it has UR0."""

    word: int
    pattern: Pattern


class Match(NamedTuple):
    """How far a text has been read, and the bits that this settles. `misfit` is a number that its field can't hold."""

    position: int = 0
    word: int = 0
    settled: int = 0
    misfit: str = ""

    def having(self, mask: int, bits: int, position: int) -> "list[Match]":
        """Nothing, if an earlier part of the text has settled the bits otherwise."""
        if (self.word ^ bits) & self.settled & mask:
            return []
        return [Match(position, self.word | bits, self.settled | mask, self.misfit)]


class Matcher:
    """Reads one text, at one address. `furthest` is as much as any template has matched."""

    def __init__(self, text: str, address: int) -> None:
        self.text = text
        self.address = address
        self.furthest = 0

    def whole(self, pattern: Pattern) -> list[Match]:
        return [match for match in self._sequence(pattern.template, Match()) if match.position == len(self.text)]

    def _sequence(self, template: Template, start: Match) -> list[Match]:
        matches = [start]
        for piece in template:
            matches = [after for before in matches for after in self._piece(piece, before)]
            if not matches:
                break
            self.furthest = max(self.furthest, matches[0].position, matches[-1].position)
        return matches

    def _piece(self, piece: str | Number | Choice, match: Match) -> list[Match]:
        if isinstance(piece, str):
            is_next = self.text.startswith(piece, match.position)
            return [Match(match.position + len(piece), *match[1:])] if is_next else []
        if isinstance(piece, Test):
            return self._test(piece, match)
        if isinstance(piece, Choice):
            return self._choice(piece, match)
        return [match] if isinstance(piece, Descriptor) else self._number(piece, match)

    def _number(self, field: Number, match: Match) -> list[Match]:
        found = field.syntax.match(self.text, match.position)
        if not found:
            return []
        if match.settled & field.mask == field.mask and field.render(match.word, self.address) == found[0]:
            return [match._replace(position=found.end())]  # One field may be printed twice.
        value = field.value(found[0], self.address)
        if value is None:
            return [match._replace(position=found.end(), misfit=f"{found[0]} is outside {field.limits()}")]
        return match.having(field.mask, field.bits.placed(value), found.end())

    def _choice(self, choice: Choice, match: Match) -> list[Match]:
        by_initial = _by_initial(choice)
        options = by_initial.get(self.text[match.position : match.position + 1], by_initial[""])
        return [
            after
            for bits, literal, option in options
            if self.text.startswith(literal, match.position)
            for chosen in match.having(choice.bits.mask, bits, match.position)
            for after in self._sequence(option, chosen)
        ]

    def _test(self, test: Test, match: Match) -> list[Match]:
        """The general spelling is taken for a special value too: `[R2+0x0]` means what `[R2]` does."""
        general, special = test.options
        matches = [] if general is None else self._sequence(general, match)
        if special is not None:
            value = test.value
            passed = [match] if value is None else match.having(test.bits.mask, test.bits.placed(value), match.position)
            matches += (after for before in passed for after in self._sequence(special, before))
        return matches


class _Option(NamedTuple):
    """`literal` is the plain text that it begins with."""

    bits: int
    literal: str
    template: Template


@functools.cache
def _by_initial(choice: Choice) -> dict[str, list[_Option]]:
    """For each first character, the options that may begin with it. Under "" are those that may begin with any."""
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
    """A tidy instruction with its brackets and its guard spelt as nvdisasm spells them."""

    def compact(found: re.Match[str]) -> str:
        return re.sub(r"(?<=\w)-", "+-", found[0].replace(" ", ""))

    return _BRACKETS.sub(compact, re.sub(r"^@U?PT ", "", text))


def encode(text: str, address: int, table: Table) -> Encoded | None:
    """None if the text has no encoding. `diagnosis` says why."""
    text = standard(text)
    matcher = Matcher(text, address)
    patterns = table.by_mnemonic.get(mnemonic_of(text), ())
    for is_compiled in (True, False):
        exact: dict[int, Encoded] = {}
        alike = []
        for pattern in (each for each in patterns if each.is_compiled == is_compiled):
            for word in (pattern.bits | match.word for match in matcher.whole(pattern) if not match.misfit):
                if (printed := pattern.render(word, address)) == text:
                    exact.setdefault(word & OPCODE, Encoded(word, pattern))
                elif printed:
                    alike.append(Encoded(word, pattern))
        # An opcode's patterns are in order of use. Among opcodes, one with an unprinted RZ too many is the odd one.
        if exact or alike:
            return min(exact.values(), key=lambda each: each.word.bit_count()) if exact else alike[0]
    return None
