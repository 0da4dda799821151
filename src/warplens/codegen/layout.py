"""Divide a kernel into basic blocks and regions. The result is cached, so cached code runs without being decoded."""

import bisect
from typing import NamedTuple

from warplens import collector
from warplens.analysis import operands
from warplens.analysis.cfg.flow import BasicBlock, Flow, transfers
from warplens.ir.effects import Branch, Semantics
from warplens.program.addresses import RUNTIME_FUNCTIONS
from warplens.program.operands import FILE_SIZES, RegisterOperand

_REGION_INSTRUCTIONS = 256  # Code that never runs should not be compiled.
_WIDEST_OPERAND = 4


class CodeLayout(NamedTuple):
    """The boundaries of a kernel's regions, and of its basic blocks as `Flow.coarse_blocks` has them.

    `starts` has each basic block's first instruction, and `regions` each region's first basic block. Both lists end
    with the total. The code uses at most `registers` R registers, and its probes use `counters` counters.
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
        blocks = [BasicBlock(*self.starts[each : each + 2]) for each in numbers]
        collector.exempt(blocks)
        return blocks

    def region_start(self, pc: int) -> int:
        """Return the first instruction of what `blocks_at` returns."""
        number = bisect.bisect_right(self.starts, pc) - 1
        if self.starts[number] != pc:
            return pc
        return self.starts[self.regions[bisect.bisect_right(self.regions, number) - 1]]

    def starts_block(self, pc: int) -> bool:
        return self.starts[bisect.bisect_left(self.starts, pc)] == pc


def layout_of(flow: Flow) -> CodeLayout:
    """Divide a kernel into regions of limited length. Each function begins a region, since many are never called."""
    notable = [flow.meanings[index] for index in flow.notable]
    called = {t.target for m in notable for t in transfers(m) if isinstance(t, Branch) and t.is_call}
    called |= {*flow.code.functions, *RUNTIME_FUNCTIONS.values()}
    starts = [block.start for block in flow.coarse_blocks]
    regions = [0]
    for number, block in enumerate(flow.coarse_blocks):
        length = block.end - starts[regions[-1]]
        if number and (length > _REGION_INSTRUCTIONS or flow.code.instructions[block.start].address in called):
            regions.append(number)
    counters = max((probe.counter for probes in flow.probes.values() for probe in probes), default=-1) + 1
    return CodeLayout([*starts, len(flow.meanings)], [*regions, len(starts)], _registers(flow), counters)


def _registers(flow: Flow) -> int:
    """Return a bound on the R registers that some code uses. Arithmetic uses only those that its operands span."""
    meanings = (each for each in map(flow.meanings.__getitem__, flow.notable) if isinstance(each, Semantics))
    used = {register for meaning in meanings for register in (*meaning.reads, *meaning.writes)}
    named = (operand.register for operand in operands.distinct(flow.code) if isinstance(operand, RegisterOperand))
    used.update(register.following(_WIDEST_OPERAND - 1) for register in named)
    numbers = [register.number for register in used if register.file == "R"]
    masks = (each.members[1:] for each in flow.code.instructions if each.members and each.members[0] == "R")
    return min(max([1, *numbers, *map(int, filter(str.isdecimal, masks))]) + 1, FILE_SIZES["R"])
