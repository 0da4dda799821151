"""Find a stage of a pipeline that is given back while a load from it is still in flight.

An arrival at an mbarrier does not wait for earlier loads of shared memory, and a bulk copy does not queue behind them.
So a load that may be in flight at an arrival is recorded a second time, for `Agent.LOADS`. That access conflicts only
with bulk copies, and completes at the wait for the load's result, at a fence or at a barrier.
"""

from collections import defaultdict
from collections.abc import Iterator

from warplens.analysis.facts import Facts
from warplens.analysis.scheduling.scoreboards import LateAccess, Pending
from warplens.analysis.solver import reachable
from warplens.checks.dynamic import asynchronous, order
from warplens.checks.dynamic.state import LOAD_SLOTS, Agent, watched_warp
from warplens.ir.effects import Action, Atomic, Control, Effect, Fence, Load, ProxyFence, Semantics, Space
from warplens.launch.instruments import call
from warplens.native.decorators import native
from warplens.runtime.state import Warp

_Place = tuple[int, int, Pending | None]


def _completes_loads(meaning: Semantics) -> bool:
    barriers = (Action.BLOCK_BARRIER, Action.CLUSTER_ARRIVAL)
    return any(
        isinstance(e, Fence | ProxyFence) or isinstance(e, Control) and e.action in barriers for e in meaning.effects
    )


class LoadsInFlight:
    """Finds the loads of shared memory that may be in flight at an arrival, and the instructions that complete them."""

    def __init__(self, facts: Facts, has_bulk_loads: bool) -> None:
        self._facts = facts
        self.slots: dict[int, int] = {}
        """The slot of `WatchedWarp.load_clocks` that each such load has, by its index."""
        self._completed: dict[int, set[int]] = defaultdict(set)
        for index, meaning in facts.semantics.items() if has_bulk_loads else ():
            loads = (e.access for e in meaning.accesses if isinstance(e, Load))
            if any(access.space is Space.SHARED and not access.synchronizes for access in loads):
                self._follow(index)

    def _follow(self, load: int) -> None:
        """Follow a load along every path until it completes, and give it a slot if it meets an arrival first."""
        facts = self._facts
        graph = facts.graph
        arrivals = set()
        ends = set()

        def advance(place: _Place) -> list[_Place]:
            node, index, before = place
            meaning = facts.semantics.get(index)
            after, _ = facts.scoreboards.step(index, LateAccess(load, True), before)
            if not after or not meaning or _completes_loads(meaning):
                ends.add(index)
                return []
            if any(isinstance(e, Atomic) and e.access.synchronizes for e in meaning.accesses):
                arrivals.add(index)
            if index + 1 < graph.blocks[node].end:
                return [(node, index + 1, after)]
            return [(successor, graph.blocks[successor].start, after) for successor in graph.successors(node)]

        starts: list[_Place] = [(node, load, None) for node, block in enumerate(graph.blocks) if load in block.indices]
        reachable(starts, advance)
        if arrivals:
            self.slots[load] = len(self.slots) % LOAD_SLOTS
            for index in ends:
                self._completed[index].add(self.slots[load])

    def effects(self, index: int) -> Iterator[Effect]:
        """Yield the calls that go before an instruction's own effects."""
        yield from (call(on_completion, slot) for slot in sorted(self._completed.get(index, ())))
        if index in self.slots:
            yield call(on_issue, self.slots[index])


@native
def on_issue(warp: Warp, pc: int, lanes: int, slot: int) -> None:
    watched = watched_warp(warp)
    watched.load_clocks[slot] = order.tick(watched, Agent.LOADS) + 1


@native
def on_completion(warp: Warp, pc: int, lanes: int, slot: int) -> None:
    """Complete a load and all earlier ones. They finish in order, and a scoreboard is the whole warp's."""
    watched = watched_warp(warp)
    asynchronous.complete(warp, warp.alive, order.owner_of(watched, Agent.LOADS), watched.load_clocks[slot])
