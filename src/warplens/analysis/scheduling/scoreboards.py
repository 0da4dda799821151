"""Track variable-latency operations, and the waits that make their registers safe to use.

Such an operation reads its sources late and writes its results later still. Each of those accesses is safe after a wait
for a scoreboard that counts the operation. A unit finishes in order, so a wait for a later operation of the same unit
is enough too.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from warplens.analysis.cfg.flow import Flow
from warplens.analysis.cfg.graph import ControlFlowGraph, Edge
from warplens.analysis.cfg.guards import Guard, implications, opposite
from warplens.analysis.dataflow.liveness import BIT, REGISTERS, bits
from warplens.analysis.dataflow.usage import PREDICATES, Usage
from warplens.analysis.scheduling import latencies
from warplens.isa import Trait, Unit
from warplens.program.instruction import SCOREBOARDS

_T = TypeVar("_T")
_UNCOVERED = -1
_MOST_ALIKE = 8
_MEMORY = frozenset({Unit.GLOBAL, Unit.SHARED})
LATE_READS = bits(register for register in REGISTERS if register.file == "R")


class LateAccess(NamedTuple):
    """A delayed register access by an instruction: the write of its results, or the read of its sources.

    An atomic's predicate depends only on its address, so it is written `early`, as soon as the sources have been read.
    """

    instruction: int
    writes: bool
    early: bool = False


class Pending(NamedTuple):
    """The state of an access that is still in flight, with the bit set of its `registers`.

    For each scoreboard, `behind` is the number of operations that it counts after the first one that covers this
    access, or -1 if none covers it. Only lanes in which `guard` and `implied` hold have taken part.
    """

    registers: int
    behind: tuple[int, ...]
    guard: Guard | None
    implied: Guard | None = None


class ScoreboardRelease(NamedTuple):
    """The wait that ends an access. `counted` means that it is a `DEPBAR`, and not a wait mask.

    If `scoreboard` is None, the waiter is a barrier or drains the pipeline.
    """

    waiter: int
    scoreboard: int | None
    counted: bool = False


class Hazard(NamedTuple):
    """An instruction, `consumer`, that reads or overwrites `registers` while `operation` may still be in flight."""

    operation: LateAccess
    consumer: int
    registers: int
    overwrites: bool
    behind: tuple[int, ...]


@dataclass
class _Outcomes:
    """The notes from one block. `in_order` has the overwrites that are safe because their unit works in order."""

    releases: list[tuple[LateAccess, ScoreboardRelease]] = field(default_factory=list)
    hazards: list[Hazard] = field(default_factory=list)
    in_order: set[tuple[LateAccess, int]] = field(default_factory=set)


_State = dict[LateAccess, Pending]


def latest_alike(
    accesses: dict[LateAccess, _T], kind: Callable[[LateAccess], Hashable], stand_ins: set[LateAccess] | None = None
) -> dict[LateAccess, _T]:
    """Return a copy of some accesses in flight, with only the last few of those that have the same kind and state.

    After a series of regions that can each be skipped, an access of any of them may still be in flight. Keeping them
    all would take quadratic time. `stand_ins` gets the accesses that are kept in place of others.
    """
    if len(accesses) <= _MOST_ALIKE:
        return dict(accesses)
    alike = defaultdict[Hashable, list[LateAccess]](list)
    for operation in sorted(accesses, reverse=True):
        alike[kind(operation), operation.writes, operation.early, accesses[operation]].append(operation)
    if stand_ins is not None:
        stand_ins.update(*(some[:_MOST_ALIKE] for some in alike.values() if len(some) > _MOST_ALIKE))
    kept = sorted((operation for some in alike.values() for operation in some[:_MOST_ALIKE]), reverse=True)
    return {operation: accesses[operation] for operation in kept}


class Scoreboards:
    """A forward dataflow analysis of the accesses in flight.

    `releases` has the waits that end each access, `hazards` the unsafe uses, and `in_order` the overwrites that need no
    wait.
    """

    def __init__(self, graph: ControlFlowGraph, usages: list[Usage], units: list[Unit], traits: list[Trait]) -> None:
        self._traits = traits
        self._graph = graph
        self._usages = usages
        self._code = graph.flow.code
        self._implied = _implied_guards(graph.flow, usages)
        self._units = [latencies.queue_of(unit, self._code.arch) for unit in units]
        self._deepest = [0] * SCOREBOARDS  # Counting further would only make loops take longer to settle.
        for wait in (wait for usage in usages for wait in usage.waits):
            self._deepest[wait.scoreboard] = max(self._deepest[wait.scoreboard], min(wait.pending, 64))
        # Accesses that are alike have hazards together, so a forgotten one has a hazard only if its stand-in has.
        self._stand_ins = set[LateAccess]()
        logs = self._solve(lambda operation: self._units[operation.instruction])
        if any(hazard.operation in self._stand_ins for log in logs for hazard in log.hazards):
            logs = self._solve(lambda operation: operation)
        self.hazards = [hazard for log in logs for hazard in log.hazards]
        self.in_order = {pair for log in logs for pair in log.in_order}
        self.releases: dict[LateAccess, set[ScoreboardRelease]] = {}
        for operation, release in (pair for log in logs for pair in log.releases):
            self.releases.setdefault(operation, set()).add(release)

    def _solve(self, kind: Callable[[LateAccess], Hashable]) -> list[_Outcomes]:
        """Return the outcomes of each block, keeping the last few accesses of each `kind` at a block's start."""
        logs = {}

        def transfer(node: int, before: _State) -> _State:
            indices = self._graph.blocks[node].indices
            previous = LateAccess(indices.start - 1, True)  # `_not_yet_counted` treats this one differently.
            kept = latest_alike(before, kind, self._stand_ins)
            logs[node] = _Outcomes()
            return self._run(indices, {o: each for o, each in before.items() if o in kept or o == previous}, logs[node])

        return [logs[node] for node in self._graph.forward(lambda root: _State(), transfer, _along, _join)]

    def step(self, index: int, operation: LateAccess, pending: Pending | None) -> tuple[Pending | None, int]:
        """Advance one access across one instruction.

        Return its state afterwards, and the bit set of its registers that the instruction uses too early.
        """
        log = _Outcomes()
        after = self._run(range(index, index + 1), {operation: pending} if pending else {}, log)
        return after.get(operation), sum(hazard.registers for hazard in log.hazards)

    def _run(self, indices: range, state: _State, log: _Outcomes) -> _State:
        """Update a state across some instructions, and record what happens in `log` if there is one."""
        for index in indices:
            control = self._code.instructions[index].control
            usage = self._usages[index]
            if control is None:
                state.clear()
                continue
            rising = self._not_yet_counted(state, index) if control.wait_mask else {}
            for board in control.awaited:
                self._wait(state, ScoreboardRelease(index, board, False), 0, log)
            state.update(rising)
            for wait in usage.waits:
                self._wait(state, ScoreboardRelease(index, wait.scoreboard, True), wait.pending, log)
            if state:
                self._use(state, index, log)
            boards = control.read_scoreboard, control.write_scoreboard
            if control.drains:
                self._end(state, list(state), ScoreboardRelease(index, None), log)
                continue
            if Trait.AFTER_MEMORY_READS in self._traits[index]:
                memory = [o for o in state if not o.writes and self._units[o.instruction] in _MEMORY]
                self._end(state, memory, ScoreboardRelease(index, None), log)
            if boards != (None, None) or latencies.is_variable(self._units[index], self._code.arch):
                self._issue(state, index, *boards)
        return state

    def _not_yet_counted(self, state: _State, index: int) -> _State:
        """Return the previous instruction's result if its scoreboard is not set yet.

        A scoreboard takes a cycle to be set, so a wait in the very next cycle misses the result that it counts. If the
        waiting instruction itself reads that result, the fault is the short stall, which has a check of its own.
        """
        result = LateAccess(index - 1, True)
        control = self._code.instructions[index - 1].control
        if result not in state or not control or control.stall != 1 or not self._code.arch.independent_threads:
            return {}
        return {} if state[result].registers & self._usages[index].reads else {result: state[result]}

    def _wait(self, state: _State, release: ScoreboardRelease, allowed: int, log: _Outcomes) -> None:
        """End the accesses that a wait covers, when it lets `allowed` operations stay in flight."""
        board = release.scoreboard or 0
        self._end(state, [o for o, pending in state.items() if pending.behind[board] >= allowed], release, log)

    def _end(self, state: _State, operations: list[LateAccess], release: ScoreboardRelease, log: _Outcomes) -> None:
        for operation in operations:
            del state[operation]
            log.releases.append((operation, release))

    def _use(self, state: _State, index: int, log: _Outcomes) -> None:
        """Check an instruction's reads and writes against the accesses in flight, and drop what it overwrites."""
        reads, writes, guard, *_ = self._usages[index]
        for operation, pending in list(state.items()):
            early_reads = pending.registers & reads if operation.writes else 0
            early_writes = pending.registers & writes & ~early_reads
            if (early_reads or early_writes) and (guard is None or guard != opposite(pending.guard)):
                ordered = self.queues_behind(index, operation) and self._is_variable(index)
                if early_reads:
                    log.hazards.append(Hazard(operation, index, early_reads, False, pending.behind))
                if early_writes and ordered:
                    log.in_order.add((operation, index))
                elif early_writes:
                    log.hazards.append(Hazard(operation, index, early_writes, True, pending.behind))
                if guard is None and early_writes:
                    state[operation] = pending = pending._replace(registers=pending.registers & ~early_writes)
            if pending.implied and BIT[pending.implied.register] & writes:
                state[operation] = pending = pending._replace(implied=None)
            if not pending.registers:
                del state[operation]
            elif pending.guard and BIT[pending.guard.register] & writes:
                state[operation] = pending._replace(guard=None)

    def queues_behind(self, index: int, operation: LateAccess) -> bool:
        """Whether an instruction is ordered after an earlier access by sharing its queue.

        Global and shared accesses finish independently, but they read their registers from one queue.
        """
        units = {self._units[index], self._units[operation.instruction]}
        return len(units) == 1 or not operation.writes and units == _MEMORY

    def early_writes(self, index: int) -> int:
        """Return the predicates that an instruction writes as soon as it has read its sources."""
        control = self._code.instructions[index].control
        is_counted = control is not None and control.read_scoreboard is not None
        return self._usages[index].writes & PREDICATES if is_counted and self._units[index] == Unit.GLOBAL else 0

    def _is_variable(self, index: int) -> bool:
        control = self._code.instructions[index].control
        counted = control is not None and control.write_scoreboard is not None
        return counted or latencies.is_variable(self._units[index], self._code.arch)

    def _issue(self, state: _State, index: int, read_board: int | None, write_board: int | None) -> None:
        """Count a new operation on its scoreboards, and add its own accesses to the state."""
        usage = self._usages[index]
        unit = self._units[index]
        sources = usage.reads & LATE_READS if latencies.is_variable(unit, self._code.arch) else 0
        for operation, pending in list(state.items()):
            same_unit = self.queues_behind(index, operation) or not usage.modelled
            behind = list(pending.behind)
            for board, covers in ((read_board, operation.early or not operation.writes), (write_board, True)):
                if board is not None and behind[board] != _UNCOVERED:
                    behind[board] = min(behind[board] + 1, self._deepest[board])
                elif board is not None and same_unit and covers:
                    behind[board] = 0
            superseded = sources if same_unit and not operation.writes and usage.guard is None else 0
            state[operation] = Pending(pending.registers & ~superseded, tuple(behind), pending.guard, pending.implied)
        if usage.writes and self._is_variable(index):
            if early := self.early_writes(index):
                state[LateAccess(index, True, early=True)] = Pending(
                    early, _covered_by(read_board, write_board), usage.guard
                )
            if late := usage.writes & latencies.UNPROTECTED & ~early:
                state[LateAccess(index, True)] = Pending(
                    late, _covered_by(write_board), usage.guard, self._implied[index]
                )
        if sources & ~usage.writes:
            state[LateAccess(index, False)] = Pending(
                sources & ~usage.writes, _covered_by(read_board, write_board), usage.guard
            )


