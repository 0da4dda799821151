"""The control words of a function while the scheduler works them out."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from warplens.analysis.cfg.flow import transfers
from warplens.analysis.dataflow.liveness import bits
from warplens.analysis.dataflow.usage import in_hardware
from warplens.analysis.facts import Facts
from warplens.assembler.code import EncodedLine
from warplens.assembler.statistics import OpcodeStatistics, statistics_of
from warplens.ir.effects import Accessing, Action, Branch, Write
from warplens.isa import Unit
from warplens.program.instruction import UNSCHEDULED
from warplens.program.module import Code
from warplens.program.operands import Register

_LEAVING = (Action.CALL, Action.RETURN)
_UNSCHEDULABLE = (Unit.WARPGROUP, Unit.TENSOR_MEMORY)


class DraftSchedule:
    """A function's schedule in progress. `controls` has the current control word of each of `words`.

    `code` starts with the instructions of `words`; the functions that follow them are never changed. `unscheduled` has
    the indices of the instructions that were listed without a control word, and `statistics` their opcodes' statistics.
    """

    def __init__(self, code: Code, words: list[EncodedLine]) -> None:
        self.code = code
        self.words = words
        self.unscheduled = {index for index, word in enumerate(words) if word.control is None}
        self.controls = [word.control or UNSCHEDULED for word in words]
        self.facts = self.analysed()
        for index, reason in self.facts.refusals.items():
            if index < len(words):
                words[index].line.refuse(f"{reason}, so the code around it can't be scheduled")
        self.statistics = {index: self._statistics_of(index) for index in sorted(self.unscheduled)}

    def _statistics_of(self, index: int) -> OpcodeStatistics:
        """Return the statistics for an instruction's opcode, or refuse the line if it can't be scheduled."""
        statistics = statistics_of(self.code.instructions[index].form.opcode, self.code.arch)
        if statistics is None or self.facts.units[index] in _UNSCHEDULABLE:
            self.words[index].line.refuse("warplens does not know how to schedule it", "give it a control word")
        return statistics

    def analysed(self) -> Facts:
        """Analyse the code with the current control words, and with the register reads that its text does not show."""
        own = (replace(each, control=word) for each, word in zip(self.code.instructions, self.controls, strict=False))
        facts = Facts(replace(self.code, instructions=(*own, *self.code.instructions[len(self.words) :])))
        for index, word in enumerate(self.words):
            usage = in_hardware(facts.usages[index], facts.traits[index])
            facts.usages[index] = usage._replace(reads=usage.reads | _descriptor(word))
        return facts

    def change(self, index: int, **fields: Any) -> None:
        """Replace some fields of an instruction's control word."""
        self.controls[index] = self.controls[index]._replace(**fields)

    def has_effect(self, index: int, kind: Callable[..., object]) -> bool:
        return any(type(effect) is kind for effect in self.facts.semantics[index].effects)

    def is_as_compiled(self, indices: range) -> bool:
        """Whether a range of instructions is unchanged from the original, in the same order and with control words."""
        lines = [self.words[index].line for index in indices if 0 <= index < len(self.words)]
        shifts = {line.origin and (line.origin.address or 0) - line.address for line in lines}
        return len(shifts) == 1 and all(line.is_unchanged for line in lines) and self.unscheduled.isdisjoint(indices)

    def leaves_function(self, index: int) -> bool:
        """Whether an instruction is a call or a return."""
        changes = transfers(self.facts.semantics[index])
        return any(each.is_call if isinstance(each, Branch) else each.action in _LEAVING for each in changes)

    def is_plain(self, index: int) -> bool:
        """Whether an instruction only computes, accesses memory or branches, and so depends only on registers."""
        effects = self.facts.semantics[index].effects
        is_call = self.leaves_function(index)
        is_ordinary = all(isinstance(effect, Write | Accessing | Branch) for effect in effects)
        return bool(effects) and is_ordinary and not is_call and self.facts.units[index] is not Unit.MBARRIER


def _descriptor(word: EncodedLine) -> int:
    """Return the bit set of the descriptor registers that an access reads on Ampere, which its text does not show."""
    if word.pattern and word.pattern.descriptor:
        first = Register("UR", word.pattern.descriptor.bits.read(word.bits))
        return bits([first, first.following(1)])
    return 0
