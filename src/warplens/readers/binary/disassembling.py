"""Disassemble a cubin's functions into listings with nvdisasm."""

import functools
import re
from collections.abc import Iterator

from warplens import cache
from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.readers import limits
from warplens.readers.listing import rows
from warplens.readers.toolchain.disassembler import disassemble

_SOURCE_MARK = "\t//## File"
_SMALL_CUBIN = limits.MIB // 2
_HUGE_CUBIN = 32 * limits.MIB
_KERNELS_IN_A_ROW = 4
_BYTES_FOR_A_START = limits.MIB // 5  # Disassembling this much takes as long as starting nvdisasm.


class Disassembler:
    """Runs nvdisasm on one cubin.

    `entries` maps the kernels' names to their symbol numbers, and `helpers` does so for the other functions.
    """

    def __init__(self, cubin: bytes, arch: Arch, entries: dict[str, int], helpers: dict[str, int]) -> None:
        self.bytes = cubin
        self.arch = arch
        self.entries = entries
        self.helpers = helpers
        self._positions = {name: position for position, name in enumerate(entries)}
        self._asked: list[int] = []
        self._listings: dict[tuple[int, ...], dict[str, str]] = {}

    @functools.cached_property
    def digest(self) -> str:
        return cache.digest(self.bytes)

    def listing(self, function: str) -> rows.ListedFunction:
        """Disassemble one function.

        A large cubin is disassembled a kernel at a time, until it looks as if all will be wanted.
        """
        wanted = (self.entries[function],) if function in self.entries else tuple(self.helpers.values())
        if function in self.entries:
            self._asked.append(self._positions[function])
        if len(self.bytes) < _SMALL_CUBIN or () in self._listings or self._is_worth_reading_whole():
            wanted = ()
        if wanted not in self._listings:
            text = disassemble(self.bytes, self.digest, self.arch, wanted)
            pieces = re.split(r"\n(?=\s\.section\s+\.text\.([^,\s]+))", text)
            self._listings = {wanted: dict(zip(pieces[1::2], _with_first_lines(pieces[2::2]), strict=True))}
        found = rows.sections(self._listings[wanted].get(function, ""))
        if not found:
            raise InputError(f"nvdisasm found no code for {function}")
        return found[0]

    def _is_worth_reading_whole(self) -> bool:
        """Whether to disassemble the whole cubin now.

        That pays if the kernels are being requested in order, or if the requests so far have cost as much as the whole.
        """
        latest = self._asked[-_KERNELS_IN_A_ROW:]
        is_in_order = latest == list(range(latest[0], latest[0] + _KERNELS_IN_A_ROW)) if latest else False
        has_paid = len(self._asked) * _BYTES_FOR_A_START > len(self.bytes)
        return len(self.bytes) < _HUGE_CUBIN and (is_in_order or has_paid)


def _with_first_lines(functions: list[str]) -> Iterator[str]:
    """Begin each function's text with the source line that is in effect there.

    nvdisasm prints a source line only where it changes, even from one function to the next.
    """
    line = ""
    for text in functions:
        yield line + text
        line = _last_marks(text) or line


def _last_marks(text: str) -> str:
    """Return the last run of source-line comments. The search goes backwards, because a listing can be very long."""
    last = text.rfind(_SOURCE_MARK)
    if last < 0:
        return ""
    first = last
    while first and text.startswith(_SOURCE_MARK, previous := text.rfind("\n", 0, first - 1) + 1):
        first = previous
    return text[first : text.find("\n", last) + 1]
