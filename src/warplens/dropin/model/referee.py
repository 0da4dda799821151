"""Finds races between commands, and between a command and the host."""

import threading
import zlib
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from warplens.checks.footprint import Conflict, Footprint, Mark
from warplens.dropin import session
from warplens.dropin.model.findings import announce_on_host
from warplens.dropin.model.memory import Allocation
from warplens.dropin.watching import touches
from warplens.dropin.watching.order import Clock, Order, Turn
from warplens.launch.memory.address_space import Bytes

_MOST_REMEMBERED = 64
"""Of the commands that have used one allocation, and that the host has not waited for."""
_WAIT = "wait for the stream, or for an event after that command, first"


class Use(NamedTuple):
    allocation: Allocation
    footprint: Footprint


class Deed(NamedTuple):
    """What a command did. One that `has_fences` may have ordered itself with another by a flag."""

    turn: Turn
    name: str
    uses: Sequence[Use]
    has_fences: bool = False
    frees: bool = False

    def __str__(self) -> str:
        return f"{self.name} in {self.turn.where}"

    def signals(self, other: "Deed") -> bool:
        pairs = ((a, b) for a in self.uses for b in other.uses if a.allocation is b.allocation)
        return (self.has_fences or other.has_fences) and any(a.footprint.signals(b.footprint) for a, b in pairs)

    @property
    def signals_host(self) -> bool:
        return any(use.allocation.is_for_host and use.footprint.has(Mark.STRONG_WRITE) for use in self.uses)


@dataclass(eq=False)
class _Vigil:
    """It lasts from when a command is given until the host has waited for it.

    A copy's `source` has a checksum. `writes` counts the commands that had written to the allocation by then.
    """

    turn: Turn
    source: Bytes | None = None
    checksum: int = 0
    writes: int = 0
    deed: Deed | None = None
    touched: list[range] = field(default_factory=list)


