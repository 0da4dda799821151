"""The analyses of one kernel's code, each done when it is first needed."""

import functools
from typing import NamedTuple

from warplens.analysis.cfg.flow import Flow, may_go_on
from warplens.analysis.cfg.graph import ControlFlowGraph
from warplens.analysis.dataflow import ranges
from warplens.analysis.dataflow.liveness import EVERYTHING, bits
from warplens.analysis.dataflow.producers import Producers
from warplens.analysis.dataflow.usage import Usage, in_hardware, usages
from warplens.analysis.scheduling.scoreboards import Scoreboards
from warplens.analysis.scheduling.stalls import Stalls
from warplens.ir.effects import Semantics
from warplens.isa import Refusal, traits_of, unit_of
from warplens.program.module import Code


class Coverage(NamedTuple):
    """How much of a kernel the static checks can analyse.

    `unknown` has the opcodes that are not modelled, and `unscheduled` counts the instructions without a control word.
    """

    instructions: int
    analysed: int
    unknown: tuple[str, ...]
    unscheduled: int
    is_fragment: bool

    @property
    def is_complete(self) -> bool:
        return not (self.unknown or self.unscheduled or self.is_fragment)


class Facts:
    """The static analyses of one kernel. Each list and dictionary is indexed by instruction."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.flow = Flow(code)
        self.graph = ControlFlowGraph(self.flow)
        self.usages = usages(self.flow)
        self.units = [unit_of(instruction.form, code.arch) for instruction in code.instructions]
        self.traits = [traits_of(instruction.form, code.arch) for instruction in code.instructions]
        self.semantics = {index: m for index, m in enumerate(self.flow.meanings) if isinstance(m, Semantics)}
        self.refusals = {index: m.reason for index, m in enumerate(self.flow.meanings) if isinstance(m, Refusal)}

    @functools.cached_property
    def producers(self) -> Producers:
        return Producers(self.graph, self.usages, EVERYTHING)

    @functools.cached_property
    def carry_producers(self) -> Producers:
        """Reaching definitions for only the registers that hold carries, which is cheaper than `producers`."""
        carries = bits(register for meaning in self.semantics.values() for register in meaning.carries_in)
        return Producers(self.graph, self.usages, carries)

    @functools.cached_property
    def _hardware_usages(self) -> list[Usage]:
        return list(map(in_hardware, self.usages, self.traits))

    @functools.cached_property
    def scoreboards(self) -> Scoreboards:
        return Scoreboards(self.graph, self._hardware_usages, self.units, self.traits)

    @functools.cached_property
    def stalls(self) -> Stalls:
        return Stalls(self.graph, self._hardware_usages, self.units)

    @functools.cached_property
    def live(self) -> list[int]:
        """The bit set of the registers that are live before each instruction."""
        return ranges.live_before(self.graph, self.usages)

    @functools.cached_property
    def is_cut_short(self) -> bool:
        """Whether control runs on into instructions that the input lacks."""
        ends = (block.end - 1 for block in self.graph.blocks)
        return any(may_go_on(self.flow.meanings[end]) and not self.code.follows_on(end) for end in ends)

    @property
    def coverage(self) -> Coverage:
        instructions = self.code.instructions
        unknown = tuple(dict.fromkeys(instructions[index].form.opcode for index in self.refusals))
        bare = sum(instruction.control is None for instruction in instructions) if self.code.arch.number >= 50 else 0
        is_fragment = not self.code.has_entry or self.is_cut_short
        return Coverage(len(instructions), len(self.semantics), unknown, bare, is_fragment)
