"""What the memory model and the check of shared variables need to know of each access before a run."""

import bisect
import functools
import re

from warplens.analysis.cfg.flow import transfers
from warplens.analysis.facts import Facts
from warplens.checks.dynamic import shared_variables
from warplens.checks.dynamic.shared_variables import Variable
from warplens.checks.dynamic.visibility import SIZE_MASK, Kind
from warplens.ir import ops
from warplens.ir.effects import Accessing, Atomic, Load, Space, Store, Write
from warplens.ir.nodes import Node, walk
from warplens.program.module import KernelInfo
from warplens.readers import ptx_functions
from warplens.readers.ptx_functions import Statement

_DEPTH = 4
_ACCUMULATING = frozenset({ops.ADD, ops.SUB, ops.MUL, ops.XOR, ops.FADD, ops.FMUL, ops.FMA})
_OPCODES = {Load: ("ld", "ldmatrix"), Store: ("st", "stmatrix"), Atomic: ("atom", "red")}
_STRONG_SCALAR = re.compile(r"\.(?:volatile|relaxed|acquire|release)\b(?!.*\.v\d).*\.[busf](\d+)$")


class Sites:
    def __init__(self, kernel: KernelInfo, facts: Facts) -> None:
        self._kernel = kernel
        self._facts = facts
        self._accesses = {i: each[0] for i, meaning in facts.semantics.items() if len(each := meaning.accesses) == 1}
        self._strong = {i: e for i, e in self._accesses.items() if e.access.volatile or isinstance(e, Atomic)}

    @functools.cached_property
    def _ptx(self) -> tuple[str, dict[int, Statement]]:
        """The kept PTX, and the statement that each access comes from, where that is an access of its kind."""
        if not (lines := self._kernel.read_ptx_lines()):
            return "", {}
        functions = ptx_functions.module(lines.text).reached_from(self._kernel.name)
        by_line: dict[int, Statement | None] = {}
        for statement in (each for function in functions for each in function.statements):
            by_line[statement.line] = None if statement.line in by_line else statement
        starts = sorted(lines.starts)
        found = {}
        for index, effect in self._accesses.items():
            position = bisect.bisect(starts, self._facts.code.instructions[index].address)
            source = by_line.get(lines.starts[starts[position - 1]]) if position else None
            if source and source.name in _OPCODES[type(effect)] and effect.access.space is not Space.CONSTANT:
                found[index] = source
        return lines.text, found

    @functools.cached_property
    def meant(self) -> dict[int, frozenset[Variable]]:
        if not self._kernel.static_shared or not self._ptx[0]:
            return {}
        return shared_variables.meant_by(self._kernel.name, *self._ptx)

    @property
    def has_line_information(self) -> bool:
        return bool(self._ptx[0])

    @functools.cached_property
    def kinds(self) -> dict[int, int]:
        return {index: self._kind(index, e) for index, e in self._strong.items() if not e.access.synchronizes}

    @functools.cached_property
    def may_clash(self) -> bool:
        sizes = {kind & SIZE_MASK for kind in self.kinds.values()} - {0}
        special = Kind.UPDATE | Kind.WITHIN_BLOCK | Kind.WITHIN_CLUSTER
        return len(sizes) > 1 or any(kind & special for kind in self.kinds.values())

    def _kind(self, index: int, effect: Accessing) -> int:
        """Atomics of less than a word are made of wider ones, so those have no size."""
        size = effect.access.size
        opcode = self._ptx[1][index].opcode if index in self._ptx[1] else ""
        scalar = _STRONG_SCALAR.search(opcode)
        flags = {
            Kind.SCALAR: isinstance(effect, Atomic) or bool(scalar and int(scalar[1]) == 8 * size),
            Kind.WRITES: not isinstance(effect, Load),
            Kind.UPDATE: index in self.updates,
            Kind.WITHIN_BLOCK: effect.access.within_block and effect.access.space is not Space.SHARED,
            Kind.WITHIN_CLUSTER: ".cluster" in opcode,
        }
        return sum(flag for flag, holds in flags.items() if holds) | (size if size >= 4 else 0)

    @functools.cached_property
    def updates(self) -> dict[int, bool]:
        """The volatile stores of a value that was loaded from the same address, and whether repeating one shows.

        A kernel that branches on a volatile load may take turns by that, so it has none.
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

    def _producers(self, index: int, nodes: list[Node]) -> set[int]:
        by_register = self._facts.producers.of.get(index, {})
        return {
            source for node in walk(nodes) if node.op is ops.REGISTER for source in by_register.get(node.detail, ())
        }

    def _sources(self, index: int, nodes: list[Node]) -> set[int]:
        """The last few instructions that some values come from, as far back as loads."""
        semantics = self._facts.semantics
        found = latest = self._producers(index, nodes) & semantics.keys()
        for _ in range(_DEPTH):
            computed = (source for source in latest if not semantics[source].accesses)
            steps = ((s, [e.value for e in semantics[s].effects if isinstance(e, Write)]) for s in computed)
            latest = {source for step in steps for source in self._producers(*step)} & semantics.keys() - found
            found = found | latest
        return found

    def _has_same_address(self, first: int, second: int) -> bool:
        one, other = ([access.low, access.high] for access in (self._strong[i].access for i in (first, second)))
        return one == other and self._producers(first, one) == self._producers(second, other)
