"""Explain why an instruction's text has no encoding, and suggest the nearest forms that have one."""

import difflib
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from warplens.encoding.encoder import Matcher, mnemonic_of, standard
from warplens.encoding.fields import FloatField, IntegerField, MemoryDescriptorField, NumberField
from warplens.encoding.patterns import Pattern
from warplens.encoding.table import EncodingTable
from warplens.encoding.templates import ChoiceField, ConditionalField, Template

_SHOWN = 4
_PARTS = re.compile(r"(?:@\S+ )?(\S+) ?(.*)")
_OPERAND = re.compile(r"(c|cx)\[[^]]*\]\[[^]]*\]|(\[)[^]]*\]|\b(U?R)(?:\d+|Z)?\b|(?<![\w.{])(?:imm|\d|INF|[QS]?NAN)")


class Diagnosis(NamedTuple):
    """Why a text has no encoding, and the nearest forms that do.

    `is_certain` means that no other spelling of the instruction, such as an older toolkit's, could be encoded either.
    """

    cause: str
    nearest: list[str]
    is_certain: bool

    @property
    def remedy(self) -> str:
        return "the nearest that exist are " + ", ".join(f"`{each}`" for each in self.nearest) if self.nearest else ""


def diagnose(text: str, address: int, table: EncodingTable) -> Diagnosis:
    """Find what is wrong with a text that `encode` rejected: its mnemonic, a number, a modifier or its operands."""
    text = standard(text)
    mnemonic = mnemonic_of(text)
    patterns = table.by_mnemonic.get(mnemonic)
    if not patterns:
        return Diagnosis(f"there is no {mnemonic}", difflib.get_close_matches(mnemonic, table.by_mnemonic), False)
    reached = {}
    for pattern in patterns:
        matcher = Matcher(text, address)
        if complaints := [match.out_of_range for match in matcher.whole(pattern) if match.out_of_range]:
            return Diagnosis(complaints[0], [], True)
        reached[pattern] = matcher.furthest
    parts = _PARTS.fullmatch(text)
    assert parts
    named = [pattern for pattern in patterns if reached[pattern] >= parts.end(1)]
    if not named:
        return _wrong_name(parts[1], text[: parts.start(1)], patterns)
    kinds = _kinds(parts[2])
    usual = dict.fromkeys(_operands(next(_outlines(pattern.template))) for pattern in named)
    ranked = sorted(usual, key=lambda operands: -difflib.SequenceMatcher(None, kinds, _kinds(operands)).ratio())
    nearest = [f"{parts[1]} {operands}".strip() for operands in ranked[:_SHOWN]]
    possible = {_kinds(_operands(outline)) for pattern in patterns for outline in _outlines(pattern.template)}
    if kinds not in possible:
        is_certain = len(kinds) in set(map(len, possible))
        return Diagnosis(f"no {mnemonic} has operands of these kinds", nearest, is_certain)
    rest = text[max(reached[pattern] for pattern in named) :]
    return Diagnosis(
        f"no {parts[1]} " + (f"goes on with `{rest.strip(', ')}`" if rest else "ends here"), nearest, False
    )


def _wrong_name(name: str, guard: str, patterns: list[Pattern]) -> Diagnosis:
    """Diagnose a text whose guard or modifiers match none of its mnemonic's patterns."""
    outlines = (outline for pattern in patterns for outline in _outlines(pattern.template))
    names = dict.fromkeys(parts[1] for outline in outlines if (parts := _PARTS.fullmatch(outline)))
    if guard and name in names:
        return Diagnosis(f"{name} can't have the guard {guard.strip()}", [], False)
    return Diagnosis(f"there is no {name}", difflib.get_close_matches(name, names, _SHOWN, 0), False)


def _operands(outline: str) -> str:
    parts = _PARTS.fullmatch(outline)
    return parts[2] if parts else ""


def _kinds(operands: str) -> tuple[str, ...]:
    """List the kinds of the operands in order: registers, constants, addresses and numbers.

    Predicates are ignored, because a text may leave them out.
    """
    return tuple(constant or address or register or "imm" for constant, address, register in _OPERAND.findall(operands))


def _outlines(template: Template) -> Iterator[str]:
    """Yield sample texts for a template, with the kind of each number in place of its value.

    The simplest text comes first, followed by each text that differs from it in one choice.
    """
    options = [_piece_outlines(piece) for piece in template]
    plainest = [each[0] for each in options]
    yield "".join(plainest)
    for position, each in enumerate(options):
        yield from ("".join([*plainest[:position], other, *plainest[position + 1 :]]) for other in each[1:])


@functools.cache
def _piece_outlines(piece: str | NumberField | ChoiceField) -> list[str]:
    """Return the sample texts for one piece of a template, the simplest first."""
    if isinstance(piece, ChoiceField):
        texts = [text for option in piece.options if option is not None for text in _outlines(option)]
        return texts if isinstance(piece, ConditionalField) else sorted(texts, key=len)
    if isinstance(piece, NumberField):
        return [
            ""
            if isinstance(piece, MemoryDescriptorField)
            else "imm"
            if isinstance(piece, IntegerField | FloatField)
            else piece.kind
        ]
    return [piece]
