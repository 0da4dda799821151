"""A listing's functions, each line matched with the instruction of the original cubin that it stands for."""

import bisect
import difflib
import functools
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NoReturn

from warplens.encoding.encoder import mnemonic_of
from warplens.encoding.fields import INSTRUCTION_BYTES
from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.readers import names
from warplens.readers.binary.cubin import Cubin
from warplens.readers.listing import assembly, edits, rows
from warplens.readers.listing.rows import ListedFunction, Row
from warplens.readers.text import plain, unformatted

_PLACE = re.compile(r"`\(.*\)|32@..\(.*\)|(?<=\w )-?0x\w+$")


@dataclass
class Line:
    """`origin` is the original's row. `listed_at` is the address that the listing's own numbers take it to have."""

    row: Row
    address: int
    origin: Row | None
    listed_at: int | None

    @property
    def is_unchanged(self) -> bool:
        """But for its control word and its target."""
        return self.origin is not None and _unplaced(self.origin.text) == _unplaced(self.row.text)

    def refuse(self, cause: str, remedy: str = "") -> NoReturn:
        raise InputError(f"line {self.row.line}: `{self.row.text[:200]}`: {cause}" + (f"; {remedy}" if remedy else ""))


class Source:
    """One function. `labels` have their new addresses."""

    def __init__(self, name: str, listed: ListedFunction, cubin: Cubin) -> None:
        if gap := next((row for row in listed.rows if row.follows_gap), None):
            raise InputError(f"line {gap.line}: part of {name} is left out before this; the listing must be whole")
        self.name = name
        self.original = original = cubin.listing(name)
        self.old_targets = cubin.info(f".nv.info.{name}").branch_targets()
        self.registers = listed.registers
        self.old_size = len(original.rows) * INSTRUCTION_BYTES
        origins = _origins(listed, original.rows)
        if all(row.address is None for row in listed.rows):
            for row, origin in zip(listed.rows, origins, strict=True):
                row.address = origin.address if origin else None
        edits.name_places(listed, cubin.arch)
        if omitted := _omitted_padding(origins, original.rows):
            listed.rows += (replace(row, line=listed.rows[-1].line, labels=()) for row in omitted)
            origins += omitted
        self.lines = [
            Line(row, index * INSTRUCTION_BYTES, origin, None if row.address is None else row.address - listed.origin)
            for index, (row, origin) in enumerate(zip(listed.rows, origins, strict=True))
        ]
        self.size = len(self.lines) * INSTRUCTION_BYTES
        self.labels = self._labels(listed)
        self.copies: dict[int, list[Line]] = {}
        """The lines that stand for the original's instruction at each address."""
        for line in self.lines:
            if line.origin:
                self.copies.setdefault(line.origin.address or 0, []).append(line)
        self._kept = sorted(self.copies)
        self._old_functions = {row.address: label for row in original.rows for label in row.labels if label[0] == "$"}

    def _labels(self, listed: ListedFunction) -> dict[str, int]:
        labels = dict.fromkeys(listed.end_labels, self.size)
        for line in self.lines:
            for label in line.row.labels:
                if labels.setdefault(label, line.address) != line.address and label != self.name:
                    line.refuse(f"the label {label} is defined twice")
        return labels | {self.name: 0}

    @functools.cached_property
    def has_moved(self) -> bool:
        """Whether any address in the original now means something else."""
        is_in_place = all(line.origin is None or line.origin.address == line.address for line in self.lines)
        return self.size != self.old_size or not is_in_place

    @property
    def moves_functions(self) -> bool:
        """Whether a function that is in the same section now has another address."""
        return any(old and self.place(old) != old for old in self._old_functions)

    def branch_targets(self, line: Line) -> list[int] | None:
        """Where an indirect branch may go now, if the original's list of such places has it."""
        before = self.old_targets.get(line.origin.address or 0) if line.origin else None
        if before is None or not line.row.annotation.startswith(rows.BRANCH_TARGETS):
            return before and [self.place(target) for target in before]
        labels = line.row.annotation.removeprefix(rows.BRANCH_TARGETS).replace(" ", "").split(",")
        if missing := [label for label in labels if label not in self.labels]:
            line.refuse(f"{missing[0]} is not a label")
        distinct = list(dict.fromkeys(before))  # A listing names a target once, however many cases lead there.
        if len(labels) != len(distinct):
            line.refuse(f"its jump table has {len(distinct)} different targets, not {len(labels)}")
        successors = dict(zip(distinct, labels, strict=True))
        return [self.labels[successors[target]] for target in before]

    @property
    def changes_jump_tables(self) -> bool:
        copies = ((line, old) for address, old in self.old_targets.items() for line in self.copies.get(address, ()))
        return any(self.branch_targets(line) != old for line, old in copies)

    def place(self, old: int) -> int:
        """Where an address of the original is now. If its instruction is gone, the next that is left stands in."""
        if not old or not self.has_moved:
            return old
        if self._old_functions.get(old) in self.labels:
            return self.labels[self._old_functions[old]]
        rank = bisect.bisect_left(self._kept, old)
        return self.copies[self._kept[rank]][0].address if rank < len(self._kept) else self.size


