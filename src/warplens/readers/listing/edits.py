"""Listings in which lines were added, moved or removed.

As for an assembler, their order is that of the text. An address only says which instruction a line once was, so the
numbers that count on those addresses are made into labels.
"""

import bisect
import itertools
import re

from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.readers.listing.rows import ListedFunction, Row

INDIRECT_BRANCH = re.compile(r"(?:@\S+ )?(?:BRX|JMX)")
CALL = re.compile(r"(?:@\S+ )?CALL\.")
PADDING = re.compile(r"NOP$")
_OWN_ADDRESS = re.compile(r"(?:@\S+ )?LEPC \w+$")
_DIRECT_BRANCH = re.compile(
    r"(?:@\S+ )?(?:BRA|B?SSY|CALL\.REL|CAL|PBK|PCNT|PRET|WARPSYNC\.COLLECTIVE|LEPC)\b(?:\S*|.*,) (0x[0-9a-fA-F]+)$"
)
MOVED_NUMBER = re.compile(r"(?:@\S+ )?(?:U?MOV(?:\.64)? U?R\d+|IMAD\.MOV\.U32 R\d+, RZ, RZ), (0x[0-9a-fA-F]+)$")


def make_room(section: ListedFunction, arch: Arch) -> None:
    """If a listing was edited, give up its addresses."""
    if not _is_edited(section, arch):
        return
    if pinned := next((row for row in section.rows if INDIRECT_BRANCH.match(row.text)), None):
        raise InputError(
            f"line {pinned.line}: `{pinned.text}` counts on the listing's addresses, which the edits would move; "
            "use `warplens assemble`, which moves its jump table too"
        )
    name_places(section, arch)
    for row in section.rows:
        row.address = None


def _is_edited(section: ListedFunction, arch: Arch) -> bool:
    """Only labels show that the order of the text is meant. Other listings may be excerpts, in any order."""
    if len({row.address is None for row in section.rows}) > 1:
        return True
    if not (section.name and section.rows[0].control and any(row.labels for row in section.rows[1:])):
        return False
    return any(
        row.address not in (None, _after(previous, arch)) and not row.follows_gap
        for previous, row in itertools.pairwise(section.rows)
    )


def _after(row: Row, arch: Arch) -> int:
    following = (row.address or 0) + arch.instruction_bytes
    return following + 8 * bool(arch.bundle_bytes and following % arch.bundle_bytes == 0)


def name_places(section: ListedFunction, arch: Arch) -> None:
    """Write branch targets and return addresses as labels. A target that was removed gives way to the next line."""
    rows = section.rows
    positions = {row.address: position for position, row in reversed(list(enumerate(rows))) if row.address is not None}
    addresses = sorted(positions)

    def label(position: int) -> str:
        name = f".L_place_{position}"
        if position == len(rows):
            section.end_labels += (name,)
        elif name not in rows[position].labels:
            rows[position].labels += (name,)
        return name

    def name_number(candidates: range, number: int, position: int) -> None:
        for row in (rows[each] for each in candidates):
            if CALL.match(row.text):
                return
            if (moved := MOVED_NUMBER.match(row.text)) and int(moved[1], 16) == number - section.origin:
                row.text = f"{row.text[: moved.start(1)]}32@lo({label(position)}@srel)"
                return

    for position, row in enumerate(rows):
        if branch := _DIRECT_BRANCH.match(row.text):
            rank = bisect.bisect_left(addresses, int(branch[1], 16))
            if rank == len(addresses):
                raise InputError(f"line {row.line}: no line has the address that `{row.text}` goes to; use a label")
            row.text = f"{row.text[: branch.start(1)]}`({label(positions[addresses[rank]])})"
        if row.address is not None and CALL.match(row.text):
            name_number(range(position - 1, -1, -1), row.address + arch.instruction_bytes, position + 1)
        elif row.address is not None and _OWN_ADDRESS.match(row.text):  # A return address is made relative to this.
            name_number(range(position + 1, len(rows)), row.address, position)
