"""The distance in cycles from each fixed-latency result to its uses, which only stall counts protect.

This is a forward dataflow analysis. The state has the age of each recent result, and a join keeps the lower age.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from warplens.analysis.cfg.graph import ControlFlowGraph, Edge
from warplens.analysis.cfg.guards import opposite
from warplens.analysis.dataflow.liveness import members
from warplens.analysis.dataflow.usage import Usage
from warplens.analysis.scheduling import latencies
from warplens.isa import Unit
from warplens.program.arch import Arch
from warplens.program.instruction import ControlWord
from warplens.program.operands import Register

LONGEST = 20
"""An upper bound on every fixed latency that is modelled."""

# The fewest cycles between setting a scoreboard and its release. The compiler relies on this even where the guard is
# false.
_QUICKEST_SIGNAL = 10


class _Result(NamedTuple):
    """A recent result. `age` is the cycles since its producer issued; `registers` are those not overwritten since."""

    age: int
    registers: int


class _Recent(NamedTuple):
    """The dataflow state: the results by their producers, and the cycles before each scoreboard can be released."""

    results: dict[int, _Result]
    signals: dict[int, int]


_NOTHING = _Recent({}, {})


class Distance(NamedTuple):
    """The fewest cycles on any path from a producer to an instruction that reads or overwrites its result."""

    producer: int
    consumer: int
    register: Register
    use: str
    cycles: int


def cycles_after(control: ControlWord | None, arch: Arch, horizon: int = LONGEST) -> int:
    """Return the cycles from an instruction's issue to the next one's. Before Volta, a stall of zero is dual issue."""
    if control is None or control.drains:
        return horizon
    return max(control.stall, arch.independent_threads)


class Stalls:
    """Finds the distances between fixed-latency results and their uses.

    A result is forgotten after `horizon` cycles.
    """

    def __init__(self, graph: ControlFlowGraph, usages: list[Usage], units: list[Unit], horizon: int = LONGEST) -> None:
        self._horizon = horizon
        self._graph = graph
        self._usages = usages
        self._units = units
        self._code = code = graph.flow.code
        self._cycles = [cycles_after(instruction.control, code.arch, horizon) for instruction in code.instructions]
        self._fixed = [
            not latencies.is_variable(unit, code.arch) and (i.control is None or i.control.write_scoreboard is None)
            for unit, i in zip(units, code.instructions, strict=True)
        ]
        self._found: dict[int, list[Distance]] = {}
        graph.forward(lambda root: _NOTHING, self._transfer, _along, _join)

    def distances(self) -> Iterator[Distance]:
        """Yield the distances that are below the horizon.

        A pair inside a function may be yielded once for each call.
        """
        return itertools.chain.from_iterable(self._found.values())

    def needed(self, distance: Distance) -> tuple[int, str]:
        """Return the latency that a distance must cover, and a phrase that says how this is known."""
        return latencies.latency(
            self._code.arch, self._units[distance.producer], distance.use, self._units[distance.consumer]
        )

    def _transfer(self, node: int, before: _Recent) -> _Recent:
        """Carry a state through a node, and note the distances that end in it. The last visit's notes are final."""
        found = self._found[node] = []
        recent = [(producer, -age, registers) for producer, (age, registers) in before.results.items()]
        ready = dict(before.signals)
        now = 0
        for index in self._graph.blocks[node].indices:
            usage = self._usages[index]
            control = self._code.instructions[index].control
            if control and control.wait_mask:
                now = max([now, *(time for board, time in ready.items() if control.wait_mask >> board & 1)])
            if control and control.write_scoreboard is not None:
                ready[control.write_scoreboard] = now + _QUICKEST_SIGNAL
            touched = usage.reads | usage.writes | usage.may_write
            kept = []
            for entry in recent:
                producer, issued, registers = entry
                if now - issued >= self._horizon:
                    continue
                guard = self._usages[producer].guard
                if registers & touched and (usage.guard is None or usage.guard != opposite(guard)):
                    found += self._distances(producer, index, registers, now - issued)
                    replaced = usage.writes if usage.guard in (None, guard) else 0
                    entry = (producer, issued, registers & ~usage.may_write & ~replaced)
                kept.append(entry)
            recent = (
                [*kept, (index, now, usage.writes & latencies.UNPROTECTED)]
                if usage.writes and self._fixed[index]
                else kept
            )
            now += self._cycles[index]
        results = {producer: _Result(now - issued, registers) for producer, issued, registers in recent if registers}
        return _Recent(
            {producer: result for producer, result in results.items() if result.age < self._horizon},
            {board: time - now for board, time in ready.items() if time > now},
        )

    def _distances(self, producer: int, consumer: int, registers: int, cycles: int) -> Iterator[Distance]:
        usage = self._usages[consumer]
        for overwrites, touched in ((False, usage.reads), (True, usage.writes & ~usage.reads)):
            for register in members(registers & touched):
                use = latencies.role(register, usage.guard is not None and usage.guard.register == register, overwrites)
                yield Distance(producer, consumer, register, use, cycles)


def _along(edge: Edge, recent: _Recent) -> _Recent:
    return _NOTHING if edge.opaque else recent


def _join(old: _Recent, new: _Recent) -> _Recent | None:
    """Merge two paths into the worst case: the youngest results, and the earliest releases."""
    results = dict(old.results)
    for producer, result in new.results.items():
        other = results.get(producer, result)
        results[producer] = _Result(min(result.age, other.age), result.registers | other.registers)
    signals = {board: min(time, new.signals[board]) for board, time in old.signals.items() if board in new.signals}
    merged = _Recent(results, signals)
    return None if merged == old else merged
