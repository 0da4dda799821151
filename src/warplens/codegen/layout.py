"""How a kernel's instructions are cut into basic blocks and regions. With this, cached code needs no instructions."""

import bisect
from typing import NamedTuple

from warplens.analysis.cfg.flow import BasicBlock, Flow, transfers
from warplens.ir.effects import Branch, Semantics
from warplens.program.addresses import RUNTIME_FUNCTIONS

_REGION_INSTRUCTIONS = 256  # Code that never runs should not be compiled.


class CodeLayout(NamedTuple):
    """`starts` has each basic block's first instruction, and `regions` each region's first block, and then the end.

    `registers` is how many R registers the code names.
    """

    starts: list[int]
    regions: list[int]
    registers: int

    def blocks_at(self, pc: int) -> list[BasicBlock]:
        """The region with a block that starts here, or else the rest of the block that a computed branch leads into."""
        number = bisect.bisect_right(self.starts, pc) - 1
        if self.starts[number] != pc:
            return [BasicBlock(pc, self.starts[number + 1])]
        region = bisect.bisect_right(self.regions, number)
        numbers = range(self.regions[region - 1], self.regions[region])
        return [BasicBlock(*self.starts[each : each + 2]) for each in numbers]

    def starts_block(self, pc: int) -> bool:
        return self.starts[bisect.bisect_left(self.starts, pc)] == pc


def layout_of(flow: Flow) -> CodeLayout:
    """A function begins a region, since many are never called."""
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
    return CodeLayout([*starts, len(flow.meanings)], [*regions, len(starts)], registers)
