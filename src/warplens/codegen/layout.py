"""Divide a kernel into basic blocks and regions. The result is cached, so cached code runs without being decoded."""

import bisect
from typing import NamedTuple

from warplens.analysis.cfg.flow import BasicBlock, Flow, transfers
from warplens.ir.effects import Branch, Semantics
from warplens.program.addresses import RUNTIME_FUNCTIONS

_REGION_INSTRUCTIONS = 256  # Code that never runs should not be compiled.


class CodeLayout(NamedTuple):
    """The boundaries of a kernel's basic blocks and regions.

    `starts` has each basic block's first instruction, and `regions` each region's first basic block. Both lists end
    with the total. The code uses `registers` R registers, and its probes use `counters` counters.
    """

    starts: list[int]
    regions: list[int]
    registers: int
    counters: int

    def blocks_at(self, pc: int) -> list[BasicBlock]:
        """Return the basic blocks of the region that contains `pc`.

        If an indirect branch leads into the middle of a basic block, return only the rest of that block.
        """
        number = bisect.bisect_right(self.starts, pc) - 1
        if self.starts[number] != pc:
            return [BasicBlock(pc, self.starts[number + 1])]
        region = bisect.bisect_right(self.regions, number)
        numbers = range(self.regions[region - 1], self.regions[region])
        return [BasicBlock(*self.starts[each : each + 2]) for each in numbers]

    def starts_block(self, pc: int) -> bool:
        return self.starts[bisect.bisect_left(self.starts, pc)] == pc


def layout_of(flow: Flow) -> CodeLayout:
    """Divide a kernel into regions of limited length. Each function begins a region, since many are never called."""
    called = {t.target for m in flow.meanings for t in transfers(m) if isinstance(t, Branch) and t.is_call}
    called |= {*flow.code.functions, *RUNTIME_FUNCTIONS.values()}
    regions = [0]
    for number, block in enumerate(flow.blocks):
        length = block.end - flow.blocks[regions[-1]].start
        if number and (length > _REGION_INSTRUCTIONS or flow.code.instructions[block.start].address in called):
            regions.append(number)
    meanings = (meaning for meaning in flow.meanings if isinstance(meaning, Semantics))
    used = {register for meaning in meanings for register in (*meaning.reads, *meaning.writes)}
    registers = max((register.number for register in used if register.file == "R"), default=1) + 1
    starts = [block.start for block in flow.blocks]
    counters = max((probe.counter for probes in flow.probes.values() for probe in probes), default=-1) + 1
    return CodeLayout([*starts, len(flow.meanings)], [*regions, len(starts)], registers, counters)
