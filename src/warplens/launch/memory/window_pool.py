"""Hand out windows of the address space, so far apart that a wild index does not reach another buffer."""

import collections
import heapq

from warplens.program.addresses import WINDOW_BITS

GUARD_WINDOWS = 15
"""The unused windows after an allocation's empty one. A 32-bit index of 16-byte elements spans at most 16 windows."""


class WindowPool:
    """Hands out runs of consecutive windows from a range of window numbers.

    Unused *guard* windows follow each run, and are handed out only when the range has no other room. A released run is
    not used again until `quarantine` more of its length have been released, unless nothing else is left.
    """

    def __init__(self, numbers: range, quarantine: int = 0) -> None:
        self._unused = numbers
        self._quarantine = quarantine
        self._guards: list[range] = []
        self._quarantined = collections.defaultdict[int, collections.deque[int]](collections.deque)
        self._free = collections.defaultdict[int, list[int]](list)

    def acquire(self, count: int) -> int | None:
        """Return the first of `count` windows, or None if there is no room."""
        if free := self._free[count]:
            return heapq.heappop(free)
        if len(self._unused) >= count:
            taken, self._unused = self._unused[: count + GUARD_WINDOWS], self._unused[count + GUARD_WINDOWS :]
            self._guards.append(taken[count:])
            return taken.start
        for position in reversed(range(len(self._guards))):
            if len(guard := self._guards[position]) >= count:
                self._guards[position : position + 1] = [guard[count:]] if len(guard) > count + 1 else []
                return guard.start
        quarantined = self._quarantined[count]
        return quarantined.popleft() if quarantined else None

    def release(self, first: int, count: int) -> None:
        quarantined = self._quarantined[count]
        quarantined.append(first)
        if len(quarantined) > self._quarantine:
            heapq.heappush(self._free[count], quarantined.popleft())


def windows_for(size: int) -> int:
    """Return the number of windows that an allocation takes, including the empty one that follows it."""
    return (size >> WINDOW_BITS) + 2
