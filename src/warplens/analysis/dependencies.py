"""For each operand: where its value comes from, and what makes it safe to use."""

import bisect
import functools
from dataclasses import dataclass, replace
from typing import Literal

from warplens.analysis.cfg.flow import has_action
from warplens.analysis.dataflow.liveness import BIT, members
from warplens.analysis.dataflow.producers import NOTHING, OUTSIDE
from warplens.analysis.facts import Facts
from warplens.analysis.scheduling import latencies
from warplens.analysis.scheduling.scoreboards import LATE_READS, LateAccess, ScoreboardRelease, latest_alike
from warplens.ir.effects import Action
from warplens.isa import Unit
from warplens.program.operands import Register

Protection = Literal["stall", "scoreboard", "depbar", "in-order", "hardware", "unknown", "none"]
DependencyKind = Literal["read-after-write", "write-after-write", "write-after-read"]


@dataclass(slots=True)
class Dependency:
    """A dependency on an earlier instruction through `register`. `by` is the mechanism that makes it safe.

    `producer` is the earlier instruction's address. It is None if nothing wrote the register, or if the writer is
    `outside` the listing. `waiter` is the address of the instruction that waits for `scoreboard`. `cycles` is the least
    distance between the two instructions, if that is short, and `needed` is the latency.
    """

    kind: DependencyKind
    register: str
    producer: int | None
    by: Protection
    outside: bool = False
    waiter: int | None = None
    scoreboard: int | None = None
    cycles: int | None = None
    needed: int | None = None


_InFlight = dict[LateAccess, int]
_REMEMBERED_INSTRUCTIONS = 512


def _overwrites(facts: Facts) -> set[tuple[LateAccess, int, int]]:
    """Find the instructions that are the first to overwrite the registers of a variable-latency operation.

    Each result is the operation, the index of the overwriting instruction, and the bit set of those registers.

    An operation is forgotten long after its last wait, or after several like it. Otherwise, in a series of regions that
    can each be skipped, every region would depend on all the earlier ones. An unsafe overwrite is never left out.
    """
    boards = facts.scoreboards
    found = {(hazard.operation, hazard.consumer, hazard.registers) for hazard in boards.hazards if hazard.overwrites}
    last_waits = {operation: max(each.waiter for each in waits) for operation, waits in boards.releases.items()}

    def transfer(node: int, before: _InFlight) -> _InFlight:
        horizon = facts.graph.blocks[node].indices.start - _REMEMBERED_INSTRUCTIONS
        state = {
            operation: registers
            for operation, registers in latest_alike(before, lambda each: facts.units[each.instruction]).items()
            if max(operation.instruction, last_waits.get(operation, 0)) >= horizon
        }
        for index in facts.graph.blocks[node].indices:
            usage = facts.usages[index]
            for operation, registers in [item for item in state.items() if item[1] & (usage.reads | usage.writes)]:
                # Once a result has been read, or a later operation has queued up to read a source, only that later use
                # matters.
                passed_on = usage.reads if operation.writes or boards.queues_behind(index, operation) else 0
                if overwritten := registers & usage.writes & ~passed_on:
                    found.add((operation, index, overwritten))
                state[operation] = registers & ~usage.writes & ~passed_on
                if not state[operation]:
                    del state[operation]
            if latencies.is_variable(facts.units[index], facts.code.arch):
                own = {True: usage.writes & latencies.UNPROTECTED, False: usage.reads & LATE_READS & ~usage.writes}
                state |= {LateAccess(index, writes): registers for writes, registers in own.items() if registers}
        return state

    def join(old: _InFlight, new: _InFlight) -> _InFlight | None:
        grown = {
            operation: old.get(operation, 0) | more for operation, more in new.items() if more & ~old.get(operation, 0)
        }
        return old | grown if grown else None

    facts.graph.forward(lambda root: _InFlight(), transfer, lambda edge, state: state, join)
    return found


