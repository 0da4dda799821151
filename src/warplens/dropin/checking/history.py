"""The accesses to one allocation that a later command may still race with. None of them is ever dropped."""

import bisect
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from warplens.checks.footprint import Conflict, Footprint
from warplens.dropin.checking.accesses import ANY_WRITE, CommandAccesses
from warplens.dropin.checking.order import VectorClock

_RECENT = 64
"""A new access is tried as a replacement for this many of each chain's latest. Older ones are kept compressed."""


class _Entry(NamedTuple):
    """The access of a command that has some `position` among its accesses, and that covers a range of words."""

    command: CommandAccesses
    position: int
    first: int
    end: int
    writes: bool


def _count_before(entries: list[_Entry], clock: VectorClock) -> int:
    """Count the entries of a chain that happen before a clock. They are always the chain's first."""
    if entries[-1].command.timestamp.is_before(clock):
        return len(entries)
    return bisect.bisect_left(entries, True, key=lambda entry: not entry.command.timestamp.is_before(clock))


class AccessHistory:
    """Keeps the accesses of each chain in order, so that those which happen before a command need no comparison."""

    def __init__(self) -> None:
        self._chains: dict[Hashable, list[_Entry]] = {}

    def add(self, command: CommandAccesses, position: int) -> list[tuple[CommandAccesses, Conflict]]:
        """Remember one of a command's accesses, and return its conflicts with commands that do not happen before it.

        It replaces the recent accesses that it follows and covers, since whatever races with those races with it too.
        """
        footprint = command.footprint(position)
        new = _Entry(command, position, footprint.first, footprint.end, footprint.has(ANY_WRITE))
        conflicts: list[tuple[CommandAccesses, Conflict]] = []
        for chain, entries in list(self._chains.items()):
            ordered = _count_before(entries, command.timestamp.clock)
            conflicts += _conflicts(new, footprint, entries[ordered:])
            recent = slice(max(len(entries) - _RECENT, 0), ordered)
            entries[recent] = [old for old in entries[recent] if not _covers(new, footprint, old)]
            if not entries:
                del self._chains[chain]
        own = self._chains.setdefault(command.timestamp.chain, [])
        own.append(new)
        if len(own) > _RECENT:
            old = own[-_RECENT - 1]
            old.command.compress(old.position)
        return conflicts

    def forget_before(self, clock: VectorClock) -> list[int]:
        """Forget the accesses that happen before a clock. Return the oldest serial number left in each chain."""
        for chain, entries in list(self._chains.items()):
            del entries[: _count_before(entries, clock)]
            if not entries:
                del self._chains[chain]
        return [entries[0].command.timestamp.serial for entries in self._chains.values()]


def _conflicts(new: _Entry, footprint: Footprint, entries: list[_Entry]) -> Iterator[tuple[CommandAccesses, Conflict]]:
    for command, position, first, end, writes in entries:
        may_conflict = first < new.end and new.first < end and (writes or new.writes)
        if may_conflict and (conflict := footprint.conflict_with(command.footprint(position))):
            yield command, conflict


def _covers(new: _Entry, footprint: Footprint, old: _Entry) -> bool:
    is_inside = new.first <= old.first and old.end <= new.end
    return is_inside and footprint.covers(old.command.footprint(old.position))
