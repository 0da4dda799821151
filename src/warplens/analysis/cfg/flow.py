"""Cut a kernel into basic blocks, and ask how an instruction transfers control."""

import bisect
import functools
import gc
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from warplens import collector
from warplens.ir.effects import Action, Branch, Call, Control, Semantics
from warplens.ir.nodes import Node, is_constant
from warplens.isa import Refusal, lift
from warplens.program.module import Code

Meaning = Semantics | Refusal
"""The result of lifting an instruction: its semantics, or the reason why it is not modelled."""
_TRANSFERS = (Branch, Control)
_LEAVING = frozenset({Action.JUMP, Action.CALL, Action.RETURN, Action.EXIT, Action.TRAP, Action.POP})


class BasicBlock(NamedTuple):
    """The instructions with indices from `start` up to, but not including, `end`."""

    start: int
    end: int

    @property
    def indices(self) -> range:
        return range(self.start, self.end)


class Probe(NamedTuple):
    """Add to one of the worker's counters the number of active lanes in which `when` holds, before an instruction."""

    counter: int
    when: Node


def transfers(meaning: Meaning) -> list[Branch | Control]:
    """Return the effects by which an instruction transfers control."""
    return [] if isinstance(meaning, Refusal) else [e for e in meaning.effects if isinstance(e, _TRANSFERS)]


def has_action(meaning: Meaning, action: Action) -> bool:
    return any(isinstance(change, Control) and change.action is action for change in transfers(meaning))


def is_call(change: Branch | Control) -> bool:
    return change.is_call if isinstance(change, Branch) else change.action is Action.CALL


def departures(meaning: Meaning) -> list[Branch | Control]:
    """Return the transfers whose lanes do not fall through to the next instruction."""
    return [t for t in transfers(meaning) if isinstance(t, Branch) or t.action in _LEAVING]


def may_go_on(meaning: Meaning) -> bool:
    """Whether some lanes may fall through to the next instruction."""
    return not (transfers(meaning) and any(is_constant(transfer.when, 1) for transfer in departures(meaning)))


class Flow:
    """A kernel's code, the semantics of each instruction (`meanings`), and its basic blocks.

    A block ends at every transfer of control, barriers included, and at every instruction that is not modelled.
    `longest` limits the number of instructions in a block. `probes` are listed by the indices of their instructions.
    """

    def __init__(
        self,
        code: Code,
        meanings: Sequence[Meaning] | None = None,
        longest: int | None = None,
        probes: Mapping[int, Sequence[Probe]] = {},
    ) -> None:
        self.code = code
        self.probes = probes
        self.longest = longest
        self.meanings = meanings or [lift(instruction, code.arch) for instruction in code.instructions]
        new = {id(m): m for m in filter(gc.is_tracked, self.meanings) if isinstance(m, Semantics)}
        collector.exempt(part for m in new.values() for part in (m, m.effects, m.reads, m.writes, *m.effects))
        collector.exempt(code.instructions)

    @functools.cached_property
    def blocks(self) -> list[BasicBlock]:
        count = len(self.meanings)
        addresses = set(self.code.functions)
        starts = {0, count}
        for index, meaning in enumerate(self.meanings):
            changes = transfers(meaning)
            if changes or isinstance(meaning, Refusal) or not self.code.follows_on(index):
                starts.add(index + 1)
            if isinstance(meaning, Semantics) and any(isinstance(e, Call) and e.in_place for e in meaning.effects):
                # Between blocks, all registers are in memory, where the callee needs them.
                starts.update((index, index + 1))
            addresses.update(change.target for change in changes if change.target is not None)
            addresses.update(self.code.instructions[index].targets)
        ordered = sorted(starts | {self.code.index_at[a] for a in addresses if a in self.code.index_at})
        step = self.longest or count
        return [
            BasicBlock(i, min(i + step, end))
            for start, end in itertools.pairwise(ordered)
            for i in range(start, end, step)
        ]

    def successors(self, block: BasicBlock, into_calls: bool = True) -> list[int]:
        """Return the indices of the instructions that a block can pass control to.

        Those are the targets that it names, and the next instruction if lanes may fall through or return to it.
        """
        last = self.meanings[block.end - 1]
        index_at = self.code.index_at
        named = [change.target for change in transfers(last) if into_calls or not is_call(change)]
        found = [index_at[a] for a in (*named, *self.code.instructions[block.end - 1].targets) if a in index_at]
        goes_on = (may_go_on(last) or any(map(is_call, transfers(last)))) and block.end < len(self.meanings)
        return [*found, block.end] if goes_on else found

    def block_number(self, index: int) -> int:
        """Return the position in `blocks` of the block that contains an instruction."""
        return bisect.bisect_right(self.blocks, index, key=lambda block: block.start) - 1
