"""Where the values of a kernel's loads go, as far as the memory model cares: what they reach, and what they decide."""

import functools
from collections.abc import Iterable

from warplens.analysis.cfg.flow import transfers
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

    def passes_on(self, index: int) -> bool:
        """Whether an instruction's results are made from its operands, in this lane or in others."""
        is_exchange = Trait.WARP_COLLECTIVE in self._facts.traits[index]
        return index in self._facts.semantics and (self.is_arithmetic(index) or is_exchange)

    def sources(self, uses: Iterable[tuple[int, Iterable[Node]]]) -> set[int]:
        """Return the instructions whose results can reach some values, each given with the instruction that uses it."""
        facts = self._facts

        def further_back(index: int) -> Iterable[int]:
            return producers(facts, index, facts.semantics[index].reads) if self.passes_on(index) else ()

        starts = (source for index, nodes in uses for source in producers(facts, index, registers_in(nodes)))
        return reachable(starts, further_back) & facts.semantics.keys()

    @functools.cached_property
    def deciding(self) -> set[int]:
        """The instructions whose results can reach a change of control, or the guard of more than arithmetic."""
        facts = self._facts
        guards = [(i, [meaning.guard]) for i, meaning in facts.semantics.items() if not self.is_arithmetic(i)]
        changes = [(i, [register_leaf(r) for r in m.reads]) for i, m in facts.semantics.items() if transfers(m)]
        return self.sources(guards + changes)
