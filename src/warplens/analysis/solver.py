"""The dataflow solver and the reachability search that all analyses share. Neither knows anything of instructions."""

import heapq
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

_Node = TypeVar("_Node", bound=Hashable)
_State = TypeVar("_State")


def reachable(starts: Iterable[_Node], successors: Callable[[_Node], Iterable[_Node]]) -> set[_Node]:
    """Return `starts` and every node that a path from one of them reaches. `successors` is called once for each."""
    found = set(starts)
    worklist = list(found)
    while worklist:
        for node in successors(worklist.pop()):
            if node not in found:
                found.add(node)
                worklist.append(node)
    return found


def solve(
    states: dict[int, _State],
    propagate: Callable[[int, _State], Iterable[tuple[int, _State]]],
    join: Callable[[_State, _State], _State | None],
    rank: Callable[[int], int] = operator.pos,
    starts: Iterable[int] | None = None,
) -> dict[int, _State]:
    """Iterate a dataflow problem to its fixed point. `states` is updated in place, and returned.

    `states` maps nodes to their initial states. A node that is absent takes the first state that reaches it.
    `propagate(node, state)` gives each neighbour with the state that flows to it: the successors in a forward problem,
    and the predecessors in a backward one. `join(old, arriving)` merges two states, or returns None if `old` already
    covers `arriving`. The worklist begins with `starts`, by default all of `states`, and the lowest `rank` goes first.
    """
    queued = set(states if starts is None else starts)
    worklist = sorted((rank(node), node) for node in queued)
    while worklist:
        _, node = heapq.heappop(worklist)
        queued.remove(node)
        for neighbour, arriving in propagate(node, states[node]):
            merged = join(states[neighbour], arriving) if neighbour in states else arriving
            if merged is not None:
                states[neighbour] = merged
                if neighbour not in queued:
                    queued.add(neighbour)
                    heapq.heappush(worklist, (rank(neighbour), neighbour))
    return states


def solve_backward(
    successors: Sequence[Sequence[int]],
    initial: _State,
    transfer: Callable[[int, _State], _State],
    join: Callable[[_State, _State], _State | None],
) -> list[_State]:
    """Return the state at the end of each node. `transfer` maps the state at a node's end to the state at its start."""
    before = predecessors(successors)

    def propagate(node: int, at_end: _State) -> list[tuple[int, _State]]:
        at_start = transfer(node, at_end)
        return [(predecessor, at_start) for predecessor in before[node]]

    return list(solve(dict.fromkeys(range(len(successors)), initial), propagate, join, operator.neg).values())


def predecessors(successors: Sequence[Sequence[int]]) -> list[list[int]]:
    """Reverse the edges of a graph whose nodes are numbered from zero."""
    reversed_edges: list[list[int]] = [[] for _ in successors]
    for node, targets in enumerate(successors):
        for target in targets:
            reversed_edges[target].append(node)
    return reversed_edges


def join_bits(old: int, arriving: int) -> int | None:
    """The `join` for states that are bit sets, merged by union."""
    return old | arriving if arriving & ~old else None