class Referee:
    def __init__(self, lock: threading.RLock, is_busy: Callable[[], bool]) -> None:
        self.order = Order()
        self._lock = lock
        self._is_busy = is_busy
        self._deeds: dict[Allocation, list[tuple[Deed, Footprint]]] = {}
        self._vigils: dict[Allocation, deque[_Vigil]] = {}
        self._writes = Counter[Allocation]()

    def record(self, deed: Deed) -> None:
        with self._lock:
            deed.turn.ran_at = next(self.order.serials)
            for allocation, footprint in deed.uses:
                self._compare(deed, allocation, footprint)
                for vigil in self._vigils.get(allocation, ()):
                    vigil.deed = deed if vigil.turn is deed.turn else vigil.deed
                if allocation in self._vigils and footprint.has(15 * Mark.WRITTEN | Mark.STRONG_WRITE):
                    self._writes[allocation] += 1
            if deed.signals_host:
                self.inform_host(deed.turn.clock, may_have_polled=True)

    def _compare(self, deed: Deed, allocation: Allocation, footprint: Footprint) -> None:
        kept = []
        for earlier, theirs in self._deeds.get(allocation, ()):
            if earlier.turn.is_before(deed.turn.clock):
                if footprint.covers(theirs):
                    continue
            elif (conflict := footprint.conflict_with(theirs)) and not (deed.signals(earlier) or earlier.signals_host):
                _report_race(deed, earlier, allocation, conflict)
            kept.append((earlier, theirs))
        self._deeds[allocation] = [*kept[1 - _MOST_REMEMBERED :], (deed, footprint)]

    def watch_target(self, turn: Turn, allocation: Allocation) -> None:
        """The host may not touch what a command writes."""
        if allocation.host_view is not None:
            self._sample(allocation)
            touches.forget(allocation.host_view)
            self._add(allocation, _Vigil(turn))

    def watch_source(self, turn: Turn, allocation: Allocation, source: Bytes) -> None:
        """The host may not change what a copy reads."""
        self._add(allocation, _Vigil(turn, source, zlib.crc32(source.data), self._writes[allocation]))

    def _add(self, allocation: Allocation, vigil: _Vigil) -> None:
        self._vigils.setdefault(allocation, deque(maxlen=_MOST_REMEMBERED)).append(vigil)

    def _sample(self, allocation: Allocation) -> None:
        vigils = [vigil for vigil in self._vigils.get(allocation, ()) if vigil.source is None]
        if not vigils or allocation.host_view is None:
            return
        try:
            runs = touches.touched(allocation.host_view)
        except OSError:
            session.blind_spot("the host's early use of a stream's results is not found: /proc/self/pagemap is closed")
            return
        for vigil in vigils:
            vigil.touched = [*vigil.touched, *runs][:_MOST_REMEMBERED]

    def inform_host(self, clock: Clock, may_have_polled: bool = False) -> None:
        """The host now knows that some commands are over. If it `may_have_polled`, it might have known for a while."""
        with self._lock:
            host = self.order.host = self.order.joined(self.order.host, clock)
            for allocation, vigils in list(self._vigils.items()):
                over = [vigil for vigil in vigils if vigil.turn.is_before(host)]
                if over and not may_have_polled:
                    self._sample(allocation)
                    for vigil in over:
                        self._judge(allocation, vigil)
                for vigil in over:
                    vigils.remove(vigil)
                if not vigils:
                    del self._vigils[allocation]
                    del self._writes[allocation]
            if not self._is_busy():
                self._settle()

    def call_host(self, clock: Clock) -> None:
        """A stream's host function may use what came before it, and prepare what comes after."""
        with self._lock:
            self.inform_host(clock)
            self._writes.update(self._vigils.keys())

    def _judge(self, allocation: Allocation, vigil: _Vigil) -> None:
        if not (deed := vigil.deed):
            return
        if vigil.source is not None:
            if vigil.writes == self._writes[allocation] and vigil.checksum != zlib.crc32(vigil.source.data):
                _report_host(deed, f"the host changes {allocation.name} while {deed} may still be reading it")
            return
        footprints = [use.footprint for use in deed.uses if use.allocation is allocation]
        if any(each.writes_all(run.start, run.stop) for each in footprints for run in vigil.touched):
            _report_host(deed, f"the host uses {allocation.name} while {deed} may still be writing it")

    def _settle(self) -> None:
        """All that is still to come follows what the host knows of, so that can be forgotten."""
        for allocation, deeds in list(self._deeds.items()):
            deeds[:] = [each for each in deeds if not each[0].turn.is_before(self.order.host)]
            if not deeds:
                del self._deeds[allocation]
        turns = [deed.turn for deeds in self._deeds.values() for deed, _ in deeds]
        turns += (vigil.turn for vigils in self._vigils.values() for vigil in vigils)
        self.order.settled = min((turn.serial for turn in turns), default=next(self.order.serials)) - 1


def _report_race(deed: Deed, earlier: Deed, allocation: Allocation, conflict: Conflict) -> None:
    def verb(each: Deed, writes: bool) -> str:
        return "frees" if each.frees else "writes" if writes else "reads"

    place = allocation.name if deed.frees else f"offset {conflict.offset} of {allocation.name}"
    theirs = f"{earlier} {verb(earlier, conflict.earlier_writes)}"
    message = f"{deed} {verb(deed, conflict.writes)} {place}, which {theirs}; nothing orders the two"
    is_in_graph = deed.turn.stack is earlier.turn.stack
    remedy = (
        "add an edge between the two nodes" if is_in_graph else "record an event after one, for the other to wait for"
    )
    stacks = {"the first is from": deed.turn.stack, "the second is from": earlier.turn.stack}
    announce_on_host("race", deed.name, message, remedy, stacks | {"the memory is from": allocation.stack})


def _report_host(deed: Deed, message: str) -> None:
    announce_on_host("race", deed.name, message, _WAIT, {"the command is from": deed.turn.stack})
