"""Static facts about each memory access, for the memory model and for the check of shared variables."""

import functools
import re
from collections.abc import Iterable, Iterator

from warplens.analysis.cfg.flow import has_action
from warplens.analysis.facts import Facts
from warplens.analysis.solver import reachable
from warplens.checks.dynamic import shared_variables
from warplens.checks.dynamic.modes import AccessMode
from warplens.checks.dynamic.shared_variables import SharedVariable
from warplens.checks.dynamic.slices import producers, registers_in
from warplens.checks.dynamic.value_flow import ValueFlow
from warplens.ir import ops
from warplens.ir.effects import Accessing, Action, AfterCopies, Atomic, Branch, Fence, Load, Space, Store, Write
from warplens.ir.nodes import walk
from warplens.program.module import KernelInfo
from warplens.readers import ptx_functions
from warplens.readers.ptx_functions import PtxStatement

_ACCUMULATING = frozenset({ops.ADD, ops.SUB, ops.MUL, ops.XOR, ops.FADD, ops.FMUL, ops.FMA})
_OPCODES = {Load: ("ld", "ldmatrix"), Store: ("st", "stmatrix"), Atomic: ("atom", "red")}
_STRONG_SCALAR = re.compile(r"\.(?:volatile|relaxed|acquire|release)\b(?!.*\.v\d).*\.[busf](\d+)$")
_ORDERED = re.compile(r"\.(?:relaxed|acquire|release)\b")
_CACHE_OPERATOR = re.compile(r"\.(?:cg|cv|wt)\b")


