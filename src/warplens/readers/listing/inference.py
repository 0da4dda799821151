"""Infer a listing's architecture from its code, when no header names it."""

import re

from warplens.encoding.table import table_of
from warplens.errors import InputError
from warplens.program.arch import Arch
from warplens.readers.listing.rows import ListedFunction

# Each clue is a pattern and the range of architectures that have it. A clue that is found narrows the range, unless
# that would leave the range empty.
_CLUES = [
    (r"R1, .*c\[0x1\]\[0x100\]", 20, 21),
    (r"R1, .*c\[0x0\]\[0x44\]", 30, 37),
    (r"MOV R1, c\[0x0\]\[0x20\]", 50, 62),
    (r"R1, .*c\[0x0\]\[0x28\]", 70, 90),
    (r"(?:MOV|MOV\.U32) R1, .*c\[0x0\]\[0x28\]", 70, 89),
    (r"R1, c\[0x0\]\[0x37c\]|\bLDCU\b|\.RECONVERGENT", 100, 121),
    (r"LDC R1, c\[0x0\]\[0x28\]|c\[0x0\]\[0x208\]\n.*desc\[", 90, 90),
    (r"desc\[UR|\bVIADD|\bVIMNMX|\bSYNCS|\bHGMMA|SR_CgaCtaId", 90, 121),
    (r"c\[0x0\]\[0x118\]", 80, 89),
    (r"(?<![.\w])(?:XMAD|LOP3|LEA|SYNC|DEPBAR|IADD3)\b", 50, 121),
    (r"\.CC\b|(?<![.\w])(?:XMAD|SSY|PBK|ISCADD|MOV32I|IADD32I|SHL|SHR|LOP|IMUL|PSETP|CAL)\b", 20, 62),
    (r"\b(?:BSSY|BSYNC|WARPSYNC|PLOP3|FSEL)\b|IMAD\.(?:MOV|WIDE|IADD|SHL)|0x\w+, !PT$", 70, 121),
    (r"\bU[RP]\d", 75, 121),
    (r"(?:LDG|STG)\.E\S*(?<!STRONG)\.SYS", 70, 75),
    (r"\.64\]|\bLDGSTS|\bREDUX|DEFER_BLOCKING", 80, 121),
    (r"\bI2FP\b", 86, 121),
    (r"\bIADD(?:\.64)? |MOV\.64", 120, 121),
    (r"\.S\b", 20, 37),
]
# One representative of each group of architectures that run the same text in the same way, the likeliest first.
_USUAL = (90, 86, 75, 100, 120, 52, 20, 35, 80, 70)
_OPCODE = re.compile(r"^(?:@\S+ )?(\w+)", re.MULTILINE)


def infer(section: ListedFunction, context: str) -> Arch:
    """Return the likeliest architecture. Raise an error if the candidates would read constant bank 0 differently."""
    found = candidates(section, context)
    layouts = {(arch.parameter_base, arch.driver_slots["block_size"]) for arch in found}
    if len(layouts) > 1 and any("c[0x0]" in row.text for row in section.rows):
        numbers = [arch.number for arch in found]
        raise InputError(
            f"this listing could be for anything from sm_{min(numbers)} to sm_{max(numbers)}, which lay out constant "
            "bank 0 differently; say which with --arch"
        )
    return found[0]


def candidates(section: ListedFunction, context: str) -> list[Arch]:
    """Return the architectures that a function may be for, the likeliest first.

    `context` is the whole input, which may mention the architecture in passing.
    """
    text = "\n".join(row.text for row in section.rows[:5000])
    addresses = [row.address - section.origin for row in section.rows if row.address is not None]
    ranges = [(low, high) for pattern, low, high in _CLUES if re.search(pattern, text, re.MULTILINE)]
    if any(address % 16 for address in addresses):
        slots = 21 if any(a % 64 == 0 for a in addresses) else 37 if any(a % 32 == 0 for a in addresses) else 62
        ranges.insert(0, (20, slots))
    elif len(addresses) > 3:
        ranges.insert(0, (70, 121))
    lowest = 50 if section.rows[0].control else 20
    highest = 121
    for low, high in ranges:
        if low <= highest and high >= lowest:
            lowest = max(lowest, low)
            highest = min(highest, high)
    for mention in re.findall(r"\bsm_\d{2,3}[af]?\b", context):
        try:
            if lowest <= (arch := Arch.parse(mention)).number <= highest:
                return [arch]
        except InputError:
            continue
    found = [Arch(number) for number in _USUAL if lowest <= number <= highest] or [Arch(lowest)]
    return _with_opcodes(found, set(_OPCODE.findall(text)))


def _with_opcodes(archs: list[Arch], opcodes: set[str]) -> list[Arch]:
    """Keep the architectures that have the most of some opcodes. Those before sm_75 have no table, and stay."""
    tables = {arch: table_of(arch) for arch in archs}
    counts = {arch: len(opcodes & table.mnemonics) for arch, table in tables.items() if table}
    most = max(counts.values(), default=0)
    return [arch for arch in archs if counts.get(arch, most) == most]
