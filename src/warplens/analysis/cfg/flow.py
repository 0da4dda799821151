"""Cut a kernel into basic blocks, and ask how an instruction transfers control."""

import bisect
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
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


def untracked(meaning: Meaning) -> Meaning:
    """Hide an instrumented meaning from the garbage collector, as `lift` does with its own, and return it."""
    if isinstance(meaning, Semantics):
        collector.exempt((meaning, meaning.effects, *meaning.effects))
    return meaning


class Flow:
    """A kernel's code, the semantics of each instruction (`meanings`), and its basic blocks.

    A block ends at every transfer of control, barriers included, and at every instruction that is not modelled.
    `longest` limits the number of instructions in a block. `probes` are listed by the indices of their instructions.

    `meanings` may be a `LazyList`. Only the instructions in `notable`, which is sorted, may do more than write
    registers, so a search for accesses or transfers need not lift the others.
    """

    def __init__(
        self,
        code: Code,
        meanings: Sequence[Meaning] | None = None,
        longest: int | None = None,
        probes: Mapping[int, Sequence[Probe]] = {},
        notable: Sequence[int] | None = None,
    ) -> None:
        self.code = code
        self.probes = probes
        self.longest = longest
        self.meanings = meanings or [lift(instruction, code.arch) for instruction in code.instructions]
        self.notable = range(len(self.meanings)) if notable is None else notable

    @functools.cached_property
    def blocks(self) -> list[BasicBlock]:
        return self.cut_at_refusals(self.coarse_blocks)

    @functools.cached_property
    def coarse_blocks(self) -> list[BasicBlock]:
        """The basic blocks as they would be if every instruction were modelled, which `notable` is enough to find."""
        count = len(self.meanings)
        addresses = set(self.code.functions)
        starts = {0, count, *(index + 1 for index in self.code.before_gaps)}
        for index in self.notable:
            meaning = self.meanings[index]
            for effect in meaning.effects if isinstance(meaning, Semantics) else ():
                if isinstance(effect, _TRANSFERS):
                    starts.add(index + 1)
                    addresses.update(() if effect.target is None else (effect.target,))
                elif isinstance(effect, Call) and effect.in_place:
                    # Between blocks, all registers are in memory, where the callee needs them.
                    starts.update((index, index + 1))
            addresses.update(self.code.instructions[index].targets)
        ordered = sorted(starts | {self.code.index_at[a] for a in addresses if a in self.code.index_at})
        step = self.longest or count
        blocks = [
            BasicBlock(i, min(i + step, end))
            for start, end in itertools.pairwise(ordered)
            for i in range(start, end, step)
        ]
        collector.exempt(blocks)
        return blocks

    def cut_at_refusals(self, blocks: Iterable[BasicBlock]) -> list[BasicBlock]:
        """Divide some coarse blocks so that each instruction that is not modelled ends a basic block."""
        pieces: list[BasicBlock] = []
        for block in blocks:
            cuts = [index + 1 for index in block.indices[:-1] if isinstance(self.meanings[index], Refusal)]
            pieces += map(BasicBlock, [block.start, *cuts], [*cuts, block.end]) if cuts else [block]
        return pieces

    def notable_in(self, block: BasicBlock) -> Sequence[int]:
        return self.notable[bisect.bisect_left(self.notable, block.start) : bisect.bisect_left(self.notable, block.end)]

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
