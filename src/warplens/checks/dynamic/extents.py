"""How far each access reaches in shared memory, and whether the variables that they are meant for can hold that.

A cubin does not say where its variables lie. But the uses of one must fit its size, and must not meet another's.
The assembler may join the accesses to neighbouring variables, so an access need only touch its own.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from warplens.checks.dynamic.shared_variables import Variable
from warplens.checks.dynamic.state import What, observe, watched_warp
from warplens.native.intrinsics import bits
from warplens.native.marks import native, noinline
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.runtime.state import Warp

_ROUND = 16


@native
@noinline
def extend(warp: Warp, pc: int, lanes: int, size: int, site: int) -> None:
    """Widen a site's bounds, and note its lowest access and its highest."""
    watch = watched_warp(warp).watch
    bounds = watch.bounds[site]
    for lane in bits(lanes if bounds.extremes else 0):
        offset = warp.worker.operands[lane]
        if offset < watch.shared_floor or offset >= warp.shared_limit:
            continue
        if offset < bounds.start:
            bounds.start = offset
            _replace(warp, bounds.extremes, pc, lane, offset, size)
        if offset + size > bounds.end:
            bounds.end = offset + size
            _replace(warp, bounds.extremes + 1, pc, lane, offset, size)


@native
def _replace(warp: Warp, number: int, pc: int, lane: int, offset: int, size: int) -> None:
    record = watched_warp(warp).watch.extremes[number]
    record.what = 0
    observe(record, warp, What.EXTREME, pc, 0, lane, Window.SHARED << WINDOW_BITS | offset, size)


class Reach(NamedTuple):
    """An access's variable starts at or before `low`, and ends after `high`. `number` is that of its first extreme."""

    meant: frozenset[Variable]
    low: int
    high: int
    number: int


class Placed(NamedTuple):
    """A variable surely has the bytes from `low` to `high`. Its `start` is known if only one is possible."""

    variable: Variable
    low: int
    high: int
    start: int | None


class Stray(NamedTuple):
    reach: Reach
    is_high: bool


class Layout:
    def __init__(self, reaches: Sequence[Reach], floor: int) -> None:
        self._reaches = reaches
        self._floor = floor
        self._own: dict[Variable, list[Reach]] = defaultdict(list)
        for reach in (each for each in reaches if len(each.meant) == 1):
            self._own[min(reach.meant)].append(reach)
        self._starts = {variable: self._likeliest_start(variable) for variable in self._own}
        self.placed = {variable: found for variable in self._own if (found := self._placed(variable))}

    def holder(self, offset: int, but_for: frozenset[Variable] = frozenset()) -> Placed | None:
        others = (each for each in self.placed.values() if each.variable not in but_for)
        return next((each for each in others if each.low <= offset <= each.high), None)

    def strays(self) -> Iterator[Stray]:
        blamed = set()
        for reach in self._reaches:
            variable = min(reach.meant)
            start = self._starts.get(variable, 0)
            if len(reach.meant) == 1 and not _fits(reach, variable, start):
                yield Stray(reach, is_high=reach.low >= start)
                continue
            for is_high, offset in ((True, reach.high), (False, reach.low)):
                other = self.holder(offset, but_for=reach.meant)
                if other and self._is_intruder(reach, other) and (other.variable, variable) not in blamed:
                    blamed.add((variable, other.variable))
                    yield Stray(reach, is_high)

    def _is_intruder(self, reach: Reach, other: Placed) -> bool:
        """Of two variables that meet, one whose uses fill it is in its place. A wide access may lie across both."""
        own = self.placed.get(min(reach.meant)) if len(reach.meant) == 1 else None
        is_across = reach.low > reach.high or not (other.low <= reach.high and reach.low <= other.high)
        return not is_across and (own is None or own.start is None or other.start is not None)

    def _likeliest_start(self, variable: Variable) -> int:
        """The one that most accesses fit; then a round one; then one that few of other variables' contradict."""
        own = self._own[variable]
        step = variable.alignment
        candidates = {reach.low - reach.low % step for reach in own}
        candidates |= {max((reach.high - variable.size) // step * step + step, self._floor) for reach in own}
        others = [reach for other, reaches in self._own.items() if other != variable for reach in reaches]

        def merit(start: int) -> tuple[int, ...]:
            met = sum(start <= reach.high and reach.low < start + variable.size for reach in others)
            return sum(_fits(reach, variable, start) for reach in own), math.gcd(start, _ROUND), -met, -start

        return max(candidates, key=merit) if variable.size else 0

    def _placed(self, variable: Variable) -> Placed | None:
        fitting = [reach for reach in self._own[variable] if _fits(reach, variable, self._starts[variable])]
        if not fitting:
            return None
        low = min(reach.low for reach in fitting)
        high = max(reach.high for reach in fitting)
        latest = low - low % variable.alignment
        if variable.size and latest - variable.alignment + variable.size <= high:
            return Placed(variable, latest, latest + variable.size - 1, latest)
        return Placed(variable, low, high, None)


def _fits(reach: Reach, variable: Variable, start: int) -> bool:
    """Dynamic shared memory has no size of its own."""
    return not variable.size or start <= reach.low and reach.high < start + variable.size
