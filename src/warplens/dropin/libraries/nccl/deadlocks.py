"""Decide from the states that processes publish whether their ranks wait for each other.

No time-out is involved. A rank that computes, sleeps or reads can still come, however long it takes.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple


class Host(IntEnum):
    """Whether a process's own threads may submit more work."""

    ACTS = 0
    PARTLY_WAITS = 1
    """One thread waits for the GPU, and another can act."""
    WAITS = 2


class WaitState(NamedTuple):
    """A rank's wait, in a stream or in a call on the host. `awaited` has a call, a rank and a process for each peer."""

    serial: int
    communicator: str
    rank: int
    in_stream: bool
    awaited: list[tuple[str, int, int]]


class ProcessState(NamedTuple):
    """A process `is_quiet` if its streams run nothing but these waits. `queued` has its ranks with unfinished work."""

    waits: list[WaitState]
    is_quiet: bool
    host: int
    queued: list[tuple[str, int]]

    @classmethod
    def from_json(cls, fields: list[Any]) -> "ProcessState":
        waits, is_quiet, host, queued = fields
        waits = [WaitState(*each)._replace(awaited=list(map(tuple, each[-1]))) for each in waits]
        return cls(waits, is_quiet, host, list(map(tuple, queued)))


WaitKey = tuple[int, int]
"""A process and the serial number of a wait in it."""


class Link(NamedTuple):
    """A wait whose `call` needs the rank `peer`, which can't come until one of the waits in `behind` has ended."""

    wait: WaitState
    call: str
    peer: int
    behind: frozenset[WaitKey]


def _obstacles(wait: WaitState, peer: int, state: ProcessState, host: Host) -> list[WaitState]:
    """Return the waits of which one must end before a peer can come, or none if it may come by itself."""
    place = wait.communicator, peer
    if wait.in_stream:
        if running := [each for each in state.waits if each.in_stream and (each.communicator, each.rank) == place]:
            return running
        if state.is_quiet and place in state.queued:  # Whatever the host submits comes after what is queued.
            return state.waits
    return state.waits if state.is_quiet and state.host >= host else []


def cycle(states: Mapping[int, ProcessState], start: WaitKey, host: Host = Host.WAITS) -> dict[WaitKey, Link]:
    """Return the waits that hold up `start` for good, itself first, or nothing if it may yet end.

    A process counts as unable to submit work if its state is at least `host`.
    """
    links: dict[WaitKey, list[Link]] = {}
    for process, state in states.items():
        for wait in state.waits:
            links[process, wait.serial] = [
                Link(wait, call, peer, frozenset((other, each.serial) for each in obstacles))
                for call, peer, other in wait.awaited
                if other in states and (obstacles := _obstacles(wait, peer, states[other], host))
            ]
    while free := [key for key, own in links.items() if not any(link.behind <= links.keys() for link in own)]:
        for key in free:
            del links[key]
    found: dict[WaitKey, Link] = {}
    todo = [start] if start in links else []
    for key in todo:
        if key not in found:
            found[key] = next(link for link in links[key] if link.behind <= links.keys())
            todo += sorted(found[key].behind)
    return found


def describe(links: Mapping[WaitKey, Link]) -> str:
    """Describe a cycle for a message. If it has several communicators, they are named by letters."""
    names = list(dict.fromkeys(link.wait.communicator for link in links.values()))
    parts = []
    for wait, call, peer, _ in links.values():
        where = f" of communicator {chr(ord('A') + names.index(wait.communicator) % 26)}" * (len(names) > 1)
        parts.append(f"rank {wait.rank}{where} waits in {call} for rank {peer}")
    if len(parts) == 1:
        return f"{parts[0]}, which can't make its call while this one waits"
    return "; ".join(parts)
