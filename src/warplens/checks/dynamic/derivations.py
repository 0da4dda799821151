"""How each possibly undefined word is made from earlier ones by logic, shifts and sums, as in SSA form."""

import functools
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from warplens.analysis.dataflow.liveness import members
from warplens.analysis.facts import Facts
from warplens.analysis.solver import reachable
from warplens.checks.dynamic.logic_shadows import LOGIC
from warplens.checks.dynamic.slices import registers_in
from warplens.checks.dynamic.undefined_registers import UndefinedRegisters
from warplens.ir import ops
from warplens.ir.effects import Semantics, Write
from warplens.ir.nodes import is_constant, register_leaf, walk
from warplens.ir.values import TRUE
from warplens.program.operands import Register

_SHIFTS = {ops.SHL, ops.LSHR, ops.MUL, ops.SELECT, ops.UMIN, ops.ULT}
_SUMS = {ops.ADD, ops.SUB, ops.ZEXT, ops.PACK, ops.HIGH}
_FOLLOWED = LOGIC | _SHIFTS | _SUMS | {ops.CONSTANT, ops.CONSTANT_WORD, ops.REGISTER}


@dataclass(eq=False)
class Word:
    """A value that a register holds, from its making in the graph's `node` on. A copy holds the same word.

    The instruction `at` makes it by a `write`, from the words that it `reads`. Or paths join there, and `arms` has the
    word that comes from each last instruction before the join. If it has neither, nothing is known of the word.
    """

    node: int
    at: int = -1
    write: Write | None = None
    reads: dict[Register, "Word"] = field(default_factory=dict)
    arms: dict[int, "Word"] = field(default_factory=dict)

    def is_made_from(self, other: "Word", steps: int, by_sums: bool = False) -> bool:
        """Whether this is another word, or comes from that in at most some steps. A sum counts only `by_sums`."""
        if self is other or not steps:
            return self is other
        if not by_sums and self.write and self.write.value.op in (ops.ADD, ops.SUB):
            return False
        return any(each.is_made_from(other, steps - 1, by_sums) for each in (*self.reads.values(), *self.arms.values()))


class _Held(dict[Register, Word]):
    """The word in each register. One that has not been written since the node `start` has its word in `initial`."""

    def __init__(self, start: int, initial: dict[Register, Word]) -> None:
        self.start = start
        self.initial = initial

    def __missing__(self, register: Register) -> Word:
        return self.initial.get(register) or self.initial.setdefault(register, Word(self.start))


def _reads(node: int, index: int, registers: list[Register], held: _Held) -> dict[Register, Word]:
    """Return an instruction's inputs. A second register with the same word counts as made from the first."""
    first: dict[Word, Register] = {}
    reads = {}
    for register in registers:
        word = reads[register] = held[register]
        if (other := first.setdefault(word, register)) != register:
            reads[register] = Word(node, index, Write(register, register_leaf(other), TRUE.node), {other: word})
    return reads


class Derivations:
    """Derives the words of one kernel.

    Nothing is followed round a loop, or out of a function with several callers or one of the `select_regions`.
    """

    def __init__(self, facts: Facts, undefined: UndefinedRegisters, select_regions: Container[int]) -> None:
        self._facts = facts
        self._undefined = undefined
        self._select_regions = select_regions
        self._graph = facts.graph
        self._before = facts.graph.predecessors
        self._at_end: dict[int, _Held | None] = {}
        self._followed: dict[int, list[tuple[Write, list[Register]]]] = {}

    def __iter__(self) -> Iterator[Word]:
        """Yield each word that an instruction makes from a possibly undefined one."""
        blocks = self._graph.blocks
        copies = Counter(block.start for block in blocks)
        done = set()
        for node in sorted(range(len(blocks)), key=self._graph.order.__getitem__):
            block = blocks[node]
            is_alone = copies[block.start] == 1
            held = self._at_start(node) if is_alone else _Held(node, {})
            for index in block.indices if block.start not in done else ():
                yield from self._step(node, index, held)
            done.add(block.start)
            is_closed = node not in self._graph.open_ends and block.end - 1 not in self._select_regions
            self._at_end[node] = held if is_alone and is_closed else None

    def between(self, word: Word, later: Word) -> Iterator[range]:
        """Yield the basic blocks that can run from the making of a word to that of a later one."""
        nodes = reachable([later.node], lambda node: () if node == word.node else self._before[node])
        return (self._graph.blocks[node].indices for node in nodes)

    def _at_start(self, node: int) -> _Held:
        blocks = self._graph.blocks
        arriving = {each: self._at_end[each] for each in self._before[node] if each in self._at_end}
        known = {blocks[each].end - 1: held for each, held in arriving.items() if held is not None}
        latches = (each for each in self._before[node] if each not in arriving)
        loop = reachable(latches, lambda each: () if each == node or each in self._at_end else self._before[each])
        is_irregular = any(each in self._at_end or each in self._graph.open_ends for each in loop)
        starts = {held.start for held in known.values()}
        if len(starts) != 1 or len(known) < len(arriving) or is_irregular or node in self._graph.roots:
            return _Held(node, {})
        first, *others = known.values()
        held = _Held(first.start, first.initial)
        held.update(first)
        for register in {register for each in known.values() for register in each} if others else ():
            if any(each[register] is not first[register] for each in others):
                arms = {} if loop else {end: each[register] for end, each in known.items()}
                held[register] = Word(node, blocks[node].start, arms=arms)
        changed = functools.reduce(int.__or__, map(self._written_in, loop), 0)
        held.update({register: Word(node) for register in members(changed)})
        return held

    def _written_in(self, node: int) -> int:
        usages = (self._facts.usages[index] for index in self._graph.blocks[node].indices)
        return functools.reduce(int.__or__, (usage.writes | usage.may_write for usage in usages))

    def _step(self, node: int, index: int, held: _Held) -> Iterator[Word]:
        """Update the registers' words for one instruction, and yield those that it derives."""
        usage = self._facts.usages[index]
        results = {register: Word(node) for register in members(usage.writes | usage.may_write)}
        for write, registers in self._followed_writes(self._facts.semantics.get(index)) if results else ():
            if write.value.op is ops.REGISTER and is_constant(write.when, 1):
                results[write.register] = held[write.value.detail]
            elif any(self._undefined.has_shadow(index, register) for register in registers):
                results[write.register] = Word(node, index, write, _reads(node, index, registers, held))
                yield results[write.register]
        held.update(results)

    def _followed_writes(self, meaning: Semantics | None) -> list[tuple[Write, list[Register]]]:
        """Return an instruction's writes by logic, shifts or sums, each with the registers that it reads."""
        if id(meaning) not in self._followed:
            effects = meaning.effects if meaning else ()
            writes = (each for each in effects if isinstance(each, Write))
            self._followed[id(meaning)] = [
                (write, registers_in([write.value, write.when]))
                for write in writes
                if all(node.op in _FOLLOWED for node in walk([write.value, write.when]))
            ]
        return self._followed[id(meaning)]
