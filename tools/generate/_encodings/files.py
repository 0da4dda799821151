"""Write a family's patterns as its table."""

import collections
import re
import zlib

from warplens.encoding.table import EVERY_MEMBER

LONGEST_UNNAMED = 44
HEAD = """\
# The encodings of {members}, as nvdisasm {release} prints them. Made by tools/generate/encodings.py.
#
# A pattern's line has its fixed bits (127 to 0), its flags, the architectures that have it, and its text. Every bit
# that the text does not name is fixed, but for the stall, the yield flag and the scoreboards in bits 105 to 121.
# Flags: c, a compiler was seen to emit it; w and r, it may have a write or a read scoreboard; n, no wait mask.
#
#   <R 16-23>            a number of some kind, from those bits, the least significant first
#   <78-79:;.RM;.RP;?>   the bits' value picks a text. `?` is no instruction; one after `=` is read but never written
#   <24-31=0xff:A;B>     B if the bits have that value, else A. `=2^n` asks for a power of two, and `=-` for a sign
#   <name>               a slot that is defined at the end
"""


class _Names(dict):
    """Long slots by their names. A name depends only on the slot, so that tables can be compared."""

    def shortened(self, template):
        """Return a template in which each long slot is replaced by its name."""
        stack = [""]
        for piece in re.split("([<>])", template):
            if piece == "<":
                stack.append("")
            elif piece == ">":
                slot = stack.pop()
                stack[-1] += f"<{self._name(slot) if len(slot) > LONGEST_UNNAMED else slot}>"
            else:
                stack[-1] += piece
        return stack[0]

    def _name(self, slot):
        selector, _, options = slot.partition(":")
        words = [*dict.fromkeys(re.findall(r"\w+", re.sub(r"<[^;]*?[:>]", "", options)))][:2]
        label = "|".join(words) if words and words[0][0].isalpha() else "|".join(("value", *words))
        name = f"{label}@{re.match(r'[0-9]+', selector)[0]}#{zlib.crc32(slot.encode()) % 0x1000:03x}"
        if selector == "12-15" and options.count("@") == 15:
            name = "uguard" if "UP" in options else "guard"
        while self.setdefault(name, slot) != slot:
            name += "'"
        return name


def table_text(patterns, release):
    """Return the text of a table. `patterns` maps each architecture to a list of patterns for each opcode."""
    names = _Names()
    holders = collections.defaultdict(list)
    for arch, opcodes in patterns.items():
        for opcode, found in opcodes.items():
            for rank, pattern in enumerate(found):
                holders[opcode, rank, pattern.bits, pattern.flags, names.shortened(pattern.text)].append(arch)
    lines = []
    # The low nine bits say which instruction it is, and the others what its operands are.
    for key in sorted(holders, key=lambda key: (key[0] & 0x1FF, key)):
        _, _, bits, flags, text = key
        members = EVERY_MEMBER if len(holders[key]) == len(patterns) else ",".join(map(str, holders[key]))
        lines.append(f"{bits:032x} {flags or '-':3} {members} {text}")
    head = HEAD.format(members=", ".join(f"sm_{arch}" for arch in patterns), release=release)
    return "\n".join([head, *lines, "", *(f"<{name}> = <{slot}>" for name, slot in sorted(names.items())), ""])
