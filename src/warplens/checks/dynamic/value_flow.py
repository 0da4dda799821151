"""Where the values of a kernel's loads go, as far as the memory model cares: what uses them, and what they decide."""

import functools
from collections import defaultdict
from collections.abc import Iterable

from warplens.analysis.cfg.flow import transfers
from warplens.analysis.dataflow.producers import MAX_PRODUCERS
from warplens.analysis.facts import Facts
from warplens.analysis.solver import reachable
from warplens.checks.dynamic.slices import producers, registers_in
from warplens.ir.effects import Call, Semantics, Write
from warplens.ir.nodes import Node, register_leaf
from warplens.ir.routines import Routine
from warplens.isa import Trait


def only_computes(meaning: Semantics) -> bool:
    """Whether an instruction does nothing but compute registers from registers."""
    return all(isinstance(e, Write) or isinstance(e, Call) and isinstance(e.routine, Routine) for e in meaning.effects)


class ValueFlow:
    """Follows values through a kernel's registers. Instructions are identified by their index."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    def is_arithmetic(self, index: int) -> bool:
        """Whether an instruction only computes each lane's registers from that lane's own."""
        meaning = self._facts.semantics.get(index)
        if not meaning or self._facts.traits[index] & (Trait.WARP_COLLECTIVE | Trait.MATRIX):
            return False
        makes_uniform = any(r.is_uniform for r in meaning.writes) and any(r.file == "R" for r in meaning.reads)
        return only_computes(meaning) and not makes_uniform and not self._facts.code.instructions[index].members

    def _passes_on(self, index: int) -> bool:
        """Whether an instruction's results are made from its operands, in this lane or in others."""
        return index in self._facts.semantics and (self.is_arithmetic(index) or self.is_exchange(index))

    def is_exchange(self, index: int) -> bool:
        """Whether an instruction hands values to other lanes of its warp, as a shuffle or a vote does."""
        return Trait.WARP_COLLECTIVE in self._facts.traits[index]

    def sources(self, uses: Iterable[tuple[int, Iterable[Node]]]) -> set[int]:
        """Return the instructions whose results can reach some values, each given with the instruction that uses it."""
        facts = self._facts

        def further_back(index: int) -> Iterable[int]:
            return producers(facts, index, facts.semantics[index].reads) if self._passes_on(index) else ()

        starts = (source for index, nodes in uses for source in producers(facts, index, registers_in(nodes)))
        return reachable(starts, further_back) & facts.semantics.keys()

    @functools.cached_property
    def deciding(self) -> set[int]:
        """The instructions whose results can reach a change of control, or the guard of more than arithmetic."""
        facts = self._facts
        guards = [(i, [meaning.guard]) for i, meaning in facts.semantics.items() if not self.is_arithmetic(i)]
        changes = [(i, [register_leaf(r) for r in m.reads]) for i, m in facts.semantics.items() if transfers(m)]
        return self.sources(guards + changes)

    @functools.cached_property
    def _readers(self) -> dict[int, set[int]]:
        readers = defaultdict(set)
        for reader, by_register in self._facts.producers.of.items():
            for source in (source for sources in by_register.values() for source in sources):
                readers[source].add(reader)
        return readers

    def reached(self, index: int) -> set[int]:
        """Return the instructions that an instruction's results can reach."""
        return reachable(self._readers[index], lambda reader: self._readers[reader] if self._passes_on(reader) else ())

    def users(self, index: int) -> set[int] | None:
        """Return the instructions that use a load's value, or None if it must count as used whatever a thread executes.

        That is so if it decides anything, or reaches a register whose readers are not all known.
        """
        reached = self.reached(index)
        of = self._facts.producers.of
        crowded = {r for by_register in of.values() for r, found in by_register.items() if len(found) >= MAX_PRODUCERS}
        carriers = (self._facts.semantics[each] for each in (index, *filter(self._passes_on, reached)))
        if index in self.deciding or any(crowded.intersection(meaning.writes) for meaning in carriers):
            return None
        return {each for each in reached if not self.is_arithmetic(each)}
