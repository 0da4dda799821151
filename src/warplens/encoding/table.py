"""Load the tables of encodings. `tools/generate/encodings.py` makes them, and a header in each explains the lines."""

import functools
import re
from collections import defaultdict
from pathlib import Path

from warplens.encoding.patterns import Pattern
from warplens.encoding.templates import TemplateParser
from warplens.program.arch import ARCHITECTURES, Arch

FOLDER = Path(__file__).with_name("tables")
_FILES = {75: "turing", 80: "ampere", 90: "hopper", 100: "blackwell_100", 120: "blackwell_120"}
FAMILIES = {
    name: tuple(arch.number for arch in ARCHITECTURES if arch.nearest_in(_FILES) == first)
    for first, name in _FILES.items()
}
"""The architectures that share each table's file."""
EVERY_MEMBER = "all"
_OPCODE_DIGITS = slice(29, 32)
_MNEMONIC = re.compile(r"(?:<[^<>]*>)*(?:@\S+ )?(\w+)")


class EncodingTable:
    """One architecture's patterns. A kernel uses few of them, so a line is parsed only when it is needed."""

    def __init__(self, text: str, arch: int) -> None:
        self._arch = str(arch)
        self._lines: dict[str, list[str]] = defaultdict(list)
        self._named: dict[str, str] = {}
        for line in text.splitlines():
            if line.startswith("<"):
                name, _, slot = line.partition("> = <")
                self._named[name[1:]] = slot[:-1]
            elif line[:1] not in "#":
                self._lines[line[_OPCODE_DIGITS]].append(line)
        self._parser = TemplateParser(self._named.__getitem__)
        self._patterns: dict[int, list[Pattern]] = {}
        self.decoded: dict[int, tuple[str, Pattern]] = {}
        """The text and the pattern of recent words without their scheduling. A library's kernels share many."""

    def with_opcode(self, opcode: int) -> list[Pattern]:
        """Return the patterns for words whose low twelve bits are `opcode`, the most frequently used first."""
        if opcode not in self._patterns:
            lines = (line.split(maxsplit=3) for line in self._lines.get(f"{opcode:03x}", ()))
            self._patterns[opcode] = [
                Pattern(int(bits, 16), flags, text, self._parser)
                for bits, flags, members, text in lines
                if self._has(members)
            ]
        return self._patterns[opcode]

    @functools.cached_property
    def mnemonics(self) -> set[str]:
        """The mnemonics that this architecture has. Finding them parses no pattern."""
        lines = (line.split(maxsplit=3) for some in self._lines.values() for line in some)
        return {found[1] for _, _, members, text in lines if self._has(members) and (found := _MNEMONIC.match(text))}

    def _has(self, members: str) -> bool:
        return members == EVERY_MEMBER or self._arch in members.split(",")

    @functools.cached_property
    def by_mnemonic(self) -> dict[str, list[Pattern]]:
        patterns = [pattern for digits in list(self._lines) for pattern in self.with_opcode(int(digits, 16))]
        found = defaultdict(list)
        for pattern in patterns:
            mnemonic = _MNEMONIC.match(pattern.text)
            assert mnemonic
            found[mnemonic[1]].append(pattern)
        return dict(found)


def table_of(arch: Arch) -> EncodingTable | None:
    """Return an architecture's table, or None for those before sm_75."""
    return _table(arch.number)


@functools.cache
def _table(number: int) -> EncodingTable | None:
    family = next((name for name, members in FAMILIES.items() if number in members), None)
    return EncodingTable((FOLDER / f"{family}.txt").read_text(), number) if family else None
