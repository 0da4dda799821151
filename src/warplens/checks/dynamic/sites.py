"""Static facts about each memory access, for the memory model and for the check of shared variables."""

import functools
import re
from collections.abc import Iterable

from warplens.analysis.cfg.flow import transfers
from warplens.analysis.facts import Facts
from warplens.checks.dynamic import shared_variables, slices
from warplens.checks.dynamic.shared_variables import SharedVariable
from warplens.checks.dynamic.visibility import SIZE_MASK, SiteTrait
from warplens.ir import ops
from warplens.ir.effects import Accessing, Atomic, Load, Space, Store, Write
from warplens.ir.nodes import Node, walk
from warplens.program.module import KernelInfo
from warplens.program.operands import Register
from warplens.readers import ptx_functions
from warplens.readers.ptx_functions import PtxStatement

_SLICE_DEPTH = 5
_ACCUMULATING = frozenset({ops.ADD, ops.SUB, ops.MUL, ops.XOR, ops.FADD, ops.FMUL, ops.FMA})
_OPCODES = {Load: ("ld", "ldmatrix"), Store: ("st", "stmatrix"), Atomic: ("atom", "red")}
_STRONG_SCALAR = re.compile(r"\.(?:volatile|relaxed|acquire|release)\b(?!.*\.v\d).*\.[busf](\d+)$")


class SiteFacts:
    """Analyses a kernel's instructions that make exactly one access. Results are keyed by the instruction's index."""

    def __init__(self, kernel: KernelInfo, facts: Facts) -> None:
        self._kernel = kernel
        self._facts = facts
        self._accesses = {i: each[0] for i, meaning in facts.semantics.items() if len(each := meaning.accesses) == 1}
        self._strong = {i: e for i, e in self._accesses.items() if e.access.volatile or isinstance(e, Atomic)}

    @functools.cached_property
    def _ptx(self) -> tuple[str, dict[int, PtxStatement]]:
        """The PTX that the cubin keeps, and the statement that each access comes from, if that is an access of the same
        kind.
        """
        if not (lines := self._kernel.read_ptx_lines()):
            return "", {}
        statements = ptx_functions.covering_statements(self._kernel)
        found = {}
        for index, effect in self._accesses.items():
            source = statements.get(index)
            if source and source.name in _OPCODES[type(effect)] and effect.access.space is not Space.CONSTANT:
                found[index] = source
        return lines.text, found

    @functools.cached_property
    def intended(self) -> dict[int, frozenset[SharedVariable]]:
        """The shared variables that each access may be intended for."""
        if not self._kernel.static_shared or not self._ptx[0]:
            return {}
        return shared_variables.intended_variables(self._kernel.name, *self._ptx)

    @property
    def has_line_information(self) -> bool:
        return bool(self._ptx[0])

    @functools.cached_property
    def site_traits(self) -> dict[int, int]:
        """The `SiteTrait`s of each atomic or volatile access, apart from operations on mbarriers."""
        return {index: self._traits_of(index, e) for index, e in self._strong.items() if not e.access.synchronizes}

    @functools.cached_property
    def strong_may_race(self) -> bool:
        """Whether two of the kernel's strong accesses could race, because of their sizes, their scopes or a lost
        update.
        """
        sizes = {kind & SIZE_MASK for kind in self.site_traits.values()} - {0}
        special = SiteTrait.UPDATE | SiteTrait.WITHIN_BLOCK | SiteTrait.WITHIN_CLUSTER
        return len(sizes) > 1 or any(kind & special for kind in self.site_traits.values())

    def _traits_of(self, index: int, effect: Accessing) -> int:
        """Return one access's traits and size.

        Atomics narrower than a word are made of wider ones, so they get no size.
        """
        size = effect.access.size
        opcode = self._ptx[1][index].opcode if index in self._ptx[1] else ""
        scalar = _STRONG_SCALAR.search(opcode)
        flags = {
            SiteTrait.SCALAR: isinstance(effect, Atomic) or bool(scalar and int(scalar[1]) == 8 * size),
            SiteTrait.WRITES: not isinstance(effect, Load),
            SiteTrait.UPDATE: index in self.updates,
            SiteTrait.WITHIN_BLOCK: effect.access.within_block and effect.access.space is not Space.SHARED,
            SiteTrait.WITHIN_CLUSTER: ".cluster" in opcode,
        }
        return sum(flag for flag, holds in flags.items() if holds) | (size if size >= 4 else 0)

    @functools.cached_property
    def updates(self) -> dict[int, bool]:
        """The volatile stores of a value that depends on a volatile load from the same address.

        Each maps to whether it accumulates, so that doing it twice differs from doing it once. A kernel that branches
        on a volatile load may be using that for mutual exclusion, so none of its stores counts.
        """
        loads = {index for index, effect in self._strong.items() if isinstance(effect, Load)}
        stores = {index: effect for index, effect in self._strong.items() if isinstance(effect, Store)}
        changes = ((i, change) for i, meaning in self._facts.semantics.items() for change in transfers(meaning))
        if not (loads and stores) or any(self._sources(i, [change.when]) & loads for i, change in changes):
            return {}
        found = {}
        for index, store in stores.items():
            sources = self._sources(index, list(store.words))
            if any(self._has_same_address(index, load) for load in sources & loads):
                effects = (e for source in sources for e in self._facts.semantics[source].effects)
                values = walk(effect.value for effect in effects if isinstance(effect, Write))
                found[index] = any(node.op in _ACCUMULATING for node in values)
        return found

    def _sources(self, index: int, nodes: Iterable[Node]) -> set[int]:
        """Return the last few instructions that some values are computed from, stopping at loads."""
        return slices.backward_slice(self._facts, index, nodes, self._inputs, _SLICE_DEPTH)

    def _inputs(self, index: int) -> list[Register]:
        """Return the registers that an instruction computes its results from, or none if it accesses memory."""
        meaning = self._facts.semantics[index]
        values = (effect.value for effect in meaning.effects if isinstance(effect, Write))
        return [] if meaning.accesses else slices.registers_in(values)

    def _has_same_address(self, first: int, second: int) -> bool:
        """Whether two accesses compute their addresses in the same way from the same definitions."""
        one, other = ([access.low, access.high] for access in (self._strong[i].access for i in (first, second)))
        ours, theirs = (slices.producers(self._facts, index, slices.registers_in(one)) for index in (first, second))
        return one == other and ours == theirs
