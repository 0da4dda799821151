"""Track the range of shared memory that each site uses, and find overruns from one shared variable into another.

A cubin does not say where its variables lie. But the accesses to one variable must fit its size, and must not overlap
another's. NVIDIA's assembler may merge the accesses to neighbouring variables, so an access need only touch its own.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from warplens.checks.dynamic.patterns import AccessPattern
from warplens.checks.dynamic.reports import ExtremeAccess, Report
from warplens.checks.dynamic.shared_variables import SharedVariable
from warplens.checks.dynamic.state import start_report, watched_warp
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.runtime.state import Warp

_ROUND = 16


@native
@noinline
def extend(warp: Warp, pc: int, lanes: int, size: int, site: int, displacement: int) -> None:
    """Widen a site's bounds to include an access, and keep a report of its lowest and its highest access.

    The access is at a `displacement` from the offsets in the operands.
    """
    checker = watched_warp(warp).checker
    bounds = checker.bounds[site]
    for lane in bits(lanes if bounds.extremes else 0):
        offset = warp.worker.operands[lane] + displacement
        if offset < checker.shared_floor or offset >= warp.shared_limit:
            continue
        if offset < bounds.start:
            bounds.start = offset
            _replace(warp, bounds.extremes, pc, lane, offset, size)
        if offset + size > bounds.end:
            bounds.end = offset + size
            _replace(warp, bounds.extremes + 1, pc, lane, offset, size)


@native
@noinline
def extend_group(warp: Warp, pc: int, pattern: AccessPattern) -> None:
    """Widen the bounds of each load of a group, whose leader is at `pc`, and then the group's own."""
    groups = watched_warp(warp).checker.groups
    site = pattern.group
    while site:
        extend(warp, pc + groups[site].distance, pattern.lanes, pattern.size, site, groups[site].displacement)
        site = groups[site].next
    leader = groups[pattern.group]
    leader.start = min(leader.start, pattern.base + pattern.low)
    leader.end = max(leader.end, pattern.base + pattern.high)


@native
def _replace(warp: Warp, number: int, pc: int, lane: int, offset: int, size: int) -> None:
    """Overwrite one of the reports of extreme accesses."""
    record = watched_warp(warp).checker.extremes[number]
    start_report(Report.at(record.address), warp, ExtremeAccess.KIND, pc, lane)
    record.location = Window.SHARED << WINDOW_BITS | offset
    record.size = size


class SiteExtent(NamedTuple):
    """What a site's accesses imply: the variable that it is `intended` for starts at or before `low`, and ends after
    `high`.

    `low` is the last byte of the lowest access, and `high` the first byte of the highest. `number` is the index of the
    report of the lowest, which that of the highest follows.
    """

    intended: frozenset[SharedVariable]
    low: int
    high: int
    number: int


def widest(extents: Iterable[SiteExtent]) -> list[SiteExtent]:
    """Combine the extents that each site has in different workers."""
    found: dict[int, SiteExtent] = {}
    for extent in extents:
        known = found.get(extent.number, extent)
        found[extent.number] = extent._replace(low=min(known.low, extent.low), high=max(known.high, extent.high))
    return [found[number] for number in sorted(found)]


class Placement(NamedTuple):
    """Where a variable lies: it certainly has the bytes from `low` to `high`.

    `start` is set if only one is possible.
    """

    variable: SharedVariable
    low: int
    high: int
    start: int | None


class Overrun(NamedTuple):
    """A site that leaves its variable, with its highest access if `is_high`, and otherwise with its lowest."""

    extent: SiteExtent
    is_high: bool


class InferredLayout:
    """The positions of the shared variables, inferred from the extents of the sites. None starts below `floor`."""

    def __init__(self, extents: Sequence[SiteExtent], floor: int) -> None:
        self._extents = extents
        self._floor = floor
        self._own: dict[SharedVariable, list[SiteExtent]] = defaultdict(list)
        for extent in (each for each in extents if len(each.intended) == 1):
            self._own[min(extent.intended)].append(extent)
        self._starts = {variable: self._likeliest_start(variable) for variable in self._own}
        self.placed = {variable: found for variable in self._own if (found := self._placement(variable))}

    def holder(self, offset: int, excluding: frozenset[SharedVariable] = frozenset()) -> Placement | None:
        """Return the variable that certainly holds an offset, ignoring those in `excluding`."""
        others = (each for each in self.placed.values() if each.variable not in excluding)
        return next((each for each in others if each.low <= offset <= each.high), None)

    def overruns(self) -> Iterator[Overrun]:
        """Yield the sites that do not fit their variable, or that reach into another.

        Of two that overlap, one is blamed.
        """
        blamed = set()
        for extent in self._extents:
            variable = min(extent.intended)
            start = self._starts.get(variable, 0)
            if len(extent.intended) == 1 and not _fits(extent, variable, start):
                yield Overrun(extent, is_high=extent.low >= start)
                continue
            for is_high, offset in ((True, extent.high), (False, extent.low)):
                other = self.holder(offset, excluding=extent.intended)
                if other and self._is_intruder(extent, other) and (other.variable, variable) not in blamed:
                    blamed.add((variable, other.variable))
                    yield Overrun(extent, is_high)

    def _is_intruder(self, extent: SiteExtent, other: Placement) -> bool:
        """Whether a site that overlaps another variable is the one to blame.

        A variable whose accesses fix its start is taken to be in the right place. A wide access may lie across both.
        """
        own = self.placed.get(min(extent.intended)) if len(extent.intended) == 1 else None
        is_across = extent.low > extent.high or not (other.low <= extent.high and extent.low <= other.high)
        return not is_across and (own is None or own.start is None or other.start is not None)

    def _likeliest_start(self, variable: SharedVariable) -> int:
        """Guess where a variable starts.

        The best start is the one that most of its sites fit, then the best aligned, then the one that overlaps the
        fewest sites of other variables.
        """
        own = self._own[variable]
        step = variable.alignment
        candidates = {extent.low - extent.low % step for extent in own}
        candidates |= {max((extent.high - variable.size) // step * step + step, self._floor) for extent in own}
        others = [extent for other, extents in self._own.items() if other != variable for extent in extents]

        def merit(start: int) -> tuple[int, ...]:
            overlaps = sum(start <= extent.high and extent.low < start + variable.size for extent in others)
            return sum(_fits(extent, variable, start) for extent in own), math.gcd(start, _ROUND), -overlaps, -start

        return max(candidates, key=merit) if variable.size else 0

    def _placement(self, variable: SharedVariable) -> Placement | None:
        """Return the bytes that a variable certainly has, judging by the sites that fit its likeliest start."""
        fitting = [extent for extent in self._own[variable] if _fits(extent, variable, self._starts[variable])]
        if not fitting:
            return None
        low = min(extent.low for extent in fitting)
        high = max(extent.high for extent in fitting)
        latest = low - low % variable.alignment
        if variable.size and latest - variable.alignment + variable.size <= high:
            return Placement(variable, latest, latest + variable.size - 1, latest)
        return Placement(variable, low, high, None)


def _fits(extent: SiteExtent, variable: SharedVariable, start: int) -> bool:
    """Whether a site stays inside a variable that begins at `start`.

    Dynamic shared memory has no size, so all sites do.
    """
    return not variable.size or start <= extent.low and extent.high < start + variable.size