class Dependencies:
    """Lists the dependencies of a kernel's instructions."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._instructions = facts.code.instructions
        boards = facts.scoreboards
        self._is_variable = [latencies.is_variable(unit, facts.code.arch) for unit in facts.units]
        self._unsafe = {(h.operation, h.consumer, r) for h in boards.hazards for r in members(h.registers)}
        self._distances = {d[:3]: d for d in sorted(facts.stalls.distances(), key=lambda d: -d.cycles)}
        self._overwritten: dict[int, dict[tuple[LateAccess, Register], None]] = {}
        for operation, consumer, registers in sorted(_overwrites(facts)):
            for register in members(registers):
                self._overwritten.setdefault(consumer, {})[operation, register] = None
        for (producer, consumer, register), distance in self._distances.items():
            if distance.use.endswith("overwrite"):
                self._overwritten.setdefault(consumer, {})[LateAccess(producer, True), register] = None

    def of(self, index: int) -> list[Dependency]:
        """Return an instruction's dependencies: its reads in operand order, then the overwrites that must wait."""
        meaning = self._facts.semantics.get(index)
        sources = self._facts.producers.of.get(index, {})
        reads = meaning.reads if meaning else ()
        found = []
        for register in reads:
            for producer in sorted(sources.get(register, ())):
                if producer in (NOTHING, OUTSIDE):
                    outside = producer == OUTSIDE
                    found.append(
                        Dependency("read-after-write", str(register), None, "unknown" if outside else "none", outside)
                    )
                else:
                    found.append(self._between("read-after-write", LateAccess(producer, True), index, register))
        for operation, register in self._overwritten.get(index, ()):
            found.append(
                self._between(
                    "write-after-write" if operation.writes else "write-after-read", operation, index, register
                )
            )
        return [each for number, each in enumerate(found) if each.register != "CC" or each not in found[:number]]

    def _between(self, kind: DependencyKind, operation: LateAccess, consumer: int, register: Register) -> Dependency:
        """Describe one dependency, and work out which mechanism protects it."""
        facts = self._facts
        earlier = self._instructions[operation.instruction]
        arch = facts.code.arch
        base = (kind, str(register), earlier.address)
        variable = self._is_variable[operation.instruction]
        if arch.number < 30 or arch.number < 50 and variable or not BIT[register] & latencies.UNPROTECTED:
            return Dependency(*base, "hardware")
        if arch.number < 50:
            return Dependency(*base, "unknown" if earlier.hint is None else "stall")
        if (
            earlier.control is None
            or self._instructions[consumer].control is None
            or operation.instruction in facts.refusals
        ):
            return Dependency(*base, "unknown")
        if facts.units[operation.instruction] == Unit.WARPGROUP:
            return self._after_warpgroup(Dependency(*base, "in-order"), consumer)
        if register.file == "P" and facts.scoreboards.early_writes(operation.instruction):
            operation = operation._replace(early=True)
        if (operation, consumer, register) in self._unsafe:
            return Dependency(*base, "none")
        if operation.writes and (distance := self._distances.get((operation.instruction, consumer, register))):
            needed = facts.stalls.needed(distance)[0]
            return Dependency(
                *base, "stall" if distance.cycles >= needed else "none", cycles=distance.cycles, needed=needed or None
            )
        releases = facts.scoreboards.releases.get(operation)
        if (operation, consumer) in facts.scoreboards.in_order:
            return Dependency(*base, "in-order")
        if not releases:
            return Dependency(*base, "unknown" if variable else "stall")
        release = max(releases, key=lambda r: (r.waiter <= consumer, r.waiter, r.scoreboard or 0))
        waiter = self._instructions[release.waiter].address
        return Dependency(*base, self._mechanism(operation, release), waiter=waiter, scoreboard=release.scoreboard)

    def _after_warpgroup(self, found: Dependency, consumer: int) -> Dependency:
        """Describe a dependency on a warpgroup's matrix instruction, by naming the nearest wait.

        Only a checked run can tell whether that wait leaves few enough groups pending.
        """
        if self._facts.units[consumer] == Unit.WARPGROUP:
            return found
        waits = self._matrix_waits
        if not waits:
            return replace(found, by="none")
        nearest = waits[bisect.bisect_left(waits, consumer) - 1]  # In a loop, it may be the last one.
        return replace(found, by="depbar", waiter=self._instructions[nearest].address)

    @functools.cached_property
    def _matrix_waits(self) -> list[int]:
        return [index for index, meaning in self._facts.semantics.items() if has_action(meaning, Action.MATRIX_WAIT)]

    def _mechanism(self, operation: LateAccess, release: ScoreboardRelease) -> Protection:
        """Name the mechanism by which a wait protects an operation."""
        control = self._instructions[operation.instruction].control
        assert control
        if release.scoreboard is None:
            return "stall" if control.drains else "in-order"
        is_late = operation.writes and not operation.early
        own = (control.write_scoreboard,) if is_late else (control.write_scoreboard, control.read_scoreboard)
        return "depbar" if release.counted else "scoreboard" if release.scoreboard in own else "in-order"
