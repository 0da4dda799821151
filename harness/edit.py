"""Seeded edits of a compiled kernel's listing, of the kinds that people make by hand."""

import hashlib
import random
import re

import warplens
from warplens.analysis.dataflow.liveness import members
from warplens.ir.effects import Load, Write
from warplens.isa import Unit

CONTROL = re.compile(r"\[B[^]]*\]")
ROW = re.compile(r"\s*\[B[^]]*\]\s*/\*(\w+)\*/")
ACCUMULATES = re.compile(r"\*/  (?:F|D)(?:FMA|ADD) (R\d+), .*\b\1\b")


def edited(kernel, kinds, seed=0):
    """Return a kernel's listing after some edits: `added`, `moved`, `removed` or `bare`.

    Only `removed` changes the kernel's results.
    """
    editor = _Editor(kernel, random.Random(seed))
    for kind in kinds:
        getattr(editor, kind)()
    return "\n".join(editor.lines) + "\n"


def assembled(kernel, kinds):
    """Return the cubin of a kernel after the edits that a string names, with the assembler's scheduling."""
    return warplens.assemble(edited(kernel, kinds.split()), kernel.internal.info.image, schedule=True).cubin


def digest(arguments):
    """Hash the buffers among a launch's arguments."""
    return hashlib.sha256(b"".join(array.tobytes() for array in arguments if array.ndim)).hexdigest()[:16]


class _Editor:
    def __init__(self, kernel, chooser):
        self.chooser = chooser
        self.facts = kernel.internal.facts
        self.spare = kernel.registers - 2
        self.lines = kernel.explain().editable().splitlines()
        self.own = next((at for at, line in enumerate(self.lines[2:], 2) if "Function :" in line), len(self.lines))

    def _rows(self):
        """Yield the line number and the instruction index of each line of the kernel that only computes or loads."""
        for position, line in enumerate(self.lines[: self.own]):
            if found := ROW.match(line):
                index = self.facts.code.index_at[int(found[1], 16)]
                effects = self.facts.semantics[index].effects
                is_timed = self.facts.units[index] in (Unit.READ_CLOCK, Unit.MBARRIER, Unit.WARPGROUP)
                if effects and not is_timed and all(isinstance(effect, Write | Load) for effect in effects):
                    yield position, index

    def added(self):
        """Send some results through a register that the kernel did not have."""
        for position, index in reversed(list(self._rows())):
            results = [each for each in members(self.facts.usages[index].writes) if each.file == "R"]
            if results and self.spare < 250 and not self.facts.usages[index].guard and self.chooser.random() < 0.15:
                detour = [
                    f"  LOP3.LUT R{self.spare}, {results[0]}, 0x5a5a5a5a, RZ, 0x3c, !PT ;",
                    f"  LOP3.LUT {results[0]}, R{self.spare}, 0x5a5a5a5a, RZ, 0x3c, !PT ;",
                ]
                self.lines[position + 1 : position + 1] = detour
                self.own += len(detour)

    def moved(self):
        """Swap some neighbouring instructions that do not depend on each other."""
        for _ in range(3):
            rows = dict(self._rows())
            for position in list(rows):
                if position + 1 in rows and self.chooser.random() < 0.4:
                    first, second = (self.facts.usages[rows[each]] for each in (position, position + 1))
                    is_uniform = any(each.file == "UR" for each in members(first.writes | second.writes))
                    if not (first.writes & (second.reads | second.writes) or second.writes & first.reads or is_uniform):
                        self.lines[position : position + 2] = self.lines[position + 1], self.lines[position]
                        rows[position], rows[position + 1] = rows[position + 1], rows[position]

    def removed(self):
        """Remove the padding, and the last two terms of floating-point sums."""
        sums = [position for position, _ in self._rows() if ACCUMULATES.search(self.lines[position])][-2:]
        end = self.own
        while self.lines[end - 1].endswith("NOP ;"):
            end -= 1
        for position in sorted([*sums, *range(end, self.own)], reverse=True):
            del self.lines[position]
            self.own -= 1

    def bare(self):
        """Remove every control word and reuse flag."""
        self.lines = [CONTROL.sub("", line).replace(".reuse", "") for line in self.lines]