def functions_of(text: str) -> list[ListedFunction]:
    rows.enforce_limits(text)
    listed = rows.sections(unformatted(plain(text)), is_edited=True)
    if not listed:
        raise InputError("found no instructions in the listing")
    return listed


def matched(listed: list[ListedFunction], cubin: Cubin) -> Iterator[Source]:
    fitting = [each for each in listed if each.arch is None or Arch.parse(each.arch).number == cubin.arch.number]
    if not fitting:
        raise InputError(f"the listing is for {listed[0].arch}, but the cubin is for {cubin.arch}")
    seen = set()
    for function in fitting:
        name = _symbol(function, cubin)
        if name in seen:
            raise InputError(f"line {function.rows[0].line}: {name} is listed twice")
        seen.add(name)
        if name in cubin.entries or name in cubin.helpers:  # In place of the others, warplens lists code of its own.
            assembly.check_syntax(function)
            yield Source(name, function, cubin)


def _symbol(function: ListedFunction, cubin: Cubin) -> str:
    if function.name and (f".text.{function.name}" in cubin.elf.by_name or function.name in cubin.supplied):
        return function.name
    signatures = {symbol: names.demangle(symbol) for symbol in cubin.entries}
    found = [symbol for symbol, full in signatures.items() if function.name in (None, full, full.partition("(")[0])]
    if len(found) == 1:
        return found[0]
    close = ", ".join(difflib.get_close_matches((function.name or "")[:200], cubin.entries, 6, 0)) or "none"
    if function.name is None:
        raise InputError(f"the listing does not say which kernel it is; begin it with `Function : ` and one of {close}")
    raise InputError(f"the cubin has no one function {function.name}; its kernels include {close}")


def _omitted_padding(origins: list[Row | None], original: list[Row]) -> list[Row]:
    """The original's padding, if a listing is the same but for leaving that out, as one with live ranges does."""
    rest = original[len(origins) :]
    is_padding = all(edits.PADDING.match(row.text) for row in rest)
    return rest if is_padding and all(map(operator.is_, origins, original)) else []


def _unplaced(text: str) -> str:
    return _PLACE.sub("", text)


def _origins(listed: ListedFunction, original: list[Row]) -> list[Row | None]:
    """By address. If the lines have none, or mostly not the original's, the two texts are compared."""

    def at_address(row: Row) -> Row | None:
        index = -1 if row.address is None else (row.address - listed.origin) // INSTRUCTION_BYTES
        is_alike = 0 <= index < len(original) and mnemonic_of(original[index].text) == mnemonic_of(row.text)
        return original[index] if is_alike else None

    origins = list(map(at_address, listed.rows))
    if 2 * sum(map(bool, origins)) > sum(row.address is not None for row in listed.rows):
        return origins
    old, new = ([_unplaced(row.text) for row in each] for each in (original, listed.rows))
    if old == new:
        return list(original)
    origins = [None] * len(new)
    for old_start, new_start, count in difflib.SequenceMatcher(None, old, new).get_matching_blocks():
        origins[new_start : new_start + count] = original[old_start : old_start + count]
    return origins
