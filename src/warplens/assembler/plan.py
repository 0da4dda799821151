"""The control words of a function while they are being worked out."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from warplens.analysis.cfg.flow import transfers
from warplens.analysis.dataflow.liveness import bits
from warplens.analysis.dataflow.usage import in_hardware
from warplens.analysis.facts import Facts
from warplens.assembler.code import Word
from warplens.assembler.habits import Habit, habit_of
from warplens.ir.effects import Accessing, Action, Branch, Write
from warplens.isa import Unit
from warplens.program.instruction import UNSCHEDULED
from warplens.program.module import Code
from warplens.program.operands import Register

_LEAVING = (Action.CALL, Action.RETURN)
_WITH_PROTOCOLS = (Unit.WARPGROUP, Unit.TENSOR_MEMORY)


class Plan:
    """`code` starts with the instructions of `words`. The functions that follow those are not changed.

    `bare` are the indices of the instructions that were listed without a control word.
    """

    def __init__(self, code: Code, words: list[Word]) -> None:
        self.code = code
        self.words = words
        self.bare = {index for index, word in enumerate(words) if word.control is None}
        self.controls = [word.control or UNSCHEDULED for word in words]
        self.facts = self.analysed()
        for index, reason in self.facts.refusals.items():
            if index < len(words):
                words[index].line.refuse(f"{reason}, so the code around it can't be scheduled")
        self.habits = {index: self._habit(index) for index in sorted(self.bare)}

    def _habit(self, index: int) -> Habit:
        habit = habit_of(self.code.instructions[index].form.opcode, self.code.arch)
        if habit is None or self.facts.units[index] in _WITH_PROTOCOLS:
            self.words[index].line.refuse("warplens does not know how to schedule it", "give it a control word")
        return habit

    def analysed(self) -> Facts:
        """With the control words as they are now, and with the reads that no text shows."""
        own = (replace(each, control=word) for each, word in zip(self.code.instructions, self.controls, strict=False))
        facts = Facts(replace(self.code, instructions=(*own, *self.code.instructions[len(self.words) :])))
        for index, word in enumerate(self.words):
            usage = in_hardware(facts.usages[index], facts.traits[index])
            facts.usages[index] = usage._replace(reads=usage.reads | _descriptor(word))
        return facts

    def change(self, index: int, **fields: Any) -> None:
        self.controls[index] = self.controls[index]._replace(**fields)

    def has_effect(self, index: int, kind: Callable[..., object]) -> bool:
        return any(type(effect) is kind for effect in self.facts.semantics[index].effects)

    def is_as_compiled(self, indices: range) -> bool:
        """Whether some instructions are the original's, in its order and with their own control words."""
        lines = [self.words[index].line for index in indices if 0 <= index < len(self.words)]
        shifts = {line.origin and (line.origin.address or 0) - line.address for line in lines}
        return len(shifts) == 1 and all(line.is_unchanged for line in lines) and self.bare.isdisjoint(indices)

    def leaves_function(self, index: int) -> bool:
        changes = transfers(self.facts.semantics[index])
        return any(each.is_call if isinstance(each, Branch) else each.action in _LEAVING for each in changes)

    def is_plain(self, index: int) -> bool:
        """Whether it only computes, accesses memory or branches, so that only registers tie it to others."""
        effects = self.facts.semantics[index].effects
        is_call = self.leaves_function(index)
        is_ordinary = all(isinstance(effect, Write | Accessing | Branch) for effect in effects)
        return bool(effects) and is_ordinary and not is_call and self.facts.units[index] is not Unit.MBARRIER


def _descriptor(word: Word) -> int:
    """The registers of the descriptor that an access has on Ampere, which its text does not show."""
    if word.pattern and word.pattern.descriptor:
        first = Register("UR", word.pattern.descriptor.bits.read(word.bits))
        return bits([first, first.following(1)])
    return 0