class SiteFacts:
    """Analyses a kernel's instructions that make exactly one access. Results are keyed by the instruction's index."""

    def __init__(self, kernel: KernelInfo, facts: Facts, value_flow: ValueFlow) -> None:
        self._value_flow = value_flow
        self._kernel = kernel
        self._facts = facts
        self._accesses = {i: each[0] for i, meaning in facts.semantics.items() if len(each := meaning.accesses) == 1}
        first = {i: each[0] for i, meaning in facts.semantics.items() if (each := meaning.accesses)}
        self._strong = {i: e for i, e in first.items() if e.access.volatile or isinstance(e, Atomic)}
        self._strong_in_global = {
            i: e for i, e in self._strong.items() if e.access.space is not Space.SHARED and not e.access.synchronizes
        }
        self._volatile = {i: e for i, e in self._strong.items() if e.access.volatile and e.access.system_wide}
        fences = [e for meaning in facts.semantics.values() for e in meaning.effects if isinstance(e, Fence)]
        self._has_fences = bool(fences)
        self.has_block_fences = not all(fence.wide for fence in fences)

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
    def modes(self) -> dict[int, int]:
        """The bits of each access's `AccessMode` that its effects do not show. Mbarriers have none."""
        strong = {index: self._mode(index, e) for index, e in self._strong.items() if not e.access.synchronizes}
        modes = strong | dict.fromkeys(self._handshakes(), AccessMode.HANDSHAKE)
        return modes | {index: modes.get(index, 0) | AccessMode.MBARRIER_INIT for index in self._mbarrier_inits()}

    def _mbarrier_inits(self) -> Iterator[int]:
        """Yield the plain stores that initialize mbarriers, as Blackwell's do where the address is not uniform.

        They are the 8-byte stores to shared memory that directly precede an invalidation of the mbarriers' cache.
        """
        for block in self._facts.flow.blocks:
            stores: list[int] = []
            for index in filter(self._facts.semantics.__contains__, range(block.start, block.end)):
                form = self._facts.code.instructions[index].form
                if form.opcode == "SYNCS" and "IVALL" in form.modifiers:
                    yield from stores
                match self._facts.semantics[index].accesses:
                    case [Store(access=access)] if access.space is Space.SHARED and access.size == 8:
                        stores.append(index)
                    case [_, *_]:
                        stores.clear()

    def _ptx_opcode(self, index: int) -> str:
        return self._ptx[1][index].opcode if index in self._ptx[1] else ""

    def _handshakes(self) -> set[int]:
        """Return the weak loads that may poll a flag in shared memory, and the weak stores that may set one."""
        if not self._has_fences:
            return set()
        spaces = Space.SHARED, Space.GENERIC
        accesses = {i: e for i, e in self._accesses.items() if e.access.space in spaces and not e.access.synchronizes}
        stores = {index for index, effect in accesses.items() if isinstance(effect, Store)}
        polls = set(filter(self._may_poll, accesses.keys() - stores))
        flags = stores if polls else {index for index in stores if self._is_strong_in_ptx(index)}
        return (polls | flags) - self._strong.keys()

    def _is_strong_in_ptx(self, index: int) -> bool:
        return bool(_ORDERED.search(opcode := self._ptx_opcode(index))) or ".volatile" in opcode

    def _may_poll(self, index: int) -> bool:
        """Whether a load or an atomic may be meant to read a flag in shared memory, as far as the code shows."""
        opcode = self._ptx_opcode(index)
        if opcode.startswith("ld") and _ORDERED.search(opcode):
            return True
        is_plain = opcode.startswith("ld") and not self._is_strong_in_ptx(index)
        return index in self._value_flow.deciding and (not is_plain or index in self._waits)

    @functools.cached_property
    def _may_use_flags(self) -> bool:
        """Whether the kernel has a fence, or a strong load in a loop that decides a branch or a guard."""
        loads = [i for i, e in self._strong.items() if isinstance(e, Load) and i in self._value_flow.deciding]
        return self._has_fences or any(index in loop for loop in self._loops() for index in loads)

    def _has_only_cache_operator(self, index: int, effect: Accessing) -> bool:
        """Whether a strong access is weak in PTX, and is no load that may poll, as look-backs do with `.cg`."""
        if not _CACHE_OPERATOR.search(self._ptx_opcode(index)):
            return False
        return isinstance(effect, Store) or not (index in self._value_flow.deciding and self._may_use_flags)

    def _mode(self, index: int, effect: Accessing) -> int:
        opcode = self._ptx_opcode(index)
        scalar = _STRONG_SCALAR.search(opcode)
        is_wait = isinstance(effect, Atomic) and bool(self._volatile) and index in self._waits
        is_swap = isinstance(effect, Atomic) and len(effect.operands) == 2
        decides = isinstance(effect, Load) and index in self._volatile and index in self._value_flow.deciding
        flags = {
            AccessMode.SCALAR: isinstance(effect, Atomic) or bool(scalar and int(scalar[1]) == 8 * effect.access.size),
            AccessMode.WITHIN_CLUSTER: ".cluster" in opcode,
            AccessMode.DATA: index in self._volatile and not decides,
            AccessMode.PENDING_COUNT | AccessMode.FLAG: index in self._pending_counts,
            AccessMode.CACHE_OPERATOR: self._has_only_cache_operator(index, effect),
            AccessMode.PAYLOAD: index in self._payloads,
            AccessMode.SIGNAL: index in self.signals,
            AccessMode.WAIT: is_wait,
            AccessMode.LOCK: is_wait and is_swap and not effect.access.within_block,
        }
        return sum(flag for flag, holds in flags.items() if holds)

    @functools.cached_property
    def _payloads(self) -> set[int]:
        """The strong loads that decide nothing, if the kernel can also store their data and read a flag."""
        accesses = self._strong_in_global
        if not any(isinstance(effect, Store) for effect in accesses.values()):
            return set()
        loads = {index for index, effect in accesses.items() if isinstance(effect, Load)}
        found = loads and loads - self._value_flow.deciding
        reads_flags = found != loads or any(isinstance(effect, Atomic) for effect in accesses.values())
        return found if reads_flags else set()

    @functools.cached_property
    def signals(self) -> set[int]:
        """The strong writes, if the kernel has a payload that they could signal."""
        return {i for i, effect in self._strong_in_global.items() if self._payloads and not isinstance(effect, Load)}

    @functools.cached_property
    def _pending_counts(self) -> set[int]:
        """The atomics with which `cp.async.mbarrier.arrive` starts before Hopper, which SASS does not mark.

        Each is the last atomic on shared memory before the arrival, with no barrier between.
        """
        found = set()
        latest = None
        for index, meaning in sorted(self._facts.semantics.items()) if self._kernel.arch.number < 90 else ():
            if latest is not None and any(isinstance(effect, AfterCopies) for effect in meaning.effects):
                found.add(latest)
            if atomics := [e for e in meaning.accesses if isinstance(e, Atomic) and e.access.space is Space.SHARED]:
                latest = None if atomics[0].access.synchronizes or meaning.writes else index
            elif has_action(meaning, Action.BLOCK_BARRIER):
                latest = None
        return found

    @functools.cached_property
    def _waits(self) -> set[int]:
        """The accesses that are alone in a loop and have the same operands in every round, with their first tries."""
        found = set()
        for loop in self._loops():
            accesses = list(self._accessing(loop))
            if len(accesses) == 1 and not self._is_carried(accesses[0], loop):
                before = next(self._accessing(reversed(range(loop.start))), None)
                found |= {*accesses, before} if before and self._is_first_try(before, accesses[0]) else {*accesses}
        return found

    def _accessing(self, indices: Iterable[int]) -> Iterator[int]:
        """Yield those of some instructions that access more than constants."""
        meanings = ((index, self._facts.semantics.get(index)) for index in indices)
        return (i for i, m in meanings if m and any(e.access.space is not Space.CONSTANT for e in m.accesses))

    def _is_first_try(self, index: int, wait: int) -> bool:
        """Whether an access is like the one in a wait's loop, and decides a branch: compilers peel a round off."""
        one, other = (self._facts.code.instructions[each].form for each in (index, wait))
        return (one.opcode, one.modifiers) == (other.opcode, other.modifiers) and index in self._value_flow.deciding

    def _loops(self) -> Iterator[range]:
        """Yield the instructions from the target of each backward branch to the branch."""
        for end, meaning in self._facts.semantics.items():
            for effect in meaning.effects:
                if isinstance(effect, Branch) and not effect.is_call:
                    yield range(self._facts.code.index_at.get(effect.target, end + 1), end + 1)

    def _is_carried(self, index: int, loop: range) -> bool:
        """Whether an instruction's operands depend on a value from a loop's previous round."""

        def sources(user: int) -> list[int]:
            found = self._facts.producers.of.get(user, {}).values()
            return [source for each in found for source in each if source in loop]

        return any(source >= user for user in reachable([index], sources) for source in sources(user))

    @functools.cached_property
    def updates(self) -> list[tuple[int, int]]:
        """Each volatile store of a sum or a product of a volatile load's value, with that load.

        A kernel that branches on a strong load may be using that for mutual exclusion, so none of its stores counts.
        """
        loads = {index for index, effect in self._volatile.items() if isinstance(effect, Load)}
        stores = {index: effect for index, effect in self._volatile.items() if isinstance(effect, Store)}
        polls = (index for index, effect in self._strong.items() if isinstance(effect, Load) and effect.access.volatile)
        if not (loads and stores) or not self._value_flow.deciding.isdisjoint(polls):
            return []
        found = []
        for index, store in stores.items():
            sums = filter(self._accumulates, self._value_flow.sources([(index, store.words)]))
            operands = [(each, [e.value for e in self._writes(each)]) for each in sums]
            found += [(index, load) for load in sorted(self._value_flow.sources(operands) & loads)]
        return found

    def is_update(self, store: int, load: int) -> bool:
        """Whether one instruction stores what is computed from another's load of the same address."""
        write, read = self._accesses.get(store), self._accesses.get(load)
        if not (isinstance(write, Store) and isinstance(read, Load)) or write.access.low is not read.access.low:
            return False
        registers = registers_in([write.access.low])
        is_same = producers(self._facts, store, registers) == producers(self._facts, load, registers)
        return is_same and load in self._value_flow.sources([(store, write.words)])

    def flag_before(self, index: int, between_blocks: bool) -> int | None:
        """Return the last access before an instruction that may read a flag, take a lock or draw a ticket.

        Within a block, only a wait counts, and none at an mbarrier.
        """
        if not between_blocks:
            plain = {i for i, e in self._accesses.items() if not e.access.synchronizes}
            found = plain & self._waits & self._value_flow.deciding
        else:
            atomics = {i for i, e in self._strong_in_global.items() if isinstance(e, Atomic)}
            tickets = {i for i in atomics if any(r.file == "R" for r in self._facts.semantics[i].writes)}
            found = tickets | self._strong_in_global.keys() & self._value_flow.deciding
        return max((i for i in found if i < index), default=None)

    def _writes(self, index: int) -> list[Write]:
        return [effect for effect in self._facts.semantics[index].effects if isinstance(effect, Write)]

    def _accumulates(self, index: int) -> bool:
        """Whether an instruction is arithmetic that gives another result when it is applied twice."""
        values = walk(effect.value for effect in self._writes(index))
        return self._value_flow.is_arithmetic(index) and any(node.op in _ACCUMULATING for node in values)
