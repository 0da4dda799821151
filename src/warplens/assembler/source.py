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
from warplens.readers.listing.rows import ListedFunction, ListingRow
from warplens.readers.text import plain, unformatted

_PLACE = re.compile(r"`\(.*\)|32@..\(.*\)|(?<=\w )-?0x\w+$")


@dataclass
class EditedLine:
    """One line of an edited function, at its new `address`. `origin` is the matching row of the original, if any.

    `listed_at` is the address that the numbers in the listing assume the line to have.
    """

    row: ListingRow
    address: int
    origin: ListingRow | None
    listed_at: int | None

    @property
    def is_unchanged(self) -> bool:
        """Whether the line is the same as in the original, apart from its control word and its target."""
        return self.origin is not None and _without_addresses(self.origin.text) == _without_addresses(self.row.text)

    def refuse(self, cause: str, remedy: str = "") -> NoReturn:
        """Raise an `InputError` that quotes this line."""
        raise InputError(f"line {self.row.line}: `{self.row.text[:200]}`: {cause}" + (f"; {remedy}" if remedy else ""))


class EditedFunction:
    """An edited function, matched line by line with its original. `labels` maps labels to their new addresses."""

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
        edits.label_code_addresses(listed, cubin.arch)
        if omitted := _omitted_padding(origins, original.rows):
            listed.rows += (replace(row, line=listed.rows[-1].line, labels=()) for row in omitted)
            origins += omitted
        self.lines = [
            EditedLine(
                row, index * INSTRUCTION_BYTES, origin, None if row.address is None else row.address - listed.origin
            )
            for index, (row, origin) in enumerate(zip(listed.rows, origins, strict=True))
        ]
        self.size = len(self.lines) * INSTRUCTION_BYTES
        self.labels = self._labels(listed)
        self.copies: dict[int, list[EditedLine]] = {}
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
        """Whether the function's size or the address of any original instruction has changed."""
        is_in_place = all(line.origin is None or line.origin.address == line.address for line in self.lines)
        return self.size != self.old_size or not is_in_place

    @property
    def moves_functions(self) -> bool:
        """Whether a function that is in the same section now has another address."""
        return any(old and self.place(old) != old for old in self._old_functions)

    def branch_targets(self, line: EditedLine) -> list[int] | None:
        """Return the new targets of an indirect branch, or None if the original lists no targets for it."""
        before = self.old_targets.get(line.origin.address or 0) if line.origin else None
        if before is None or not line.row.annotation.startswith(rows.BRANCH_TARGETS):
            return before and [self.place(target) for target in before]
        labels = line.row.annotation.removeprefix(rows.BRANCH_TARGETS).replace(" ", "").split(",")
        if missing := [label for label in labels if label not in self.labels]:
            line.refuse(f"{missing[0]} is not a label")
        distinct = list(dict.fromkeys(before))  # A listing names a target once, however many cases lead there.
        if len(labels) != len(distinct):
            line.refuse(f"its jump table has {len(distinct)} different targets, not {len(labels)}")
        label_of = dict(zip(distinct, labels, strict=True))
        return [self.labels[label_of[target]] for target in before]

    @property
    def changes_jump_tables(self) -> bool:
        copies = ((line, old) for address, old in self.old_targets.items() for line in self.copies.get(address, ()))
        return any(self.branch_targets(line) != old for line, old in copies)

    def place(self, old: int) -> int:
        """Map an address of the original to its new one. If that instruction was removed, use the next that remains."""
        if not old or not self.has_moved:
            return old
        if self._old_functions.get(old) in self.labels:
            return self.labels[self._old_functions[old]]
        rank = bisect.bisect_left(self._kept, old)
        return self.copies[self._kept[rank]][0].address if rank < len(self._kept) else self.size


def functions_of(text: str) -> list[ListedFunction]:
    """Split the text of an edited listing into its functions."""
    rows.enforce_limits(text)
    listed = rows.sections(unformatted(plain(text)), is_edited=True)
    if not listed:
        raise InputError("found no instructions in the listing")
    return listed


def matched(listed: list[ListedFunction], cubin: Cubin) -> Iterator[EditedFunction]:
    """Match each listed function with the cubin's function of the same name."""
    fitting = [each for each in listed if each.arch is None or Arch.parse(each.arch).number == cubin.arch.number]
    if not fitting:
        raise InputError(f"the listing is for {listed[0].arch}, but the cubin is for {cubin.arch}")
    seen = set()
    for function in fitting:
        name = _symbol(function, cubin)
        if name in seen:
            raise InputError(f"line {function.rows[0].line}: {name} is listed twice")
        seen.add(name)
        # For any other function, the listing shows code that warplens supplies.
        if name in cubin.entries or name in cubin.helpers:
            assembly.check_syntax(function)
            yield EditedFunction(name, function, cubin)


def _symbol(function: ListedFunction, cubin: Cubin) -> str:
    """Find the symbol of the cubin's function that a listed function stands for."""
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


def _omitted_padding(origins: list[ListingRow | None], original: list[ListingRow]) -> list[ListingRow]:
    """Return the original's padding if the listing differs only by omitting it, as a listing with live ranges does."""
    rest = original[len(origins) :]
    is_padding = all(edits.PADDING.match(row.text) for row in rest)
    return rest if is_padding and all(map(operator.is_, origins, original)) else []


def _without_addresses(text: str) -> str:
    """Remove the code addresses from an instruction's text."""
    return _PLACE.sub("", text)


def _origins(listed: ListedFunction, original: list[ListingRow]) -> list[ListingRow | None]:
    """Match each listed row with a row of the original, by address.

    If the rows have no addresses, or mostly not the original's, they are matched by a diff of the two texts.
    """

    def at_address(row: ListingRow) -> ListingRow | None:
        index = -1 if row.address is None else (row.address - listed.origin) // INSTRUCTION_BYTES
        is_alike = 0 <= index < len(original) and mnemonic_of(original[index].text) == mnemonic_of(row.text)
        return original[index] if is_alike else None

    origins = list(map(at_address, listed.rows))
    if 2 * sum(map(bool, origins)) > sum(row.address is not None for row in listed.rows):
        return origins
    old, new = ([_without_addresses(row.text) for row in each] for each in (original, listed.rows))
    if old == new:
        return list(original)
    origins = [None] * len(new)
    for old_start, new_start, count in difflib.SequenceMatcher(None, old, new).get_matching_blocks():
        origins[new_start : new_start + count] = original[old_start : old_start + count]
    return origins