def _implied_guards(flow: Flow, usages: list[Usage]) -> list[Guard | None]:
    """Return the guard that each instruction's guard implies, as far as its basic block shows."""
    before = (known for block in flow.blocks for known in implications(flow.meanings[block.start : block.end]))
    return [usage.guard and known.get(usage.guard) for usage, known in zip(usages, before, strict=True)]


@functools.cache
def _covered_by(*boards: int | None) -> tuple[int, ...]:
    """Return the initial `behind` of an access that these scoreboards count."""
    return tuple(0 if board in boards else _UNCOVERED for board in range(SCOREBOARDS))


def _along(edge: Edge, state: _State) -> _State:
    """Carry a state over an edge.

    A lane that follows an edge where an operation's guard is false took no part in it.
    """
    if edge.opaque:
        return {}
    if not edge.ruled_out:
        return state
    return {o: pending for o, pending in state.items() if edge.ruled_out.isdisjoint((pending.guard, pending.implied))}


def _join(old: _State, new: _State) -> _State | None:
    """Merge two paths into the worst case: every access that is in flight on either, as weakly covered as on either."""
    changes = {}
    for operation, b in new.items():
        if (a := old.get(operation)) != b:
            merged = (
                b
                if a is None
                else Pending(
                    a.registers | b.registers,
                    tuple(map(min, a.behind, b.behind)),
                    a.guard if a.guard == b.guard else None,
                    a.implied if a.implied == b.implied else None,
                )
            )
            if merged != a:
                changes[operation] = merged
    return old | changes if changes else None
