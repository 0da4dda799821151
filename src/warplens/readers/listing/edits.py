"""Read listings in which lines were added, moved or removed.

As in an assembler, the order of the text is the order of the code. A line's address only says which instruction it once
was, so the numbers that depend on those addresses are turned into labels.
"""

import bisect
import itertools
import re

from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.readers.listing.rows import ListedFunction, ListingRow

INDIRECT_BRANCH = re.compile(r"(?:@\S+ )?(?:BRX|JMX)")
CALL = re.compile(r"(?:@\S+ )?CALL\.")
PADDING = re.compile(r"NOP$")
_OWN_ADDRESS = re.compile(r"(?:@\S+ )?LEPC \w+$")
_DIRECT_BRANCH = re.compile(
    r"(?:@\S+ )?(?:BRA|B?SSY|CALL\.REL|CAL|PBK|PCNT|PRET|WARPSYNC\.COLLECTIVE|LEPC)\b(?:\S*|.*,) (0x[0-9a-fA-F]+)$"
)
MOVED_NUMBER = re.compile(r"(?:@\S+ )?(?:U?MOV(?:\.64)? U?R\d+|IMAD\.MOV\.U32 R\d+, RZ, RZ), (0x[0-9a-fA-F]+)$")


def drop_addresses_if_edited(section: ListedFunction, arch: Arch) -> None:
    """If a listing was edited, turn its code addresses into labels and drop the rows' own addresses."""
    if not _is_edited(section, arch):
        return
    if pinned := next((row for row in section.rows if INDIRECT_BRANCH.match(row.text)), None):
        raise InputError(
            f"line {pinned.line}: `{pinned.text}` counts on the listing's addresses, which the edits would move; "
            "use `warplens assemble`, which moves its jump table too"
        )
    label_code_addresses(section, arch)
    for row in section.rows:
        row.address = None


def _is_edited(section: ListedFunction, arch: Arch) -> bool:
    """Whether lines were added, moved or removed.

    Only labels show that the order of the text is intended. A listing without them may be excerpts, in any order.
    """
    if len({row.address is None for row in section.rows}) > 1:
        return True
    if not (section.name and section.rows[0].control and any(row.labels for row in section.rows[1:])):
        return False
    return any(
        row.address not in (None, _after(previous, arch)) and not row.follows_gap
        for previous, row in itertools.pairwise(section.rows)
    )


def _after(row: ListingRow, arch: Arch) -> int:
    """Return the address of the instruction that follows a row in memory."""
    following = (row.address or 0) + arch.instruction_bytes
    return following + 8 * bool(arch.bundle_bytes and following % arch.bundle_bytes == 0)


def label_code_addresses(section: ListedFunction, arch: Arch) -> None:
    """Rewrite branch targets and return addresses as labels. If a target was removed, the next line takes its place."""
    rows = section.rows
    positions = {row.address: position for position, row in reversed(list(enumerate(rows))) if row.address is not None}
    addresses = sorted(positions)

    def label(position: int) -> str:
        """Define a label at the row with this position, and return its name."""
        name = f".L_place_{position}"
        if position == len(rows):
            section.end_labels += (name,)
        elif name not in rows[position].labels:
            rows[position].labels += (name,)
        return name

    def name_number(candidates: range, number: int, position: int) -> None:
        """Find the row that moves `number` into a register, stopping at any call, and make it use a label instead."""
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
